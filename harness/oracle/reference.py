"""Evaluates a whole kernel, going on from the device's own values where it stores them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...generators.catalogue.structure import TERMINATORS
from ...generators.ir import Kernel, Op, Value
from ...generators.types import Array, Matrix, MemRef, Opaque, Type
from . import control, elementwise, gpu, memory, vectors
from .accuracy import Semantics
from .buffers import Argument, Overwritten, View
from .errors import UnknownOp
from .machine import Machine
from .values import Values, choose, decode, per_lane, reach_zero, rearrange, some, unbounded

HANDLERS = control.HANDLERS | elementwise.HANDLERS | gpu.HANDLERS | memory.HANDLERS | vectors.HANDLERS


class Final(NamedTuple):
    buffers: list[Argument]
    values: dict[Value, Any]  # the last that each had, or that of one trip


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
        source = machine.producers.get(value)
        if not (machine.is_needed_again(value) or (source and source.name == "vector.extract")):
            return
        if source and source.name.endswith("bitcast") and machine.semantics.flushes and not self.trusting:
            return  # the bits may be those of a float that was flushed for this use alone
        if source and source.name.endswith("sqrt") and not (machine.semantics.strict or self.trusting):
            return  # Vulkan defines one root by the other, so a division by it may start from the operand
        buffer.tapped = True
        actual = self.contents(buffer)
        if not buffer.is_whole(machine, addresses):
            actual = actual[addresses if live is None else np.where(live, addresses, 0)]
        seen = Values(actual, poison=allowed.poison)
        if allowed.is_float:
            # Where the sign of a zero is free, each use may see another.
            if some(zero := actual == 0):
                free = zero & (np.signbit(allowed.low) > np.signbit(allowed.high))
                seen = reach_zero(seen, free, free)
            seen = machine.arithmetic.result("store", value.type.element, seen)
        taken = np.ones(actual.shape, bool) if self.trusting else allowed.contains(actual)
        if allowed.is_float and not self.trusting:
            taken = taken & ~varies_by_use(machine.semantics, allowed, actual)
        if live is not None:
            taken &= per_lane(live, taken)
        seen = machine.environment[value] = (
            seen if some(taken) == taken.size else choose(taken, seen, allowed)
        )
        if source and source.name == "vector.extract" and len(source.operands) == 1:
            vector = source.operands[0]  # stored lane by lane
            machine.environment[vector] = vectors.insert(machine, source, seen, machine.environment[vector])


def varies_by_use(semantics: Semantics, allowed: Values, actual: Array) -> Array:
    """The lanes of a stored float that do not tell what its other uses saw."""
    flushed = (actual == 0) & bool(semantics.flushes)  # a subnormal of this type, or of one before it
    return flushed if semantics.strict else flushed | unbounded(allowed, 0)  # which may be undefined


def producers_of(kernel: Kernel) -> dict[Value, Op]:
    """Refuses what the reference does not know, even where no work-item would reach it."""
    producers: dict[Value, Op] = {}
    for op in kernel.walk():
        if op.name not in HANDLERS and op.name not in TERMINATORS:
            raise UnknownOp(op, "the reference does not know this op")
        if op.attrs.get("unknown"):
            raise UnknownOp(op, "the reference does not know this form of the op")
        for result in op.results:
            producers[result] = op
    for value in (*producers, *kernel.args, *kernel.workgroup, *kernel.private):
        type_ = value.any_type
        if type(type_) is not Type:
            held = type_.element if type(type_) is MemRef else type_
            if type(held) is Opaque or (type(held) is Matrix and value not in producers):
                raise UnknownOp(producers.get(value), f"the reference does not know the type {type_}")
    return producers


def bind(machine: Machine, number: int, value: Value, array: Array) -> View | Values:
    type_ = value.any_type.element if isinstance(value.any_type, MemRef) else value.type
    width = machine.semantics.width(type_.element)
    if type_.is_float:
        machine.arithmetic.raw.append(np.atleast_1d(array))
    if isinstance(value.any_type, MemRef):
        buffer = Argument(number, value, array, width)
        return View(buffer, buffer.offset, buffer.shape, buffer.strides, static=True)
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
    keeps_values: bool = False,
    trip: int | None = None,
) -> Final:
    producers = producers_of(kernel)
    while True:
        machine = Machine(kernel, producers, semantics, HANDLERS, taps, finds_races, keeps_values, trip)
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
        machine.environment.update(machine.on_trip)
        return Final([buffer for buffer in buffers if isinstance(buffer, Argument)], machine.environment)
