"""Memory and disk over a long run.

    python benchmarks/soak.py --time 60m --out RUN [other options of `gpudiff fuzz`]

A job is a worker with its drivers and tools. Its memory is the sum of their resident sizes, in which a shared
library counts once for each process. Sizes are in MB, and a row covers a tenth of the run.
"""

import contextlib
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

GPUDIFF = Path(sys.executable).with_name("gpudiff")
SAMPLE_SECONDS = 2
ROWS = 10


class Sample(NamedTuple):
    seconds: float
    main: int  # bytes, as the next three
    largest_job: int
    folder: int
    temporary: int
    kernels: int
    findings: int


def bytes_under(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def resident(root: psutil.Process) -> int:
    return sum(process.memory_info().rss for process in (root, *root.children(recursive=True)))


def sample_of(main: psutil.Process, folder: Path, temporary: Path) -> Sample:
    run = json.loads((folder / "run.json").read_text())
    return Sample(
        time.time() - main.create_time(),
        main.memory_info().rss,
        max(map(resident, main.children()), default=0),
        bytes_under(folder),
        bytes_under(temporary),
        run["kernels"],
        len(run["findings"]),
    )


def main(options: list[str]) -> None:
    folder, samples = Path(options[options.index("--out") + 1]), list[Sample]()
    with tempfile.TemporaryDirectory() as temporary:
        fuzz = psutil.Popen(["env", f"TMPDIR={temporary}", GPUDIFF, "fuzz", *options], stdout=sys.stderr)
        while fuzz.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError):  # both come and go
                samples.append(sample_of(fuzz, folder, Path(temporary)))
            time.sleep(SAMPLE_SECONDS)
        left = len(list(Path(temporary).iterdir()))
    print("| Minute | Kernels | Findings | Job, median | Job, peak | Main | Folder | Temporary |")
    print("|--:" * 8 + "|")
    for row in range(ROWS):
        some = samples[row * len(samples) // ROWS : (row + 1) * len(samples) // ROWS]
        last, jobs = some[-1], [sample.largest_job for sample in some]
        memory = [statistics.median(jobs), max(jobs), max(sample.main for sample in some)]
        disk = [last.folder, max(sample.temporary for sample in some)]
        sizes = [f"{size / 1e6:.0f}" for size in memory] + [f"{size / 1e6:.1f}" for size in disk]
        print(f"| {last.seconds / 60:.0f} | {last.kernels:,} | {last.findings} | {' | '.join(sizes)} |")
    print(f"\nexit status {fuzz.returncode}; {left} temporary files left")


if __name__ == "__main__":
    main(sys.argv[1:])
