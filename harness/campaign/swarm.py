"""Plans one batch: its paths, pipelines and passes, and a mix that all of them can take."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from random import Random

from ...backends.model import Recipe, Target
from ...generators.features import FLAGGED, Feature
from ...generators.strategies.builder import Profile
from ...generators.strategies.matrices import MATRIX_OPS, matrix_launch
from ..outcomes import Lane
from ..triage.steering import Lesson, traits_of
from .mixes import draw_launch, draw_ops, draw_scalar_arithmetic, draw_types, suits_subgroups
from .selection import Selection
from .support import Support

# Passes that must keep a kernel's meaning.
PASSES = (
    "canonicalize", "cse", "sccp", "arith-expand", "math-expand-ops", "int-range-optimizations",
    "loop-invariant-code-motion", "control-flow-sink", "arith-unsigned-when-equivalent", "math-uplift-to-fma",
    "scf-for-loop-range-folding", "inline", "mem2reg", "scf-for-to-while",
    "arith-int-range-narrowing{int-bitwidths-supported=8,16,32}",
)  # fmt: skip
PLAIN_SHARE = 0.4  # batches without pre-passes
CANONICAL_SHARE = 2 / 3  # of the others. The rest get a random sequence of passes.
VARIANT_SHARE = 0.5
# These bring a whole dialect's rewrites, which probes cannot reach, so they weigh more than other variants.
REWRITING_VARIANTS = {"canonicalize": 5}
# By whether probes are still running. They test the plain conversions, and leave the rewrites to batches.
REWRITE_SHARES = {True: 0.85, False: 0.15}
REWRITING_VARIANT_SHARE, REWRITE_IDIOM_PERCENT = 0.4, 90
MATRIX_SHARE = 0.03
MATRIX_BATCH_SIZE = 48
MIXED_BATCH_SIZE = 320  # where the language is wide, more swarms find more than cheaper kernels do
SMALL_BATCH_SIZE = 224  # for rewrite batches, isolated ones, and the last of a run
ONE_PATH_SHARE = 0.2  # for the ops that the other paths lack
ISOLATED_SHARE = 1 / 16  # batches in which each kernel has a module of its own, as neighbours can hide faults
GUARD_OPS = ("arith.cmpi", "arith.cmpf", "arith.select")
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

    def plan(self, rng: Random, lessons: list[Lesson], first: bool, probing: bool) -> Plan | None:
        """None if nothing probed so far can run. Known faults are avoided while that leaves anything."""
        matrices = self.matrix_plans(rng)
        if matrices and ((rng.random() < MATRIX_SHARE and not first) or not self.selection.features):
            return rng.choice(matrices)
        if not self.selection.features:
            return None
        rewrites = self.passes and not first and rng.random() < REWRITE_SHARES[probing]
        if rewrites and (plan := self.rewrite_plan(rng, lessons)):
            return plan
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
        candidates = draw_types(rng, self.selection)
        chosen = [feature for feature in candidates if feature in self.selection.selected]
        pre_passes = self.draw_passes(rng) if self.passes and rng.random() >= PLAIN_SHARE else ""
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
        if not (profile := self.draw_profile(rng, lanes, chosen, supported)):
            return None
        isolate = faulty or rng.random() < ISOLATED_SHARE
        # A driver's time for a kernel grows with its lanes.
        lanes_over_four = max(1, max(feature.type.lanes for feature in profile.features) // 4)
        size = sys.maxsize if self.selection.is_scalar_arithmetic else MIXED_BATCH_SIZE
        most = (SMALL_BATCH_SIZE if isolate else size) // lanes_over_four
        return Plan(profile, {lane: recipes[lane] for lane in lanes}, isolate, faulty, most)

    def rewrite_plan(self, rng: Random, lessons: list[Lesson]) -> Plan | None:
        """Kernels that are nearly all idioms, under one recipe that rewrites code.

        A pass comes before the paths, so one lane serves for all. NVVM, the last, has the most ops.
        """
        variants = [
            (lane, recipe)
            for (lane, recipe), support in self.supports.items()
            if recipe.variant in REWRITING_VARIANTS and support.known
        ]
        if variants and rng.random() < REWRITING_VARIANT_SHARE:
            lane, recipe = rng.choice(variants)
        else:
            *_, lane = self.bases
            recipe = replace(self.bases[lane], pre_passes=self.draw_passes(rng))
        candidates = draw_scalar_arithmetic(rng, self.selection)
        chosen = [feature for feature in candidates if feature in self.selection.selected]
        supported = frozenset(filter(self.test_for(lane, recipe, lessons, False), candidates))
        if not (profile := self.draw_profile(rng, [lane], chosen, supported)):
            return None
        profile = replace(profile, idiom_percent=REWRITE_IDIOM_PERCENT)
        return Plan(profile, {lane: recipe}, most_kernels=SMALL_BATCH_SIZE)

    def draw_profile(
        self, rng: Random, lanes: list[Lane], chosen: list[Feature], supported: frozenset[Feature]
    ) -> Profile | None:
        launch, sizes = draw_launch(rng), {self.targets[lane].subgroup_size for lane in lanes}
        common = [f for f in chosen if f in supported and suits_subgroups(f, launch, sizes)]
        if not (features := draw_ops(rng, common)):
            return None
        dialects = {feature.op.partition(".")[0] for feature in features}
        joinable = frozenset(f for f in common if f.op.partition(".")[0] in dialects)
        flags = frozenset.intersection(*map(self.flagged_ops, lanes))
        return Profile(launch, features, joinable, supported, max(sizes), flags=flags)

    def flagged_ops(self, lane: Lane) -> frozenset[str]:
        known = self.base_support(lane).known
        return frozenset(probe.op for probe, one in known.items() if probe.mode == FLAGGED and one.usable)

    def base_support(self, lane: Lane) -> Support:
        return self.supports[lane, self.bases[lane]]

    def has_work(self, lane: Lane, faulty: bool = False) -> bool:
        support = self.base_support(lane)
        return any(support.allows((probe,), faulty) for probe in support.known if probe.mode != FLAGGED)

    def draw_passes(self, rng: Random) -> str:
        if rng.random() < CANONICAL_SHARE:
            return "canonicalize,cse"
        return ",".join(rng.sample(self.passes, min(len(self.passes), rng.randint(2, 6))))

    def draw_recipe(self, rng: Random, lane: Lane, pre_passes: str) -> Recipe:
        recipe = self.bases[lane]
        probed = (other for (at, other), support in self.supports.items() if at == lane and support.known)
        others = [other.variant for other in probed if other.variant != recipe.variant]
        if others and rng.random() < VARIANT_SHARE:
            recipe = replace(
                recipe, variant=rng.choices(others, [REWRITING_VARIANTS.get(name, 1) for name in others])[0]
            )
        return replace(recipe, pre_passes=pre_passes) if self.passes else recipe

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
