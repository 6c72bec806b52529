"""The commands that work on what earlier runs saved."""

from pathlib import Path
from typing import Any

import click

from . import options


@click.command()
@click.argument("folder", type=options.PATH, metavar="FINDING_DIR")
@click.option(
    "--mlir", "releases", metavar="LIST", help="Releases or prefixes, such as 20,21,22.  [default: 21]"
)
@options.opt_tool
@click.option("--device", metavar="ID", help="[default: the finding's]")
@click.option("--bisect", is_flag=True, help="For `git bisect run`: exit 125 if it cannot be tested.")
def replay(folder: Path, releases: str | None, device: str | None, bisect: bool, **given: Any) -> int:
    """Run one finding again, and tell on which toolchains it fails."""
    from ...backends.model import BadRequest
    from ...backends.toolchain import open_toolchain
    from ...reports.folder import load_finding, run_folder
    from ...reports.wording import visible
    from ..bench import Bench
    from ..campaign import replays
    from ..campaign.workers import scratch_folder

    folder = run_folder(folder) if folder.is_file() else folder
    finding = load_finding(folder)
    files = {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}
    reproducer = replays.Reproducer.of_finding(finding, files)
    reproducer = reproducer._replace(lane=reproducer.lane._replace(device=device or finding.device))
    specs = [spec.strip() for spec in releases.split(",")] if releases else [None]
    if bisect and len(specs) > 1:
        raise BadRequest("--bisect judges one build. Give --mlir one prefix.")
    click.echo(visible(f"{finding.id}: {finding.title}"))
    answers: list[bool | None] = []
    with scratch_folder():
        for toolchain in [open_toolchain(spec, given["opt_tool"], given["plugins"]) for spec in specs]:
            with Bench(toolchain) as bench:
                (outcome,) = replays.replay(bench, [reproducer], alone=True)
            answers.append(replays.still_fails(reproducer, outcome))
            word = {True: "fails", False: "passes", None: "cannot be tested"}[answers[-1]]
            click.echo(visible(f"  MLIR {toolchain.version}: {word}{replays.explanation(outcome)}"))
    return 3 if all(answer is None for answer in answers) else int(any(answers))


@click.command()
@click.argument("before", type=options.PATH, metavar="RUN")
@click.argument("after", type=options.PATH, metavar="RUN")
@options.output
def diff(before: Path, after: Path, out: Path | None, baseline: Path | None) -> int:
    """Tell what changed from the first run to the second. Exit 1 on a regression."""
    from ...reports.baseline import apply_baseline
    from ...reports.folder import create_run_folder, finding_files, load_run, run_folder, save_finding
    from ..campaign.workers import scratch_folder
    from ..comparing import Side, compare
    from .session import baseline_of, present

    old, new = (Side(load_run(given), run_folder(given)) for given in (before, after))
    apply_baseline(new.run, baseline_of(baseline))
    folder = create_run_folder(out)
    with scratch_folder():
        comparison = compare(old, new)
    run = new.run.model_copy(
        update={"command": "diff", "comparison": comparison, "complete": True, "stale": []}
    )
    run.notes += [f"{side.name} is incomplete." for side in (old, new) if not side.run.complete]
    run.errors += old.run.errors
    regressed = {change.finding for change in run.regressions}
    for finding in run.findings:
        finding.known = finding.id not in regressed
        save_finding(folder, finding, finding_files(new.folder, finding))
    return present(run, folder)


@click.command()
@click.argument("runs", nargs=-1, required=True, type=options.PATH, metavar="RUN...")
@options.output
def report(runs: tuple[Path, ...], out: Path | None, baseline: Path | None) -> int:
    """Merge runs and render them. One run without --out is rendered in place."""
    from ...reports.baseline import apply_baseline, load_baseline
    from ...reports.folder import create_run_folder, load_run, render, run_folder
    from ...reports.merging import merge
    from ...reports.terminal import print_summary
    from ...reports.verdict import exit_status

    known = baseline and load_baseline(baseline)
    for given in runs:  # before a folder is claimed
        load_run(given)
    folder = run_folder(runs[0]) if len(runs) == 1 and not out else create_run_folder(out)
    run = merge(list(runs), folder)
    if known:
        apply_baseline(run, known)
    render(folder, run)
    print_summary(run, folder)
    return exit_status(run)


@click.command()
@click.argument("run", type=options.PATH)
@click.argument("file", type=options.PATH)
@click.option("--prune", is_flag=True, help="Drop the entries that the run showed to fail no longer.")
def baseline(run: Path, file: Path, prune: bool) -> int:
    """Write or update a file of known findings."""
    from ...reports.baseline import update_baseline
    from ...reports.folder import load_run, run_folder

    update = update_baseline(file, load_run(run), run_folder(run), prune)
    click.echo(f"{click.format_filename(file)}: {len(update.added)} added, {len(update.pruned)} dropped.")
    for name in update.stale:
        click.echo(f"  {name} no longer fails; --prune drops it.")
    return 0
