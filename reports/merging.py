"""Many runs as one: the shards of a CI matrix, or a week of nights."""

import hashlib
import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from .folder import BadFolder, finding_files, load_run, run_folder, save_finding
from .model import Cell, Finding, Moment, PathStats, Run, Toolchain
from .verdict import problems

MOST_MOMENTS = 500


class Source(NamedTuple):
    folder: Path
    run: Run


def merge(folders: Sequence[Path], out: Path) -> Run:
    """Unite the runs, and copy the best reproducer of each finding to `out`. The caller renders."""
    loaded: list[Source] = []
    worst: dict[tuple[str, str, str], Cell] = {}
    for given in folders:
        run = load_run(given)
        for cell in run.matrix:
            place = cell.op, cell.type, cell.path
            worst[place] = max(worst.get(place, cell), cell, key=_badness)
        run.matrix = []  # the bulk of a run, which a hundred of them must not hold at once
        loaded.append(Source(run_folder(given), run))

    sources, notes = _distinct(loaded)
    run = _united(sources) if len(sources) > 1 else sources[0].run
    run.matrix = list(worst.values())
    run.notes += notes
    run.findings = _findings(sources, out)
    found = {finding.id for finding in run.findings}
    run.stale = [name for name in run.stale if name not in found]
    if len(sources) > 1:
        run.timeline = _timeline([source.run for source in sources], run.findings)
    return run


def _union(lists: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(item for items in lists for item in items))


def _fingerprints(run: Run) -> list[str]:
    """Made of what is fixed when a run starts, so that an earlier copy of the same run has the same."""
    start = run.model_dump_json(include={"command", "arguments", "started", "seed", "toolchain"})
    return run.fingerprints or [hashlib.sha256(start.encode()).hexdigest()[:16]]


def _distinct(sources: list[Source]) -> tuple[list[Source], list[str]]:
    """The sources that no other one contains, oldest first, and a note for each of the rest."""
    seen: set[str] = set()
    kept: list[Source] = []
    notes: list[str] = []
    for source in sorted(sources, key=lambda source: (-len(source.run.fingerprints), -source.run.kernels)):
        parts = set(_fingerprints(source.run))
        if parts <= seen:
            notes.append(f"{source.folder} repeats another of the given runs and is counted once.")
        elif parts & seen:
            raise BadFolder(
                f"{source.folder} is a merge that shares some runs with another. Merge the original runs."
            )
        else:
            kept.append(source)
            seen |= parts
    return sorted(kept, key=lambda source: source.run.started), notes


def _united(sources: list[Source]) -> Run:
    runs = [source.run for source in sources]
    versions = _union([run.toolchain.version] for run in runs)
    prefixes = _union([run.toolchain.prefix] for run in runs)
    toolchain = runs[0].toolchain
    notes = _union(run.notes for run in runs)
    if len(versions) > 1 or len(prefixes) > 1:
        toolchain = Toolchain(version=", ".join(versions), prefix=", ".join(prefixes))
        each = _union([f"{run.toolchain.version} at {run.toolchain.prefix}"] for run in runs)
        notes.append(f"The runs used different toolchains: {'; '.join(each)}.")
    notes += [f"{folder} did not finish." for folder, run in sources if not run.complete]
    notes += [
        f"The comparison in {folder} is not part of a merge." for folder, run in sources if run.comparison
    ]
    return Run(
        command="report",
        complete=all(run.complete for run in runs),
        started=runs[0].started,
        seconds=sum(run.seconds for run in runs),
        seed=runs[0].seed if len({run.seed for run in runs}) == 1 else None,
        toolchain=toolchain,
        recipes=list({repr(recipe): recipe for run in runs for recipe in run.recipes}.values()),
        kernels=sum(run.kernels for run in runs),
        ops=sum(run.ops for run in runs),
        paths={
            path: _path_stats([run.paths[path] for run in runs if path in run.paths])
            for path in _union(run.paths for run in runs)
        },
        stale=_union(run.stale for run in runs),
        errors=[f"{folder}: {problem}" for folder, run in sources for problem in problems(run)],
        notes=notes,
        sources=_union(run.sources or [str(folder)] for folder, run in sources),
        fingerprints=_union(map(_fingerprints, runs)),
    )


def _path_stats(parts: list[PathStats]) -> PathStats:
    counters = [name for name, field in PathStats.model_fields.items() if field.annotation is int]
    return PathStats(
        device="; ".join(_union(part.device.split("; ") for part in parts)),
        untested=_union(part.untested for part in parts),
        **{name: sum(getattr(part, name) for part in parts) for name in counters},
    )


def _findings(sources: list[Source], out: Path) -> list[Finding]:
    sightings: dict[str, list[tuple[Path, Finding]]] = defaultdict(list)
    elapsed = 0.0
    for folder, run in sources:
        for finding in run.findings:
            finding.first_seen += elapsed
            finding.versions = finding.versions or [run.toolchain.version]
            sightings[finding.id].append((folder, finding))
        elapsed += run.seconds

    united: list[Finding] = []
    for places in sightings.values():
        same = [finding for _, finding in places]
        folder, best = min(places, key=lambda place: _clumsiness(place[1]))
        best.count = sum(finding.count for finding in same)
        best.first_seen = same[0].first_seen
        best.types = _union(finding.types for finding in same)
        best.versions = sorted(_union(finding.versions for finding in same))
        if known := next((finding for finding in same if finding.known), None):
            best.known, best.note, best.upstream = True, known.note, known.upstream
        if folder.resolve() != out.resolve():
            # A run.json that travelled without its folders still holds the kernel.
            save_finding(out, best, finding_files(folder, best) or {"kernel.mlir": best.kernel})
        united.append(best)
    return united


def _clumsiness(finding: Finding) -> tuple[bool, bool, int, int]:
    return finding.flaky, not finding.reduced, finding.computing_ops, len(finding.kernel)


def _badness(cell: Cell) -> tuple[int, float]:
    return {"unsupported": 0, "ok": 1}.get(cell.status, 2), -1 if cell.error_ulp is None else cell.error_ulp


def _timeline(runs: list[Run], findings: list[Finding]) -> list[Moment]:
    """The runs end to end. Coverage is only a count, so the largest so far stands for the union."""
    first_seen = sorted(finding.first_seen for finding in findings)
    moments: list[Moment] = []
    elapsed, kernels, covered = 0.0, 0, 0
    for run in runs:
        for moment in run.timeline:
            seconds, covered = elapsed + moment.seconds, max(covered, moment.covered)
            found = bisect_right(first_seen, seconds)
            moments.append(
                Moment(seconds=seconds, kernels=kernels + moment.kernels, findings=found, covered=covered)
            )
        elapsed += run.seconds
        kernels += run.kernels
    step = math.ceil(len(moments) / MOST_MOMENTS) or 1
    return moments[::-step][::-1]
