"""Markdown in which foreign text stays text, and the summary for a CI job's page."""

import re
from collections.abc import Iterable, Sequence

from . import wording
from .model import Finding, Run
from .verdict import problems, verdict

MOST_ROWS = 100  # GitHub drops a job summary that is larger than 1 MiB
SIGNS = {"pass": "✅", "fail": "❌", "warn": "⚠️"}


def plain(text: str) -> str:
    """One line that renders as it reads, even at the start of a list item or in a table."""
    line = " ".join(wording.visible(text).split())
    return re.sub(r"[\\`*_<>|&~#@$]|\](?=[(:])|^[-+](?!\w)|(?<=\d)[.)](?= )", r"\\\g<0>", line)


def fenced(text: str, language: str = "") -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}{language}\n{wording.visible(text).rstrip()}\n{fence}"


def link(text: str) -> str:
    return f"<{text.replace('|', '%7C')}>" if wording.is_web_link(text) else plain(text)


def bullets(sentences: Iterable[str]) -> str:
    return "\n".join(f"- {plain(sentence)}" for sentence in sentences)


def table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return _markup_table(columns, [[plain(cell) for cell in row] for row in rows])


def _markup_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [list(map(plain, columns)), ["---"] * len(columns), *rows[:MOST_ROWS]]
    rest = f"\n\nAnd {len(rows) - MOST_ROWS:,} more in index.html." if len(rows) > MOST_ROWS else ""
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + rest if rows else ""


def sections(bodies: dict[str, str]) -> list[str]:
    """Those that have a body, each under its title."""
    return [f"### {title}\n\n{body}" for title, body in bodies.items() if body]


def job_summary(run: Run) -> str:
    tone, headline = verdict(run)
    known = [finding for finding in wording.new_first(run) if finding.known]
    bodies = {
        "Errors": bullets(problems(run)),
        "Comparison": _comparison(run),
        "New findings": _findings(wording.new_first(run)[: len(run.new_findings)]),
        "Kernels": table(wording.PATH_COLUMNS, wording.path_rows(run)),
        "Ops × types": table(wording.SUPPORT_COLUMNS, wording.support_rows(run)),
        "Not tested": bullets(wording.untested(run)),
        wording.STALE_ADVICE: bullets(run.stale),
        "Known findings": _findings(known),
        "Notes": bullets(wording.remarks(run)),
    }
    head = [f"## {SIGNS[tone]} gpudiff: {headline}", plain(" · ".join(wording.facts(run)))]
    return "\n\n".join(head + sections(bodies)) + "\n"


def _findings(findings: list[Finding]) -> str:
    rows = [
        [
            f"{plain(finding.title)} {link(finding.upstream)}".strip(),
            *map(
                plain, (finding.path, finding.kind, wording.blamed(finding), f"{finding.count:,}", finding.id)
            ),
        ]
        for finding in findings
    ]
    return _markup_table(("Finding", "Path", "Kind", "Blame", "Kernels", "Id"), rows)


def _comparison(run: Run) -> str:
    if not run.comparison:
        return ""
    tally = plain(f"{run.comparison.before} → {run.comparison.after}: {wording.change_tally(run)}")
    return f"{tally}\n\n{table(wording.CHANGE_COLUMNS, wording.change_rows(run))}".strip()
