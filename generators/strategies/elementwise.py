"""Draws any op of the elementwise catalogue."""

from functools import lru_cache
from typing import Any

from ..catalogue import ELEMENTWISE
from ..catalogue.spec import FASTMATH, OVERFLOW, Elementwise
from ..features import FLAGGED, Feature
from ..inputs import Fill
from ..ir import Value
from ..types import Type
from .builder import ANY, Builder
from .guards import GUARDS

ROUNDING_MODES = ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")
# Flags that leave no bound at all are rare, so that most results still say something.
FLAG_CHOICES = {
    OVERFLOW: (("nsw",), ("nuw",), OVERFLOW),
    FASTMATH: (
        *((flag,) for flag in FASTMATH),
        *[("contract",), ("afn",), ("nnan", "ninf"), ("nnan", "ninf", "nsz")] * 2,
        FASTMATH,
    ),
}


def modes_of(spec: Elementwise) -> tuple[str, ...]:
    return spec.predicates or (("", *ROUNDING_MODES) if spec.name == "arith.truncf" else ("",))


@lru_cache(maxsize=4096)
def types_of(feature: Feature, letters: str) -> tuple[Type, ...]:
    elements = {"T": feature.type.element, "U": feature.other, "B": "i1"}
    return tuple(feature.type.of(elements[letter]) for letter in letters)


def apply(b: Builder, feature: Feature, operands: list[Value], flags: tuple[str, ...] = ()) -> list[Value]:
    """Emit the op on operands that are already safe."""
    spec = ELEMENTWISE[feature.op]
    attrs: dict[str, Any] = {"flags": flags} if flags else {}
    if spec.predicates:
        attrs["predicate"] = feature.mode if feature.mode in spec.predicates else spec.predicates[0]
    elif feature.mode in ROUNDING_MODES:
        attrs["rounding"] = feature.mode
    return b.emit(spec.name, operands, *types_of(feature, spec.form.results), **attrs).results


def draw_flags(b: Builder, feature: Feature, percent: int = 10) -> tuple[str, ...]:
    flags = ELEMENTWISE[feature.op].flags
    if feature.mode == FLAGGED:
        return ("nsw",) if flags == OVERFLOW else ("nnan", "contract", "afn")
    return b.pick(FLAG_CHOICES[flags]) if feature.op in b.profile.flags and b.chance(percent) else ()


def draw_operands(b: Builder, feature: Feature) -> list[Value]:
    spec = ELEMENTWISE[feature.op]
    if spec.hazard:
        return GUARDS[spec.hazard.guard](b, feature)
    types = types_of(feature, spec.form.operands)
    fill = Fill("any", *spec.domain) if spec.domain else ANY
    # Computed values seldom fall where an op with a domain is bounded.
    operands = [b.fresh(types[0], fill) if spec.domain and b.chance(60) else b.operand(types[0], fill=fill)]
    for type_ in types[1:]:
        if type_ == operands[-1].type and b.chance(8):
            operands.append(operands[-1])
        elif b.chance(25):
            operands.append(b.literal(type_))
        elif type_.is_float != feature.type.is_float:  # an exponent
            operands.append(b.fresh(type_, Fill("within", -8, 7)))
        else:
            operands.append(b.operand(type_, fill=fill))
    if len(types) == 2 and types[0] == types[1] and b.chance(30):
        operands.reverse()
    return operands


def elementwise(b: Builder, feature: Feature) -> None:
    b.offer(*apply(b, feature, draw_operands(b, feature), draw_flags(b, feature)))
