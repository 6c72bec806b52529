import os
import subprocess
import sys

import psutil
import pytest

from gpudiff.backends import tools
from gpudiff.backends.failures import failure_of, symptom_of
from gpudiff.backends.model import BadRequest, CannotTest
from gpudiff.backends.tools import hang_seconds, run_tool


def shell(script, seconds=10.0, source=b""):
    return run_tool(["/bin/sh", "-c", script], source, seconds)


def assert_ends(pid):
    try:
        process = psutil.Process(pid)
        for _ in range(600):
            if process.status() == psutil.STATUS_ZOMBIE:
                return
            psutil.wait_procs([process], timeout=0.05)
    except psutil.NoSuchProcess:
        return
    pytest.fail(f"process {pid} lives on")


def test_more_than_a_pipe_holds_goes_through():
    data = os.urandom(1 << 20)
    assert shell("cat", source=data).stdout == data


@pytest.mark.parametrize("child", ["while :; do :; done", "sleep 1000"])
def test_a_wrappers_hung_child_is_a_hang_and_is_killed(tmp_path, child):
    ran = shell(f"({child}) & echo $! > {tmp_path}/pid; wait", seconds=0.1)
    assert failure_of("llc", ran).kind == "hang"
    assert_ends(int((tmp_path / "pid").read_text()))


def test_a_tool_that_keeps_growing_is_stopped(monkeypatch):
    monkeypatch.setattr(tools, "MEMORY_LIMIT", 50 << 20)
    ran = run_tool([sys.executable, "-c", "import time; x = b'x' * (80 << 20); time.sleep(99)"], b"", 10)
    assert ran.exceeded == "memory"


def test_no_tool_outlives_a_killed_parent(tmp_path):
    os.mkfifo(tmp_path / "pid")
    script = f"sleep 1000 & echo $! > {tmp_path}/pid; wait"
    code = f"from gpudiff.backends.tools import run_tool; run_tool(['sh', '-c', {script!r}], b'', 999)"
    with subprocess.Popen([sys.executable, "-c", code]) as parent:
        pid = int((tmp_path / "pid").read_text())
        parent.kill()
    assert_ends(pid)


@pytest.mark.parametrize(
    "script", ["kill -9 $$", "/no/such/tool", "echo No space left on device >&2; exit 1"]
)
def test_the_machines_faults_are_not_the_tools(script):
    with pytest.raises(CannotTest):
        shell(script)


@pytest.mark.parametrize(
    ("script", "kind"),
    [
        ("kill -SEGV $$", "crash"),
        ("sh -c 'kill -ABRT $$'; exit $?", "crash"),
        ("echo 'LLVM ERROR: Cannot select: t5: f32 = fexp t4' >&2; kill -ABRT $$", "unsupported"),
        ("echo 'LLVM ERROR: Broken module found' >&2; kill -ABRT $$", "invalid-output"),
        ("echo 'not supported' >&2; echo 'UNREACHABLE executed at x.cpp:1' >&2; kill -ABRT $$", "crash"),
    ],
)
def test_endings_are_classified(script, kind):
    assert failure_of("llc", shell(script)).kind == kind


def test_a_symptom_drops_ids_and_types():
    narrow = symptom_of("OpStore Pointer <id> '19[%19]' does not match 'vector<4xi8>' of 8 bits")
    wide = symptom_of("OpStore Pointer <id> '7[%k_arg_0]' does not match 'i64' of 64 bits")
    assert narrow == wide == "OpStore Pointer does not match of bits"


def test_a_bad_limit_is_refused(monkeypatch):
    monkeypatch.setenv("GPUDIFF_HANG_SECONDS", "soon")
    with pytest.raises(BadRequest, match="positive number"):
        hang_seconds()
