"""The phrases, orders and tables that the terminal, Markdown and HTML renderings share."""

import math
import re
import shlex
from collections import Counter
from pathlib import PurePosixPath

from .model import Change, Finding, Recipe, Run

# What a terminal obeys, XML forbids or reorders the text around it. Tab and newline are harmless.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")

CULPRITS = {"mlir": "MLIR", "llvm": "LLVM backend", "driver": "driver", "undetermined": "undetermined"}
PATH_COLUMNS = ("Path", "Device", "Executed", "Unsupported", "Withheld", "Failed", "Bounded")
CHANGE_COLUMNS = ("Change", "Path", "Subject", "Before", "After")
SUPPORT_COLUMNS = ("Path", "Ok", "Unsupported", "Faulty")
STALE_ADVICE = "Baseline entries that no longer fail (`gpudiff baseline --prune` drops them)"


def visible(text: str) -> str:
    """The text with its control characters spelled out."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def is_web_link(text: str) -> bool:
    return re.fullmatch(r"https?://[^\s<>]+", text) is not None


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60:02} min"
    return f"{minutes} min {rest:02} s" if minutes else f"{rest} s"


def share(part: int, whole: int) -> str:
    """Rounded down, so that 100% means all."""
    return f"{math.floor(1000 * part / whole) / 10:.1f}%" if whole else "–"


def facts(run: Run) -> list[str]:
    """The line under the verdict."""
    known = len(run.findings) - len(run.new_findings)
    parts = [
        known and counted(known, "known finding"),
        f"MLIR {run.toolchain.version}",
        run.kernels and counted(run.kernels, "kernel"),
        run.ops and counted(run.ops, "op"),
        duration(run.seconds),
        run.seed is not None and f"seed {run.seed}",
    ]
    return [part for part in parts if part]


def remarks(run: Run) -> list[str]:
    return list(dict.fromkeys(filter(None, [run.toolchain.note, *run.notes])))


def untested(run: Run) -> list[str]:
    return [f"{path}: {sentence}" for path, stats in run.paths.items() for sentence in stats.untested]


def new_first(run: Run) -> list[Finding]:
    return sorted(run.findings, key=lambda finding: (finding.known, finding.path, finding.id))


def standing(finding: Finding) -> str:
    return "known" if finding.known else "new"


def blamed(finding: Finding) -> str:
    culprit = CULPRITS[finding.blame.culprit]
    component = finding.blame.component or finding.stage
    if finding.blame.culprit == "undetermined":
        return culprit if component == culprit else f"{culprit} (seen at {component})"
    return culprit if component in (culprit, "undetermined") else f"{component} ({culprit})"


def caveats(finding: Finding) -> list[str]:
    flags = {
        "flaky": finding.flaky,
        "only in a batch": finding.batch_only,
        "not reduced": not finding.reduced,
    }
    return [caveat for caveat, holds in flags.items() if holds]


def pipeline(recipe: Recipe) -> str:
    name = "custom transform script" if recipe.transform else recipe.pipeline or recipe.variant
    return f"{name}, after {recipe.pre_passes}" if recipe.pre_passes else name


def replay_command(finding: Finding) -> str:
    """To be run in the run folder."""
    return shlex.join(["gpudiff", "replay", str(PurePosixPath("findings", finding.id))])


def path_rows(run: Run) -> list[list[str]]:
    return [
        [
            path,
            stats.device,
            *(f"{n:,}" for n in (stats.executed, stats.unsupported, stats.withheld, stats.failed)),
            share(stats.bounded, stats.elements),
        ]
        for path, stats in run.paths.items()
    ]


def support_rows(run: Run) -> list[list[str]]:
    """How many cells of the matrix are in which state, for each path."""
    states = ("ok", "unsupported", "faulty")
    tally = Counter((cell.path, cell.status if cell.status in states else "faulty") for cell in run.matrix)
    paths = dict.fromkeys(path for path, _ in tally)
    return [[path, *(f"{tally[path, state]:,}" for state in states)] for path in paths]


def regressions_first(run: Run) -> list[Change]:
    changes = run.comparison.changes if run.comparison else []
    return sorted(changes, key=lambda change: (not change.regression, change.what == "same", change.what))


def change_rows(run: Run) -> list[list[str]]:
    return [
        [
            change.what + " (regression)" * change.regression,
            change.path,
            change.subject,
            change.before,
            change.after,
        ]
        for change in regressions_first(run)
        if change.what != "same"
    ]


def change_tally(run: Run) -> str:
    tally = Counter(change.what for change in regressions_first(run))
    return ", ".join(f"{number:,} {what}" for what, number in tally.items()) or "no differences"


def other_paths(finding: Finding) -> list[str]:
    """The further columns of a finding's table of values."""
    return sorted({path for sample in finding.samples for path in sample.elsewhere} - {finding.path})


def command_line(run: Run) -> str:
    return shlex.join(["gpudiff", *(run.arguments or [run.command])])
