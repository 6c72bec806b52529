import json
import math
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpudiff.reports.folder import (
    BadFolder,
    create_run_folder,
    exit_status,
    finding_files,
    load_finding,
    load_run,
    save_finding,
    save_run,
)
from gpudiff.reports.model import Cell, Change, Comparison, PathStats

RESAVE = """
import os, resource, signal, sys
from pathlib import Path
from gpudiff.reports.folder import load_finding, save_finding

folder, trouble = Path(sys.argv[1]), sys.argv[2]
finding = load_finding(folder / "findings/remsi")
finding.kernel = "second"
steps = []

def die_at_step(event, arguments):
    if event in ("open", "os.rename", "os.remove", "os.rmdir"):
        steps.append(event)
        if len(steps) == int(trouble):
            os.kill(os.getpid(), signal.SIGKILL)

if trouble == "no room":
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
else:
    sys.addaudithook(die_at_step)
save_finding(folder, finding, {"kernel.mlir": "second"})
"""


def resave(folder, trouble):
    return subprocess.run([sys.executable, "-c", RESAVE, folder, trouble], capture_output=True, text=True)


def test_runs_that_start_together_get_folders_of_their_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        folders = set(pool.map(create_run_folder, [None] * 16))
    assert len(folders) == 16
    assert {folder.parent.name for folder in folders} == {"gpudiff-runs"}


def test_an_empty_folder_serves_one_run(tmp_path):
    assert create_run_folder(tmp_path) == tmp_path
    with pytest.raises(BadFolder, match="earlier run"):
        create_run_folder(tmp_path)


@pytest.mark.parametrize(("out", "reason"), [(".", "other files"), ("file", "write"), ("file/out", "write")])
def test_users_files_are_left_alone(tmp_path, out, reason):
    (tmp_path / "file").write_text("mine")
    with pytest.raises(BadFolder, match=reason):
        create_run_folder(tmp_path / out)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_run_json_is_strict_and_keeps_infinite_errors(saved, make_run):
    cell = Cell(
        op="math.exp", type="f32", path="nvvm", status="ok", error_ulp=math.inf, curve=[(-math.inf, 1)]
    )
    folder = saved("run", make_run(matrix=[cell]))
    json.loads((folder / "run.json").read_text(), parse_constant=pytest.fail)
    assert load_run(folder / "run.json").matrix == [cell]


def test_a_finding_is_replaced_whole(tmp_path, make_finding):
    finding = make_finding()
    save_finding(tmp_path, finding, {"kernel.mlir": "first", "stages/1.spv": b"\x03\x02"})
    save_finding(tmp_path, finding, {"kernel.mlir": "second", "lower.sh": "#!/bin/sh\necho lowered\n"})
    folder = tmp_path / "findings/remsi"
    assert list(folder.parent.iterdir()) == [folder]
    assert sorted(finding_files(tmp_path, finding)) == ["finding.json", "kernel.mlir", "lower.sh"]
    assert (tmp_path / finding.reproducer).read_text() == "second"
    assert subprocess.check_output(folder / "lower.sh") == b"lowered\n"
    assert load_finding(folder) == finding


def test_a_kill_at_any_step_of_saving_leaves_a_whole_finding(saved, make_run, make_finding):
    survivors = []
    for step in range(1, 30):
        folder = saved(f"run-{step}", make_run(make_finding(kernel="first"), complete=False))
        status = resave(folder, str(step)).returncode
        (finding,) = load_run(folder).findings
        assert (folder / finding.reproducer).read_text() == finding.kernel
        survivors.append(finding.kernel)
        if status != -signal.SIGKILL:
            break
    assert (status, survivors[0], survivors[-1]) == (0, "first", "second")


def test_a_failed_write_keeps_the_earlier_finding(saved, make_run, make_finding):
    folder = saved("run", make_run(make_finding(kernel="first")))
    assert "BadFolder: Cannot write" in resave(folder, "no room").stderr
    assert [load_finding(child).kernel for child in (folder / "findings").iterdir()] == ["first"]


def test_findings_saved_after_run_json_are_picked_up(saved, make_run, make_finding):
    run = make_run(make_finding("early"), complete=False)
    folder = saved("run", run)
    run.findings[0].count = 40
    save_run(folder, run)
    save_finding(folder, make_finding("early", reduced=True), {})
    save_finding(folder, make_finding("late"), {})
    loaded = [(finding.id, finding.count, finding.reduced) for finding in load_run(folder).findings]
    assert loaded == [("early", 40, True), ("late", 1, False)]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (None, "Name the folder that a run wrote"),
        ('{"format": 1, "comm', "damaged"),
        ("[]", "not valid"),
        ('{"format": 1}', "command: Field required"),
        ('{"format": 2}', "Upgrade gpudiff"),
    ],
)
def test_unreadable_runs_are_explained(tmp_path, text, reason):
    if text:
        (tmp_path / "run.json").write_text(text)
    with pytest.raises(BadFolder, match=reason):
        load_run(tmp_path)


def test_a_finding_cannot_reach_outside_its_run(tmp_path, saved, make_run, make_finding):
    folder = saved("run", make_run())
    (tmp_path / "private").write_text("mine")
    assert finding_files(folder, make_finding(reproducer="../kernel.mlir")) == {}
    with pytest.raises(BadFolder, match="no finding id"):
        save_finding(folder, make_finding("../../elsewhere"), {})


def test_exit_status(make_run, make_finding):
    def compared(regression):
        change = Change(what="lost", subject="math.exp", path="nvvm", regression=regression)
        return make_run(paths={}, comparison=Comparison(before="20", after="21", changes=[change]))

    assert exit_status(make_run(make_finding(known=True))) == 0
    assert exit_status(make_run(make_finding())) == 1
    assert exit_status(make_run(make_finding(), errors=["no device"])) == 3
    assert exit_status(make_run(paths={"vulkan": PathStats(device="lavapipe", unsupported=9)})) == 3
    assert exit_status(make_run(make_finding(known=True), paths={})) == 3
    assert [exit_status(compared(regression)) for regression in (False, True)] == [0, 1]
