"""The run as it stands: sums results, files findings, and keeps the folder up to date."""

import time
from collections.abc import Sequence
from pathlib import Path

from ...reports.baseline import Baseline, apply_baseline
from ...reports.bug_report import bug_report
from ...reports.folder import save_finding, save_run
from ...reports.model import Finding, Run
from ...reports.terminal import Progress
from ..outcomes import VALUE_KINDS, Lane
from ..triage.dossier import Record
from ..triage.sightings import Conclusion, Sighting, as_drafted
from .tasks import Result

COUNTS = ("executed", "unsupported", "failed", "withheld", "elements", "bounded", "allowed")
MOST_LISTED = 40  # ops or types of one finding


def united(first: list[str], second: list[str]) -> list[str]:
    return list(dict.fromkeys(first + second))[:MOST_LISTED]


class Ledger:
    def __init__(
        self, run: Run, folder: Path, lanes: Sequence[Lane], baseline: Baseline, progress: Progress
    ) -> None:
        self.run, self.folder, self.lanes, self.baseline, self.progress = (
            run,
            folder,
            lanes,
            baseline,
            progress,
        )
        self.findings: dict[str, Finding] = {finding.id: finding for finding in run.findings}
        self.stand_ins: dict[str, Finding] = {}
        self.origin = time.monotonic() - run.seconds

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.origin

    def add(self, result: Result) -> None:
        self.run.kernels += result.kernels
        self.run.ops += result.ops
        self.run.notes[:] = dict.fromkeys([*self.run.notes, *result.notes])
        for lane, stats in result.stats.items():
            total = self.run.paths[lane.label(self.lanes)]
            for name in COUNTS:
                setattr(total, name, getattr(total, name) + getattr(stats, name))
        for conclusion in result.conclusions:
            self.conclude(conclusion)

    def conclude(self, conclusion: Conclusion) -> None:
        name, record = conclusion.id, conclusion.record
        if record and name not in self.findings:
            # The id of a failure that was not reduced says little, and would make a duplicate.
            if not record.finding.reduced and (alike := self.like(record.finding)):
                self.stand_ins[name] = alike
            else:
                record.finding.count = 0
                self.file(record)
        if name not in self.findings:
            self.stand_ins[name].count += conclusion.count
            return
        finding = self.findings[name]
        finding.count += conclusion.count
        finding.ops = united(finding.ops, conclusion.ops)
        finding.types = united(finding.types, conclusion.types)

    def file(self, record: Record) -> None:
        finding = record.finding
        finding.first_seen = round(self.seconds, 1)
        self.findings[finding.id] = finding
        self.run.findings.append(finding)
        apply_baseline(self.run, self.baseline)
        save_finding(self.folder, finding, record.files | {"report.md": bug_report(finding)})
        self.progress.announce(finding)

    def like(self, draft: Finding) -> Finding | None:
        """A finding on file that may explain this one."""
        return next(
            (
                finding
                for finding in self.run.findings
                if finding.kind == draft.kind
                and (finding.path == draft.path or finding.recipe.pre_passes)
                and set(finding.ops) & set(draft.ops)
                and (draft.kind in VALUE_KINDS or finding.symptom == draft.symptom)
                and not draft.origin  # a user's kernel deserves its own answer
            ),
            None,
        )

    def file_untriaged(self, sightings: Sequence[Sighting]) -> None:
        """Sightings for which no time was left."""
        for sighting in sightings:
            self.conclude(as_drafted(sighting))

    def own_fault(self, error: BaseException) -> None:
        """A driver's error holds its traceback, and the cause comes last."""
        self.run.errors.append(f"A fault in gpudiff itself: {type(error).__name__}: {str(error)[-500:]}")

    def save(self) -> None:
        self.run.seconds = round(self.seconds, 1)
        save_run(self.folder, self.run)
