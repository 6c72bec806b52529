"""What a judgement finds."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from ...generators.ir import Op
from ...generators.types import Array

Kind = Literal["wrong-result", "inaccurate"]
Symptom = Literal["value", "nan", "infinity", "zero-sign", "unwritten", "stray"]


@dataclass(frozen=True)
class Sample:
    """One wrong element."""

    index: tuple[int, ...]  # into the argument's array
    operands: tuple[str, ...]  # those of the mismatch's op, memrefs left out
    allowed: str
    actual: str
    item: int | None  # counted workgroup by workgroup, x fastest; None if nothing stores there


@dataclass(frozen=True, eq=False)
class Mismatch:
    kind: Kind
    symptom: Symptom
    op: Op | None  # what made the stored value; the store if it did not happen; None for a stray write
    store: Op | None
    argument: int
    wrong: Array  # a mask of the argument's array
    rule: str
    samples: Callable[[int], list[Sample]]  # takes the most that are wanted

    @property
    def item(self) -> int | None:
        """The work-item that stores the first wrong element."""
        return self.samples(1)[0].item


@dataclass(frozen=True)
class Accuracy:
    """How far the stored floats lie from the exact results, in ULP."""

    largest: float
    allowed: float  # at the input with the largest error
    operands: tuple[float, ...]  # that input
    curve: tuple[tuple[float, float], ...]  # (first operand, error): the worst of each stretch of inputs


@dataclass
class Verdict:
    elements: int = 0  # values that the kernel stores
    bounded: int = 0  # those of them that could have been wrong
    allowed: int = 0  # bounded or not, those that differ from IEEE arithmetic as the target permits
    mismatches: list[Mismatch] = field(default_factory=list)
    accuracy: Accuracy | None = None  # if it was asked for, and a float op has a finite, bounded result
