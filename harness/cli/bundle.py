"""`gpudiff bundle`: lower on one machine, run on another."""

from typing import Any

import click

from . import options


@click.group()
def bundle() -> None:
    """Lower here, and run on a machine that has no toolchain."""


@bundle.command()
@click.option(
    "--target",
    "targets",
    multiple=True,
    metavar="NAME|FILE",
    help="sm_80, sm_90, nvidia-vulkan, a device of this machine, or a file from `bundle target`; "
    "one for each path.  [default: the CPU runtimes]",
)
@click.option("--kernels", type=click.IntRange(min=1), default=2000, metavar="N", show_default=True)
@click.option(
    "--time",
    "seconds",
    type=options.duration,
    metavar="90s|10m",
    help="Stop by then. No task then waits for a slower one, but a seed no longer fixes the kernels.",
)
@options.toolchain
@options.paths
@options.lowering
@options.selection
@options.seed
@options.jobs
@click.option(
    "--avoid", multiple=True, type=options.PATH, metavar="RUN", help="Draw no op whose probe failed in RUN."
)
@click.option(
    "--reduce", type=options.PATH, metavar="RUN", help="Pack cut-down kernels of RUN's findings instead."
)
@click.option("--out", "file", type=options.PATH, default="kernels.bundle", metavar="FILE", show_default=True)
def make(**given: Any) -> int:
    """Draw and lower kernels for a stated target, into one file."""
    from ..bundles.commands import make_bundle

    return make_bundle(given)


@bundle.command()
@click.argument("file", type=options.FILE, default="kernels.bundle")
@options.devices
@options.jobs
@options.output
def run(**given: Any) -> int:
    """Run a bundle's kernels and judge them. They are code: run only bundles that you trust."""
    from ..bundles.commands import run_bundle

    return run_bundle(given)


@bundle.command()
@click.argument("run", type=options.PATH)
@options.toolchain
@options.jobs
@options.output
def reduce(**given: Any) -> int:
    """Reduce and blame those of a run's findings that a device of this machine shows too."""
    from ..bundles.commands import reduce_run

    return reduce_run(given)


@bundle.command()
@click.option("--device", "devices", multiple=True, metavar="ID", help="[default: the first of each path]")
def target(devices: tuple[str, ...]) -> int:
    """Print what this machine's devices can do, for `bundle make --target FILE`."""
    from ..bundles.targets import TargetFile, machine_targets

    click.echo(TargetFile(targets=machine_targets(devices)).model_dump_json(indent=1))
    return 0
