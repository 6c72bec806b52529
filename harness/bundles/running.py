"""`bundle run`: runs the parts on this machine's devices, and judges them. No compiler is called."""

from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from ...backends.devices import Device, paths_of
from ...backends.model import BadRequest, CannotTest, Lowered, Recipe, Target
from ...backends.narrowing import grouped
from ...backends.toolchain import Toolchain
from ...generators.arrays import to_json
from ...generators.features import FLAGGED, Feature, feature_of
from ...generators.ir import Op
from ...generators.types import Array
from ...reports.model import Cell
from ..bench import Bench
from ..campaign.backlog import Backlog
from ..campaign.ledger import Ledger
from ..campaign.tasks import Result, cell_of
from ..campaign.workers import BENCHES, Tools
from ..cases import computing_ops
from ..oracle.judge import NotJudged
from ..outcomes import Fault, Lane, Outcome, assess
from ..triage.dataflow import Dataflow
from ..triage.dossier import Record, record_of, stored_recipe
from ..triage.identity import Failing, Identity
from ..triage.sightings import Conclusion, Sighting, as_drafted, sighting_of
from .archive import Manifest, Purpose
from .parts import Job, load_part
from .reducing import OUTPUTS, supersede
from .targets import shortfalls

# Workers to a part. One part can take a minute, if its kernels are slow to compile or bring the driver down.
MOST_SHARES = 4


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
                assess(outcome, bench.target(lane), cases, measure=job.entry.probe is not None)
                outcomes[job] = outcome
            except NotJudged as error:
                ran.errors.append(f"Kernel {job.entry.name} of part {self.part:.8} has no meaning: {error}")
        return outcomes

    def confirm(self, bench: Bench, lane: Lane, outcomes: dict[Job, Outcome], ran: Ran) -> list[Job]:
        """Runs each kernel with a wrong value again, and gives those that are right alone.

        A miscompiled kernel can store into its neighbours' buffers. So one that is right alone is cleared if
        it is also right among all the others that are.
        """
        innocent: list[Job] = []
        for job, outcome in outcomes.items():
            if any(fault.is_value for fault in outcome.faults):
                alone = self.outcomes(bench, lane, [job], ran).get(job, outcome)
                if alone.faults:
                    outcomes[job] = alone
                else:
                    innocent.append(job)
        if innocent:
            sound = [job for job, outcome in outcomes.items() if job in innocent or not outcome.faults]
            if len(sound) < len(outcomes):
                again = self.outcomes(bench, lane, sound, ran)
                outcomes |= {job: again[job] for job in innocent if job in again}
        return innocent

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


def open_targets(manifest: Manifest, device_ids: Sequence[str]) -> dict[str, Target]:
    """This machine's device for each path of the bundle."""
    wanted = {target.path: target.device for target in manifest.targets}
    for device_id in device_ids:
        if not (paths := paths_of(device_id)):
            raise CannotTest(f"no device matches --device {device_id!r}. `gpudiff bundle target` lists them.")
        if not wanted.keys() & paths:
            raise BadRequest(f"--device {device_id} serves none of the bundle's paths, {', '.join(wanted)}.")
        wanted |= dict.fromkeys(paths, device_id)
    targets: dict[str, Target] = {}
    for promised in manifest.targets:
        with Device(promised.path, wanted[promised.path]) as device:
            real = targets[promised.path] = device.target
        if lacks := shortfalls(promised, real):
            raise CannotTest(
                f"the bundle was made for {promised.description}, and {real.description} lacks "
                f"{', '.join(lacks)}. Make one with --target FILE, from "
                f"`gpudiff bundle target --device {real.device} > FILE`."
            )
    return targets


def run_parts(manifest: Manifest, task: PartRun, ledger: Ledger, executor: Executor, slots: int) -> None:
    """Probes first, since what they show decides how the other kernels' faults are counted."""

    def results(purpose: Purpose, shares: int = min(slots, MOST_SHARES)) -> Iterator[Ran]:
        names = [part.sha256 for part in manifest.parts if part.purpose == purpose]
        tasks = [replace(task, part=name, share=(n, shares)) for name in names for n in range(shares)]
        try:
            for ran in executor.map(PartRun.perform, tasks):
                ran.conclusions = [one for one in ran.conclusions if one.id in ledger.findings]
                ledger.add(ran)
                ledger.run.errors += ran.errors
                yield ran
                ledger.progress.update(ledger.run, f"running {purpose}")
        except BrokenExecutor as error:
            raise CannotTest("a worker process was killed. If memory ran out, lower --jobs.") from error
        ledger.save()

    task.suspects = file_probes(list(results("probes")), ledger)
    for ran in results("kernels"):
        ledger.file_untriaged([sighting for sighting in ran.sightings if not sighting.fault.is_value])
        for sighting in (sighting for sighting in ran.sightings if sighting.fault.is_value):
            ledger.conclude(drafted(sighting, ran.outputs))
    for ran in results("candidates", shares=1):
        for name in ran.smallest.keys() & ledger.findings.keys():
            finding = (record := ran.smallest[name]).finding
            if finding.ops == ledger.findings[name].ops and ledger.findings[name].computing_ops == 1:
                finding.id, finding.title = name, ledger.findings[name].title
            supersede(ledger, name, Conclusion(finding.id, 0, finding.ops, finding.types, record))


def drafted(sighting: Sighting, outputs: dict[Sighting, list[Array]]) -> Conclusion:
    """With the device's outputs, so that a machine without that device can judge them again."""
    conclusion = as_drafted(sighting)
    if conclusion.record and sighting in outputs:
        conclusion.record.files[OUTPUTS] = to_json(outputs[sighting])
    return conclusion


def file_probes(results: list[Ran], ledger: Ledger) -> list[Suspect]:
    """Files their findings, one for each fault at whatever types, and fills in the matrix."""
    backlog = Backlog()
    backlog.waiting = [sighting for ran in results for sighting in ran.sightings]
    outputs = {sighting: arrays for ran in results for sighting, arrays in ran.outputs.items()}
    while taken := backlog.take(1):
        backlog.finish(taken, drafts := [drafted(sighting, outputs) for sighting in taken])
        for conclusion in drafts + backlog.settle(ledger.findings):
            ledger.conclude(conclusion)
    matrix = {(cell.op, cell.type, cell.path): cell for cell in ledger.run.matrix}
    suspects: list[Suspect] = []
    for lane, recipe, feature, cell in (row for ran in results for row in ran.cells):
        place, passed = (cell.op, cell.type, cell.path), cell.status in ("ok", "unsupported")
        if not passed:
            cell.finding = cell.finding or backlog.by_probe.get((lane, feature), "")
            suspects.append(suspect_of(recipe, feature, cell))
        if stored_recipe(recipe) in ledger.run.recipes and not (passed and place in matrix):
            matrix[place] = cell
    ledger.run.matrix = list(matrix.values())
    return list(dict.fromkeys(suspects))


def suspect_of(recipe: Recipe, feature: Feature, cell: Cell) -> Suspect:
    fatal = cell.status not in ("wrong-result", "inaccurate")
    return Suspect(recipe, feature._replace(mode=""), feature.mode == FLAGGED, fatal, cell.finding)
