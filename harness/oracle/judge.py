"""The oracle's interface: is a kernel well defined, and did a device compute what it may?

`inputs` and `outputs` hold one array for each of the kernel's arguments, before and after the launch.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...generators.ir import Kernel, Value
from ...generators.types import Array, Type, dtype_of
from .accuracy import Semantics, semantics_of
from .buffers import UNWRITTEN, Argument
from .errors import LimitExceeded, NotJudged, Undecidable, UndefinedBehaviour, UnknownOp
from .measuring import accuracy_of, errors
from .mismatches import Comparison
from .pooling import side_by_side
from .reference import Final, Taps, evaluate
from .values import identical, some, unbounded
from .verdict import Accuracy, Mismatch, Sample, Verdict
from .wording import format_set, format_value

__all__ = [
    "Accuracy", "LimitExceeded", "Mismatch", "NotJudged", "Sample", "Semantics", "Undecidable",
    "UndefinedBehaviour", "UnknownOp", "Verdict", "examine", "expected", "format_value", "judge",
    "semantics_of", "side_by_side", "trace",
]  # fmt: skip


@np.errstate(all="ignore")
def examine(kernel: Kernel, inputs: Sequence[Array], semantics: Semantics) -> None:
    """Raises a `NotJudged` unless the kernel has a meaning on these inputs that the reference can follow."""
    evaluate(kernel, inputs, semantics, finds_races=True)


@np.errstate(all="ignore")
def expected(kernel: Kernel, inputs: Sequence[Array], semantics: Semantics, limit: int = 4096) -> list[Array]:
    """For each argument, the allowed set of each element as text. Elements past the first `limit` get ""."""
    buffers = {buffer.number: buffer for buffer in evaluate(kernel, inputs, semantics).buffers}
    texts = [np.full(np.shape(array), "", object) for array in inputs]
    for number, text in enumerate(texts):
        if (buffer := buffers.get(number)) is None:
            text.flat[:] = [format_value(element) for element in np.ravel(inputs[number])]
            continue
        content = buffer.content[buffer.logical(np.arange(buffer.size)).ravel()]
        for position, lane in zip(range(limit), np.ndindex(content.ideal.shape)):
            text.flat[position] = format_set(content, lane, buffer.element.element, semantics)
    return texts


@np.errstate(all="ignore")
def trace(
    kernel: Kernel,
    inputs: Sequence[Array],
    semantics: Semantics,
    trip: int | None = None,
    outputs: Sequence[Array] | None = None,
) -> dict[Value, Array]:
    """What each value held in each work-item, last or on a loop's `trip`, and 0 for poison.

    It is the device's own where `outputs` show that, and else what IEEE arithmetic gives.
    """
    last = follow(
        kernel, inputs, semantics, Taps(outputs) if outputs else None, keeps_values=True, trip=trip
    ).values
    blocks = [
        kernel.body,
        *kernel.functions.values(),
        *(block for op in kernel.walk() for block in op.regions),
    ]
    traced: dict[Value, Array] = {}
    for value in [*kernel.producers(), *(argument for block in blocks for argument in block.args)]:
        if isinstance(type_ := value.any_type, Type):
            array = np.zeros((math.prod(kernel.grid + kernel.block), *type_.shape), dtype_of(type_.element))
            if value in last:
                array[...] = np.where(last[value].poisoned, 0, last[value].ideal)
            traced[value] = array & 1 if type_.element == "i1" else array
    return traced


@np.errstate(all="ignore")
def judge(
    kernel: Kernel,
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    semantics: Semantics,
    measure: bool = False,
) -> Verdict:
    """Does not look for races: `examine` does."""
    taps = Taps(outputs)
    buffers = follow(kernel, inputs, semantics, taps).buffers
    verdict = Verdict()
    wrong: list[tuple[Argument, Array]] = []
    for buffer in buffers:
        if not buffer.stores and inputs[buffer.number].tobytes() == outputs[buffer.number].tobytes():
            continue
        if (lanes := compare(verdict, buffer, taps.contents(buffer))) is not None:
            wrong.append((buffer, lanes))
    if wrong:
        verdict.mismatches = own_faults(kernel, inputs, taps, semantics, wrong)
    if measure:
        verdict.accuracy = accuracy_of([t for b in buffers for t in errors(b, taps.contents(b), semantics)])
    return verdict


def follow(
    kernel: Kernel, inputs: Sequence[Array], semantics: Semantics, taps: Taps | None, **options: Any
) -> Final:
    try:
        return evaluate(kernel, inputs, semantics, taps, **options)
    except (UndefinedBehaviour, Undecidable):  # the device's values may be to blame
        return evaluate(kernel, inputs, semantics, **options)


def compare(verdict: Verdict, buffer: Argument, actual: Array) -> Array | None:
    """Adds the argument's elements to the verdict's counts, and returns those that are wrong, if any."""
    content = buffer.content
    written = buffer.size if buffer.filled else int(some(buffer.writer != UNWRITTEN))
    elements = written * math.prod(buffer.element.shape)
    verdict.elements += elements
    verdict.bounded += elements
    if not content.exact or content.poison is not None:
        verdict.bounded -= int(some(unbounded(content, buffer.width)))
    if content.ideal.tobytes() == actual.tobytes():
        return None
    right = content.contains(actual)
    verdict.allowed += int(some(right > identical(content.ideal, actual)))
    return ~right if some(right) < right.size else None


def own_faults(
    kernel: Kernel,
    inputs: Sequence[Array],
    taps: Taps,
    semantics: Semantics,
    wrong: list[tuple[Argument, Array]],
) -> list[Mismatch]:
    """Leaves out what follows from an earlier wrong value.

    The device may have gone on from the wrong value that it stored, or from the right one. An element counts
    only if it is wrong either way.
    """
    order = {op: position for position, op in enumerate(kernel.walk())}

    def mismatches(masks: list[tuple[Argument, Array]]) -> list[Mismatch]:
        found: list[Mismatch] = []
        for buffer, lanes in masks:
            found += Comparison(buffer, taps.contents(buffer), semantics).mismatches(lanes)
        found.sort(key=lambda mismatch: order.get(mismatch.op, len(order)) if mismatch.op else len(order))
        return list({(m.op, m.kind, m.symptom): m for m in reversed(found)}.values())[::-1]

    found = mismatches(wrong)
    if len({mismatch.op for mismatch in found}) == 1:
        return found
    first = [mismatch for mismatch in found if mismatch.op is found[0].op]
    try:
        buffers = evaluate(kernel, inputs, semantics, Taps(taps.outputs, trusting=True)).buffers
    except NotJudged:
        return first
    trusted = {buffer.number: buffer.content for buffer in buffers}
    both = [(b, lanes & ~trusted[b.number].contains(taps.contents(b))) for b, lanes in wrong]
    return first + [mismatch for mismatch in mismatches(both) if mismatch.op is not found[0].op]
