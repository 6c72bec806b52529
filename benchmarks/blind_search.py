"""When did blind runs first hit each kernel's fault in tests/known-bugs?

    python benchmarks/blind_search.py RUN...

A case counts as found if the run has the id that `gpudiff check` gives it on the same toolchain.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

CASES = sorted(
    file.parent for file in (Path(__file__).parent.parent / "tests/known-bugs").glob("*/case.json")
)
GPUDIFF = Path(sys.executable).with_name("gpudiff")


def ids_of(folder: Path, case: dict, release: str) -> set[str]:
    with tempfile.TemporaryDirectory() as out:
        options = ["--mlir", release, "--path", case["path"], "--pre-passes", ",".join(case["pre_passes"])]
        files = [folder / "kernel.mlir", "--inputs", folder / "inputs.json", "--out", out]
        subprocess.run([GPUDIFF, "check", *files, *options], capture_output=True, check=False)
        return {finding["id"] for finding in json.loads(Path(out, "run.json").read_text())["findings"]}


def main() -> None:
    runs = [json.loads(Path(folder, "run.json").read_text()) for folder in sys.argv[1:]]
    releases = [run["toolchain"]["version"].partition(".")[0] for run in runs]
    print(f"| Case | {' | '.join(releases)} |\n|---|{'--:|' * len(runs)}")
    found = 0
    for folder in CASES:
        case = json.loads((folder / "case.json").read_text())
        cells = []
        for run, release in zip(runs, releases):
            if case["observed"][release] in ("ok", "unsupported"):
                cells.append("")
                continue
            ids = ids_of(folder, case, release)
            times = [finding["first_seen"] for finding in run["findings"] if finding["id"] in ids]
            cells.append(f"{min(times):.0f} s" if times else "missed")
        found += any(cell.endswith(" s") for cell in cells)
        print(f"| `{folder.name}` | {' | '.join(cells)} |", flush=True)
    print(f"\n{found} of {len(CASES)} found")


if __name__ == "__main__":
    main()
