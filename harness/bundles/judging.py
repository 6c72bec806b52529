"""What a worker does with one part of a bundle: runs its kernels, judges them, and confirms what is wrong."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ...backends.model import Lowered, Recipe, Target
from ...backends.narrowing import grouped
from ...backends.toolchain import Toolchain
from ...generators.features import Feature, feature_of
from ...generators.ir import Op
from ...generators.types import Array
from ...reports.model import Cell
from ..bench import Bench
from ..campaign.tasks import Result, cell_of
from ..campaign.workers import BENCHES, Tools
from ..cases import computing_ops
from ..oracle.judge import NotJudged
from ..outcomes import Fault, Lane, Outcome, assess
from ..triage.dataflow import Dataflow
from ..triage.dossier import Record, record_of
from ..triage.failing import Failing
from ..triage.identity import Identity
from ..triage.sightings import Conclusion, Sighting, sighting_of
from .parts import Job, load_part


class Suspect(NamedTuple):
    """An op whose probe failed on this device. The bundle's other kernels were drawn without knowing that."""

    recipe: Recipe
    feature: Feature
    flagged: bool
    fatal: bool  # the driver crashed or hung
    finding: str

    def is_among(self, job: Job, ops: Sequence[Op]) -> bool:
        ours, theirs, own = self.recipe, job.recipe, self.feature
        same_lowering = ours.path == theirs.path and ours.variant in ("default", theirs.variant)
        if not same_lowering or ours.pre_passes not in theirs.pre_passes:
            return False
        alike = (
            feature_of(op) for op in ops if op.name == own.op and ("flags" in op.attrs or not self.flagged)
        )
        return any(
            one.type.shape == own.type.shape if own.type.shape else one.elements == own.elements
            for one in alike
        )


@dataclass
class Ran(Result):
    cells: list[tuple[Lane, Recipe, Feature, Cell]] = field(default_factory=list)
    smallest: dict[str, Record] = field(default_factory=dict)  # by the id of the finding that it reduces
    outputs: dict[Sighting, list[Array]] = field(default_factory=dict)
    cleared: int = 0  # kernels that were wrong only in company
    errors: list[str] = field(default_factory=list)


@dataclass
class PartRun:
    """One worker's task."""

    file: Path
    toolchain: Toolchain  # as a record of what lowered the kernels; it need not exist here
    targets: dict[str, Target]  # this machine's, by path
    suspects: list[Suspect]
    part: str = ""
    share: tuple[int, int] = (0, 1)

    def perform(self) -> Ran:
        bench = BENCHES.open.setdefault(Tools(str(self.file)), Bench(self.toolchain))
        ran = Ran()
        jobs = load_part(self.file, self.part, self.targets, self.share)
        fatal = [suspect for suspect in self.suspects if suspect.fatal]
        for together in grouped(jobs, lambda job: job.launch.binary):
            lane = Lane(path := together[0].recipe.path, self.targets[path].device)
            sent = [
                job for job in together if not any(s.is_among(job, [*job.case.kernel.walk()]) for s in fatal)
            ]
            ran.stats_of(lane).withheld += len(together) - len(sent)
            outcomes = self.outcomes(bench, lane, sent, ran)
            flaky = self.confirm(bench, lane, outcomes, ran)
            for job, outcome in outcomes.items():
                for fault in self.absorb(bench, job, outcome, ran):
                    ran.sightings.append(sighting := sighting_of(bench, outcome, fault, job.entry.probe))
                    sighting.draft.flaky = job in flaky
                    if outcome.execution and outcome.execution.outputs:
                        ran.outputs[sighting] = outcome.execution.outputs
        return ran

    def outcomes(self, bench: Bench, lane: Lane, jobs: list[Job], ran: Ran) -> dict[Job, Outcome]:
        cases = {job.entry.name: job.case for job in jobs}
        outcomes: dict[Job, Outcome] = {}
        for job, execution in zip(jobs, bench.device(lane).run([job.launch for job in jobs])):
            outcome = Outcome(job.case, lane, job.recipe, Lowered(job.launch.binary), execution)
            try:
                assess([outcome], bench.target(lane), cases, measure=job.entry.probe is not None)
                outcomes[job] = outcome
            except NotJudged as error:
                ran.errors.append(f"Kernel {job.entry.name} of part {self.part:.8} has no meaning: {error}")
        bench.doubt_host(lane, [(one, job.launch) for job, one in outcomes.items()], bench.target(lane))
        ran.notes += [remark for outcome in outcomes.values() for remark in outcome.remarks]
        return outcomes

    def confirm(self, bench: Bench, lane: Lane, outcomes: dict[Job, Outcome], ran: Ran) -> list[Job]:
        """Runs each kernel with a wrong value again, alone. Gives those whose results vary from run to run.

        One that is right alone, and always wrong in the same way in company, was spoiled by a neighbour's
        stray store or by the driver's compiling them together. Neither is a fault in its own lowering.
        """
        wrong = [job for job, outcome in outcomes.items() if outcome.has_wrong_value]
        alone = {job: self.outcomes(bench, lane, [job], ran).get(job, outcomes[job]) for job in wrong}
        innocent = [job for job in wrong if not alone[job].faults]
        again = self.outcomes(bench, lane, list(outcomes) if innocent else [], ran)
        flaky = [job for job in innocent if job in again and contents(again[job]) != contents(outcomes[job])]
        ran.cleared += len(innocent) - len(flaky)
        outcomes |= {job: alone[job] for job in wrong if job not in flaky}
        return flaky

    def absorb(self, bench: Bench, job: Job, outcome: Outcome, ran: Ran) -> list[Fault]:
        """Counts the outcome, and gives those of its faults that no finding explains."""
        entry, lane = job.entry, outcome.lane
        if entry.reduces:
            if outcome.faults and entry.reduces not in ran.smallest:
                failing = Failing(outcome, outcome.faults[0], computing_ops(job.case.kernel), reduced=True)
                ran.smallest[entry.reduces] = record_of(failing, self.toolchain, bench.target(lane), {})
            return []
        if entry.probe:
            cell = cell_of(entry.probe, outcome).model_copy(update={"lowering": entry.lowering})
            ran.cells.append((lane, job.recipe, entry.probe, cell))
        else:
            outcome.count_into(ran.stats_of(lane))
        faults = {fault.signature: fault for fault in outcome.faults}.values()
        causes = {fault.signature: self.cause(job, outcome, fault) for fault in faults}
        for name in set(filter(None, causes.values())):
            ran.conclusions.append(Conclusion(name, int(not entry.invalid), [], []))
            if entry.probe:
                ran.cells[-1][-1].finding = name
        return [fault for fault in faults if not causes[fault.signature]]

    def cause(self, job: Job, outcome: Outcome, fault: Fault) -> str | None:
        if job.entry.invalid and fault.stage == "driver":
            return Identity(job.recipe.path, "invalid-output", job.entry.invalid).id
        mismatch, flow = outcome.mismatch(fault), Dataflow(job.case.kernel)
        if mismatch and mismatch.store in flow.order:
            called = [op for body in job.case.kernel.functions.values() for op in body.walk()]
            ops = [*flow.cone(mismatch.store), *called]
            return next((suspect.finding for suspect in self.suspects if suspect.is_among(job, ops)), None)
        return None


def contents(outcome: Outcome) -> list[bytes]:
    return [array.tobytes() for array in (outcome.execution and outcome.execution.outputs) or []]
