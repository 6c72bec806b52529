"""How long a report takes to render and to open in Chromium, and how long 100 runs take to merge.

Run `python benchmarks/report_size.py`. The runs are synthetic, with texts the size of real findings'.
"""

import random
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from gpudiff.reports.folder import create_run_folder, render, save_finding, save_run
from gpudiff.reports.merging import merge
from gpudiff.reports.model import Cell, Finding, Moment, PathStats, Recipe, Run, Sample, Toolchain

PATHS = ("vulkan", "opencl", "nvvm")
TYPES = ("i1", "i8", "i16", "i32", "i64", "index", "f16", "bf16", "f32", "f64")


def listing(draw: random.Random, dialect: str, lines: int) -> str:
    return "".join(
        f"    %{n} = {dialect}.fadd %{draw.randrange(n + 1)}, %{draw.randrange(4)} : {draw.choice(TYPES)}\n"
        for n in range(lines)
    )


def synthetic_run(findings: int, cells: int, seed: int = 0) -> Run:
    draw = random.Random(seed)
    run = Run(command="fuzz", complete=True, seed=seed, toolchain=Toolchain(version="21", prefix="llvm"))
    run.paths = {path: PathStats(device="a device", executed=1000) for path in PATHS}
    run.timeline = [Moment(seconds=n, kernels=100 * n, findings=n, covered=n) for n in range(200)]
    for n in range(findings):
        finding = Finding(
            id=f"finding-{n}",
            kind="wrong-result",
            path=PATHS[n % 3],
            stage="convert-gpu-to-spirv",
            ops=["arith.addf"],
            title=f"arith.addf gives a wrong result, case {n}",
            recipe=Recipe(path=PATHS[n % 3]),
            kernel=listing(draw, "arith", 15),
            lowered=listing(draw, "llvm", 100),
            commands=["mlir-opt kernel.mlir --convert-gpu-to-spirv -o lowered.mlir"] * 4,
            samples=[Sample(where="%arg2[0]", operands=["1.0", "2.0"], allowed="3.0", actual="4.0")] * 8,
        )
        run.findings.append(finding)
    for n in range(cells):
        curve = [(draw.uniform(-9, 9), draw.random()) for _ in range(64 if n % 10 == 0 else 0)]
        op, type_ = f"math.op{n // 30}", TYPES[n // 3 % 10]
        run.matrix.append(Cell(op=op, type=type_, path=PATHS[n % 3], status="ok", curve=curve))
    return run


def seconds_to_open(page: Path) -> tuple[float, float]:
    """Wall time and main-thread CPU time up to the first frame after the scripts. Medians of five."""
    painted = "new Promise(done => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        wall, cpu = [], []
        for _ in range(5):
            tab = browser.new_page()
            devtools = tab.context.new_cdp_session(tab)
            devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
            tab.goto(page.as_uri())
            wall.append(tab.evaluate(painted) / 1000)
            metrics = devtools.send("Performance.getMetrics")["metrics"]
            cpu += [metric["value"] for metric in metrics if metric["name"] == "TaskDuration"]
            tab.close()
    return statistics.median(wall), statistics.median(cpu)


def main(scratch: Path) -> None:
    for findings, cells in ((30, 2000), (1000, 0), (1000, 10000)):
        run, page = synthetic_run(findings, cells), scratch / "index.html"
        start = time.process_time()
        render(scratch, run)
        rendering = time.process_time() - start
        wall, cpu = seconds_to_open(page)
        print(
            f"{findings} findings, {cells} cells: rendered in {rendering:.2f} CPU-s, "
            f"{page.stat().st_size / 1e6:.1f} MB, opened in {wall:.2f} s ({cpu:.2f} CPU-s)"
        )

    folders = [create_run_folder(scratch / f"run-{seed}") for seed in range(100)]
    run = synthetic_run(30, 2000)
    for run.seed, folder in enumerate(folders):
        for finding in run.findings:
            save_finding(folder, finding, {"kernel.mlir": finding.kernel})
        save_run(folder, run)
    start = time.process_time()
    merge(folders, create_run_folder(scratch / "merged"))
    print(f"100 runs of 30 findings and 2000 cells: merged in {time.process_time() - start:.2f} CPU-s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))
