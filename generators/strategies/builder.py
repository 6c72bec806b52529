"""The state of a kernel being drawn, and the choices that every construct makes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from ..catalogue import ELEMENTWISE
from ..emitting import Emitter, Launch, Slots
from ..features import Feature, coverage_bit
from ..inputs import Fill, edges, number_width
from ..ir import Block, Op, Value
from ..types import AnyType, Type, dtype_of

T = TypeVar("T")
ANY = Fill()


@dataclass(frozen=True)
class Profile:
    """What the kernels of one batch are made of."""

    launch: Launch
    features: tuple[Feature, ...]  # the swarm's pick
    usable: frozenset[Feature]  # all that idioms may add
    supported: frozenset[Feature]  # all that guards may add
    subgroup_size: int = 32
    sizes: tuple[int, int] = (12, 22)  # fewest and most computing ops to aim for
    idiom_percent: int = 30  # of a kernel's steps
    covered: bytes = b""  # one bit for each features.coverage_bit
    flags: frozenset[str] = field(default_factory=frozenset)  # ops whose flags every path takes

    @cached_property
    def consumers(self) -> dict[Type, list[Feature]]:
        return by_type(self.features)

    @cached_property
    def joiners(self) -> dict[Type, list[Feature]]:
        return by_type(sorted(feature for feature in self.usable if feature.op in ELEMENTWISE))


def by_type(features: Sequence[Feature]) -> dict[Type, list[Feature]]:
    table: dict[Type, list[Feature]] = {}
    for feature in features:
        table.setdefault(feature.type, []).append(feature)
    return table


def encode(type_: Type, number: float) -> int:
    """A number as a constant's lane."""
    if not type_.is_float:
        half = 2 ** (number_width(type_.element) - 1)
        return (int(number) + half) % (2 * half) - half
    dtype = dtype_of(type_.element)
    with np.errstate(over="ignore"):
        return int(np.array(number, np.float64).astype(dtype).view(f"u{dtype.itemsize}"))


class Builder(Emitter):
    """`below(n)` draws from range(n). 0 is always the simplest choice, which makes shrinking work.

    A builder with no profile features writes a probe: every operand is then an input of its own.
    """

    def __init__(
        self, below: Callable[[int], int], profile: Profile, step: Callable[["Builder"], None]
    ) -> None:
        super().__init__(profile.launch)
        self.below = below
        self.profile = profile
        self.probing = not profile.features
        self.step = step  # adds one more feature to the current block
        self.pool: list[Value] = []  # what later ops may use
        self.unused: dict[Value, None] = {}
        self.loose: set[Value] = set()  # may be poison, or may differ between correct targets
        self.producer: dict[Value, str] = {}
        self.subject: Value | None = None  # the value that the current feature was chosen for
        self.spent: dict[Type, list[Slots]] = {}  # inputs that have been read, and not yet overwritten
        self.has_output = False
        self.depth = 0
        self.size = 0
        self.coverage: list[int] = []

    def pick(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))] if len(options) > 1 else options[0]

    def chance(self, percent: int) -> bool:
        return not self.probing and self.below(100) >= 100 - percent

    def emit(self, name: str, operands: list[Value], *types: AnyType, **attrs: Any) -> Op:
        op = super().emit(name, operands, *types, **attrs)
        loose = "flags" in attrs
        for operand in operands:
            self.unused.pop(operand, None)
            loose = loose or operand in self.loose or getattr(operand.any_type, "is_float", False)
        for result in op.results:
            self.producer[result] = name
            if loose:
                self.loose.add(result)
        return op

    def input_slots(self, stored: Type, fill: Fill) -> Slots:
        slots = super().input_slots(stored, fill)
        if not (stored.shape or self.probing):
            self.spent.setdefault(stored, []).append(slots)
        return slots

    def output_slots(self, stored: Type) -> Slots:
        """Scalars overwrite spent inputs, since every stage pays for each argument.

        The first output has a buffer of its own, where a wrong address cannot cancel that of a load.
        """
        if self.has_output and not self.depth and self.spent.get(stored):
            return self.spent[stored].pop(0)
        self.has_output = True
        return super().output_slots(stored)

    def offer(self, *values: Value) -> None:
        """Make computed values available to later ops. Those that none uses are stored."""
        self.pool += values
        self.unused.update(dict.fromkeys(values))
        self.size += 1

    def fresh(self, type_: Type, fill: Fill = ANY) -> Value:
        value = self.load(type_, fill)
        if fill.role == "any" and not self.probing:
            self.pool.insert(0, value)
        return value

    def number(self, type_: Type, *numbers: float) -> Value:
        return self.constant(type_, *(encode(type_, number) for number in numbers))

    def draw_number(self, type_: Type) -> float:
        if self.chance(35):
            return self.below(65) - 16
        pool = edges(type_.element)
        return pool[self.below(len(pool))].item()

    def literal(self, type_: Type) -> Value:
        lanes = type_.lanes if type_.lanes > 1 and self.chance(40) else 1
        return self.number(type_, *(self.draw_number(type_) for _ in range(lanes)))

    def operand(self, type_: Type, exact: bool = False, fill: Fill = ANY) -> Value:
        """A value of this type. An `exact` one is fit for a branch, an address or a divisor."""
        subject = self.subject
        if subject and subject.type == type_ and not (exact and subject in self.loose):
            self.subject = None
            return subject
        known = [v for v in self.pool if v.any_type == type_ and not (exact and v in self.loose)]
        if known and not self.probing and (choice := self.below(len(known) + 1)) < len(known):
            return known[~choice]
        return self.fresh(type_, fill)

    def note(self, feature: Feature) -> None:
        self.coverage.append(
            coverage_bit(feature, self.producer.get(self.subject, "") if self.subject else "")
        )

    def is_covered(self, feature: Feature, producer: Value) -> bool:
        bit = coverage_bit(feature, self.producer.get(producer, ""))
        covered = self.profile.covered
        return bool(covered) and bool(covered[bit >> 3] >> (bit & 7) & 1)

    def store_unused(self) -> None:
        for value in list(self.unused):
            self.store(value)

    @contextmanager
    def region(self, *types: Type, isolated: bool = False) -> Iterator[Block]:
        """Build inside a new block, whose arguments join the pool. Close it with `terminate`."""
        outer = self.block, self.pool, self.unused
        self.block = Block([Value(type_) for type_ in types])
        self.pool, self.unused = [*([] if isolated else self.pool), *self.block.args], {}
        self.depth += 1
        yield self.block
        self.depth -= 1
        self.block, self.pool, self.unused = outer
        self.subject = None

    def terminate(self, name: str, operands: list[Value]) -> None:
        for operand in operands:
            self.unused.pop(operand, None)
        self.store_unused()
        self.emit(name, operands)
