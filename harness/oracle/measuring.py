"""The error of a kernel's float results in ULP, for kernels that store one op on known operands."""

from collections.abc import Iterator

import numpy as np

from ...generators.types import Array
from .accuracy import Semantics
from .buffers import Argument
from .floats import meaning_of
from .formats import FORMATS
from .values import unbounded
from .verdict import Accuracy
from .wording import row_of

CURVE_POINTS = 64


def errors(buffer: Argument, actual: Array, semantics: Semantics) -> Iterator[Array]:
    """For each store, a row each of errors, allowed errors and operands."""
    for store in buffer.stores:
        op, name = store.source, store.source.name.partition(".")[2]
        if row_of(op, semantics) is None or name in ("bitcast", "select", "uitofp", "sincos"):
            continue
        form = FORMATS[op.result.type.element]
        live = ... if store.live is None else store.live
        operands = [operand.ideal[live].astype(form.working) for operand in store.operands]
        exact = meaning_of(name, form.element)(*operands)
        allowed, got = buffer.content[store.written], actual[store.written]
        room = np.maximum(allowed.high - exact, exact - allowed.low)
        counted = np.isfinite(got) & np.isfinite(room) & ~unbounded(allowed, 0) & np.isfinite(operands[0])
        if form.element in semantics.flushes:  # flushing is no measure of an op's accuracy
            for x in (exact, *operands):
                counted &= (x == 0) | ~(abs(x) < form.tiny)
        ulp = form.ulp(exact)
        yield np.array([abs(got - exact) / ulp, room / ulp, *operands])[:, counted].astype(np.float64)


def accuracy_of(tables: list[Array]) -> Accuracy | None:
    tables = [table for table in tables if table.size]
    if not tables:
        return None
    table = max(tables, key=lambda rows: rows[0].max())
    largest, allowed, *operands = table[:, table[0].argmax()].tolist()
    error, first = np.concatenate([rows[[0, 2]] for rows in tables], axis=1)
    stretches = np.array_split(np.argsort(first), min(CURVE_POINTS, len(first)))
    worst = [stretch[error[stretch].argmax()] for stretch in stretches]
    return Accuracy(
        largest, allowed, tuple(operands), tuple(zip(first[worst].tolist(), error[worst].tolist()))
    )
