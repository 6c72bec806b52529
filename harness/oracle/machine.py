"""Runs a kernel for all work-items in step, with a mask for those that control flow has set aside."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from ...generators.ir import Block, Kernel, Op, Value
from ...generators.types import Array, Type
from .accuracy import Semantics
from .errors import Undecidable, UndefinedBehaviour
from .floats import Arithmetic
from .launch import launch_of
from .limits import MAX_WORK, MAX_WORK_ITEMS, OP_OVERHEAD, within_limit
from .values import Values, per_lane, some

# Takes the machine, the op and its operands. Returns the result, a list of results, or None.
Handler = Callable[..., Any]
# Takes the machine, a store to an argument, the stored value, and where it went.
Tap = Callable[..., None]

LARGE_LAUNCH = 2**13  # from here on, dropping dead values saves more than it costs


class Machine:
    def __init__(
        self,
        kernel: Kernel,
        producers: dict[Value, Op],
        semantics: Semantics,
        handlers: dict[str, Handler],
        tap: Tap | None = None,
        finds_races: bool = False,
        keeps_values: bool = False,
        trip: int | None = None,
    ) -> None:
        within_limit(None, math.prod(kernel.grid + kernel.block), MAX_WORK_ITEMS, "work-items")
        self.kernel, self.semantics, self.handlers = kernel, semantics, handlers
        self.tap, self.finds_races, self.keeps_values = tap, finds_races, keeps_values
        self.launch = launch_of(kernel.grid, kernel.block, semantics.subgroup_size)
        self.arithmetic = Arithmetic(semantics)
        self.producers = producers
        self.environment: dict[Value, Any] = {}
        self.active: Array | None = None  # None when all work-items are
        self.doubtful: Array | None = None  # active work-items that may have taken another branch
        self.barriers = np.zeros(self.launch.groups, np.int64)  # how many each workgroup has passed
        self.located: dict[Any, Array] = {}  # recent addresses: most buffers of a kernel share theirs
        self.forgets = self.launch.items >= LARGE_LAUNCH and not keeps_values
        self.lifetimes: dict[Block, dict[Op, list[Value]]] = {}
        self.trip, self.trips = trip, Counter[Block]()
        self.on_trip: dict[Value, Any] = {}  # what each block's values held on its run of that number
        self.rereads: set[Op] = set()  # loads that a compiler may replace by a value that the kernel stored
        self.work = 0
        self.calls: list[Block] = []

    def run(self, block: Block, arguments: Sequence[Any] = ()) -> list[Any]:
        """Returns the operands of the block's terminator."""
        if not block.ops:
            return []
        self.work += self.cost(block)
        within_limit(None, self.work, MAX_WORK, "steps")
        environment = self.environment
        environment.update(zip(block.args, arguments))
        dying = self.last_uses(block) if self.forgets else {}
        handlers, look_up = self.handlers, environment.__getitem__
        for op in block.ops[:-1]:
            results = handlers[op.name](self, op, *map(look_up, op.operands))
            if isinstance(results, list):
                environment.update(zip(op.results, results))
            elif results is not None:
                environment[op.results[0]] = results
            for value in dying.get(op, ()) if dying else ():
                del environment[value]
        if self.trip is not None:
            if self.trips[block] == self.trip:
                own = (*block.args, *(value for op in block.ops for value in op.results))
                self.on_trip.update((value, environment[value]) for value in own)
            self.trips[block] += 1
        return [environment[value] for value in block.ops[-1].operands]

    def last_uses(self, block: Block) -> dict[Op, list[Value]]:
        """For each op, the block's own values that nothing after it needs."""
        if block not in self.lifetimes:
            last: dict[Value, Op] = {}
            for op in block.ops:
                for inner in Block(ops=[op]).walk():
                    # A store keeps the operands that made its value, to show them if it is wrong.
                    sources = [self.producers.get(value) for value in inner.operands if not inner.results]
                    for user in filter(None, (inner, *sources)):
                        last.update((value, op) for value in user.operands if value in last)
                last.update((value, op) for value in op.results if isinstance(value.any_type, Type))
            self.lifetimes[block] = {}
            for value, op in last.items():
                self.lifetimes[block].setdefault(op, []).append(value)
        return self.lifetimes[block]

    def is_needed_again(self, stored: Value) -> bool:
        return self.keeps_values or self.uses[stored] > 1

    @cached_property
    def uses(self) -> Counter[Value]:
        return Counter([value for op in self.kernel.walk() for value in op.operands])

    def cost(self, block: Block) -> int:
        return len(block.ops) * (self.launch.items + OP_OVERHEAD)

    @contextmanager
    def only(self, items: Array, doubtful: Array | None = None) -> Iterator[None]:
        """Runs with some of the active work-items."""
        before = self.active, self.doubtful
        self.active = None if some(items) == len(items) else items
        if doubtful is not None:
            self.doubtful = doubtful if self.doubtful is None else self.doubtful | doubtful
        yield
        self.active, self.doubtful = before

    def among_active(self, lanes: Array) -> Array:
        return lanes if self.active is None else lanes & per_lane(self.active, lanes)

    def first(self, lanes: Array) -> tuple[int, ...] | None:
        """The first of some lanes that belongs to an active work-item."""
        if not some(lanes) or not some(lanes := self.among_active(lanes)):
            return None
        return tuple(map(int, np.unravel_index(lanes.argmax(), lanes.shape)))

    def forbid(self, op: Op, lanes: Array, what: str | Callable[[tuple[int, ...]], str]) -> None:
        """Raises if an active work-item has undefined behaviour in one of the lanes."""
        if (lane := self.first(lanes)) is None:
            return
        message = f"{what if isinstance(what, str) else what(lane)}, in {self.launch.describe(lane[0])}"
        if self.doubtful is not None and self.doubtful[lane[0]]:
            raise Undecidable(op, f"{message}, on a branch that rounding may or may not take")
        raise UndefinedBehaviour(op, message)

    def undecidable(self, op: Op, lanes: Array, what: str) -> None:
        if (lane := self.first(lanes)) is not None:
            raise Undecidable(op, f"{what}, in {self.launch.describe(lane[0])}")

    def known(self, op: Op, values: Values, what: str) -> Array:
        """An integer that decides where or whether something happens, and so must have one value."""
        if values.poison is not None:
            self.forbid(op, values.poison, f"{what} is poison or uninitialised")
        if not values.exact:
            self.undecidable(op, values.uncertain, f"{what} depends on a result that the target may choose")
        return values.low

    def certainly_reached(self, op: Op) -> None:
        if self.doubtful is not None:
            self.undecidable(op, self.doubtful, "it is on a branch that rounding may or may not take")

    def together(self, op: Op, team: Array, what: str, required: bool = True) -> None:
        """Checks that the work-items that share a number in `team` are all active, or none."""
        self.certainly_reached(op)
        if self.active is not None:
            absent = np.bincount(team, ~self.active)[team] > 0
            (self.forbid if required else self.undecidable)(op, absent, f"only part of the {what} reaches it")

    def uniform(self, number: Any) -> Values:
        return Values(np.full(self.launch.items, number))
