"""The units of work. Each is plain data in and out, so that any process or machine can do it."""

import time
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from ...backends.effort import Exhausted
from ...backends.model import Recipe
from ...generators.catalogue import ELEMENTWISE
from ...generators.emitting import Launch
from ...generators.features import Feature
from ...generators.strategies.builder import Profile
from ...generators.strategies.kernels import PROBE_LAUNCH, draw_batch, probe
from ...reports.model import Cell, PathStats
from ..bench import Bench
from ..cases import Case, computing_ops
from ..outcomes import Lane, Outcome
from ..patterns import computing_parts
from ..triage.sightings import Conclusion, Sighting, sighting_of, triage
from ..triage.steering import Lesson, would_repeat
from .support import Probed
from .swarm import Plan

EVERY_16_BIT_VALUE = Launch((1024, 1, 1), (64, 1, 1))
BATCH_EFFORT = 80  # and one more for every two kernels
SAMPLE_SIZE = 32
FOLLOWED_PER_SIGNATURE = 2  # further kernels of a batch that fail alike are counted with the last


@dataclass
class Result:
    kernels: int = 0
    ops: int = 0
    stats: dict[Lane, PathStats] = field(default_factory=dict)
    sightings: list[Sighting] = field(default_factory=list)
    conclusions: list[Conclusion] = field(default_factory=list)
    probed: dict[Feature, Probed] = field(default_factory=dict)
    harmless: set[str] = field(default_factory=set)  # symptoms of validation failures that change no result
    coverage: list[int] = field(default_factory=list)
    replayed: dict[str, bool] = field(default_factory=dict)  # by id: whether it still fails
    notes: list[str] = field(default_factory=list)
    seconds: float = 0

    def stats_of(self, lane: Lane) -> PathStats:
        return self.stats.setdefault(lane, PathStats(device=""))

    def take(self, outcome: Outcome) -> None:
        outcome.count_into(self.stats_of(outcome.lane))
        self.notes += outcome.remarks
        self.harmless.update(failure.symptom for failure in outcome.lowered.failures if failure.harmless)


class Survey(NamedTuple):
    """Runs the probes of some features. A sweep measures errors too, and counts its probes as kernels."""

    lane: Lane
    recipe: Recipe
    features: list[Feature]
    settled: dict[Feature, Probed]
    sweep: bool = False
    seed: int = 0  # of the random values that follow the edge values

    def perform(self, bench: Bench) -> Result:
        result = Result(probed=dict(self.settled))
        features = [feature for feature in self.features if feature not in self.settled]
        if not features:
            return result
        size = bench.target(self.lane).subgroup_size
        drawn = [
            replace(probe(feature, size, self.launch_of(feature)), seed=self.seed) for feature in features
        ]
        cases = [Case(one.kernel, one.inputs(), one) for one in drawn]
        outcomes = bench.test(self.lane, self.recipe, cases, isolate=True, explains=True, measure=self.sweep)
        for feature, outcome in zip(features, outcomes):
            result.take(outcome)
            harmless = {failure.symptom for failure in outcome.lowered.failures if failure.harmless}
            # The host also runs what llc declines, but in a batch each such kernel costs a process.
            complete = outcome.verdict is not None and not outcome.refusal
            usable = complete and all(fault.symptom in harmless for fault in outcome.faults)
            result.probed[feature] = Probed(cell=cell_of(feature, outcome), usable=usable)
            result.sightings += [sighting_of(bench, outcome, fault, feature) for fault in outcome.faults]
        if not self.sweep:
            result.stats.clear()
        return result

    def launch_of(self, feature: Feature) -> Launch:
        unary = feature.op in ELEMENTWISE and ELEMENTWISE[feature.op].form.operands == "T"
        exhaustive = self.sweep and unary and feature.type.width == 16 and not feature.type.shape
        return EVERY_16_BIT_VALUE if exhaustive else PROBE_LAUNCH


def cell_of(feature: Feature, outcome: Outcome) -> Cell:
    faults, accuracy = outcome.faults, outcome.verdict and outcome.verdict.accuracy
    own = [conversion for conversion in outcome.lowered.conversions if conversion.op == feature.op]
    cell = Cell(
        op=feature.name,
        type=feature.types,
        path=outcome.lane.path,
        status=faults[-1].kind if faults else "ok" if outcome.verdict else "unsupported",
        lowering=", ".join(dict.fromkeys(part for conversion in own for part in computing_parts(conversion))),
    )
    if accuracy:
        cell.error_ulp, cell.allowed_ulp = accuracy.largest, accuracy.allowed
        cell.curve = list(accuracy.curve) if accuracy.largest and not feature.type.shape else []
    return cell


def draw_cases(profile: Profile, seed: str, count: int) -> tuple[list[Case], list[int]]:
    """Distinct kernels with their inputs, and the combinations that they cover."""
    cases: dict[str, Case] = {}
    coverage: list[int] = []
    for attempt in range(8):  # a tiny selection may not hold that many kernels
        for drawn in draw_batch(profile, f"{seed}/{attempt}", count - len(cases)):
            case = Case(drawn.kernel, drawn.inputs(), drawn)
            cases.setdefault(case.text, case)
            coverage += drawn.coverage
    return list(cases.values()), coverage


def neighbours(profile: Profile, seed: str, count: int, text: str) -> list[Case]:
    return [case for case in draw_cases(profile, seed, count)[0] if case.text != text]


def sightings_in(bench: Bench, outcomes: list[Outcome]) -> list[Sighting]:
    alike: dict[tuple[str, ...], list[Sighting]] = defaultdict(list)
    for outcome in outcomes:
        for fault in {fault.signature: fault for fault in outcome.faults}.values():
            followed = alike[fault.signature]
            if len(followed) < FOLLOWED_PER_SIGNATURE:
                followed.append(sighting_of(bench, outcome, fault))
            else:
                followed[-1].count += 1
    return [sighting for followed in alike.values() for sighting in followed]


class Batch(NamedTuple):
    """Draws random kernels and tests them on each lane of a plan."""

    plan: Plan
    seed: str
    size: int
    lanes: tuple[Lane, ...]  # the run's
    lessons: list[Lesson]
    tolerated: frozenset[str]

    def perform(self, bench: Bench) -> Result:
        cases, coverage = draw_cases(self.plan.profile, self.seed, self.size)
        result = Result(len(cases), sum(len(computing_ops(case.kernel)) for case in cases), coverage=coverage)
        repeats = [would_repeat(case.kernel, self.lessons) for case in cases]
        for lane in self.lanes:
            # A loop that a pre-pass has made endless would hang on every lane, and each hang is costly.
            hung = any(one.recipe.pre_passes and one.fault.kind == "hang" for one in result.sightings)
            recipe = None if hung else self.plan.recipes.get(lane)
            sent = [
                case
                for case, lessons in zip(cases, repeats)
                if recipe and not any(lesson.applies(recipe) for lesson in lessons)
            ]
            outcomes = self.test(bench, lane, recipe, sent) if recipe else []
            result.stats_of(lane).withheld += len(cases) - len(outcomes)
            for outcome in outcomes:
                result.take(outcome)
            result.sightings += sightings_in(bench, outcomes)
        for sighting in result.sightings:
            sighting.batch = partial(neighbours, self.plan.profile, self.seed, self.size, sighting.case.text)
        return result

    def test(self, bench: Bench, lane: Lane, recipe: Recipe, cases: list[Case]) -> list[Outcome]:
        """A batch that is full of failures is not worth taking apart. A few of its kernels show the fault."""
        test = partial(bench.test, lane, recipe, tolerated=self.tolerated)
        effort = BATCH_EFFORT + len(cases) // 2 if len(cases) > SAMPLE_SIZE else None
        try:
            outcomes = test(cases, isolate=self.plan.isolate, effort=effort)
        except Exhausted:
            outcomes = test(cases[:SAMPLE_SIZE], isolate=True)
        return [outcome for outcome in outcomes if outcome.verdict or outcome.faults or outcome.refusal]


class Triage(NamedTuple):
    sightings: list[Sighting]
    lanes: tuple[Lane, ...]
    known: frozenset[str]
    seconds: float  # for reducing

    def perform(self, bench: Bench) -> Result:
        conclusions = triage(bench, self.sightings, self.lanes, self.known, time.time() + self.seconds)
        bench.close(but=self.lanes)  # second opinions are seldom needed, and each holds a driver's memory
        return Result(conclusions=conclusions)
