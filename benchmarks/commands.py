"""What the commands and the Python API cost on small and large inputs, and how fast that grows.

    python benchmarks/commands.py [NAME...]

Each kind of input is given at its own size and at twice that. The last column is the ratio of those two CPU
times, which is at most 2 if cost grows no faster than the work.
"""

import json
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

GPUDIFF = Path(sys.executable).with_name("gpudiff")
SMALL = Path(__file__).parents[1] / "examples/multiply.mlir"
STEPS = ("arith.addf", "arith.mulf", "arith.subf", "arith.addf")
OWN_TEST = """
from hypothesis import given, settings
from gpudiff.harness.api import assert_correct, kernels

@given(kernels(ops="arith.addi,arith.xori,arith.mulf"))
@settings(max_examples={count}, deadline=None, derandomize=True)
def test(kernel):
    assert_correct(kernel, path="nvvm")

test()
"""


class Cost(NamedTuple):
    cpu: float  # seconds, of the whole process tree
    wall: float


def cost_of(*arguments: str | Path, program: str | Path = GPUDIFF) -> Cost:
    def cpu() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = Cost(cpu(), time.monotonic())
    subprocess.run([program, *arguments], check=True, capture_output=True)
    return Cost(cpu() - before.cpu, time.monotonic() - before.wall)


def kernel(name: str, ops: int, rows: int = 1, columns: int = 256) -> str:
    """A chain of float ops, with a block for each row."""
    memref = f"memref<{rows}x{columns}xf32>"
    launch = f"known_block_size = array<i32: {columns}, 1, 1>, known_grid_size = array<i32: {rows}, 1, 1>"
    return "\n".join(
        [
            f"gpu.func @{name}(%a: {memref}, %b: {memref}, %out: {memref}) kernel attributes {{{launch}}} {{",
            "%row = gpu.block_id x\n%column = gpu.thread_id x",
            f"%v0 = memref.load %a[%row, %column] : {memref}\n%w = memref.load %b[%row, %column] : {memref}",
            *(f"%v{n + 1} = {STEPS[n % len(STEPS)]} %v{n}, %w : f32" for n in range(ops)),
            f"memref.store %v{ops}, %out[%row, %column] : {memref}\ngpu.return\n}}\n",
        ]
    )


def check(scratch: Path, kernels: str) -> Cost:
    file = scratch / "kernels.mlir"
    file.write_text(f"gpu.module @kernels {{\n{kernels}}}\n")
    return cost_of("check", file, "--seed", "1", "--out", tempfile.mkdtemp(dir=scratch))


def merge(scratch: Path, count: int) -> Cost:
    runs = [shutil.copytree(scratch / "small", scratch / f"run-{count}-{n}") for n in range(count)]
    for seed, run in enumerate(runs):  # or they would be taken for one run
        record = json.loads((run / "run.json").read_text())
        (run / "run.json").write_text(json.dumps(record | {"seed": seed}))
    return cost_of("report", *runs, "--out", tempfile.mkdtemp(dir=scratch))


def assertions(_: Path, count: int) -> Cost:
    return cost_of("-c", OWN_TEST.format(count=count), program=sys.executable)


# The size, and how to run at some size.
LARGE: dict[str, tuple[int, Callable[[Path, int], Cost]]] = {
    "ops": (2000, lambda scratch, size: check(scratch, kernel("long", size))),
    "rows": (1024, lambda scratch, size: check(scratch, kernel("wide", 4, size, 1024))),
    "kernels": (
        200,
        lambda scratch, size: check(scratch, "".join(kernel(f"k{n}", 8 + n % 16) for n in range(size))),
    ),
    "runs": (100, merge),
    "examples": (50, assertions),
}


def main(scratch: Path, names: list[str]) -> None:
    print("| Input | CPU, s | Wall, s | Twice the size |\n|---|--:|--:|--:|")
    print("| `--help` | {:.2f} | {:.2f} | |".format(*cost_of("--help")))
    small = cost_of("check", SMALL, "--out", scratch / "small")
    print("| `check` of a small kernel | {:.1f} | {:.1f} | |".format(*small), flush=True)
    for name in names:
        size, measure = LARGE[name]
        once, twice = measure(scratch, size), measure(scratch, 2 * size)
        print(
            f"| {size} {name} | {once.cpu:.1f} | {once.wall:.1f} | {twice.cpu / once.cpu:.1f} |", flush=True
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder), sys.argv[1:] or list(LARGE))
