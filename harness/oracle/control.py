"""Branches, loops and calls."""

from typing import Any

import numpy as np

from ...generators.ir import Op
from ...generators.types import Array
from .errors import UnknownOp
from .limits import MAX_CALL_DEPTH, MAX_TRIPS, MAX_WORK, within_limit
from .machine import Handler, Machine
from .values import Values, choose, join, some, whole_range


def merge(op: Op, mask: Array, chosen: list[Any], otherwise: list[Any]) -> list[Any]:
    if some(mask) == len(mask):
        return chosen
    if any(a is not b and not isinstance(a, Values) for a, b in zip(chosen, otherwise)):
        raise UnknownOp(op, "the reference cannot follow a memref that differs between work-items")
    return [a if a is b else choose(mask, a, b) for a, b in zip(chosen, otherwise)]


def branch(machine: Machine, op: Op, condition: Values) -> list[Any]:
    """A work-item whose condition is uncertain takes both sides, and gets the results of either."""
    if condition.poison is not None:
        machine.forbid(op, condition.poison, "the condition is poison or uninitialised")
    sides = [machine.among_active(condition.low != 0), machine.among_active(condition.high == 0)]
    both = sides[0] & sides[1]
    doubtful = both if some(both) else None
    yielded: list[list[Any]] = []
    for region, items in zip(op.regions, sides):
        if some(items):
            with machine.only(items, doubtful):
                yielded.append(machine.run(region))
    if len(yielded) < 2:
        return yielded[0] if yielded else []
    taken = sides[0] if doubtful is None else np.where(both, condition.ideal != 0, sides[0])
    results = merge(op, taken, *yielded)
    if doubtful is None:
        return results
    others = merge(op, ~taken, *yielded)
    return [a if a is b else choose(both, join(a, b), a) for a, b in zip(results, others)]


def counted_loop(machine: Machine, op: Op, *operands: Any) -> list[Any]:
    start, stop, step = (machine.known(op, bound, "a loop bound") for bound in operands[:3])
    machine.forbid(op, step <= 0, "the step is not positive")
    runs = machine.among_active(start < stop)
    distance = (stop - start).view(np.uint64)
    trips = np.where(runs, (distance - 1) // np.maximum(step, 1).view(np.uint64) + 1, 0)
    most = int(trips.max())
    within_limit(op, most, MAX_TRIPS, "trips")
    within_limit(op, machine.work + most * machine.cost(op.regions[0]), MAX_WORK, "steps")
    _, greatest = whole_range(operands[0], machine.semantics.width(op.operands[0].type.element))
    last = start + (trips.astype(np.int64) - 1) * step
    machine.forbid(op, runs & (last > greatest - step), "the induction variable overflows")
    carried = list(operands[3:])
    for trip in range(most):
        running = trips > trip
        with machine.only(running):
            yielded = machine.run(op.regions[0], [Values(start + trip * step), *carried])
        carried = merge(op, running, yielded, carried)
    return carried


def conditional_loop(machine: Machine, op: Op, *operands: Any) -> list[Any]:
    before, after = op.regions
    carried, results = list(operands), None
    running = machine.among_active(np.ones(machine.launch.items, bool))
    trips = 0
    while True:
        with machine.only(running):
            condition, *forwarded = machine.run(before, carried)
            results = forwarded if results is None else merge(op, running, forwarded, results)
            running = running & (machine.known(op, condition, "the loop's condition") != 0)
        if not some(running):
            return results
        trips += 1
        within_limit(op, trips, MAX_TRIPS, "trips")
        with machine.only(running):
            carried = machine.run(after, forwarded)


def call(machine: Machine, op: Op, *arguments: Any) -> list[Any]:
    function = machine.kernel.functions.get(op.attrs["callee"])
    if function is None:
        raise UnknownOp(op, f"@{op.attrs['callee']} has no body")
    if function in machine.calls:
        raise UnknownOp(op, "the reference does not follow recursion")
    machine.calls.append(function)
    within_limit(op, len(machine.calls), MAX_CALL_DEPTH, "nested calls")
    results = machine.run(function, arguments)
    machine.calls.pop()
    return results


HANDLERS: dict[str, Handler] = {
    "scf.if": branch,
    "scf.for": counted_loop,
    "scf.while": conditional_loop,
    "func.call": call,
}
