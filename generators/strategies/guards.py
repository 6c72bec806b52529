"""Operands that keep an op away from undefined behaviour and poison, for each Hazard.guard of the catalogue.

An operand is made safe in one of three ways: it is a safe constant, an input that holds only safe values,
or a computed value behind a compare and a select.
"""

from collections.abc import Callable

import ml_dtypes

from ..features import Feature
from ..inputs import Fill, number_width
from ..ir import Value
from ..types import Type, dtype_of
from .builder import Builder

Guard = Callable[[Builder, Feature], list[Value]]


def can_guard(b: Builder, type_: Type, *names: str) -> bool:
    features = (Feature(op, mode, type_) for op, _, mode in (name.partition(" ") for name in names))
    return b.profile.supported.issuperset(features)


def compare(b: Builder, predicate: str, value: Value, number: float) -> Value:
    name = "arith.cmpf" if value.type.is_float else "arith.cmpi"
    return b.value(name, [value, b.number(value.type, number)], value.type.of("i1"), predicate=predicate)


def replace_if(b: Builder, condition: Value, value: Value, number: float) -> Value:
    return b.value("arith.select", [condition, b.number(value.type, number), value], value.type)


def nonzero(b: Builder, type_: Type) -> Value:
    if b.chance(30) and can_guard(b, type_, "arith.cmpi eq", "arith.select"):
        value = b.operand(type_, exact=True)
        return replace_if(b, compare(b, "eq", value, 0), value, 1)
    return b.fresh(type_, Fill("nonzero"))


def safe_divisor(type_: Type, number: float, signed: bool) -> int:
    """`number`, unless it wraps to 0, or to -1 in a signed division."""
    modulus = 2 ** number_width(type_.element)
    return int(number) if int(number) % modulus not in (0, modulus - 1 if signed else 0) else 1


def divisor(b: Builder, feature: Feature) -> list[Value]:
    dividend = b.operand(feature.type)
    if b.chance(35):
        return [
            dividend,
            b.number(feature.type, safe_divisor(feature.type, b.draw_number(feature.type), False)),
        ]
    return [dividend, nonzero(b, feature.type)]


def signed_divisor(b: Builder, feature: Feature) -> list[Value]:
    type_ = feature.type
    if type_.width == 1:  # the only divisor is -1, and the only other dividend is the minimum
        return [b.fresh(type_, Fill("within", 0, 0)), b.fresh(type_, Fill("nonzero"))]
    if b.chance(20):  # -1 is a divisor like any other while the dividend is not the minimum
        top = 2 ** min(number_width(type_.element) - 1, 30) - 1
        by = b.number(type_, -1) if b.chance(30) else nonzero(b, type_)
        return [b.fresh(type_, Fill("within", -top, top)), by]
    dividend = b.operand(type_, exact=True)  # a CPU's division may trap on poison, whatever the divisor
    if b.chance(40):
        return [dividend, b.number(type_, safe_divisor(type_, b.draw_number(type_), True))]
    return [dividend, b.fresh(type_, Fill("plain divisor"))]


def at_most(b: Builder, type_: Type, top: int) -> Value:
    if b.chance(45):
        return b.number(type_, b.below(top + 1))
    if b.chance(30) and can_guard(b, type_, "arith.cmpi ugt", "arith.select"):
        value = b.operand(type_)
        return replace_if(b, compare(b, "ugt", value, top), value, top // 2)
    return b.fresh(type_, Fill("within", 0, top))


def shift_count(b: Builder, feature: Feature) -> list[Value]:
    return [b.operand(feature.type), at_most(b, feature.type, number_width(feature.type.element) - 1)]


def exponent(b: Builder, feature: Feature) -> list[Value]:
    return [b.operand(feature.type), at_most(b, feature.type, min(9, 2 ** (feature.type.width - 1) - 1))]


def in_range(b: Builder, type_: Type, low: float, high: float) -> list[Value]:
    if b.chance(50) and can_guard(b, type_, "arith.cmpf ult", "arith.cmpf uge", "arith.select"):
        largest = float(ml_dtypes.finfo(dtype_of(type_.element)).max)
        value = b.operand(type_)
        value = replace_if(b, compare(b, "ult", value, max(low, -largest)), value, 0)
        return [replace_if(b, compare(b, "uge", value, min(high, largest)), value, 0)]
    return [b.fresh(type_, Fill("convertible", low, high))]


def signed_range(b: Builder, feature: Feature) -> list[Value]:
    half = 2.0 ** (Type(feature.other).width - 1)
    return in_range(b, feature.type, -half, half)


def unsigned_range(b: Builder, feature: Feature) -> list[Value]:
    return in_range(b, feature.type, 0, 2.0 ** Type(feature.other).width)


def bounds(b: Builder, feature: Feature) -> list[Value]:
    low = b.below(9) / 2 - 2
    return [b.operand(feature.type), b.number(feature.type, low), b.number(feature.type, low + b.below(4))]


GUARDS: dict[str, Guard] = {
    "divisor": divisor,
    "signed divisor": signed_divisor,
    "shift count": shift_count,
    "exponent": exponent,
    "signed range": signed_range,
    "unsigned range": unsigned_range,
    "bounds": bounds,
}
