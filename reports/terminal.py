"""Progress while a run goes on, and its summary at the end."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from . import wording
from .model import Finding, Run
from .verdict import problems, verdict

PLAIN_INTERVAL = 10  # seconds between lines when there is no terminal
MOST_CHANGES = 40
TONES = {"pass": "bold green", "fail": "bold red", "warn": "bold yellow"}


def _text(text: str, style: str = "") -> Text:
    """All that is printed goes through here, so that nothing is taken for markup or an escape sequence."""
    return Text(wording.visible(text), style)


def _console(stderr: bool) -> Console:
    console = Console(stderr=stderr, soft_wrap=True)
    if not console.is_terminal:
        console.width = 200  # a log has no right edge
    return console


def _headline(finding: Finding) -> Text:
    return Text.assemble(
        _text(f"{wording.standing(finding):<6}", "dim" if finding.known else "bold red"),
        _text(f"{finding.path:<7} {finding.kind:<15}", "dim"),
        _text(finding.title),
    )


def _table(columns: Sequence[str], rows: Sequence[Sequence[str]], numbers_from: int | None = None) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for index, column in enumerate(columns):
        numeric = numbers_from is not None and index >= numbers_from
        table.add_column(column, justify="right" if numeric else "left", no_wrap=numeric, overflow="fold")
    for row in rows:
        table.add_row(*map(_text, row))
    return table


class Progress:
    """Live counts on a terminal, and a plain line now and then in a log. Both go to stderr."""

    def __init__(self) -> None:
        self._console = _console(stderr=True)
        self._spinner = Spinner("dots")
        self._live = Live(console=self._console, transient=True, redirect_stdout=False)
        self._started = time.monotonic()
        self._next_line = self._started

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def update(self, run: Run, activity: str) -> None:
        now = time.monotonic()
        new = len(run.new_findings)
        elapsed = wording.duration(now - self._started)
        counts = (
            f"[{elapsed}] {activity}: {wording.counted(run.kernels, 'kernel')}, "
            f"{new} new and {len(run.findings) - new} known findings"
        )
        paths = ", ".join(f"{path} {stats.executed:,}" for path, stats in run.paths.items())
        executed = f"executed: {paths}" if paths else ""
        if self._console.is_interactive:
            self._spinner.update(text=_text(counts))
            self._live.update(Group(self._spinner, _text(f"  {executed}", "dim")))
        elif now >= self._next_line:
            self._next_line = now + PLAIN_INTERVAL
            self._console.print(_text("; ".join(filter(None, [counts, executed]))))

    def announce(self, finding: Finding) -> None:
        self._console.print(_headline(finding))


def print_summary(run: Run, folder: Path) -> None:
    """To stdout, with the verdict last, where the eye lands."""
    console = _console(stderr=False)

    def section(title: str, *content: Text | Table, style: str = "bold") -> None:
        if content:
            console.print()
            for part in (_text(title, style), *content):
                console.print(part, soft_wrap=isinstance(part, Text))

    def bullets(sentences: Sequence[str]) -> list[Text]:
        return [_text(f"  {sentence}") for sentence in sentences]

    section("Findings", *(line for finding in wording.new_first(run) for line in _entry(finding, folder)))
    if run.paths:
        section("Kernels", _table(wording.PATH_COLUMNS, wording.path_rows(run), numbers_from=2))
    if run.matrix and run.command == "sweep":
        section("Ops × types", _table(wording.SUPPORT_COLUMNS, wording.support_rows(run), numbers_from=1))
    if run.comparison:
        rows = wording.change_rows(run)
        table = [_table(wording.CHANGE_COLUMNS, rows[:MOST_CHANGES])] if rows else []
        rest = [f"and {len(rows) - MOST_CHANGES:,} more in the report"] if len(rows) > MOST_CHANGES else []
        title = f"{run.comparison.before} → {run.comparison.after}"
        section(title, _text(wording.change_tally(run)), *table, *bullets(rest))
    section("Not tested", *bullets(wording.untested(run)))
    section(wording.STALE_ADVICE, *bullets(run.stale))
    section("Notes", *bullets(wording.remarks(run)))
    section("Errors", *bullets(problems(run)), style=TONES["fail"])
    tone, headline = verdict(run)
    report = _text(f"Report: {folder / 'index.html'}")
    section(headline, _text(", ".join(wording.facts(run))), report, style=TONES[tone])


def _entry(finding: Finding, folder: Path) -> list[Text]:
    """A known finding takes one line; a new one also says whom to blame and where to look."""
    if finding.known:
        return [_headline(finding)]
    details = [f"blame: {wording.blamed(finding)}", wording.counted(finding.count, "kernel")]
    lines = [
        ", ".join(filter(None, [finding.origin, *details, *wording.caveats(finding)])),
        str(folder / "findings" / finding.id),
    ]
    return [_headline(finding), *(_text(f"      {line}", "dim") for line in lines)]
