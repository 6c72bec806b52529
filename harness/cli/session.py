"""The life of a run folder: however a command ends, it leaves a whole report."""

import secrets
import signal
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from ...backends.model import BadRequest, CannotTest
from ...reports.baseline import Baseline, apply_baseline, load_baseline
from ...reports.folder import BadFolder, exit_status, render
from ...reports.model import Run
from ...reports.terminal import Progress, print_summary
from ..campaign.ledger import Ledger
from ..outcomes import Lane


def chosen_seed(seed: int | None) -> int:
    return secrets.randbelow(10**9) if seed is None else seed


def baseline_of(file: Path | None) -> Baseline:
    return load_baseline(file) if file else Baseline()


def present(run: Run, folder: Path) -> int:
    render(folder, run)
    print_summary(run, folder)
    return exit_status(run)


def record(
    run: Run, folder: Path, lanes: Sequence[Lane], baseline: Baseline, work: Callable[[Ledger], None]
) -> int:
    """Does the work, renders what came of it, and gives the exit status."""
    run.arguments = [click.format_filename(argument) for argument in sys.argv[1:]]
    run.complete = interrupted = False
    apply_baseline(run, baseline)
    seed = "" if run.seed is None else f", seed {run.seed}"
    click.echo(
        f"gpudiff {run.command}: MLIR {run.toolchain.version}{seed}. {run.toolchain.note}".rstrip(), err=True
    )
    with Progress() as progress:
        ledger = Ledger(run, folder, lanes, baseline, progress)
        try:
            ledger.save()
            work(ledger)
            run.complete = True
        except KeyboardInterrupt:
            interrupted = True
        except (CannotTest, BadRequest, BadFolder, OSError) as error:
            run.errors.append(str(error))
        except Exception as error:
            ledger.own_fault(error)
            render(folder, run)
            raise
    for number in (signal.SIGINT, signal.SIGTERM):  # the report takes a moment, and must be whole
        signal.signal(number, signal.SIG_IGN)
    run.seconds = round(ledger.seconds, 1)
    try:
        status = present(run, folder)
    except BadFolder as error:
        raise CannotTest(f"{error} `gpudiff report {folder}` renders what was saved.") from error
    return 130 if interrupted else status
