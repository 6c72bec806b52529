"""The shapes that folders and rewrite patterns look for.

Their inner values have one use and are never stored, since a second use blocks most rewrites.
"""

from collections.abc import Callable
from functools import lru_cache

from ..catalogue import ELEMENTWISE
from ..features import Feature
from ..inputs import number_width
from ..ir import Value
from ..types import Type
from .builder import Builder
from .elementwise import apply, draw_flags, types_of
from .guards import safe_divisor

Test = Callable[[Feature], bool]
# Guards that a constant second operand can satisfy, with the nearest constant that does.
SAFE_CONSTANT: dict[str, Callable[[Type, float], float]] = {
    "": lambda type_, number: number,
    "divisor": lambda type_, number: safe_divisor(type_, number, False),
    "signed divisor": lambda type_, number: safe_divisor(type_, number, True),
    "shift count": lambda type_, number: int(number) % number_width(type_.element),
}


class NoFit(Exception):
    """The batch has no op for the next link. The links made so far stay."""


def guard_of(feature: Feature) -> str:
    hazard = ELEMENTWISE[feature.op].hazard
    return hazard.guard if hazard else ""


def shaped(operands: str, results: str) -> Test:
    forms = ((name, spec.form) for name, spec in ELEMENTWISE.items() if not spec.hazard)
    names = {name for name, form in forms if (form.operands, form.results) == (operands, results)}
    return lambda feature: feature.op in names


is_cast, is_unary, is_binary, is_comparison = (
    shaped(*f) for f in (("T", "U"), ("T", "T"), ("TT", "T"), ("TT", "B"))
)


@lru_cache(maxsize=4096)
def takes_constant(feature: Feature) -> bool:
    form = ELEMENTWISE[feature.op].form
    fits = form.operands == "TT" and form.results == "T" and guard_of(feature) in SAFE_CONSTANT
    return fits and (feature.type.width > 1 or guard_of(feature) != "signed divisor")


class Chain:
    """A value and the ops applied to it so far."""

    def __init__(self, b: Builder, value: Value) -> None:
        self.b = b
        self.value = value

    def find(self, *tests: Test) -> Feature:
        """An op on the current type that passes the first test that any passes."""
        for test in tests:
            if found := list(filter(test, self.b.profile.joiners.get(self.value.type, ()))):
                return self.b.pick(found)
        raise NoFit

    def link(self, feature: Feature, *others: Value, swap: bool = False) -> None:
        operands = [self.value, *others]
        self.b.subject = self.value
        self.b.note(feature)
        self.b.subject = None
        self.b.size += 1
        self.value = apply(
            self.b, feature, operands[::-1] if swap else operands, draw_flags(self.b, feature, 15)
        )[0]

    def with_constant(self, feature: Feature, number: float) -> None:
        constant = self.b.number(feature.type, SAFE_CONSTANT[guard_of(feature)](feature.type, number))
        self.link(feature, constant, swap=not guard_of(feature) and self.b.chance(25))


def round_trip(chain: Chain) -> None:
    start = chain.value.type.element
    there = chain.find(is_cast)
    chain.link(there)
    back: list[Test] = [lambda f: is_cast(f) and f.other == start] if not chain.b.chance(30) else []
    chain.link(chain.find(*back, is_cast))


def op_and_inverse(chain: Chain) -> None:
    first = chain.find(lambda f: is_unary(f) or is_binary(f))
    others = [chain.b.operand(first.type)] if is_binary(first) else []
    chain.link(first, *others, swap=chain.b.chance(30))
    inverse = ELEMENTWISE[first.op].inverse
    second = chain.find(lambda f: f.op == inverse and not guard_of(f), lambda f: f == first)
    chain.link(second, *others, swap=chain.b.chance(30))


def compared_with_constant(chain: Chain) -> None:
    b = chain.b
    difference: list[Test] = [] if b.chance(50) else [lambda f: is_binary(f) and ".sub" in f.op]
    first = chain.find(*difference, lambda f: is_binary(f) or is_cast(f))
    others = [b.literal(first.type) if b.chance(30) else b.operand(first.type)] if is_binary(first) else []
    chain.link(first, *others)
    chain.with_constant(chain.find(is_comparison), b.draw_number(chain.value.type) if b.chance(50) else 0)


def widen_operate_narrow(chain: Chain) -> None:
    b, narrow = chain.b, chain.value.type
    widen = chain.find(lambda f: is_cast(f) and ".ext" in f.op)
    other = apply(b, widen, [b.operand(narrow)])[0]
    b.unused[other] = None
    chain.link(widen)
    # Products and sums are what widening is for.
    growing: list[Test] = [] if b.chance(40) else [lambda f: is_binary(f) and f.op[-4:-1] in ("mul", "add")]
    chain.link(chain.find(*growing, is_binary), other)
    wide = chain.value.type
    if not wide.is_float and not b.chance(35):
        counts = (narrow.width, wide.width - narrow.width, narrow.width - 1, 1, wide.width - 1)
        chain.with_constant(chain.find(lambda f: ".shr" in f.op), b.pick(counts))
    chain.link(chain.find(lambda f: is_cast(f) and f.other == narrow.element and ".trunc" in f.op))


def repeated_with_constants(chain: Chain) -> None:
    b = chain.b
    first = chain.find(takes_constant)
    number = b.draw_number(first.type)
    factor = b.below(4) + 1
    numbers = [number, b.pick((number * factor, -number, number + 1, b.draw_number(first.type)))]
    if b.chance(40):
        numbers.reverse()
    chain.with_constant(first, numbers[0])
    inverse = ELEMENTWISE[first.op].inverse
    others: list[Test] = [lambda f: f.op == inverse and takes_constant(f), takes_constant]
    chain.with_constant(chain.find(*others[b.below(2) :]) if b.chance(35) else first, numbers[1])


def select_on_comparison(chain: Chain) -> None:
    b, first = chain.b, chain.value
    select = chain.find(lambda f: f.op == "arith.select")
    second = b.literal(first.type) if b.chance(40) else b.operand(first.type)
    chain.link(chain.find(is_comparison), second)
    arms = [first, second]
    if b.chance(35):
        arms = [b.literal(type_) for type_ in types_of(select, "TT")]
    chain.link(select, *(arms[::-1] if b.chance(50) else arms))


def folded_constants(chain: Chain) -> None:
    """An op on constants alone, which only a folder ever computes."""
    b = chain.b
    join = chain.find(is_binary)
    folded = chain.find(lambda f: takes_constant(f) or is_unary(f))
    inner = Chain(b, b.literal(folded.type))
    if is_unary(folded):
        inner.link(folded)
    else:
        inner.with_constant(folded, b.draw_number(folded.type))
    b.store(inner.value)
    chain.link(join, inner.value)


IDIOMS = (
    round_trip,
    op_and_inverse,
    compared_with_constant,
    widen_operate_narrow,
    repeated_with_constants,
    select_on_comparison,
    folded_constants,
)


def idiom(b: Builder, type_: Type) -> bool:
    """Whether any op came of it."""
    start = b.operand(type_)
    chain = Chain(b, start)
    try:
        b.pick(IDIOMS)(chain)
    except NoFit:
        b.subject = start
    if chain.value is start:
        return False
    b.size -= 1
    b.offer(chain.value)
    return True
