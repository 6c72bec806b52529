"""Chooses what one batch is made of: types, paths, pipelines, passes, launch and ops.

Each batch leaves most of the language out (swarm testing), so that what it keeps meets itself often.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod
from random import Random

from ...backends.model import Recipe, Target
from ...generators.catalogue import ELEMENTWISE
from ...generators.emitting import Launch
from ...generators.features import FLAGGED, LANES, Feature
from ...generators.strategies.builder import Profile
from ...generators.strategies.language import CONSTRUCTS, features_on
from ...generators.strategies.matrices import MATRIX_OPS, matrix_launch
from ..outcomes import Lane
from ..triage.steering import Lesson, traits_of
from .selection import Selection
from .support import Support

ELEMENT_WEIGHTS = {"i32": 8, "f32": 8, "i64": 5, "f64": 4, "index": 5, "i8": 3, "i16": 3, "f16": 2, "i1": 3}
LAUNCHES = {
    Launch((1, 1, 1), (256, 1, 1)): 8,
    Launch((256, 1, 1), (1, 1, 1)): 2,
    Launch((4, 1, 1), (64, 1, 1)): 2,
    Launch((32, 8, 1), (1, 1, 1)): 1,
    Launch((1, 1, 1), (16, 16, 1)): 1,
    Launch((1, 3, 1), (96, 1, 1)): 1,
    Launch((1, 1, 1), (32, 4, 2)): 1,
    Launch((2, 3, 2), (4, 2, 4)): 1,
}
# Passes that must keep a kernel's meaning.
PASSES = (
    "canonicalize", "cse", "sccp", "arith-expand", "math-expand-ops", "int-range-optimizations",
    "loop-invariant-code-motion", "control-flow-sink", "arith-unsigned-when-equivalent", "math-uplift-to-fma",
    "scf-for-loop-range-folding", "inline", "mem2reg", "scf-for-to-while",
    "arith-int-range-narrowing{int-bitwidths-supported=8,16,32}",
)  # fmt: skip
PLAIN_SHARE, CANONICAL_SHARE = 0.4, 0.4  # the other batches get a random sequence of passes
VARIANT_SHARE = 0.5
VARIANT_WEIGHTS = {"canonicalize": 5}  # it brings a whole dialect's rewrites, which probes cannot reach
VECTOR_SHARE = 0.35
MATRIX_SHARE = 0.03
MATRIX_BATCH_SIZE = 48
MIXED_BATCH_SIZE = 224  # where the language is wide, more swarms find more than cheaper kernels do
ONE_PATH_SHARE = 0.2  # for the ops that the other paths lack
ISOLATED_SHARE = 1 / 16  # batches in which each kernel has a module of its own, as neighbours can hide faults
# The chance that a batch has a dialect's ops at all. Most need a helper pass, which splits the batch.
DIALECT_SHARES = {"arith": 1.0, "math": 0.8, "index": 0.6, "vector": 1.0, "scf": 0.4, "func": 0.15}
OTHER_DIALECT_SHARE = 0.3
MOST_PER_OP = 6  # features, or casts and comparisons would crowd out the rest
GUARD_OPS = ("arith.cmpi", "arith.cmpf", "arith.select")
SUBGROUP_OPS = ("gpu.shuffle", "gpu.subgroup_", "gpu.all_reduce", "gpu.lane_id", "gpu.num_subgroups")
TRIES = 24


@dataclass(frozen=True)
class Plan:
    profile: Profile
    recipes: dict[Lane, Recipe]
    isolate: bool = False
    repeats_faults: bool = False  # nothing else was left to test
    most_kernels: int = sys.maxsize


@dataclass
class Swarm:
    selection: Selection
    targets: dict[Lane, Target]
    bases: dict[Lane, Recipe]  # what the user chose
    supports: dict[tuple[Lane, Recipe], Support]
    passes: Sequence[str]  # those to draw from; none if the user chose
    every_path: bool = False  # send each kernel to all lanes, as the benchmark must
    probing: bool = False  # probes are testing the plain conversions, so batches are left the rewrites

    def plan(self, rng: Random, lessons: list[Lesson], first: bool) -> Plan | None:
        """None if nothing probed so far can run. Known faults are avoided while that leaves anything."""
        matrices = self.matrix_plans(rng)
        if matrices and ((rng.random() < MATRIX_SHARE and not first) or not self.selection.features):
            return rng.choice(matrices)
        if not self.selection.features:
            return None
        # The first batch is for every lane if it can be, so that the shortest run leaves none out.
        ways = [(False, True)] * first + [(False, self.every_path), (True, self.every_path)]
        attempts = (self.attempt(rng, lessons, *way) for way in ways for _ in range(TRIES))
        return next(filter(None, attempts), None)

    def matrix_plans(self, rng: Random) -> list[Plan]:
        """Matrix shapes differ from device to device, so each such batch is for one lane."""
        plans: list[Plan] = []
        for lane, target in self.targets.items():
            known = self.base_support(lane).known
            if features := tuple(f for f, one in known.items() if f.op in MATRIX_OPS and one.usable):
                profile = Profile(matrix_launch(target.subgroup_size), features, frozenset(), frozenset())
                passes = rng.choice(("", "canonicalize,cse")) if self.passes else self.bases[lane].pre_passes
                plans.append(
                    Plan(
                        profile,
                        {lane: replace(self.bases[lane], pre_passes=passes)},
                        most_kernels=MATRIX_BATCH_SIZE,
                    )
                )
        return plans

    def attempt(self, rng: Random, lessons: list[Lesson], faulty: bool, every_path: bool) -> Plan | None:
        candidates = self.draw_types(rng)
        chosen = [feature for feature in candidates if feature in self.selection.selected]
        pre_passes = self.draw_passes(rng)
        recipes = {lane: self.draw_recipe(rng, lane, pre_passes) for lane in self.bases}
        usable = {
            lane: set(filter(self.test_for(lane, recipe, lessons, faulty), candidates))
            for lane, recipe in recipes.items()
        }
        # A lane joins if it can do something with each of the types that any lane can.
        types = {lane: {feature.type for feature in chosen if feature in usable[lane]} for lane in usable}
        most = max(map(len, types.values()))
        lanes = [lane for lane in usable if len(types[lane]) == most or every_path]
        idle = [lane for lane in usable if not self.has_work(lane) and self.has_work(lane, faulty=True)]
        if idle and not faulty and rng.random() < 1 / len(usable):
            return self.attempt(rng, lessons, True, every_path)
        shared = set.intersection(*(usable[lane] for lane in lanes))
        richer = [lane for lane in usable if types[lane] and usable[lane] - shared]
        if richer and not every_path and rng.random() < ONE_PATH_SHARE:
            lanes = [rng.choice(richer)]
        supported = frozenset(set.intersection(*(usable[lane] for lane in lanes)))
        launch = rng.choices(list(LAUNCHES), list(LAUNCHES.values()))[0]
        sizes = {self.targets[lane].subgroup_size for lane in lanes}
        common = [f for f in chosen if f in supported and suits_subgroups(f, launch, sizes)]
        if not (features := draw_ops(rng, common)):
            return None
        flagged = [
            {
                probe.op
                for probe, one in self.base_support(lane).known.items()
                if probe.mode == FLAGGED and one.usable
            }
            for lane in lanes
        ]
        dialects = {feature.op.partition(".")[0] for feature in features}
        joinable = (f for f in common if f.op.partition(".")[0] in dialects)
        profile = Profile(
            launch,
            features,
            frozenset(joinable),
            supported,
            max(sizes),
            flags=frozenset(set.intersection(*flagged)),
        )
        isolate = faulty or rng.random() < ISOLATED_SHARE
        # A driver's time for a kernel grows with its lanes.
        lanes_over_four = max(1, max(feature.type.lanes for feature in features) // 4)
        gains_by_size = self.selection.is_scalar_arithmetic and not isolate
        most = sys.maxsize if gains_by_size else MIXED_BATCH_SIZE // lanes_over_four
        return Plan(profile, {lane: recipes[lane] for lane in lanes}, isolate, faulty, most)

    def base_support(self, lane: Lane) -> Support:
        return self.supports[lane, self.bases[lane]]

    def has_work(self, lane: Lane, faulty: bool = False) -> bool:
        support = self.base_support(lane)
        return any(support.allows((probe,), faulty) for probe in support.known if probe.mode != FLAGGED)

    def draw_types(self, rng: Random) -> list[Feature]:
        """Every feature on a few element types, as scalars and perhaps as vectors of one length."""
        lengths = [lanes for lanes in LANES if self.selection.elements_at(lanes)]
        scalars = self.selection.elements_at(0)
        lanes = (
            rng.choice([*lengths, lengths[0]])
            if lengths and (not scalars or rng.random() < VECTOR_SHARE)
            else 0
        )
        pool = self.selection.elements_at(lanes)
        drawn = rng.choices(pool, [ELEMENT_WEIGHTS.get(element, 1) for element in pool], k=rng.randint(2, 5))
        elements = tuple(element for element in pool if element in drawn)
        return [*features_on(elements, 0), *(features_on(elements, lanes) if lanes else ())]

    def draw_passes(self, rng: Random) -> str | None:
        if not self.passes:
            return None
        choice = rng.uniform(PLAIN_SHARE * self.probing, 1)
        if choice < PLAIN_SHARE + CANONICAL_SHARE:
            return "" if choice < PLAIN_SHARE else "canonicalize,cse"
        return ",".join(rng.sample(self.passes, min(len(self.passes), rng.randint(2, 6))))

    def draw_recipe(self, rng: Random, lane: Lane, pre_passes: str | None) -> Recipe:
        recipe = self.bases[lane]
        probed = (other for (at, other), support in self.supports.items() if at == lane and support.known)
        others = [other.variant for other in probed if other.variant != recipe.variant]
        if others and rng.random() < VARIANT_SHARE:
            recipe = replace(
                recipe, variant=rng.choices(others, [VARIANT_WEIGHTS.get(name, 1) for name in others])[0]
            )
        return recipe if pre_passes is None else replace(recipe, pre_passes=pre_passes)

    def test_for(
        self, lane: Lane, recipe: Recipe, lessons: list[Lesson], faulty: bool
    ) -> Callable[[Feature], bool]:
        base, variant = (
            self.base_support(lane),
            self.supports[lane, replace(self.bases[lane], variant=recipe.variant)],
        )
        applying = [
            lesson for lesson in lessons if lesson.bans_a_feature and lesson.applies(recipe) and not faulty
        ]
        banned = {trait for lesson in applying for trait in lesson.traits}

        def test(feature: Feature) -> bool:
            if feature not in self.selection.selected:  # of no use but in a guard, and never probed
                return (
                    feature.op in GUARD_OPS
                    and feature.type.element in ("i32", "i64", "f32", "f64")
                    and not feature.type.shape
                )
            return (
                base.allows(self.selection.probes_of(feature), faulty)
                and (variant is base or variant.allows(self.selection.variant_probes_of(feature), faulty))
                and not (banned and banned & traits_of(feature))
            )

        return test


def suits_subgroups(feature: Feature, launch: Launch, sizes: set[int]) -> bool:
    """Subgroups must be full, and a shuffle names their size."""
    if not feature.op.startswith(SUBGROUP_OPS):
        return True
    return prod(launch.block) % max(sizes) == 0 and (feature.op != "gpu.shuffle" or len(sizes) == 1)


def draw_ops(rng: Random, features: list[Feature]) -> tuple[Feature, ...]:
    by_op: dict[str, list[Feature]] = {}
    for feature in features:
        by_op.setdefault(feature.op, []).append(feature)
    dialects = sorted({op.partition(".")[0] for op in by_op})
    present = {name for name in dialects if rng.random() < DIALECT_SHARES.get(name, OTHER_DIALECT_SHARE)}
    share = rng.uniform(0.25, 0.7)
    ops = [
        op
        for op in by_op
        if op.partition(".")[0] in present and rng.random() < (0.7 if op in CONSTRUCTS else share)
    ]
    chosen: list[Feature] = []
    for op in ops or by_op:
        options = by_op[op]
        most = MOST_PER_OP // 2 if op not in ELEMENTWISE and not op.startswith("scf.") else MOST_PER_OP
        chosen += rng.sample(options, min(len(options), most))
    return tuple(chosen)
