"""Runs that are repeated, cut short, resumed or spread over machines."""

import json
import os
import signal
import subprocess
import time

import psutil
import pytest
from distributed import LocalCluster

FAULTY = ("--path", "vulkan", "--ops", "arith.remsi,arith.addi,arith.xori", "--types", "i32", "--seed", "7")


def essence(run):
    findings = [(one["id"], one["count"], one["kernel"]) for one in run["findings"]]
    return run["kernels"], run["ops"], run["paths"], findings


def wait_until(condition):
    for _ in range(3000):
        if found := condition():
            return found
        time.sleep(0.1)
    raise AssertionError("it never happened")


def saved(folder):
    file = folder / "run.json"
    return json.loads(file.read_text()) if file.exists() else {"kernels": 0, "findings": []}


def test_the_number_of_jobs_and_the_cache_change_nothing(gpudiff, planted):
    prefix = planted()  # a toolchain that has not been probed yet
    cold, warm = (
        gpudiff("fuzz", *FAULTY, "--mlir", prefix, "--kernels", 250, "--jobs", jobs).run for jobs in (1, 3)
    )
    assert essence(cold) == essence(warm) and cold["kernels"] == 250 and cold["findings"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda one: one.name)
def test_a_run_that_is_cut_short_loses_nothing_and_leaves_nothing(ending, command, gpudiff, tmp_path):
    folder, scratch = tmp_path / "run", tmp_path / "scratch"
    scratch.mkdir()
    process = subprocess.Popen(
        [*command, "fuzz", *FAULTY, "--time", "1h", "--jobs", "1", "--out", folder],
        env=os.environ | {"TMPDIR": str(scratch)},
        start_new_session=True,
    )
    try:
        wait_until(lambda: saved(folder)["kernels"] and saved(folder)["findings"])
        children = psutil.Process(process.pid).children(recursive=True)
    finally:
        (os.killpg if ending == signal.SIGINT else os.kill)(
            process.pid, ending
        )  # a terminal signals the group
    assert process.wait() == (-ending if ending == signal.SIGKILL else 130)
    assert (folder / "index.html").exists() == (ending != signal.SIGKILL)

    def is_gone(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(is_gone, children)) and not any(scratch.iterdir()))
    before = gpudiff("report", folder).run
    assert before["findings"] and not before["complete"]

    batches = json.loads((folder / "campaign.json").read_text())["batches"]
    assert gpudiff("fuzz", "--resume", folder, "--kernels", before["kernels"] + 10).status == 1
    after = saved(folder)
    assert after["complete"] and after["kernels"] == before["kernels"] + 10
    assert json.loads((folder / "campaign.json").read_text())["batches"] == batches + 1


def test_a_corpus_brings_back_findings_and_coverage(gpudiff):
    first = gpudiff("fuzz", *FAULTY, "--kernels", 30, "--corpus", "corpus").run
    other_ops = ("--path", "vulkan", "--ops", "arith.ori", "--types", "i32", "--pipeline", "default")
    second = gpudiff("fuzz", *other_ops, "--seed", 1, "--kernels", 5, "--corpus", "corpus").run
    assert [one["id"] for one in second["findings"]] == [one["id"] for one in first["findings"]] != []
    assert second["timeline"][-1]["covered"] > first["timeline"][-1]["covered"]


def test_a_cluster_that_loses_a_worker_gives_the_same_run(command, gpudiff, tmp_path):
    arguments = ["fuzz", *FAULTY, "--kernels", "400"]
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        folder = tmp_path / "cluster"
        process = subprocess.Popen(
            [*command, *arguments, "--scheduler", cluster.scheduler_address, "--out", folder]
        )
        busy = wait_until(lambda: [one for one in list(cluster.scheduler.workers.values()) if one.processing])
        os.kill(busy[0].pid, signal.SIGKILL)
        assert process.wait() == 1
    assert essence(saved(folder)) == essence(gpudiff(*arguments).run)
