"""Kernels per CPU-second: the campaign against the plain way, both measured in this run.

    python benchmarks/throughput.py [--mix benchmark|default] [--kernels 3072] [--seed 1]

The campaign is `gpudiff fuzz`'s own planner on one job, once it has probed. Its time is that of its batches,
from drawing to judging. Probing and triage, which are paid for once for each toolchain and fault, are shown
beside it. The plain way does the same work after each batch, but on one kernel at a time, and so with a
process for each stage of each kernel. Both find the drivers open.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import psutil

from gpudiff.harness.campaign.ledger import Ledger
from gpudiff.harness.campaign.memory import Memory
from gpudiff.harness.campaign.planner import Budget, Planner
from gpudiff.harness.campaign.selection import Selection
from gpudiff.harness.campaign.setup import Choices, set_up
from gpudiff.harness.campaign.tasks import Batch, Result
from gpudiff.harness.campaign.workers import release_memory, tune_interpreter
from gpudiff.reports.baseline import Baseline
from gpudiff.reports.terminal import Progress

# The first is arithmetic on 256 elements or more, 12 ops or more, each kernel on all three paths.
MIXES = {"benchmark": ("arith.*,math.*", "f32,f64,i32,i64"), "default": (None, None)}
PLAIN_SHARE = 1 / 100  # of each batch's kernels
FULL_SIZE = Memory(batches=8)  # a run's first batches are smaller, and so are its last


def cpu_seconds() -> float:
    """Of this process and of all below it, running or ended."""
    me = psutil.Process()
    try:
        return sum(sum(process.cpu_times()[:4]) for process in (me, *me.children(recursive=True)))
    except psutil.NoSuchProcess:  # its time has just gone to its parent
        return cpu_seconds()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kernels", type=int, default=3072)
    parser.add_argument("--mix", choices=MIXES, default="benchmark")
    parser.add_argument("--seed", default="1")
    options = parser.parse_args()
    tune_interpreter()
    fixed = options.mix == "benchmark"
    setup = set_up(Choices(pre_passes="", pipeline="default") if fixed else Choices())
    spent: dict[str, float] = defaultdict(float)

    def timed(name: str, work: Callable[..., Result]) -> Result:
        started = cpu_seconds()
        result = work(setup.bench)
        if name != "plain":
            release_memory()  # as a worker does
        spent[name] += cpu_seconds() - started
        return result

    with setup.bench, tempfile.TemporaryDirectory() as folder:
        run = setup.new_run("fuzz")
        ledger = Ledger(run, Path(folder), setup.lanes, Baseline(), Progress())
        selection, budget = Selection.parse(*MIXES[options.mix]), Budget(kernels=sys.maxsize)
        planner = Planner(setup, selection, ledger, FULL_SIZE, budget, options.seed)
        planner.swarm.every_path = fixed
        while survey := planner.next_survey():
            result = timed("Survey", survey.perform)
            result.sightings.clear()  # a feature whose probe fails is left out of kernels without triage
            planner.absorb(survey, result)
        plain = 0.0  # what the plain way would take for all kernels so far
        while run.kernels < options.kernels and (task := planner.next_task()):
            result = timed(type(task).__name__, task.perform)
            planner.absorb(task, result)
            if isinstance(task, Batch):
                count = max(1, round(PLAIN_SHARE * task.size))
                for number in range(count):
                    timed("plain", task._replace(size=1, seed=f"{task.seed}/plain{number}").perform)
                plain += spent.pop("plain") / count * result.kernels
                print(f"{run.kernels} kernels: {plain / spent['Batch']:.1f}×", flush=True)
    print(f"{run.kernels} kernels of {run.ops / run.kernels:.1f} ops on MLIR {run.toolchain.version}")
    for path, stats in run.paths.items():
        print(f"  {path}: {stats.executed} executed, {stats.unsupported} unsupported, {stats.failed} failed")
    each = [1000 * seconds / run.kernels for seconds in (plain, spent["Batch"])]
    print(f"plain way {each[0]:.0f} ms, campaign {each[1]:.1f} ms of CPU a kernel: {each[0] / each[1]:.1f}×")
    print(f"probing {spent['Survey']:.0f} s, triage of {len(run.findings)} findings {spent['Triage']:.0f} s")


if __name__ == "__main__":
    main()
