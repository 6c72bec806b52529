"""Lower here, run there: the CPU runtimes stand for the other machine's devices."""

import hashlib
import json
import lzma
import os
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

from gpudiff.backends.devices import Device
from gpudiff.backends.model import Target
from gpudiff.backends.toolchain import open_toolchain
from gpudiff.harness.bundles import archive
from gpudiff.harness.bundles.judging import PartRun
from gpudiff.harness.bundles.parts import load_part
from gpudiff.harness.bundles.targets import BUILT_IN, TargetFile, shortfalls
from gpudiff.harness.campaign.workers import BENCHES, Tools

GPUDIFF = Path(sys.executable).with_name("gpudiff")
INTEGERS = ("--ops", "arith.xori,arith.andi,arith.ori", "--types", "i32", "--pipeline", "default")
SMALL = (*INTEGERS, "--pre-passes", "", "--seed", 1, "--jobs", 1)


def bundle(*arguments, **environment):
    done = subprocess.run(
        [GPUDIFF, "bundle", *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | environment,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def make(file, *arguments):
    done = bundle("make", *arguments, "--out", file)
    assert done.returncode == 0, done.stderr
    return file


def run_of(folder):
    return json.loads((folder / "run.json").read_text())


def run(file, folder, *arguments, command="run", **environment):
    done = bundle(command, file, "--jobs", 1, "--out", folder, *arguments, **environment)
    return done.returncode, run_of(folder)


def jobs_in(file, purpose):
    manifest = archive.open_bundle(file)
    targets = {target.path: target for target in manifest.targets}
    parts = [part.sha256 for part in manifest.parts if part.purpose == purpose]
    return [job for name in parts for job in load_part(file, name, targets, (0, 1))]


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    file = tmp_path_factory.mktemp("bundles") / "healthy.bundle"
    return make(file, *SMALL, "--path", "vulkan,nvvm", "--kernels", 12)


def test_a_run_needs_no_compiler_and_gives_an_ordinary_folder(healthy, tmp_path, gpudiff):
    for name in ("xdsl", "rattler", "pyopencl"):
        (tmp_path / f"{name}.py").write_text("raise AssertionError('this machine lacks me')")
    status, result = run(healthy, tmp_path / "run", PYTHONPATH=str(tmp_path))
    assert status == 0 and result["complete"] and result["kernels"] == 12
    assert [stats["executed"] for stats in result["paths"].values()] == [12, 12]
    assert all(stats["bounded"] for stats in result["paths"].values())
    assert {("arith.xori", "nvvm", "ok"), ("arith.ori", "vulkan", "ok")} <= {
        (cell["op"], cell["path"], cell["status"]) for cell in result["matrix"]
    }
    assert gpudiff("report", tmp_path / "run").run["kernels"] == 12


def test_a_wrong_lowering_is_found_there_and_reduced_here(planted, tmp_path):
    prefix = planted(after='text = text.replace("llvm.xor ", "llvm.or ")')
    options = (*SMALL, "--path", "nvvm", "--mlir", prefix)
    file = make(tmp_path / "a.bundle", *options, "--kernels", 12)
    away = prefix.rename(tmp_path / "away")
    status, result = run(file, tmp_path / "a")
    away.rename(prefix)
    (finding,) = result["findings"]
    assert (status, finding["kind"], finding["ops"]) == (1, "wrong-result", ["arith.xori"])
    assert finding["count"] > 1 and not finding["reduced"]

    _, result = run(tmp_path / "a", tmp_path / "b", "--mlir", prefix, command="reduce")
    (reduced,) = result["findings"]
    assert (
        reduced["reduced"] and reduced["count"] == finding["count"] and reduced["blame"]["culprit"] == "mlir"
    )
    assert [cell["finding"] for cell in result["matrix"] if cell["finding"]] == [reduced["id"]]

    steered = make(tmp_path / "c.bundle", *options, "--kernels", 12, "--avoid", tmp_path / "a")
    assert {"arith.xori"} & set().union(
        *(job.launch.program.ops for job in jobs_in(steered, "kernels"))
    ) == set()


def test_a_fault_of_two_ops_is_reduced_by_a_round_trip(planted, tmp_path):
    both = r"""
        def spoiled(function):
            for value in re.findall(r"(%\w+) = llvm.and ", function):
                if re.search(rf"llvm.xor (%\w+, )?{value}\b", function):
                    function = function.replace(f"{value} = llvm.and", f"{value} = llvm.or")
            return function
        text = "llvm.func".join(map(spoiled, text.split("llvm.func")))
    """
    prefix = planted(after=both)
    # One round trip cuts out short chains only, so the seed is one whose kernels have the pair side by side.
    file = make(
        tmp_path / "a.bundle", *SMALL, "--path", "nvvm", "--mlir", prefix, "--kernels", 6, "--seed", 3
    )
    _, before = run(file, tmp_path / "a")
    assert before["findings"] and all(finding["computing_ops"] > 2 for finding in before["findings"])
    again = make(tmp_path / "b.bundle", "--mlir", prefix, "--jobs", 1, "--reduce", tmp_path / "a")
    status, after = run(again, tmp_path / "b")
    (finding,) = after["findings"]
    assert (status, sorted(finding["ops"]), finding["reduced"]) == (1, ["arith.andi", "arith.xori"], True)
    assert finding["count"] == sum(one["count"] for one in before["findings"])


def test_a_failure_of_lowering_travels_reduced(planted, tmp_path):
    prefix = planted("mlir-translate", before='"llvm.xor" in text and os.kill(os.getpid(), signal.SIGSEGV)')
    file = make(tmp_path / "a.bundle", *SMALL, "--path", "nvvm", "--mlir", prefix, "--kernels", 6)
    status, result = run(file, tmp_path / "run")
    (finding,) = result["findings"]
    assert (status, finding["kind"], finding["ops"], finding["reduced"]) == (1, "crash", ["arith.xori"], True)
    assert (tmp_path / "run" / finding["reproducer"]).with_name("reproduce.sh").exists()
    assert result["paths"]["nvvm"]["executed"] == 6


def test_an_op_that_brings_the_driver_down_is_withheld_after_its_probe(planted, tmp_path):
    wild = r"""
        store = "store volatile i32 0, ptr inttoptr (i64 8 to ptr)"
        text = re.sub(".* = xor i32 .*", lambda line: f"{line[0]}\n  {store}", text)
    """
    prefix = planted("mlir-translate", after=wild)
    file = make(tmp_path / "a.bundle", *SMALL, "--path", "nvvm", "--mlir", prefix, "--kernels", 12)
    status, result = run(file, tmp_path / "run")
    (finding,) = result["findings"]
    assert (status, finding["kind"], finding["stage"], finding["ops"]) == (
        1,
        "crash",
        "driver",
        ["arith.xori"],
    )
    with_xor = sum("arith.xori" in job.launch.program.ops for job in jobs_in(file, "kernels"))
    stats = result["paths"]["nvvm"]
    assert with_xor and (stats["withheld"], stats["executed"]) == (with_xor, 12 - with_xor)


@pytest.mark.parametrize("steady", [True, False])
def test_a_kernel_that_is_wrong_only_in_company_is_flaky_if_it_varies(healthy, monkeypatch, steady):
    real, runs = Device.run, count(1)

    def spoiling(device, launches):
        executions = real(device, launches)
        if len(launches) > 1:
            executions[0].outputs[-1] = executions[0].outputs[-1] ^ (1 if steady else next(runs))
        return executions

    monkeypatch.setattr(Device, "run", spoiling)
    manifest = archive.open_bundle(healthy)
    part = next(part.sha256 for part in manifest.parts if part.purpose == "kernels")
    task = PartRun(healthy, open_toolchain(None), {"vulkan": manifest.targets[0]}, [], part)
    ran = task.perform()
    BENCHES.open.pop(Tools(str(healthy))).close()
    assert (ran.cleared, {sighting.draft.flaky for sighting in ran.sightings}) == (
        (1, set()) if steady else (0, {True})
    )


def test_cooperative_matrices_run_in_the_shapes_that_the_device_printed(tmp_path):
    target = tmp_path / "target.json"
    target.write_text(bundle("target", "--device", "lavapipe").stdout)
    (lavapipe,) = TargetFile.model_validate_json(target.read_text()).targets
    if not lavapipe.matrices:  # an older Mesa
        done = bundle("make", "--target", target, "--ops", "vector.contract", "--out", tmp_path / "a.bundle")
        assert done.returncode == 3 and "no kernel" in done.stderr
        return
    target.write_text(
        TargetFile(targets=[replace(lavapipe, matrices=lavapipe.matrices[:1])]).model_dump_json()
    )
    options = ("--ops", "vector.contract", "--seed", 1, "--jobs", 1, "--kernels", 8)
    _, result = run(make(tmp_path / "a.bundle", "--target", target, *options), tmp_path / "run")
    stats = result["paths"]["vulkan"]
    assert stats["executed"] == 8 and stats["bounded"] == stats["elements"]
    assert {finding["kind"] for finding in result["findings"]} <= {"invalid-output"}


def test_a_bundle_for_a_gpu_holds_ptx_and_is_refused_by_the_host(tmp_path):
    options = ("--ops", "gpu.subgroup_mma_compute", "--seed", 1, "--jobs", 1, "--kernels", 4)
    file = make(tmp_path / "a.bundle", "--target", "sm_80", *options)
    jobs = jobs_in(file, "kernels")
    assert len(jobs) == 4 and all(b"wmma.mma.sync" in job.launch.binary.code for job in jobs)
    done = bundle("run", file, "--device", "host", "--out", tmp_path / "run")
    assert done.returncode == 3 and "lacks" in done.stderr and "16x16x16 matrices" in done.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "name, change, lacks",
    [
        ("sm_80", {"architecture": "sm_90", "flushes": frozenset({"f32"})}, []),
        ("sm_90", {"architecture": "sm_80"}, ["sm_90"]),
        ("sm_90", {"architecture": "sm_100"}, []),
        ("nvidia-vulkan", {"subgroup_size": 64}, ["subgroups of 32"]),
        ("nvidia-vulkan", {"elements": frozenset({"i8", "i16", "i64", "f16"})}, ["f64"]),
    ],
)
def test_a_device_must_have_what_the_target_promised(name, change, lacks):
    promised: Target = BUILT_IN[name]
    assert shortfalls(promised, replace(promised, **change)) == lacks


@pytest.mark.parametrize(
    "arguments, status, words",
    [
        (["make", "--target", "sm_1000"], 2, "nvidia-vulkan"),
        (["make", "--target", "missing.json"], 2, "bundle target"),
        (["make", "--target", "sm_80", "--target", "sm_90"], 2, "one --target for each path"),
        (["make", "--target", "sm_80", "--path", "vulkan"], 2, "one --target for each path"),
        (["run", "BUNDLE", "--device", "pocl"], 2, "serves none"),
        (["run", "BUNDLE", "--device", "no such device"], 3, "no device matches"),
    ],
)
def test_a_wrong_choice_of_device_is_explained(healthy, tmp_path, arguments, status, words):
    done = bundle(*(healthy if word == "BUNDLE" else word for word in arguments), "--out", tmp_path / "out")
    assert done.returncode == status and words in done.stderr
    assert not list(tmp_path.iterdir())


def rewritten(source, file, edit_manifest=None, edit_part=None):
    """A bundle whose checksums are right, whatever it holds."""
    manifest = json.loads(archive.read_member(source, archive.MANIFEST))
    with zipfile.ZipFile(file, "w") as out:
        for listing in manifest["parts"]:
            content = archive.read_member(source, listing["sha256"])
            part = lzma.compress(edit_part(content) if edit_part else content, preset=0)
            listing["sha256"] = hashlib.sha256(part).hexdigest()
            out.writestr(listing["sha256"], part)
        if edit_manifest:
            edit_manifest(manifest)
        out.writestr(archive.MANIFEST, lzma.compress(json.dumps(manifest).encode()))


def flipped(source, file):
    content = bytearray(source.read_bytes())
    content[500] ^= 1
    file.write_bytes(content)


def foreign(_, file):
    with zipfile.ZipFile(file, "w") as out:
        out.writestr("notes.txt", "no kernels")


def swollen(_, file):
    with zipfile.ZipFile(file, "w") as out:
        out.writestr(archive.MANIFEST, lzma.compress(bytes(archive.LARGEST_MEMBER + 1), preset=0))


def with_files(files):
    return lambda *paths: rewritten(*paths, lambda manifest: manifest.update(files=files))


DAMAGE = {
    "empty": (lambda _, file: file.write_bytes(b""), "not a zip"),
    "truncated": (lambda source, file: file.write_bytes(source.read_bytes()[:-40]), "not a zip"),
    "flipped": (flipped, "CRC"),
    "foreign": (foreign, "missing"),
    "swollen": (swollen, "unpacks to more"),
    "newer": (lambda *paths: rewritten(*paths, lambda manifest: manifest.update(format=2)), "format 2"),
    "escaping file": (with_files({"a": {"../../../x": ""}}), "pattern"),
    "escaping id": (with_files({"../x": {}}), "pattern"),
}


@pytest.mark.parametrize("spoil, words", DAMAGE.values(), ids=DAMAGE)
def test_damage_is_seen_on_opening(healthy, tmp_path, spoil, words):
    spoil(healthy, tmp_path / "bad.bundle")
    with pytest.raises(archive.BadBundle, match=words):
        archive.open_bundle(tmp_path / "bad.bundle")


def huge_inputs(content):
    return content.replace(b"[16,64]", b"[16000000,64]")


@pytest.mark.parametrize("spoil", [flipped, lambda *paths: rewritten(*paths, edit_part=huge_inputs)])
def test_damage_exits_2_however_late_it_shows(healthy, tmp_path, spoil):
    spoil(healthy, tmp_path / "bad.bundle")
    done = bundle("run", tmp_path / "bad.bundle", "--jobs", 1, "--out", tmp_path / "run")
    assert done.returncode == 2 and "is damaged" in done.stdout + done.stderr


def test_an_existing_file_is_left_alone(healthy, tmp_path):
    copy = shutil.copy(healthy, tmp_path)
    done = bundle("make", "--out", copy)
    assert done.returncode == 2 and Path(copy).read_bytes() == healthy.read_bytes()


@pytest.mark.gpu
def test_an_nvidia_gpu_keeps_the_built_in_promises():
    printed = bundle("target", "--device", "cuda", "--device", "nvidia").stdout
    real = {target.path: target for target in TargetFile.model_validate_json(printed).targets}
    for name in ("sm_80", "nvidia-vulkan"):
        assert shortfalls(BUILT_IN[name], real[BUILT_IN[name].path]) == []


@pytest.mark.gpu
def test_matrices_and_integers_are_right_on_an_nvidia_gpu(tmp_path):
    ops = "gpu.subgroup_mma_compute,vector.contract,arith.xori,arith.andi"
    options = ("--target", "sm_80", "--target", "nvidia-vulkan", "--ops", ops, "--types", "i32", "--seed", 1)
    file = make(tmp_path / "a.bundle", *options, "--kernels", 64)
    _, result = run(file, tmp_path / "run")
    # MLIR 21 turns a matrix subtraction into a division on NVVM, and crashes on a negation.
    wrong = [
        cell for cell in result["matrix"] if cell["status"] not in ("ok", "unsupported", "invalid-output")
    ]
    assert all(cell["op"].endswith(("subf", "negatef")) for cell in wrong)
    for path, stats in result["paths"].items():
        assert "NVIDIA" in stats["device"] and stats["executed"] and stats["bounded"] == stats["elements"]
        assert any(cell["path"] == path and cell["op"] == "vector.contract loop" for cell in result["matrix"])
