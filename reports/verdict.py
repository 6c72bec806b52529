"""What a run amounts to, decided once for the exit status and for every rendering."""

from typing import Literal, NamedTuple

from .model import Run
from .wording import counted


class Verdict(NamedTuple):
    tone: Literal["pass", "fail", "warn"]
    headline: str


def problems(run: Run) -> list[str]:
    """Why the run could not test what was asked. One that ran no kernel is never a pass."""
    tested = any(stats.executed or stats.failed for stats in run.paths.values())
    if run.errors or tested or run.new_findings or run.comparison or not run.complete:
        return run.errors
    return ["No kernel ran on any path."]


def exit_status(run: Run) -> int:
    if problems(run):
        return 3
    return 1 if run.new_findings or run.regressions else 0


def verdict(run: Run) -> Verdict:
    bad = [
        counted(len(items), noun)
        for items, noun in ((run.regressions, "regression"), (run.new_findings, "new finding"))
        if items
    ]
    outcome = ", ".join(bad) or ("no regressions" if run.comparison else "no new findings")
    if problems(run):
        return Verdict("fail", "Could not test" + (f" everything; {outcome}" if bad else ""))
    if not run.complete:
        return Verdict("fail" if bad else "warn", f"Incomplete run: {outcome} so far")
    return Verdict("fail" if bad else "pass", outcome.capitalize())
