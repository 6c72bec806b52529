"""What changed between two runs: findings, support, lowerings and accuracy."""

from dataclasses import dataclass
from pathlib import Path

from ..backends.model import BadRequest, CannotTest, Recipe
from ..backends.toolchain import open_toolchain, releases_at_hand
from ..reports.folder import finding_files
from ..reports.model import Cell, Change, Comparison, Finding, Run
from .bench import Bench
from .campaign.replays import Reproducer, replay, still_fails
from .outcomes import Lane

# A change in the largest error counts once it passes both: less comes from the last bit of a few results.
ULP_STEP, ULP_RATIO = 0.5, 1.25


@dataclass
class Side:
    run: Run
    folder: Path

    @property
    def name(self) -> str:
        return f"{self.folder} (MLIR {self.run.toolchain.version})"

    def bench(self) -> Bench | None:
        """The toolchain that made this run, if it is here and has not been rebuilt since."""
        used = self.run.toolchain
        release = used.version.partition(".")[0]
        is_release = used.spec is None or used.spec in (release, used.version)
        if is_release and release not in releases_at_hand():
            return None
        try:
            toolchain = open_toolchain(
                release if is_release else used.prefix, used.opt_tool, tuple(used.plugins)
            )
        except (BadRequest, CannotTest):
            return None
        same = toolchain.version == used.version if is_release else toolchain.fingerprint == used.fingerprint
        return Bench(toolchain) if same else None

    def recipe_for(self, path: str) -> Recipe | None:
        return next((Recipe(**one.model_dump()) for one in self.run.recipes if one.path == path), None)


def fails_on(other: Side, own: Side, findings: list[Finding]) -> dict[str, bool | None]:
    """Runs one side's findings as the other side would have. Those that cannot be run are left out."""
    bench = other.bench() if findings else None
    if bench is None:
        return {}
    with bench:
        reproducers: list[Reproducer] = []
        for finding in findings:
            reproducer = Reproducer.of_finding(finding, finding_files(own.folder, finding))
            theirs = other.recipe_for(finding.path)
            if theirs and theirs != own.recipe_for(finding.path):
                reproducer = reproducer._replace(recipe=theirs)
            if is_present(bench, reproducer.lane):
                reproducers.append(reproducer)
        return {
            one.id: still_fails(one, outcome) for one, outcome in zip(reproducers, replay(bench, reproducers))
        }


def is_present(bench: Bench, lane: Lane) -> bool:
    try:
        bench.device(lane)
    except CannotTest:
        return False
    return True


def finding_changes(before: Side, after: Side) -> list[Change]:
    old, new = ({finding.id: finding for finding in side.run.findings} for side in (before, after))
    on_after = fails_on(after, before, [finding for name, finding in old.items() if name not in new])
    on_before = fails_on(before, after, [finding for name, finding in new.items() if name not in old])
    words = {True: "fails", False: "passes", None: "unsupported"}
    changes: list[Change] = []
    for name, finding in (old | new).items():
        was = "fails" if name in old else words[on_before[name]] if name in on_before else "not run"
        now = "fails" if name in new else words[on_after[name]] if name in on_after else "not run"
        what = (
            "same"
            if was == now
            else "new"
            if now == "fails"
            else "gone"
            if now == "passes"
            else "unconfirmed"
        )
        changes.append(
            Change(
                what=what,
                subject=finding.title,
                path=finding.path,
                before=was,
                after=now,
                regression=what == "new" and not finding.known,
                finding=name,
            )
        )
    return changes


def cell_change(old: Cell, new: Cell, reported: set[str]) -> Change | None:
    """`reported` are the findings that already stand in the comparison as new."""
    change = Change(
        what="same", subject=f"{new.op} : {new.type}", path=new.path, before=old.status, after=new.status
    )
    if (old.status == "unsupported") != (new.status == "unsupported"):
        change.what = "gained" if old.status == "unsupported" else "lost"
        change.regression = old.status == "ok"
    elif (
        old.status == "ok" != new.status and new.finding not in reported
    ):  # a known fault has spread to this op
        change.what, change.regression, change.finding = "new", True, new.finding
    elif old.lowering and new.lowering and old.lowering != new.lowering:
        change.what, change.before, change.after = "lowering", old.lowering, new.lowering
    elif old.error_ulp is not None and new.error_ulp is not None:
        low, high = sorted((old.error_ulp, new.error_ulp))
        if high > max(low + ULP_STEP, low * ULP_RATIO):
            change.what, change.before, change.after = (
                "accuracy",
                f"{old.error_ulp:.3g} ULP",
                f"{new.error_ulp:.3g} ULP",
            )
    return None if change.what == "same" else change


def compare(before: Side, after: Side) -> Comparison:
    changes = finding_changes(before, after)
    reported = {change.finding for change in changes if change.what == "new"}
    old_cells = {(cell.op, cell.type, cell.path): cell for cell in before.run.matrix}
    for cell in after.run.matrix:
        if (old := old_cells.get((cell.op, cell.type, cell.path))) and (
            change := cell_change(old, cell, reported)
        ):
            changes.append(change)
    for path in before.run.paths.keys() - after.run.paths.keys():
        lacks = any(f"has no {path} path" in note for note in after.run.notes)
        changes.append(
            Change(
                what="lost" if lacks else "unconfirmed",
                subject="the whole path",
                path=path,
                before="tested",
                after="not tested",
                regression=lacks,
            )
        )
    return Comparison(before=before.name, after=after.name, changes=changes)
