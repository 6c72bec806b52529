"""Memory and disk over a long run.

    python benchmarks/soak.py --time 60m --out RUN [other options of `gpudiff fuzz`]

A job is a worker with its drivers and tools, and the larger job counts. Its memory is their proportional set
size, in which processes divide the pages that they share. The sum of their resident sizes is given too: it
counts a library, or a forked driver, once for each process. Sizes are in MB. A row is a tenth of the run.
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
SAMPLE_SECONDS = 1
ROWS = 10


class Sample(NamedTuple):
    seconds: float
    main: int  # bytes, as the next four
    proportional: int
    resident: int
    folder: int
    temporary: int
    kernels: int
    findings: int


def bytes_under(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def memory_of(job: psutil.Process) -> tuple[int, int]:
    sizes = [process.memory_full_info() for process in (job, *job.children(recursive=True))]
    return sum(size.pss for size in sizes), sum(size.rss for size in sizes)


def sample_of(main: psutil.Process, folder: Path, temporary: Path) -> Sample:
    run = json.loads((folder / "run.json").read_text())
    return Sample(
        time.time() - main.create_time(),
        main.memory_info().rss,
        *max(map(memory_of, main.children()), default=(0, 0)),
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
            with contextlib.suppress(psutil.Error, FileNotFoundError):  # both come and go
                samples.append(sample_of(fuzz, folder, Path(temporary)))
            time.sleep(SAMPLE_SECONDS)
        left = len(list(Path(temporary).iterdir()))
    print("| Minute | Kernels | Findings | Job, median | Job, peak | Resident | Main | Folder | Temporary |")
    print("|--:" * 9 + "|")
    for row in range(ROWS):
        some = samples[row * len(samples) // ROWS : (row + 1) * len(samples) // ROWS]
        last, jobs = some[-1], [sample.proportional for sample in some]
        resident = statistics.median(sample.resident for sample in some)
        memory = [statistics.median(jobs), max(jobs), resident, max(sample.main for sample in some)]
        disk = [last.folder, max(sample.temporary for sample in some)]
        sizes = [f"{size / 1e6:.0f}" for size in memory] + [f"{size / 1e6:.1f}" for size in disk]
        print(f"| {last.seconds / 60:.0f} | {last.kernels:,} | {last.findings} | {' | '.join(sizes)} |")
    print(f"\nexit status {fuzz.returncode}; {left} temporary files left")


if __name__ == "__main__":
    main(sys.argv[1:])
