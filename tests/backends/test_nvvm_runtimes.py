"""Kernels that cooperate, lowered by MLIR and run on the host and on a GPU."""

import dataclasses
import itertools
import math
import re
import subprocess
import sys

import numpy as np
import pytest

from gpudiff.backends.lowering import lower
from gpudiff.backends.model import Binary, CannotTest, Param, Program, Recipe
from gpudiff.backends.nvvm.cuda import CudaRuntime, cuda_devices
from gpudiff.backends.nvvm.host import HostRuntime
from gpudiff.backends.runtime import Call, Refused, Rejected
from gpudiff.backends.toolchain import obtainable_releases, open_toolchain

SIZE = 2048
MEMREF = f"memref<{SIZE}xi32>"
VALUES = np.random.default_rng(0).integers(-1000, 1000, SIZE, np.int32)
ITEMS = np.arange(SIZE)


@pytest.fixture(scope="module", params=["host", pytest.param("cuda", marks=pytest.mark.gpu)])
def runtime(request):
    return HostRuntime() if request.param == "host" else CudaRuntime(0)


def kernel(name, body, grid=(2, 1, 1), block=(64, 1, 1), workgroup_bytes=()):
    """`body` turns %x into %r. %t numbers the work-items of a group, %i those of the launch; %c7 is 7."""
    lines = [f"%c{n} = arith.constant {n} : i32" for n in set(re.findall(r"%c(\d+)\b", body))]
    for linear, id_op, size_op in (("t", "thread_id", "block_dim"), ("g", "block_id", "grid_dim")):
        lines += [f"%{linear}{axis} = gpu.{id_op} {axis}" for axis in "xyz"]
        lines += [f"%{linear}n{axis} = gpu.{size_op} {axis}" for axis in "xy"]
        lines += [
            f"%{linear}1 = arith.muli %{linear}z, %{linear}ny : index",
            f"%{linear}2 = arith.addi %{linear}1, %{linear}y : index",
            f"%{linear}3 = arith.muli %{linear}2, %{linear}nx : index",
            f"%{linear} = arith.addi %{linear}3, %{linear}x : index",
        ]
    lines += [f"%items = arith.constant {math.prod(block)} : index", "%first = arith.muli %g, %items : index"]
    lines += ["%i = arith.addi %first, %t : index", f"%x = memref.load %data[%i] : {MEMREF}"]
    lines += [*body.split("; "), f"memref.store %r, %data[%i] : {MEMREF}", "gpu.return", "}"]
    shared = "".join(f" workgroup(%shared: memref<{size // 4}xi32, 3>)" for size in workgroup_bytes)
    known = f"known_block_size = array<i32: {', '.join(map(str, block))}>"
    header = f"gpu.func @{name}(%data: {MEMREF}, %s: i32){shared} kernel attributes {{{known}}} {{"
    text = "\n".join([header, *lines])
    params = (Param("i32", shape=(SIZE,), strides=(1,)), Param("i32", memref=False))
    ops = frozenset(re.findall(r"\b[a-z]+\.[a-z_]+", text))
    return Program(name, text, params, grid, block, ops, frozenset({"i32", "index"}), workgroup_bytes)


def run(runtime, programs, recipe=Recipe("nvvm"), release=None, subgroup_size=32):  # noqa: B008
    """Each program's part of %data, from VALUES and with %s = 5. Those that share a binary run together."""
    target = dataclasses.replace(runtime.target, path=recipe.path, subgroup_size=subgroup_size)
    lowered = lower(open_toolchain(release), recipe, target, programs)
    assert [(p.name, result.failures) for p, result in zip(programs, lowered) if not result.binary] == []
    rows = np.tile(np.append(VALUES, np.full(64, 5, np.int32)), (len(programs), 1))
    for binary in {result.binary for result in lowered}:
        calls = [
            Call(program, (n * rows.strides[0], n * rows.strides[0] + VALUES.nbytes))
            for n, (program, result) in enumerate(zip(programs, lowered))
            if result.binary is binary
        ]
        runtime.run(binary, calls, rows.reshape(-1).view(np.uint8))
    return [row[: math.prod(program.grid + program.block)] for program, row in zip(programs, rows)]


def check(runtime, cases, **options):
    for (program, expected), actual in zip(cases, run(runtime, [case[0] for case in cases], **options)):
        np.testing.assert_array_equal(actual, expected[: len(actual)], program.name)


def reduced(function, width):
    groups = VALUES[: SIZE // width * width].reshape(-1, width)
    return np.repeat(function.reduce(groups, axis=1), width).astype(np.int32)


def index_case(op, expected):
    body = f"%n = gpu.{op}; %r = arith.index_cast %n : index to i32"
    return kernel(op.replace(" ", "_"), body, grid=(2, 3, 4), block=(5, 3, 4)), expected


def ids():
    cases = []
    for axis, letter in enumerate("xyz"):
        cases += [
            index_case(f"thread_id {letter}", np.unravel_index(ITEMS % 60, (5, 3, 4), order="F")[axis]),
            index_case(f"block_id {letter}", np.unravel_index(ITEMS // 60 % 24, (2, 3, 4), order="F")[axis]),
            index_case(f"block_dim {letter}", np.full(SIZE, (5, 3, 4)[axis])),
            index_case(f"grid_dim {letter}", np.full(SIZE, (2, 3, 4)[axis])),
        ]
    return [*cases, index_case("lane_id", ITEMS % 60 % 32)]


def mirror(items):
    shared = f"memref<{items}xi32, 3>"
    body = f"memref.store %x, %shared[%t] : {shared}; gpu.barrier; "
    body += f"%last = arith.constant {items - 1} : index; "
    body += f"%other = arith.subi %last, %t : index; %y = memref.load %shared[%other] : {shared}; "
    body += "%r = arith.addi %y, %s : i32"
    program = kernel(f"mirror{items}", body, block=(items, 1, 1), workgroup_bytes=(4 * items,))
    return program, VALUES[: 2 * items].reshape(2, items)[:, ::-1].ravel() + 5


@pytest.mark.parametrize("variant", ["default", "bare-pointers", "index32"])
def test_ids_arguments_and_barriers(runtime, variant):
    check(runtime, [*ids(), mirror(1), mirror(50), mirror(1024)], recipe=Recipe("nvvm", variant))


def test_shuffles(runtime):
    lane = ITEMS % 32
    cases = []
    for mode, source in {"xor": lane ^ 3, "up": lane - 3, "down": lane + 3, "idx": lane * 0 + 3}.items():
        body = f"%y, %valid = gpu.shuffle {mode} %x, %c3, %c32 : i32; %r = arith.select %valid, %y, %c7 : i32"
        valid = (source >= 0) & (source < 32)
        cases.append((kernel(mode, body), np.where(valid, VALUES[ITEMS - lane + source % 32], 7)))
    check(runtime, cases)


def test_a_full_shuffle_waits_for_lanes_that_first_shuffle_among_themselves(runtime):
    body = (
        "%lane = gpu.lane_id; %half = arith.constant 16 : index; "
        "%low = arith.cmpi ult, %lane, %half : index; "
        "%y = scf.if %low -> i32 {; %z, %v = gpu.shuffle xor %x, %c1, %c16 : i32; scf.yield %z : i32; "
        "} else {; scf.yield %x : i32; }; %r, %w = gpu.shuffle xor %y, %c16, %c32 : i32"
    )
    first = np.where(ITEMS % 32 < 16, VALUES[ITEMS ^ 1], VALUES)
    check(runtime, [(kernel("diverging", body), first[ITEMS ^ 16])])


@pytest.mark.parametrize("release", obtainable_releases())
def test_reductions(runtime, release):
    functions = {"add": np.add, "minsi": np.minimum, "maxsi": np.maximum}
    functions |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
    cases = [
        (
            kernel(
                f"all_{op}{items}", f"%r = gpu.all_reduce {op} %x uniform {{}} : (i32) -> i32", block=block
            ),
            reduced(function, items),
        )
        for (op, function), block in itertools.product(functions.items(), [(8, 4, 3), (45, 1, 1)])
        for items in [math.prod(block)]
    ]
    for op, function in functions.items():
        body = f"%r = gpu.subgroup_reduce {op} %x uniform : (i32) -> i32"
        cases.append((kernel(f"subgroup_{op}", body), reduced(function, 32)))
    check(runtime, cases, release=release)


def test_atomics_on_workgroup_memory(runtime):
    shared = "memref<1xi32, 3>"
    body = f"%zero = arith.constant 0 : index; memref.store %c0, %shared[%zero] : {shared}; gpu.barrier; "
    body += f"%old = memref.atomic_rmw addi %x, %shared[%zero] : (i32, {shared}) -> i32; gpu.barrier; "
    body += f"%r = memref.load %shared[%zero] : {shared}"
    check(runtime, [(kernel("atomic", body, workgroup_bytes=(4,)), reduced(np.add, 64))])


@pytest.mark.parametrize("variant", ["default", "index32"])
def test_the_host_runs_the_opencl_path_at_its_subgroup_size(variant):
    shuffle = kernel("shuffle", "%r, %valid = gpu.shuffle idx %x, %c3, %c8 : i32")
    cases = [*ids()[:-1], mirror(50), (shuffle, VALUES[ITEMS // 8 * 8 + 3])]
    check(HostRuntime(), cases, recipe=Recipe("opencl", variant), subgroup_size=8)


def test_the_host_has_that_size_where_an_opencl_kernel_asks_for_none():
    counting = kernel("counting", "%n = gpu.num_subgroups : index; %r = arith.index_cast %n : index to i32")
    check(HostRuntime(), [(counting, np.full(SIZE, 64 // 8))], recipe=Recipe("opencl"), subgroup_size=8)


def test_a_block_that_is_too_large_is_refused(runtime):
    with pytest.raises(Refused):
        run(runtime, [kernel("large", "gpu.barrier; %r = arith.addi %x, %s : i32", (1, 1, 1), (SIZE, 1, 1))])


def test_a_missing_gpu_is_explained():
    with pytest.raises(CannotTest, match=r"Install|install|nvidia-smi|doctor"):
        CudaRuntime(len(cuda_devices()))


def test_the_cuda_runtime_needs_no_llvm():
    script = "import sys, gpudiff.backends.nvvm.cuda; print(*sys.modules)"
    modules = subprocess.run(
        [sys.executable, "-c", script], check=True, capture_output=True, text=True
    ).stdout
    assert not re.search("llvmlite|toolchain", modules)


@pytest.mark.gpu
def test_malformed_ptx_is_rejected_with_the_log():
    ptx = b".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry k() { frobnicate; }"
    with pytest.raises(Rejected, match="frobnicate"):
        CudaRuntime(0).run(Binary(ptx), [], np.zeros(256, np.uint8))


STORE_OUT_OF_BOUNDS = r"""
import numpy as np
from gpudiff.backends.model import Binary, Param, Program
from gpudiff.backends.nvvm.cuda import CudaRuntime
from gpudiff.backends.runtime import Call

ptx = b".version 7.0\n.target sm_70\n.address_size 64\n.visible .entry k(.param .u64 p) {"
ptx += b".reg .u64 a; ld.param.u64 a, [p]; st.global.u32 [a+0x40000000], 1; ret; }"
program = Program("k", "", (Param("i32"),), (1, 1, 1), (1, 1, 1), frozenset(), frozenset())
CudaRuntime(0).run(Binary(ptx, bare_pointers=True), [Call(program, (0,))], np.zeros(256, np.uint8))
"""


@pytest.mark.gpu
def test_a_store_out_of_bounds_is_a_fault():
    # In a process of its own, since CUDA stays broken afterwards.
    ran = subprocess.run([sys.executable, "-c", STORE_OUT_OF_BOUNDS], capture_output=True, text=True)
    assert "Fault: CUDA_ERROR_ILLEGAL_ADDRESS" in ran.stderr
