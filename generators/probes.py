"""The few probes that stand for a feature, since there are too many features to try each on every path."""

from functools import cache

from .catalogue import ELEMENTWISE
from .features import FLAGGED, Feature
from .strategies.language import features_on
from .types import Type

# Simplest first: a fault is named after the first of these on which it shows.
PREFERENCE = ("i32", "f32", "index", "i64", "f64", "i8", "i16", "f16", "bf16", "i4", "i1", "i7", "i24", "i33")
COMMON_LANES = 4


def rank(feature: Feature) -> tuple[int, ...]:
    places = [PREFERENCE.index(e) if e in PREFERENCE else len(PREFERENCE) for e in feature.elements]
    return (
        bool(feature.type.shape),
        max(places),
        sum(places),
        feature.type.lanes != COMMON_LANES,
        feature.type.lanes,
    )


@cache
def siblings(op: str, lanes: int) -> tuple[Feature, ...]:
    """The op in each of its modes on every element type, simplest first."""
    return tuple(sorted((f for f in features_on(PREFERENCE, lanes) if f.op == op), key=rank))


@cache
def simplest(op: str, lanes: int, mode: str | None = None) -> Feature | None:
    return next((f for f in siblings(op, lanes) if mode in (None, f.mode)), None)


def carrier(type_: Type) -> Feature:
    """About the least that can be done with a type."""
    return Feature("arith.addf" if type_.is_float else "arith.xori", "", type_)


def with_flags(feature: Feature) -> Feature:
    return feature._replace(mode=FLAGGED)


@cache
def probes_of(feature: Feature) -> tuple[Feature, ...]:
    """A vector feature is taken to work if it does on its elements, on its lanes, and its type does."""
    type_ = feature.type
    if not type_.shape:
        return (feature,)
    on_elements = feature._replace(type=type_.scalar)
    if on_elements not in exact_features(feature.elements, 0):
        on_elements = feature._replace(type=Type(type_.element, (COMMON_LANES,)))
    if on_elements not in exact_features(feature.elements, on_elements.type.lanes):
        on_elements = feature
    on_lanes = simplest(feature.op, type_.lanes, None if feature.op in ELEMENTWISE else feature.mode)
    carriers = [carrier(type_.of(element)) for element in feature.elements if feature.op in ELEMENTWISE]
    return tuple(dict.fromkeys([on_elements, on_lanes or feature, *(carriers or [carrier(type_)])]))


@cache
def exact_features(elements: tuple[str, ...], lanes: int) -> frozenset[Feature]:
    return frozenset(features_on(elements, lanes))


@cache
def variant_probes_of(feature: Feature) -> tuple[Feature, ...]:
    """Coarser: what a pipeline variant must pass, given that the default pipeline has the feature."""
    mode = None if feature.op in ELEMENTWISE or "reduc" in feature.op else feature.mode
    scalar = simplest(feature.op, 0, mode)
    vector = simplest(feature.op, COMMON_LANES, mode) if feature.type.shape else None
    carriers = [carrier(Type(element)) for element in feature.elements]
    if feature.type.shape:
        carriers.append(carrier(feature.type.of("i32")))
    return tuple(
        dict.fromkeys([(scalar if feature.op in ELEMENTWISE else vector or scalar) or feature, *carriers])
    )
