"""The whole of triage for a list of sightings: confirm, reduce, group, blame and describe."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from ...backends.model import Recipe
from ...backends.narrowing import grouped
from ...generators.features import Feature
from ...generators.ir import Op
from ...generators.probes import carrier
from ...reports.model import Finding
from ..bench import Bench
from ..cases import Case, computing_ops
from ..outcomes import Fault, Lane, Outcome
from .blame import blame
from .canonical import plainest_items, probed_op
from .dossier import Record, bare_record, finding_of, record_of, wrong_map
from .failing import Failing
from .identity import identity_of, own_identity
from .reduction import same_fault
from .rounds import reduce_together
from .steering import Lesson, chain_of, lesson_of


@dataclass(eq=False)
class Sighting:
    """A fault as a batch showed it. It crosses processes, so it holds no outcome."""

    case: Case
    lane: Lane
    recipe: Recipe
    fault: Fault
    draft: Finding  # what to save if there is no time for triage
    count: int = 1
    feature: Feature | None = None  # if the case is a probe
    aliases: tuple[str, ...] = ()  # a probe's own id, and that which it would have at the plainest types
    chain: frozenset[tuple[str, str]] = frozenset()  # the links that led to a random kernel's wrong value
    batch: Callable[[], list[Case]] | None = None  # makes the case's neighbours again

    @property
    def is_carrier(self) -> bool:
        return self.feature is not None and self.feature == carrier(self.feature.type)


@dataclass
class Conclusion:
    """What became of one sighting."""

    id: str
    count: int
    ops: list[str]
    types: list[str]
    record: Record | None = None  # None if the finding is already on file
    lesson: Lesson | None = None


def first_look(bench: Bench, outcome: Outcome, fault: Fault, feature: Feature | None = None) -> Failing:
    """The failure before any reduction."""
    if feature and (op := probed_op(outcome.case, feature)):
        semantics = bench.semantics(outcome.lane, outcome.recipe)
        return Failing(outcome, fault, [op], plainest_items(outcome, fault, op, semantics)[0])
    ops: list[Op] = computing_ops(outcome.case.kernel)
    return Failing(outcome, fault, [op for op in ops if op.name == fault.op][:1] or ops)


def sighting_of(bench: Bench, outcome: Outcome, fault: Fault, feature: Feature | None = None) -> Sighting:
    failing = first_look(bench, outcome, fault, feature)
    draft = finding_of(failing, bench.toolchain, bench.target(outcome.lane), {})
    identity = own_identity(failing)
    plainest = identity._replace(
        needs=tuple(need for need in identity.needs if need not in failing.type_classes)
    )
    sighting = Sighting(outcome.case, outcome.lane, outcome.recipe, fault, draft, feature=feature)
    if feature:
        sighting.aliases = (identity.id, plainest.id)
    else:
        sighting.chain = chain_of(failing)
    return sighting


def as_drafted(sighting: Sighting) -> Conclusion:
    finding = sighting.draft
    record = bare_record(finding, [sighting.case, *sighting.fault.company])
    return Conclusion(finding.id, sighting.count, finding.ops, finding.types, record)


def triage(
    bench: Bench,
    sightings: Sequence[Sighting],
    lanes: Sequence[Lane],
    known: Collection[str],
    deadline: float,
) -> list[Conclusion]:
    """One conclusion for each sighting. Reduction stops at `deadline`; `known` ids get no new record."""
    conclusions: dict[int, Conclusion] = {}
    firsts: dict[int, Failing] = {}
    for group in grouped(range(len(sightings)), lambda n: (sightings[n].lane, sightings[n].recipe)):
        lane, recipe = sightings[group[0]].lane, sightings[group[0]].recipe
        cases = list(dict.fromkeys(sightings[n].case for n in group))
        outcomes = dict(zip(cases, bench.test(lane, recipe, cases, isolate=True, explains=True)))
        for n in group:
            sighting = sightings[n]
            outcome = outcomes[sighting.case]
            if fault := same_fault(sighting.fault, outcome):
                firsts[n] = first_look(bench, outcome, fault, sighting.feature)
            else:
                conclusions[n] = not_alone(bench, sighting, deadline)
    recorded = set(known)
    fresh: list[tuple[int, Failing, float]] = []
    for n, (failing, seconds) in zip(firsts, reduce_together(bench, list(firsts.values()), deadline)):
        name = identity_of(failing).id
        types = [feature.types for feature in failing.features[-4:]]
        if sightings[n].feature:
            types += sightings[n].draft.types
        ops = [failing.fault.op] if failing.fault.kind == "wrong-pattern" else failing.ops
        # What a probe shows of a lone feature, the support table holds more exactly than a lesson could.
        lesson = None if sightings[n].feature and not failing.pass_names else lesson_of(failing)
        conclusions[n] = Conclusion(name, sightings[n].count, ops, types, lesson=lesson)
        if name not in recorded:
            recorded.add(name)
            fresh.append((n, failing, seconds))
    elsewhere = on_other_lanes(bench, [failing for _, failing, _ in fresh], lanes)
    for (n, failing, seconds), others in zip(fresh, elsewhere):
        record = confirmed(bench, failing, lanes, others)
        record.finding.reduce_seconds = round(seconds, 2)
        record.finding.wrong_map = record.finding.wrong_map or wrong_map(firsts[n])
        record.finding.origin = sightings[n].draft.origin
        conclusions[n].record = record
    return [conclusions[n] for n in range(len(sightings))]


def on_other_lanes(bench: Bench, failings: list[Failing], lanes: Sequence[Lane]) -> list[dict[str, Outcome]]:
    found: list[dict[str, Outcome]] = [{} for _ in failings]
    for lane in lanes:
        wanted = [
            n for n, failing in enumerate(failings) if failing.fault.is_value and failing.outcome.lane != lane
        ]
        outcomes = bench.test(
            lane, Recipe(lane.path), [failings[n].outcome.case for n in wanted], isolate=True
        )
        for n, outcome in zip(wanted, outcomes):
            found[n][lane.label(lanes)] = outcome
    return found


def confirmed(bench: Bench, failing: Failing, lanes: Sequence[Lane], elsewhere: dict[str, Outcome]) -> Record:
    """Tests the reproducer with processes of its own, as a user would. If it passes there, it is flaky."""
    lane, recipe, case = failing.outcome.lane, failing.outcome.recipe, failing.outcome.case
    (outcome,) = bench.test(lane, recipe, [case], alone=True)
    name, fault = identity_of(failing).id, same_fault(failing.fault, outcome)
    if fault:
        failing = replace(failing, outcome=outcome, fault=fault)
    record = record_of(failing, bench.toolchain, bench.target(lane), elsewhere)
    record.finding.id = name  # a garbage value may look different each time
    record.finding.flaky = fault is None
    if fault:
        record.finding.blame = blame(bench, failing, lanes)
        record.finding.stage = record.finding.blame.component or "undetermined"
    return record


def not_alone(bench: Bench, sighting: Sighting, deadline: float) -> Conclusion:
    """For a fault that its kernel does not show by itself: it takes company, or it is flaky."""

    def together(company: list[Case]) -> Failing | None:
        outcome, *others = bench.test(sighting.lane, sighting.recipe, [sighting.case, *company])
        # A tool's failure on a batch is charged to any one of the kernels that it takes.
        charged = [outcome] if sighting.fault.is_value else [outcome, *others]
        fault = next(filter(None, (one.fault_like(sighting.fault) for one in charged)), None)
        return first_look(bench, outcome, fault._replace(company=tuple(company))) if fault else None

    company = list(sighting.fault.company) or (sighting.batch() if sighting.batch else [])
    failing = together(company) if company else None
    if failing is None:
        sighting.draft.flaky = True
        return as_drafted(sighting)
    size = 0 if sighting.fault.company else len(company) // 2  # a backend has reduced its own already
    while size and time.time() < deadline:
        rests = (company[:start] + company[start + size :] for start in range(0, len(company), size))
        smaller = next(filter(None, (together(rest) for rest in rests if time.time() < deadline)), None)
        if smaller:
            failing, company = smaller, list(smaller.fault.company)
        size = min(size, len(company) // 2) if smaller else size // 2
    draft = finding_of(failing, bench.toolchain, bench.target(sighting.lane), {})
    return as_drafted(replace(sighting, fault=failing.fault, draft=draft))
