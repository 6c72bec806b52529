import json
from pathlib import Path

import pytest

from gpudiff.backends.model import Recipe
from gpudiff.backends.pipelines import variants
from gpudiff.backends.toolchain import obtainable_releases, open_toolchain
from gpudiff.backends.toolchain_passes import has_pass
from gpudiff.harness import checking
from gpudiff.harness.bench import Bench
from gpudiff.harness.campaign.ledger import Ledger
from gpudiff.harness.campaign.setup import Choices, Setup
from gpudiff.harness.loading import load_inputs, load_kernels
from gpudiff.harness.outcomes import Lane
from gpudiff.reports.baseline import Baseline
from gpudiff.reports.terminal import Progress

CASES = sorted(file.parent for file in (Path(__file__).parent.parent / "known-bugs").glob("*/case.json"))


@pytest.fixture(scope="module")
def devices():
    with Bench(open_toolchain(None)) as bench:
        yield bench.devices


@pytest.mark.parametrize("release", obtainable_releases())
@pytest.mark.parametrize("folder", CASES, ids=lambda folder: folder.name)
def test_check_gives_the_recorded_outcome(folder, release, devices, tmp_path):
    case = json.loads((folder / "case.json").read_text())
    recorded = case["observed"][release]
    bench, lane = Bench(open_toolchain(release)), Lane(case["path"])
    bench.devices = devices
    lacks_pass = any(not has_pass(bench.toolchain, name) for name in case["pre_passes"] if "(" not in name)
    if lacks_pass or variants(bench.toolchain, lane.path)["default"]:
        assert recorded == "unsupported"
        return
    setup = Setup(
        Choices(),
        bench,
        {lane: Recipe(lane.path, pre_passes=",".join(case["pre_passes"]))},
        {lane: bench.target(lane)},
        [],
    )
    (read,) = load_kernels(bench.toolchain, folder / "kernel.mlir")
    subject = checking.prepare(setup, read, load_inputs(folder / "inputs.json", read.kernel), 0)
    run = setup.new_run("check")
    checking.check(setup, [subject], Ledger(run, tmp_path, [lane], Baseline(), Progress()), 1)

    assert [finding.kind for finding in run.findings] == (
        [] if recorded in ("ok", "unsupported") else [recorded]
    )
    assert run.paths[lane.path].executed == 1 or recorded != "ok"
    for finding in run.findings:
        assert finding.reduced and not finding.flaky
        assert case.get("expected_call", "") in finding.message
