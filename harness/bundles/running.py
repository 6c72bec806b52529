"""`bundle run`: runs the parts on this machine's devices, and judges them. No compiler is called."""

from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor
from dataclasses import replace

from ...backends.devices import Device, paths_of
from ...backends.model import BadRequest, CannotTest, Recipe, Target
from ...generators.arrays import to_json
from ...generators.features import FLAGGED, Feature
from ...generators.types import Array
from ...reports.model import Cell
from ...reports.wording import counted
from ..campaign.backlog import Backlog
from ..campaign.ledger import Ledger
from ..triage.dossier import stored_recipe
from ..triage.sightings import Conclusion, Sighting, as_drafted
from .archive import Manifest, Purpose
from .judging import PartRun, Ran, Suspect
from .reducing import OUTPUTS, supersede
from .targets import shortfalls

# Workers to a part. One part can take a minute, if its kernels are slow to compile or bring the driver down.
MOST_SHARES = 4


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
    cleared = 0
    for ran in results("kernels"):
        cleared += ran.cleared
        ledger.file_untriaged([sighting for sighting in ran.sightings if not sighting.fault.is_value])
        for sighting in (sighting for sighting in ran.sightings if sighting.fault.is_value):
            ledger.conclude(drafted(sighting, ran.outputs))
    if cleared:
        ledger.run.notes.append(
            f"Wrong only beside other kernels, and so judged alone: {counted(cleared, 'kernel')}."
        )
    for ran in results("candidates", shares=1):
        for name in ran.smallest.keys() & ledger.findings.keys():
            finding = (record := ran.smallest[name]).finding
            finding.reduced = finding.computing_ops < max(ledger.findings[name].computing_ops, 2)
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
