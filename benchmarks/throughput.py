"""Kernels per CPU-second: the campaign against the plain way, both measured in this run.

    python benchmarks/throughput.py [--kernels 2048] [--mix benchmark|default]

The plain way takes one kernel at a time and starts a process for each stage, with the drivers already open.
The campaign is `gpudiff fuzz`'s own loop on one job. Its time is that of its batches, from drawing to judging;
probing and triage, which a run pays for once for each toolchain and fault, are shown beside it.
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

import psutil

from gpudiff.harness.bench import Bench
from gpudiff.harness.campaign.ledger import Ledger
from gpudiff.harness.campaign.memory import Memory
from gpudiff.harness.campaign.planner import Budget, Planner
from gpudiff.harness.campaign.selection import Selection
from gpudiff.harness.campaign.setup import Choices, set_up
from gpudiff.harness.campaign.tasks import Batch, draw_cases
from gpudiff.harness.campaign.workers import tune_interpreter
from gpudiff.reports.baseline import Baseline
from gpudiff.reports.terminal import Progress

# The first is arithmetic on 256 elements or more, 12 ops or more, each kernel on all three paths.
MIXES = {"benchmark": ("arith.*,math.*", "f32,f64,i32,i64"), "default": (None, None)}
PLAIN_KERNELS = 2  # of each batch


def cpu_seconds() -> float:
    """Of this process and of all below it, running or ended."""
    me = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in (me, *me.children(recursive=True)))


def plain_way(bench: Bench, batch: Batch) -> None:
    for case in draw_cases(batch.plan.profile, batch.seed, PLAIN_KERNELS)[0]:
        for lane, recipe in batch.plan.recipes.items():
            bench.test(lane, recipe, [case])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", type=int, default=2048)
    parser.add_argument("--mix", choices=MIXES, default="benchmark")
    parser.add_argument("--seed", default="1")
    options = parser.parse_args()
    tune_interpreter()
    fixed = options.mix == "benchmark"
    setup = set_up(Choices(pre_passes="", pipeline="default") if fixed else Choices())
    spent: Counter[str] = Counter()
    with setup.bench as bench, tempfile.TemporaryDirectory() as folder:
        run = setup.new_run("fuzz")
        ledger = Ledger(run, Path(folder), setup.lanes, Baseline(), Progress())
        selection = Selection.parse(*MIXES[options.mix])
        planner = Planner(
            setup, selection, ledger, Memory(batches=8), Budget(kernels=options.kernels), options.seed
        )
        planner.swarm.every_path = fixed
        plain_kernels = 0
        while task := planner.next_survey() or planner.next_task():
            started = cpu_seconds()
            planner.absorb(task, task.perform(bench))
            spent[type(task).__name__] += cpu_seconds() - started
            if isinstance(task, Batch):
                started = cpu_seconds()
                plain_way(bench, task)
                spent["plain"] += cpu_seconds() - started
                plain_kernels += PLAIN_KERNELS
    plain, batched = spent["plain"] / plain_kernels, spent["Batch"] / run.kernels
    print(f"{run.kernels} kernels of {run.ops / run.kernels:.1f} ops on MLIR {run.toolchain.version}")
    for path, stats in run.paths.items():
        print(
            f"  {path}: {stats.executed} executed, {stats.unsupported} unsupported, {stats.bounded / stats.elements:.1%} bounded"
        )
    print(
        f"plain way {1000 * plain:.0f} ms, campaign {1000 * batched:.1f} ms of CPU a kernel: {plain / batched:.1f}×"
    )
    print(
        f"once: probing {spent['Survey']:.0f} s, triage of {len(run.findings)} findings {spent['Triage']:.0f} s"
    )


if __name__ == "__main__":
    main()
