"""How much sooner the same `gpudiff fuzz` run ends on two cores than on one.

    python benchmarks/scaling.py --kernels 4000 [other options of `gpudiff fuzz`]

Each run is pinned to its cores, and has as many jobs. A first run, not timed, fills the cache of probes.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

GPUDIFF = Path(sys.executable).with_name("gpudiff")


def seconds_on(cores: list[int], options: list[str]) -> float:
    os.sched_setaffinity(0, cores)
    with tempfile.TemporaryDirectory() as out:
        started = time.monotonic()
        command = [GPUDIFF, "fuzz", "--seed", "1", *options, "--out", out]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode not in (0, 1):
            sys.exit(done.stdout + done.stderr)
        return time.monotonic() - started


def main(options: list[str]) -> None:
    cores = sorted(os.sched_getaffinity(0))[:2]
    seconds_on(cores, options)
    two, one = seconds_on(cores, options), seconds_on(cores[:1], options)
    print(f"one core {one:.1f} s, two cores {two:.1f} s: {one / two:.2f}×")


if __name__ == "__main__":
    main(sys.argv[1:])
