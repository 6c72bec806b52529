"""`fuzz` and `sweep`: from their options to a campaign."""

import os
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import psutil
from pydantic import TypeAdapter

from ...backends.model import BadRequest
from ...reports.folder import create_run_folder, load_run
from ..campaign.ledger import Ledger
from ..campaign.loop import run_campaign
from ..campaign.memory import Memory, load_memory, open_corpus, update_corpus
from ..campaign.planner import Budget, Planner
from ..campaign.replays import Reproducer
from ..campaign.selection import Selection
from ..campaign.setup import Choices, set_up
from ..campaign.workers import cluster_workers, local_workers, scratch_folder
from .options import choices_of
from .session import baseline_of, chosen_seed, record

DEFAULT_SECONDS = 60
REMEMBERED = ("ops", "types", "seed", "shard", "seconds", "kernels", "corpus", "baseline")
FREE_ON_RESUME = {"resume", "seconds", "kernels", "jobs", "scheduler", "baseline", "corpus"}
LONGEST_START = 3  # seconds; a longer one was spent fetching, which does not count


def workers_of(given: dict[str, Any]) -> Any:
    if given["scheduler"]:
        return cluster_workers(given["scheduler"])
    return local_workers(given["jobs"] or len(os.sched_getaffinity(0)))


def resumed(given: dict[str, Any], typed: set[str], memory: Memory) -> dict[str, Any]:
    """The first run's options. A new budget, like the old one, counts from the first run's start."""
    if typed - FREE_ON_RESUME:
        raise BadRequest(
            "--resume keeps the run's own options. Give at most --time, --kernels, --jobs and --baseline."
        )
    replaced = typed | ({"seconds", "kernels"} if typed & {"seconds", "kernels"} else set())
    kept = {name: memory.options.get(name) for name in REMEMBERED if name not in replaced}
    return given | kept | {name: Path(str(kept[name])) for name in ("corpus", "baseline") if kept.get(name)}


def run_fuzz(given: dict[str, Any], typed: set[str]) -> int:
    folder: Path | None = given["resume"]
    if folder:
        memory = load_memory(folder)
        given = resumed(given, typed, memory)
        choices = TypeAdapter(Choices).validate_python(memory.options["choices"])
    else:
        memory, choices = Memory(), choices_of(given)
        given["seed"] = chosen_seed(given["seed"])
        if given["seconds"] is None and given["kernels"] is None:
            given["seconds"] = DEFAULT_SECONDS
    plain = {
        name: str(one.absolute()) if isinstance(one := given[name], Path) else one for name in REMEMBERED
    }
    memory.options = plain | {"choices": asdict(choices)}
    selection, baseline = Selection.parse(given["ops"], given["types"]), baseline_of(given["baseline"])
    corpus: Path | None = given["corpus"]
    inherited, kept = open_corpus(corpus) if corpus else (Memory(), [])
    if not folder:
        memory.lessons, memory.coverage = inherited.lessons, inherited.coverage

    with scratch_folder(), workers_of(given) as (executor, slots):
        setup = set_up(choices)
        setup.bench.close()
        run = setup.new_run("fuzz", given["seed"])
        if folder:
            earlier = load_run(folder)
            if earlier.toolchain.version != run.toolchain.version or earlier.paths.keys() != run.paths.keys():
                raise BadRequest(
                    f"{folder} was run with another toolchain or other devices. Start a new run."
                )
            run = earlier.model_copy(update={"errors": [], "stale": []})
        else:
            run.seconds = min(LONGEST_START, time.time() - psutil.Process().create_time())

        def work(ledger: Ledger) -> None:
            budget = Budget(given["seconds"], given["kernels"])
            planner = Planner(setup, selection, ledger, memory, budget, f"{run.seed}/{given['shard'] or ''}")
            planner.kept = {record.finding.id: record for record in kept}
            entries = (
                Reproducer.of_entry(entry) for entry in baseline.entries if entry.id not in planner.kept
            )
            planner.queue_replays(
                [*(Reproducer.of_finding(r.finding, r.files) for r in kept), *filter(None, entries)]
            )
            try:
                run_campaign(planner, executor, slots)
            finally:
                if corpus:
                    update_corpus(corpus, memory, planner.packed_coverage, run, ledger.folder)

        return record(run, folder or create_run_folder(given["out"]), setup.lanes, baseline, work)


def run_sweep(given: dict[str, Any]) -> int:
    selection, baseline = Selection.parse(given["ops"], given["types"]), baseline_of(given["baseline"])
    with scratch_folder(), workers_of(given) as (executor, slots):
        setup = set_up(choices_of(given))
        setup.bench.close()

        def work(ledger: Ledger) -> None:
            planner = Planner(setup, selection, ledger, Memory(), Budget(kernels=0), "")
            planner.queue_replays(list(filter(None, map(Reproducer.of_entry, baseline.entries))))
            run_campaign(planner, executor, slots)
            ledger.run.kernels = ledger.run.ops = len({(cell.op, cell.type) for cell in ledger.run.matrix})

        return record(
            setup.new_run("sweep", given["seed"] or 0),
            create_run_folder(given["out"]),
            setup.lanes,
            baseline,
            work,
        )
