"""The commands that test a toolchain."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from . import options

scheduler = click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster.")


@click.command()
@click.option(
    "--time", "seconds", type=options.duration, metavar="90s|10m|8h", help="How long to run.  [default: 60s]"
)
@click.option(
    "--kernels",
    type=click.IntRange(min=1),
    metavar="N",
    help="Run this many; a seed then fixes the findings.",
)
@options.testing
@options.selection
@options.seed
@options.jobs
@options.output
@click.option(
    "--corpus", type=options.PATH, metavar="DIR", help="Carry findings and coverage from run to run."
)
@click.option("--resume", type=options.PATH, metavar="RUN", help="Go on with a run that was cut short.")
@click.option("--shard", type=options.shard, metavar="I/N", help="Be one of N runs that share a seed.")
@scheduler
@click.pass_context
def fuzz(context: click.Context, **given: Any) -> int:
    """Test random kernels."""
    from .campaigns import run_fuzz

    typed = {name for name in given if context.get_parameter_source(name) == ParameterSource.COMMANDLINE}
    for name, other in (("seconds", "kernels"), ("kernels", "seconds")):
        if name in typed and other not in typed:  # a typed budget replaces the configured one
            given[other] = None
    return run_fuzz(given, typed)


@click.command()
@options.testing
@options.selection
@options.seed
@options.jobs
@options.output
@scheduler
def sweep(**given: Any) -> int:
    """Test every op at every type on every path: the support and accuracy matrix."""
    from .campaigns import run_sweep

    return run_sweep(given)


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE.mlir...")
@click.option("--inputs", metavar="FILE", help="The arguments, as .json or .npz.  [default: drawn]")
@click.option("--grid", type=options.sizes, metavar="X,Y,Z", help="[default: from the file]")
@click.option("--block", type=options.sizes, metavar="X,Y,Z", help="[default: from the file]")
@options.testing
@options.seed
@options.jobs
@options.output
def check(
    files: tuple[str, ...], inputs: str | None, out: Path | None, baseline: Path | None, **given: Any
) -> int:
    """Test your own kernels. `-` reads standard input."""
    from ..campaign.setup import set_up
    from ..campaign.workers import scratch_folder

    with scratch_folder(), (setup := set_up(options.choices_of(given))).bench:
        # These load while the drivers warm up.
        from ...reports.folder import create_run_folder
        from .. import checking
        from ..loading import load_inputs, load_kernels
        from .session import baseline_of, chosen_seed, record

        known, seed = baseline_of(baseline), chosen_seed(given["seed"])
        reads = [
            read
            for file in files
            for read in load_kernels(setup.toolchain, file, given["grid"], given["block"])
        ]
        subjects = [
            checking.prepare(setup, read, load_inputs(inputs, read.kernel) if inputs else None, seed)
            for read in reads
        ]
        run = setup.new_run("check", seed)
        bad = [text for subject in subjects if subject.is_bad for text in subject.explanations()]
        run.errors += bad
        for text in bad:
            click.echo(f"gpudiff: {text}", err=True)
        status = record(
            run,
            create_run_folder(out),
            setup.lanes,
            known,
            lambda ledger: checking.check(setup, subjects, ledger, given["jobs"]),
        )
    return 2 if bad and status != 130 else status


@click.command()
@options.toolchain
@options.paths
@options.devices
def doctor(**given: Any) -> int:
    """List tools, pipelines and devices, and run a kernel on each device."""
    from ..campaign.workers import scratch_folder
    from ..doctor import doctor as examine_machine

    with scratch_folder():
        return 0 if examine_machine(options.choices_of(given)) else 3
