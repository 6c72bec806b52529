"""Keeps the workers busy until the budget is spent."""

import traceback
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait

from ...backends.model import BadRequest, CannotTest
from ...reports.model import Moment
from ..triage.sightings import as_drafted
from .planner import Planner
from .tasks import Batch, Result, Survey, Triage
from .workers import Task, perform

POLL_SECONDS = 0.5
SAVE_SECONDS = 3
GRACE_SECONDS, LONGEST_GRACE_SECONDS = 2.5, 180
MOST_MOMENTS = 400
MOST_ERRORS = 10
ACTIVITIES = {Batch: "fuzzing", Survey: "probing", Triage: "reducing"}


def window(planner: Planner, issued: int) -> int:
    """How many tasks may be out at once, and so how late their feedback comes.

    Without a clock that depends on the count of tasks alone, and results are taken in order. Then any number
    of workers plans the same tasks.
    """
    return min(32, 4 + issued // 4) if planner.budget.seconds is None else planner.slots


def run_campaign(planner: Planner, executor: Executor, slots: int) -> None:
    ledger, setup = planner.ledger, planner.setup
    planner.slots = slots
    out: dict[Future[Result], Task] = {}
    issued, saved = 0, 0.0
    try:
        while True:
            while len(out) < window(planner, issued) and (task := planner.next_task()):
                out[executor.submit(perform, setup.choices.tools, setup.toolchain.version, task)] = task
                issued += 1
            # A run that has no kernel to show yet goes on past its time.
            grace = GRACE_SECONDS if ledger.run.kernels else LONGEST_GRACE_SECONDS
            if not out or planner.remaining < -grace:
                return
            awaited = list(out)[:1] if planner.budget.seconds is None else out
            for future in wait(awaited, POLL_SECONDS, FIRST_COMPLETED).done:
                collect(planner, out.pop(future), future)
            activities = dict.fromkeys(ACTIVITIES.get(type(task), "replaying") for task in out.values())
            ledger.progress.update(ledger.run, ", ".join(activities))
            if ledger.seconds > saved + SAVE_SECONDS:
                saved = ledger.seconds
                checkpoint(planner)
    except BrokenExecutor as error:
        raise CannotTest(
            "a worker process was killed. If the machine ran out of memory, lower --jobs."
        ) from error
    finally:
        ledger.file_untriaged(planner.backlog.in_triage + planner.backlog.waiting)
        describe_support(planner)
        checkpoint(planner)


def collect(planner: Planner, task: Task, future: Future[Result]) -> None:
    """A fault of our own in one task fails the run, but need not cost the rest of the night."""
    error, errors = future.exception(), planner.ledger.run.errors
    fatal = (
        isinstance(error, CannotTest | BadRequest | OSError | BrokenExecutor) or len(errors) >= MOST_ERRORS
    )
    if error is None or fatal or not isinstance(task, Batch | Triage):
        planner.absorb(task, future.result())
        return
    traceback.print_exception(error)
    planner.ledger.own_fault(error)
    if isinstance(task, Triage):
        planner.absorb(task, Result(conclusions=list(map(as_drafted, task.sightings))))


def checkpoint(planner: Planner) -> None:
    run = planner.ledger.run
    moment = Moment(
        seconds=round(planner.ledger.seconds, 1),
        kernels=run.kernels,
        findings=len(run.findings),
        covered=int(planner.covered.sum()),
    )
    # Spaced more widely as the run grows, so that its file does not.
    if (
        len(run.timeline) > 1
        and moment.seconds - run.timeline[-2].seconds < moment.seconds / MOST_MOMENTS * 10
    ):
        run.timeline.pop()
    run.timeline.append(moment)
    if not planner.sweeps:
        planner.memory.save(planner.ledger.folder, planner.packed_coverage)
    planner.ledger.save()


def describe_support(planner: Planner) -> None:
    """The matrix, and what the probes say was not tested."""
    run = planner.ledger.run
    run.stale = sorted(set(run.stale) - planner.ledger.findings.keys())
    run.matrix = []
    for lane in planner.setup.lanes:
        known = planner.surveyor.base(lane).known
        label = lane.label(planner.setup.lanes)
        for feature, probed in known.items():
            finding = planner.backlog.by_probe.get((lane, feature), "")
            run.matrix.append(probed.cell.model_copy(update={"path": label, "finding": finding}))
        ran = [feature for feature, probed in known.items() if probed.cell.status != "unsupported"]
        lacks = {
            "Ops that it declines": {feature.op for feature in known} - {feature.op for feature in ran},
            "Types that it declines": {f.type.element for f in known} - {f.type.element for f in ran},
        }
        untested = run.paths[label].untested
        untested[:] = [
            f"The pipeline {name}, which this toolchain lacks." for name in planner.surveyor.lacking[lane]
        ]
        untested += [f"{what}: {', '.join(sorted(names))}." for what, names in lacks.items() if names]
        if unprobed := sum(len(features) for at, _, features in planner.surveyor.pending if at == lane):
            untested.append(f"{unprobed} combinations of op, type and pipeline, which a longer run reaches.")
