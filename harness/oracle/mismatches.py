"""Sorts the wrong elements of an argument by the op that made them and by how they are wrong."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...generators.catalogue import ELEMENTWISE
from ...generators.ir import Op
from ...generators.types import Array, Matrix, Type
from .accuracy import Semantics
from .buffers import UNWRITTEN, Argument, Store
from .floats import ORDERING
from .values import Values, identical, per_lane, some
from .verdict import Kind, Mismatch, Sample, Symptom
from .wording import format_number, format_set, row_of, rule_of

STRAY_RULE = "an element that the kernel does not store to keeps its value"
UNWRITTEN_RULE = "a store changes the element that it addresses"


@dataclass
class Comparison:
    """An argument's allowed and actual contents, in the order of addresses."""

    buffer: Argument
    actual: Array
    semantics: Semantics

    def mismatches(self, wrong: Array) -> Iterator[Mismatch]:
        buffer = self.buffer
        writer = np.broadcast_to(per_lane(buffer.writer, wrong), wrong.shape)
        if some(stray := wrong & (writer == UNWRITTEN)):
            yield self.mismatch("wrong-result", "stray", None, None, stray, STRAY_RULE)
        executions: dict[Op, list[int]] = {}
        for number, store in enumerate(buffer.stores):
            executions.setdefault(store.op, []).append(number)
        for numbers in executions.values():
            written = np.isin(writer, numbers)
            if some(wrong & written):
                yield from self.of_store([buffer.stores[n] for n in numbers], written, wrong & written)

    def of_store(self, stores: list[Store], written: Array, wrong: Array) -> Iterator[Mismatch]:
        store, source = stores[0].op, stores[0].source
        # A wrong value easily equals the old one if that is a single bit, or an operand.
        telling = written if self.buffer.loaded or self.buffer.width == 1 else wrong
        if identical(self.buffer.initial().ideal, self.actual)[telling].all():
            yield self.mismatch("wrong-result", "unwritten", store, store, wrong, UNWRITTEN_RULE)
            return
        for (kind, symptom), lanes in self.classes(stores, wrong).items():
            if some(lanes):
                yield self.mismatch(kind, symptom, source, store, lanes, rule_of(source, self.semantics))

    def classes(self, stores: list[Store], wrong: Array) -> dict[tuple[Kind, Symptom], Array]:
        allowed, actual = self.buffer.content, self.actual
        nan = wrong & (np.isnan(actual) | np.isnan(allowed.low) | self.had_nan_operand(stores))
        infinity = wrong & ~nan & (np.isinf(actual) | (np.isinf(allowed.low) & (allowed.low == allowed.high)))
        value = wrong & ~nan & ~infinity
        found: dict[tuple[Kind, Symptom], Array] = {}
        source = stores[0].source
        if (row := row_of(source, self.semantics)) is not None and row.approximate:
            special = value & (allowed.low == allowed.high) & (allowed.low != actual)
            found["inaccurate", "value"], found["wrong-result", "value"] = value & ~special, special
        else:
            sign = value & (actual == 0) & (allowed.low <= 0) & (allowed.high >= 0)
            if some(value & ~sign):  # an op that gets ordinary values wrong needs no other explanation
                return {("wrong-result", "value"): wrong}
            if some(nan) and source.attrs.get("kind", source.name.partition(".")[2]) in ORDERING:
                nan = nan | sign  # the two kinds of minimum and maximum differ in both at once
            found["wrong-result", "zero-sign"] = sign & ~nan
        found["wrong-result", "nan"], found["wrong-result", "infinity"] = nan, infinity
        return found

    def had_nan_operand(self, stores: list[Store]) -> Array:
        found = np.zeros(self.actual.shape, bool)
        for store in stores:
            shape = store.addresses.shape + self.buffer.element.shape
            nan = np.zeros(shape, bool)
            for operand in store.operands:
                if isinstance(operand, Values) and operand.ideal.size % nan.size == 0:
                    nan |= np.isnan(operand.ideal).reshape(*shape, -1).any(axis=-1)
            found[store.written] = nan if store.live is None else nan[store.live]
        return found

    def mismatch(
        self, kind: Kind, symptom: Symptom, op: Op | None, store: Op | None, lanes: Array, rule: str
    ) -> Mismatch:
        wrong = self.buffer.logical(lanes)
        return Mismatch(
            kind, symptom, op, store, self.buffer.number, wrong, rule, partial(self.samples, wrong)
        )

    def samples(self, wrong: Array, limit: int) -> list[Sample]:
        buffer, element = self.buffer, self.buffer.element.element
        addresses = buffer.logical(np.arange(len(self.actual)))
        found: list[Sample] = []
        for row in np.argwhere(wrong)[:limit].tolist():
            index, rank = tuple(row), len(buffer.shape)
            address, within = int(addresses[index[:rank]]), index[rank:]
            allowed = format_set(buffer.content, (address, *within), element, self.semantics)
            actual = format_number(self.actual[address, *within], element)
            operands, item = (), None
            if buffer.writer[address] != UNWRITTEN:
                store = buffer.stores[buffer.writer[address]]
                hits = (store.addresses == address) & (True if store.live is None else store.live)
                lane = (*np.argwhere(hits)[0].tolist(), *within)
                operands, item = self.operands(store, lane), lane[0]
            found.append(Sample(index, operands, allowed, actual, item))
        return found

    def operands(self, store: Store, lane: tuple[int, ...]) -> tuple[str, ...]:
        lane = lane if store.source.name in ELEMENTWISE else lane[:1]
        return tuple(
            format_set(values, lane[: values.ideal.ndim], value.any_type.element, self.semantics)
            for value, values in zip(store.source.operands, store.operands)
            if isinstance(value.any_type, Type | Matrix) and isinstance(values, Values)
        )
