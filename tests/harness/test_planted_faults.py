"""Faults planted by wrapping a real tool: each must be caught, on its own path, and blamed on its stage."""

import subprocess
from pathlib import Path

import pytest

from gpudiff.backends.drivers import intel_at_hand
from gpudiff.backends.toolchain import libdevice

MULTIPLY = Path(__file__).parents[2] / "examples" / "multiply.mlir"
MARKS = {"vulkan": "convert-gpu-to-spirv", "opencl": "convert-gpu-to-llvm-spv", "nvvm": "convert-gpu-to-nvvm"}
SMALL_RUN = (
    "--ops",
    "arith.subi,arith.xori",
    "--types",
    "i32",
    "--kernels",
    12,
    "--seed",
    3,
    "--pipeline",
    "default",
    "--pre-passes",
    "",
)

FAULTS = {
    "swapped op": ("vulkan", "wrong-result", 'text = text.replace("arith.subi", "arith.addi")'),
    "swapped operands": (
        "opencl",
        "wrong-result",
        r'text = re.sub(r"subi (%\w+), (%\w+)", r"subi \2, \1", text)',
    ),
    "crash": ("nvvm", "crash", '"arith.subi" in text and os.kill(os.getpid(), signal.SIGSEGV)'),
    "hang": ("vulkan", "hang", 'while "arith.subi" in text: pass'),
}


def on_path(path, statement):
    return f"if {MARKS[path]!r} in arguments:\n    {statement}"


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_in_one_op_is_one_finding(name, gpudiff, planted, monkeypatch):
    path, kind, statement = FAULTS[name]
    if kind == "hang":
        monkeypatch.setenv("GPUDIFF_HANG_SECONDS", "1")
    prefix = planted(before=on_path(path, statement))
    ended = gpudiff("fuzz", "--mlir", prefix, *SMALL_RUN)
    (finding,) = ended.findings
    assert (ended.status, finding["path"], finding["kind"], finding["ops"]) == (1, path, kind, ["arith.subi"])
    assert (finding["blame"]["culprit"], finding["computing_ops"]) == ("mlir", 1)
    assert ended.run["kernels"] == 12 and all(stats["executed"] for stats in ended.run["paths"].values())
    folder = (ended.folder / finding["reproducer"]).parent
    assert gpudiff("replay", folder, "--mlir", prefix, "--bisect").status == 1
    assert gpudiff("replay", folder, "--bisect").status == 0


def test_a_fault_in_the_pass_that_a_variant_adds_is_blamed_on_that_pass(gpudiff, planted):
    fault = 'if "spirv.module(canonicalize)" in arguments: text = text.replace("spirv.FMul", "spirv.FAdd")'
    ended = gpudiff("check", MULTIPLY, "--mlir", planted(after=fault), "--pipeline", "canonicalize")
    assert [(finding["path"], finding["stage"]) for finding in ended.findings] == [("vulkan", "canonicalize")]


def test_a_transposed_index_is_caught(gpudiff, planted):
    statement = r'text = re.sub(r"(memref.store .*)\[(%\w+), (%\w+)\]", r"\1[\3, \2]", text)'
    ended = gpudiff("check", MULTIPLY, "--mlir", planted(before=on_path("nvvm", statement)))
    (finding,) = ended.findings
    assert (finding["path"], finding["kind"], finding["ops"]) == (
        "nvvm",
        "wrong-result",
        ["memref.load", "memref.store"],
    )
    assert [row[place] for place, row in enumerate(finding["wrong_map"]["rows"])] == ["."] * 4


def test_a_dropped_store_is_one_finding_however_many_ops_show_it(gpudiff, planted):
    prefix = planted(before=on_path("opencl", r'text = re.sub(r"memref.store .*", "", text)'))
    (finding,) = gpudiff("fuzz", "--mlir", prefix, *SMALL_RUN).findings
    assert (finding["path"], finding["kind"], finding["symptom"]) == ("opencl", "wrong-result", "unwritten")


def test_a_stripped_address_space_is_caught(gpudiff, planted):
    prefix = planted(after=on_path("opencl", 'text = text.replace("ptr<1>", "ptr")'))
    (finding,) = gpudiff("check", MULTIPLY, "--mlir", prefix).findings
    assert (finding["path"], finding["kind"]) == ("opencl", "invalid-output")
    assert "address space 1" in finding["message"]


def test_a_fault_in_a_pre_pass_is_blamed_on_that_pass_once(gpudiff, planted):
    prefix = planted(before='if "sccp" in arguments: text = text.replace("arith.mulf", "arith.addf")')
    (finding,) = gpudiff(
        "check", MULTIPLY, "--mlir", prefix, "--pre-passes", "cse,sccp,canonicalize"
    ).findings
    assert (finding["stage"], finding["recipe"]["pre_passes"], finding["count"]) == ("sccp", "sccp", 3)


def test_a_wrong_value_from_llc_is_not_blamed_on_mlir(gpudiff, planted):
    multiply_to_add = """
    words = re.findall("(?s)....", text) if "spirv" in arguments else [text]
    text = "".join("\\x81\\0\\5\\0" if word == "\\x85\\0\\5\\0" else word for word in words)
    """
    prefix = planted("llc", after=multiply_to_add)
    (finding,) = gpudiff("check", MULTIPLY, "--mlir", prefix, "--path", "opencl").findings
    assert "run on the host, is right" in finding["blame"]["evidence"][0]
    # Whether the backend can be told from the driver depends on whether a second device has been fetched.
    second_device = "fails on intel too" in finding["blame"]["evidence"][1]
    assert finding["blame"]["culprit"] == ("llvm" if second_device else "undetermined")


RUNTIME_THAT_ADDS = """
import sys
if "gpudiff.backends.worker" in sys.orig_argv:
    import dataclasses, importlib, numpy
    module = importlib.import_module("gpudiff.backends.{path}.runtime")
    runtime = getattr(module, "{runtime}")
    real = runtime.run

    def run(self, binary, calls, arena):
        words = numpy.frombuffer(binary.code, numpy.uint32).copy()
        if self.target.device == "{device}":
            words[words == 0x50085] = 0x50081  # OpFMul becomes OpFAdd
        real(self, dataclasses.replace(binary, code=words.tobytes()), calls, arena)

    runtime.run = run
"""


@pytest.mark.parametrize(
    ("path", "runtime", "device"),
    [("vulkan", "VulkanRuntime", "lavapipe"), ("opencl", "OpenCLRuntime", "pocl")],
)
def test_a_fault_in_a_runtime_is_blamed_on_the_driver(path, runtime, device, gpudiff, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        RUNTIME_THAT_ADDS.format(path=path, runtime=runtime, device=device)
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    (finding,) = gpudiff("check", MULTIPLY, "--path", path).findings
    assert (finding["kind"], finding["ops"]) == ("wrong-result", ["arith.mulf"])
    told_apart = path == "vulkan" or intel_at_hand()
    expected = ("driver", device) if told_apart else ("undetermined", "undetermined")
    assert (finding["blame"]["culprit"], finding["stage"]) == expected


def test_a_crash_of_llc_is_blamed_on_llc_and_its_folder_reproduces_it(gpudiff, planted, tmp_path):
    prefix = planted(
        "llc", before='"spirv" in arguments and "fmul" in text and os.kill(os.getpid(), signal.SIGSEGV)'
    )
    ended = gpudiff("check", MULTIPLY, "--mlir", prefix)
    (finding,) = ended.findings
    assert (finding["path"], finding["kind"], finding["stage"]) == ("opencl", "crash", "llc")
    folder = (ended.folder / finding["reproducer"]).parent
    assert {"kernel.mlir", "inputs.json", "report.md", "test.mlir", "stages"} <= {
        file.name for file in folder.iterdir()
    }
    environment = {"LLVM_BIN": str(prefix / "bin"), "LIBDEVICE": str(libdevice()), "PATH": "/usr/bin:/bin"}
    done = subprocess.run(
        [folder / "reproduce.sh"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode != 0 and "+ llc" in done.stderr


def test_a_fault_that_takes_two_kernels_is_reported_with_both(gpudiff, planted):
    statement = 'text.count("gpu.func") > 1 and "// ---" not in text and os.kill(os.getpid(), signal.SIGSEGV)'
    prefix = planted(before=on_path("nvvm", statement))
    ended = gpudiff("fuzz", "--mlir", prefix, "--path", "nvvm", *SMALL_RUN)
    (finding,) = ended.findings
    assert finding["batch_only"] and finding["kernel"].count("gpu.func") == 2
    assert gpudiff("replay", (ended.folder / finding["reproducer"]).parent, "--mlir", prefix).status == 1


def test_a_failure_that_does_not_repeat_is_flaky(gpudiff, planted, tmp_path):
    once = f"""
    if "convert-gpu-to-nvvm" in arguments and "arith.mulf" in text and not os.path.exists("{tmp_path}/seen"):
        os.mkdir("{tmp_path}/seen")
        text = text.replace("arith.mulf", "arith.addf")
    """
    ended = gpudiff("check", MULTIPLY, "--mlir", planted(before=once), "--path", "nvvm")
    assert ended.status == 1 and [finding["flaky"] for finding in ended.findings] == [True]


def test_a_baseline_hides_its_own_fault_and_no_other_in_the_op(gpudiff, planted, tmp_path):
    run = ("fuzz", "--path", "vulkan", "--ops", "arith.remsi", "--types", "i32,i64", "--kernels", 8)
    first = gpudiff(*run, "--seed", 1)
    (finding,) = first.findings
    assert first.status == 1 and set(finding["types"]) == {"i32", "i64"}
    assert gpudiff("baseline", first.folder, "known.toml").status == 0
    second = gpudiff(*run, "--seed", 2, "--baseline", "known.toml")
    assert second.status == 0 and [(one["id"], one["known"]) for one in second.findings] == [
        (finding["id"], True)
    ]

    prefix = planted(before=on_path("vulkan", 'text = text.replace("arith.remsi", "arith.remui")'))
    assert gpudiff(*run, "--mlir", prefix, "--baseline", "known.toml").status == 1

    baseline = tmp_path / "known.toml"
    baseline.write_text(baseline.read_text().replace("arith.remsi %", "arith.addi %"))
    mended = gpudiff(
        "fuzz",
        "--seed",
        1,
        "--path",
        "vulkan",
        "--ops",
        "arith.xori",
        "--types",
        "i32",
        "--kernels",
        4,
        "--baseline",
        baseline,
    )
    assert (mended.status, mended.run["stale"]) == (0, [finding["id"]])
