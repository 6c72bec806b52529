"""Evaluates a whole kernel, going on from the device's own values where it stores them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...generators.catalogue.structure import TERMINATORS
from ...generators.ir import Kernel, Op, Value
from ...generators.types import Array, MemRef, Opaque, Type
from . import control, elementwise, gpu, memory, vectors
from .accuracy import Semantics
from .buffers import Argument, Overwritten, View
from .errors import UnknownOp
from .limits import MAX_ELEMENTS, within_limit
from .machine import Machine
from .values import Values, choose, decode, per_lane, reach_zero, rearrange, some

HANDLERS = control.HANDLERS | elementwise.HANDLERS | gpu.HANDLERS | memory.HANDLERS | vectors.HANDLERS


class Final(NamedTuple):
    buffers: list[Argument]
    values: dict[Value, Any]  # the last that each had


class Taps:
    """Narrows a stored value to what the device stored.

    A value outside its set is left alone, unless `trusting`, so a wrong one cannot lead the reference astray.
    """

    def __init__(self, outputs: Sequence[Array], trusting: bool = False) -> None:
        self.outputs, self.trusting = outputs, trusting
        self.overwritten: set[int] = set()
        self.placed: dict[int, Array] = {}

    def contents(self, buffer: Argument) -> Array:
        if buffer.number not in self.placed:
            self.placed[buffer.number] = buffer.place(self.outputs[buffer.number])
        return self.placed[buffer.number]

    def __call__(
        self, machine: Machine, buffer: Argument, value: Value, addresses: Array, live: Array | None
    ) -> None:
        allowed: Values = machine.environment[value]
        if (allowed.exact and not self.trusting) or buffer.number in self.overwritten:
            return
        if not isinstance(value.any_type, Type):
            return
        buffer.tapped = True
        actual = self.contents(buffer)[addresses if live is None else np.where(live, addresses, 0)]
        seen = Values(actual, poison=allowed.poison)
        if allowed.is_float:
            # Where the sign of a zero is free, each use may see another.
            free = (actual == 0) & (np.signbit(allowed.low) > np.signbit(allowed.high))
            seen = machine.arithmetic.result("store", value.type.element, reach_zero(seen, free, free))
        taken = np.ones(actual.shape, bool) if self.trusting else allowed.contains(actual)
        if live is not None:
            taken &= per_lane(live, taken)
        machine.environment[value] = seen if some(taken) == taken.size else choose(taken, seen, allowed)


def check_types(op: Op | None, values: Sequence[Value]) -> None:
    for value in values:
        type_ = value.any_type
        if isinstance(type_.element if isinstance(type_, MemRef) else type_, Opaque):
            raise UnknownOp(op, f"the reference does not know the type {type_}")


def check_known(kernel: Kernel) -> None:
    for op in kernel.walk():
        if op.name not in HANDLERS and op.name not in TERMINATORS:
            raise UnknownOp(op, "the reference does not know this op")
        if op.attrs.get("unknown"):
            raise UnknownOp(op, "the reference does not know this form of the op")
        check_types(op, op.results)
    check_types(None, [*kernel.args, *kernel.workgroup, *kernel.private])


def bind(machine: Machine, number: int, value: Value, array: Array) -> View | Values:
    type_ = value.any_type.element if isinstance(value.any_type, MemRef) else value.type
    within_limit(None, array.size, MAX_ELEMENTS, "elements in one buffer")
    width = machine.semantics.width(type_.element)
    if type_.is_float:
        machine.arithmetic.signalling |= elementwise.has_signalling_nan(np.atleast_1d(array), type_.element)
    if isinstance(value.any_type, MemRef):
        buffer = Argument(number, value, array, width)
        return View(buffer, buffer.offset, buffer.shape, buffer.strides)
    scalar = Values(decode(np.asarray(array)[None], width))
    if type_.is_float:
        scalar = machine.arithmetic.result("load", type_.element, scalar)
    return rearrange(lambda lanes: vectors.for_everyone(machine, lanes, type_.shape), scalar)


def evaluate(
    kernel: Kernel,
    inputs: Sequence[Array],
    semantics: Semantics,
    taps: Taps | None = None,
    finds_races: bool = False,
) -> Final:
    while True:
        machine = Machine(kernel, semantics, HANDLERS, taps, finds_races)
        for values, shared in ((kernel.workgroup, True), (kernel.private, False)):
            for value in values:
                machine.environment[value] = memory.allocate(machine, None, value.memref, shared)
        arguments = [bind(machine, n, *pair) for n, pair in enumerate(zip(kernel.args, inputs, strict=True))]
        try:
            machine.run(kernel.body, arguments)
        except Overwritten as error:
            assert taps is not None
            taps.overwritten.add(error.args[0])
            continue
        buffers = [view.buffer for view in arguments if isinstance(view, View)]
        for buffer in buffers:
            buffer.settle(machine)
        return Final([buffer for buffer in buffers if isinstance(buffer, Argument)], machine.environment)
