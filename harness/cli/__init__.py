"""The `gpudiff` command. Commands import what they need when they run, so that `--help` is quick."""

import signal
import sys
import traceback

import click

from .bundle import bundle
from .config import defaults_from_pyproject
from .results import baseline, diff, replay, report
from .testing import check, doctor, fuzz, sweep

EPILOG = """\b
Exit status: 0 no new finding; 1 new findings; 2 bad usage or input;
3 could not test; 130 interrupted."""


@click.group(
    commands=[fuzz, check, sweep, replay, diff, report, baseline, bundle, doctor],
    epilog=EPILOG,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="gpudiff")
@click.pass_context
def gpudiff(context: click.Context) -> None:
    """Find the kernels that MLIR's GPU lowerings get wrong."""
    context.default_map = defaults_from_pyproject(gpudiff)


def status_of(error: Exception) -> int:
    """Tells the user what went wrong. Only a fault of our own gets a traceback."""
    if isinstance(error, click.ClickException):
        error.show()
        return 2
    from ...backends.model import BadRequest, CannotTest
    from ...reports.folder import BadFolder

    for kind, status in ((BadRequest, 2), (BadFolder, 2), (CannotTest, 3), (OSError, 3)):
        if isinstance(error, kind):
            click.echo(f"gpudiff: {error}", err=True)
            return status
    traceback.print_exception(error)
    click.echo("gpudiff: this is a fault in gpudiff, not in the compiler. Please report it.", err=True)
    return 3


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):  # a shell starts background jobs with SIGINT ignored
        signal.signal(number, signal.default_int_handler)
    try:
        status = gpudiff.main(standalone_mode=False) or 0
    except (click.Abort, KeyboardInterrupt):
        status = 130
    except Exception as error:
        status = status_of(error)
    # `git bisect run` skips a commit on 125, and would take 2 and 3 for "bad".
    sys.exit(125 if status in (2, 3) and "--bisect" in sys.argv else status)
