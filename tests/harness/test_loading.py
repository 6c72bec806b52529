import io
import sys

import numpy as np
import pytest

from gpudiff.backends.model import BadRequest, CannotTest
from gpudiff.backends.toolchain import Toolchain, open_toolchain
from gpudiff.harness.loading import MAX_FILE_BYTES, kernels_from_text, load_inputs, load_kernels

KERNEL = "// é\ngpu.func @k(%a: memref<2xi8>, %x: f32) kernel {\n  gpu.return\n}\n"


@pytest.fixture(scope="module")
def toolchain():
    return open_toolchain(None)


@pytest.fixture(scope="module")
def kernel(toolchain):
    return kernels_from_text(toolchain, KERNEL, "k.mlir")[0].kernel


def test_a_file_saved_on_windows(toolchain, tmp_path):
    path = tmp_path / "my kernel.mlir"
    path.write_text(KERNEL, "utf-8-sig", newline="\r\n")
    assert [found.origin for found in load_kernels(toolchain, path)] == [f"{path}:2"]


def test_standard_input(toolchain, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(KERNEL.encode())))
    assert [found.origin for found in load_kernels(toolchain, "-")] == ["<stdin>:2"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read .*bad.mlir: No such file"),
        (KERNEL.encode("utf-16"), "bad.mlir is not UTF-8"),
        (b"ML\xefR\x0d", "bad.mlir is MLIR bytecode"),
        (b" " * (MAX_FILE_BYTES + 1), "bad.mlir is over the limit of 16 MiB"),
        (b"\n\n)", "bad.mlir:\\d:\\d: error: expected operation name"),
    ],
    ids=["missing", "utf-16", "bytecode", "large", "syntax"],
)
def test_a_bad_file_is_named(toolchain, tmp_path, content, message):
    path = tmp_path / "bad.mlir"
    if content:
        path.write_bytes(content)
    with pytest.raises(BadRequest, match=message):
        load_kernels(toolchain, path)


def test_a_tool_that_crashes_is_not_blamed_on_the_file(tmp_path):
    broken = Toolchain("21.1.8", tmp_path, "", ("/bin/sh", "-c", "kill -SEGV $$"))
    with pytest.raises(CannotTest, match=r"mlir-opt failed on merely reading k\.mlir"):
        kernels_from_text(broken, KERNEL, "k.mlir")


def test_inputs_load_from_json_and_npz(kernel, tmp_path):
    (tmp_path / "in.json").write_text('[[1, 255], "inf"]', "utf-8-sig")
    np.savez(tmp_path / "in.npz", [1, 255], np.inf)
    for name in ("in.json", "in.npz"):
        assert [array.tolist() for array in load_inputs(tmp_path / name, kernel)] == [[1, -1], np.inf]


def test_bad_inputs_name_the_file_the_kernel_and_the_argument(kernel, tmp_path):
    (tmp_path / "in.json").write_text("[[1, 2, 3], 0]")
    with pytest.raises(BadRequest, match=r"in\.json, as inputs of @k: argument 0 .* found shape 3"):
        load_inputs(tmp_path / "in.json", kernel)
