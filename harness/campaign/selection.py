"""`--ops` and `--types` as a set of features."""

import re
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import filter as matching
from functools import cached_property

from ...backends.model import BadRequest
from ...generators.catalogue import ELEMENTWISE
from ...generators.catalogue.structure import ID_OPS, SUBGROUP_ID_OPS
from ...generators.features import ELEMENTS, LANES, Feature
from ...generators.probes import COMMON_LANES, carrier, probes_of, rank, variant_probes_of, with_flags
from ...generators.strategies.language import CONSTRUCTS, features_on
from ...generators.strategies.matrices import MATRIX_OPS
from ...generators.types import WIDTHS, Type

OPS = tuple(dict.fromkeys((*ELEMENTWISE, *CONSTRUCTS, *MATRIX_OPS)))
# These move data or name work-items. They are drawn only by default or by name, and cannot be ruled out.
PLUMBING = ("memref.load", "memref.store", "arith.constant", *ID_OPS, *SUBGROUP_ID_OPS)
COMMON_ELEMENTS = ("i32", "f32", "index")
# One of each other class that lowerings treat apart. The rest of a class mostly fails as its first does.
TYPICAL_ELEMENTS = (*COMMON_ELEMENTS, "i1", "i8", "i64", "i4", "f16")


def items_of(text: str) -> list[str]:
    return [item for item in re.split(r"[,\s]+", text) if item]


def parse_ops(text: str) -> tuple[str, ...]:
    chosen: list[str] = []
    for pattern in items_of(text):
        found = matching(OPS, pattern)
        if not found and pattern not in PLUMBING:
            close = [name for name in OPS if name.endswith(f".{pattern}")] or get_close_matches(
                pattern, OPS, 3
            )
            advice = (
                f"Did you mean {' or '.join(close)}?" if close else "Try 'arith.*', 'math.exp' or 'scf.for'."
            )
            raise BadRequest(f"--ops: no op matches {pattern!r}. {advice}")
        chosen += found
    return tuple(dict.fromkeys(chosen))


def parse_type(text: str) -> Type:
    vector = re.fullmatch(r"vector<(\d+)x(\w+)>", text)
    type_ = Type(vector[2], (int(vector[1]),)) if vector else Type(text)
    if type_.element not in WIDTHS or (vector and type_.lanes not in LANES):
        raise BadRequest(
            f"--types: {text!r} is unknown. Use f16, bf16, f32, f64, index, i1 to i64, or a vector of one "
            "with 1, 2, 3, 4, 8 or 16 lanes, such as vector<4xf32>."
        )
    return type_


def survey_order(probe: Feature) -> tuple[object, ...]:
    """Breadth first: common types, a type of each other class, the commonest vectors, and then the rest.

    Whether a type works at all is asked early, as that tells how much its other probes are worth. Like probes
    fail alike, so they stay together.
    """
    order, structural, elements = rank(probe), probe.op not in ELEMENTWISE, set(probe.elements)
    common, scalar = elements <= set(COMMON_ELEMENTS), not probe.type.shape
    if scalar and common:
        return 0, 2 * structural, probe.op, order
    if probe == carrier(probe.type):
        return (0, 1, "", order) if scalar else (2, 0, "", order)
    if scalar and elements <= set(TYPICAL_ELEMENTS):
        return 1, max(map(TYPICAL_ELEMENTS.index, elements)), probe.op, order
    if common and (elements == {"i32"} if structural else probe.type.lanes == COMMON_LANES):
        return 2, 2 - structural, probe.op, order
    return 3, not scalar, structural, order[1:], probe.op


@dataclass(frozen=True)
class Selection:
    ops: tuple[str, ...]
    types: tuple[Type, ...]

    @classmethod
    def parse(cls, ops: str | None, types: str | None) -> "Selection":
        everything = (Type(element, shape) for shape in [(), *zip(LANES)] for element in ELEMENTS)
        selection = cls(
            OPS if ops is None else parse_ops(ops),
            tuple(everything if types is None else dict.fromkeys(map(parse_type, items_of(types)))),
        )
        if not selection.features and not selection.matrix_ops:
            raise BadRequest(
                "no op that --ops names works on the types that --types names. Widen one of them."
            )
        return selection

    @cached_property
    def matrix_ops(self) -> tuple[str, ...]:
        return tuple(op for op in self.ops if op in MATRIX_OPS)

    def elements_at(self, lanes: int) -> tuple[str, ...]:
        return tuple(type_.element for type_ in self.types if type_.lanes == lanes)

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        ops = set(self.ops)
        return tuple(
            f for lanes in (0, *LANES) for f in features_on(self.elements_at(lanes), lanes) if f.op in ops
        )

    @cached_property
    def probes(self) -> tuple[Feature, ...]:
        """What to try on each path, simplest first."""
        probes = {probe: None for feature in self.features for probe in self.probes_of(feature)}
        flagged = {probe.op: probe for probe in sorted(probes, key=rank, reverse=True)}
        flags = (
            with_flags(probe) for op, probe in flagged.items() if op in ELEMENTWISE and ELEMENTWISE[op].flags
        )
        return tuple(sorted([*probes, *flags], key=survey_order))

    @cached_property
    def is_scalar_arithmetic(self) -> bool:
        return all(feature.op in ELEMENTWISE and not feature.type.shape for feature in self.features)

    @cached_property
    def selected(self) -> frozenset[Feature]:
        return frozenset(self.features)

    def probes_of(self, feature: Feature) -> tuple[Feature, ...]:
        """A probe outside the selection could report a fault that the user ruled out."""
        probes = probes_of(feature)
        return probes if self.selected.issuperset(probes) else (feature,)

    def variant_probes_of(self, feature: Feature) -> tuple[Feature, ...]:
        probes = variant_probes_of(feature)
        return probes if self.selected.issuperset(probes) else (feature,)

    @cached_property
    def variant_probes(self) -> tuple[Feature, ...]:
        return tuple(sorted({p: None for f in self.features for p in self.variant_probes_of(f)}, key=rank))
