"""From the options of `bundle make`, `bundle run` and `bundle reduce` to their work."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import click

from ...backends.model import BadRequest, CannotTest
from ...backends.toolchain import Toolchain, open_toolchain
from ...reports.baseline import Baseline
from ...reports.folder import create_run_folder, finding_files, load_run, run_folder, save_finding
from ...reports.model import Run
from ...reports.terminal import Progress
from ...reports.wording import counted
from ..campaign.ledger import Ledger
from ..campaign.planner import Budget
from ..campaign.selection import Selection
from ..campaign.setup import Setup
from ..campaign.tasks import Result
from ..campaign.workers import Task, Tools, local_workers, perform, scratch_folder
from ..cli.options import choices_of
from ..cli.session import baseline_of, chosen_seed, record
from ..outcomes import Lane
from .archive import BadBundle, open_bundle, writing
from .judging import PartRun
from .making import Packed, Workplace, failed_probes, pack_campaign, set_up_for
from .reducing import PackCandidates, ReduceHere, supersede
from .running import open_targets, run_parts

Files = dict[str, dict[str, str]]  # by finding, then by name


def workers(given: dict[str, Any]) -> Any:
    return local_workers(given["jobs"] or len(os.sched_getaffinity(0)))


def files_of(run: Run, folder: Path) -> Files:
    return {
        finding.id: {
            name: content.decode(errors="replace")
            for name, content in finding_files(folder, finding).items()
            if name != "finding.json"
        }
        for finding in run.findings
    }


def save_findings(ledger: Ledger, files: Mapping[str, Mapping[str, str]]) -> None:
    for finding in ledger.run.findings:
        save_finding(ledger.folder, finding, files[finding.id])


def perform_all(executor: Executor, tools: Tools, version: str, tasks: Sequence[Task]) -> Iterator[Result]:
    return executor.map(partial(perform, tools, version), tasks)


def make_bundle(given: dict[str, Any]) -> int:
    """Exits 0 whatever lowering finds: its findings travel in the bundle, and count where that runs."""
    selection = Selection.parse(given["ops"], given["types"])
    avoided = failed_probes(list(map(load_run, given["avoid"])))
    earlier = given["reduce"] and load_run(given["reduce"])
    choices = choices_of(given | {"paths": given["paths"] or (earlier and ",".join(earlier.paths))})
    with writing(given["file"]) as writer, scratch_folder(), workers(given) as pool, Progress() as progress:
        setup = set_up_for(choices, given["targets"])
        run = earlier or setup.new_run("bundle make", chosen_seed(given["seed"]))
        click.echo(f"gpudiff bundle make: MLIR {setup.toolchain.version}, seed {run.seed}.", err=True)
        folder = run_folder(given["reduce"]) if earlier else Path(tempfile.mkdtemp())
        work = Workplace(Ledger(run, folder, setup.lanes, Baseline(), progress), writer, *pool)
        if earlier:
            content = f"candidates for {counted(pack_candidates(setup, work), 'finding')}"
        else:
            pack_campaign(setup, selection, Budget(given["seconds"], given["kernels"]), avoided, work)
            content = (
                f"{counted(run.kernels, 'kernel')} and {counted(len(run.findings), 'finding')} of lowering"
            )
        if not writer.parts and not run.findings:
            raise CannotTest("no kernel could be lowered. Widen --ops or --types, or choose another --mlir.")
        targets = {target.path: target for target in setup.targets.values()}
        writer.finish([targets[path] for path in run.paths], run, files_of(run, folder))
    size = given["file"].stat().st_size / 2**20
    click.echo(f"{click.format_filename(given['file'])}: {content}, {size:.1f} MB. Give it to `bundle run`.")
    return 0


def pack_candidates(setup: Setup, work: Workplace) -> int:
    run, targets = work.ledger.run, {target.path: target for target in setup.targets.values()}
    if run.paths.keys() != targets.keys() or run.toolchain.version != setup.toolchain.version:
        raise BadRequest(
            f"the run is of MLIR {run.toolchain.version} on {', '.join(run.paths)}. "
            "Give the --mlir and --target of its bundle."
        )
    files = files_of(run, work.ledger.folder)
    tasks = [
        PackCandidates(finding, files[finding.id], targets[finding.path])
        for finding in run.findings
        if not finding.reduced and finding.stage in ("undetermined", "driver")
    ]
    if not tasks:
        raise BadRequest("the run has no finding that a device must help to reduce. Use it as it is.")
    for result in perform_all(work.executor, setup.choices.tools, setup.toolchain.version, tasks):
        assert isinstance(result, Packed)
        work.writer.add(result.purpose, result.part)
    return len(tasks)


def run_bundle(given: dict[str, Any]) -> int:
    file: Path = given["file"].absolute()
    manifest, baseline = open_bundle(file), baseline_of(given["baseline"])
    run, damage = manifest.run, list[BadBundle]()
    run.command, run.started = "bundle run", datetime.now(UTC).isoformat(timespec="seconds")
    run.seconds, run.timeline = 0, []
    toolchain = Toolchain(run.toolchain.version, Path(run.toolchain.prefix), run.toolchain.fingerprint, ())
    with scratch_folder(), workers(given) as (executor, slots):
        targets = open_targets(manifest, [one for text in given["devices"] for one in text.split(",")])
        for path, target in targets.items():
            run.paths[path].device = target.description

        def work(ledger: Ledger) -> None:
            save_findings(ledger, manifest.files)
            try:
                run_parts(manifest, PartRun(file, toolchain, targets, []), ledger, executor, slots)
            except BadBundle as error:
                damage.append(error)
                raise

        lanes = [Lane(path, target.device) for path, target in targets.items()]
        status = record(run, create_run_folder(given["out"]), lanes, baseline, work)
    return 2 if damage else status


def reduce_run(given: dict[str, Any]) -> int:
    run, baseline = load_run(given["run"]), baseline_of(given["baseline"])
    files, tools = files_of(run, run_folder(given["run"])), choices_of(given).tools
    version, finished = open_toolchain(*tools).version, run.complete
    if version != run.toolchain.version:
        raise BadRequest(f"the run is of MLIR {run.toolchain.version}, not {version}. Name that with --mlir.")
    if not finished:
        run.notes.append("The run whose findings were reduced did not finish.")

    def work(ledger: Ledger) -> None:
        save_findings(ledger, files)
        tasks = [
            ReduceHere(finding, files[finding.id]) for finding in run.findings if not finding.blame.evidence
        ]
        left: list[str] = []
        for task, result in zip(tasks, perform_all(executor, tools, version, tasks)):
            if result.conclusions:
                supersede(ledger, task.finding.id, result.conclusions[0])
            else:
                left.append(task.finding.id)
            ledger.progress.update(run, "reducing")
        if left:
            run.notes.append(
                f"No device here shows {', '.join(left)}. `gpudiff bundle make --reduce` takes them further."
            )

    with scratch_folder(), workers(given) as (executor, _):
        return record(run, create_run_folder(given["out"]), [], baseline, work)
