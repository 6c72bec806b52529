"""Kernels lowered by the real tools, on the real drivers."""

import multiprocessing.connection
import os
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import psutil
import pytest

from gpudiff.backends import effort, supervisor
from gpudiff.backends.devices import Device, list_devices, paths_of
from gpudiff.backends.joining import open_library
from gpudiff.backends.lowering import lower
from gpudiff.backends.model import PATHS, CannotTest, Execution, Failure, Launch, Param, Program, Recipe
from gpudiff.backends.opencl import dispatcher
from gpudiff.backends.opencl.members import bind
from gpudiff.backends.opencl.sharing import split_costly_built_ins
from gpudiff.backends.runtime import Call, Refused
from gpudiff.backends.spirv import Op
from gpudiff.backends.toolchain import open_toolchain
from gpudiff.backends.vulkan import shader

SIZE = 16
RAMP = np.arange(SIZE, dtype=np.int32)


def program(name, body, element="i32", block=8, scalar=None, workgroup=""):
    """A kernel over %a and %b, with %x = %a[%i] and %y = %b[%i] loaded. `T` in its body is their type."""
    memref = f"memref<{SIZE}x{element}>"
    arguments = f"%a: {memref}, %b: {memref}" + (f", %s: {scalar}" if scalar else "")
    lines = [
        f"gpu.func @{name}({arguments}) {workgroup}kernel attributes "
        f"{{known_block_size = array<i32: {block}, 1, 1>}} {{",
        "%t = gpu.thread_id x",
        "%g = gpu.block_id x",
        f"%block = arith.constant {block} : index",
        "%first = arith.muli %g, %block : index",
        "%i = arith.addi %first, %t : index",
        "%x = memref.load %a[%i] : T",
        "%y = memref.load %b[%i] : T",
        *body,
        "gpu.return",
        "}\n",
    ]
    params = (Param(element, shape=(SIZE,), strides=(1,)),) * 2
    return Program(
        name,
        "\n".join(lines).replace(": T", f": {memref}"),
        params + ((Param(scalar, memref=False),) if scalar else ()),
        (SIZE // block, 1, 1),
        (block, 1, 1),
        frozenset(),
        frozenset({element}),
        (4 * block,) if workgroup else (),
    )


def adding(number, **options):
    body = [
        f"%n = arith.constant {number} : i32",
        "%r = arith.addi %x, %n : i32",
        "memref.store %r, %b[%i] : T",
    ]
    return program(f"add{number}", body, **options)


def storing_at(name, distance):
    body = [f"%d = arith.constant {distance} : index", "%j = arith.addi %i, %d : index"]
    return program(name, [*body, "memref.store %x, %b[%j] : T"])


def swapping(name, path, block):
    """Neighbours swap values through workgroup memory."""
    shared = f"memref<{block}xi32, 3>"
    body = [
        f"memref.store %x, %w[%t] : {shared}",
        "gpu.barrier",
        "%one = arith.constant 1 : index",
        "%other = arith.xori %t, %one : index",
        f"%r = memref.load %w[%other] : {shared}",
        "memref.store %r, %b[%i] : T",
    ]
    if path == "vulkan":
        return program(name, [f"%w = memref.alloc() : {shared}", *body], block=block)
    return program(name, body, block=block, workgroup=f"workgroup(%w: {shared}) ")


SPINNING = program(
    "spin",
    [
        "%r = scf.while (%v = %x) : (i32) -> i32 {",
        "%go = arith.cmpi sge, %v, %y : i32",
        "scf.condition(%go) %v : i32",
        "} do {",
        "^bb0(%v: i32):",
        "memref.store %v, %b[%i] : T",
        "scf.yield %v : i32",
        "}",
    ],
)


def launches(device, programs, *inputs):
    lowered = lower(open_toolchain(None), Recipe(device.target.path), device.target, programs)
    assert all(one.binary for one in lowered), [one.failures for one in lowered]
    inputs = list(inputs or (RAMP, np.zeros_like(RAMP)))
    return [Launch(one.binary, kernel, inputs) for one, kernel in zip(lowered, programs)]


def results(executions):
    assert [one.failure for one in executions] == [None] * len(executions)
    return [one.outputs[1].tolist() for one in executions]


@pytest.fixture(scope="module")
def devices():
    opened = {path: Device(path) for path in PATHS} | {"interpreter": Device("vulkan", "interpreter")}
    yield opened
    for device in opened.values():
        device.close()


@pytest.mark.parametrize("path", PATHS)
def test_kernels_give_the_same_joined_as_alone(devices, path):
    programs = [
        adding(1),
        adding(2, block=4),
        adding(3),
        swapping("wide", path, 8),
        swapping("slim", path, 4),
    ]
    programs += [swapping("again", path, 8), replace(adding(4), grid=(1, 1, 1))]
    batch = launches(devices[path], programs)
    expected = [RAMP + 1, RAMP + 2, RAMP + 3, RAMP ^ 1, RAMP ^ 1, RAMP ^ 1, (RAMP + 4) * (RAMP < 8)]
    expected = [values.tolist() for values in expected]
    assert results(devices[path].run(batch)) == expected
    assert [results(devices[path].run([launch]))[0] for launch in batch[2:4]] == expected[2:4]


@pytest.mark.parametrize("path", PATHS)
def test_one_kernel_runs_twice_in_a_batch_with_its_own_scalars(devices, path):
    body = ["%w = arith.extsi %s : i8 to i32", "%r = arith.muli %x, %w : i32", "memref.store %r, %b[%i] : T"]
    (first,) = launches(
        devices[path], [program("scale", body, scalar="i8")], RAMP, RAMP, np.array(-3, np.int8)
    )
    second = replace(first, inputs=[RAMP, RAMP, np.array(5, np.int8)])
    assert results(devices[path].run([first, second])) == [(RAMP * -3).tolist(), (RAMP * 5).tolist()]
    assert results(devices[path].run([first])) == [(RAMP * -3).tolist()]


@pytest.mark.parametrize("path", [*PATHS, "interpreter"])
def test_a_store_past_the_end_is_reported_on_its_argument(devices, path):
    executions = devices[path].run(launches(devices[path], [adding(1), storing_at("past", 1), adding(2)]))
    assert [one.stray for one in executions] == [(), (1,), ()]


@pytest.mark.parametrize("element, values", [("i4", RAMP - 8), ("i1", RAMP % 3 == 0), ("index", RAMP - 8)])
@pytest.mark.parametrize("path", ["vulkan", "nvvm"])
def test_the_compiler_reads_elements_where_they_were_put(devices, path, element, values):
    body = ["%last = arith.constant 15 : index", "%j = arith.subi %last, %i : index"]
    kernel = program("reverse", [*body, "memref.store %x, %b[%j] : T"], element)
    values = values.astype(np.int64 if element == "index" else np.int8)
    (execution,) = devices[path].run(launches(devices[path], [kernel], values, np.zeros_like(values)))
    assert results([execution]) == [values[::-1].tolist()]
    assert execution.stray == ()


def test_the_vulkan_driver_may_not_rearrange_floats(devices):
    body = ["%p = arith.addf %x, %y : f32", "%r = arith.subf %p, %x : f32", "memref.store %r, %b[%i] : T"]
    large, one = np.full(SIZE, 1e20, np.float32), np.ones(SIZE, np.float32)
    batch = launches(devices["vulkan"], [program("absorb", body, "f32")], large, one)
    assert results(devices["vulkan"].run(batch)) == [[0.0] * SIZE]


@pytest.mark.parametrize("path, environment", [("vulkan", "vulkan1.3"), ("opencl", "spv1.4")])
def test_joined_modules_are_valid(devices, path, environment):
    programs = [adding(1), replace(adding(2), grid=(1, 1, 1)), adding(3, scalar="f32"), adding(4)]
    binary = launches(devices[path], programs)[0].binary
    library = open_library(binary.code)
    calls = [Call(kernel, (256, 512, 768)[: len(kernel.params)]) for kernel in programs[:3]]
    if path == "vulkan":
        limits = shader.Limits(32, 1024, (64, 1, 1), 64, (64, 1, 1), 24, spreads=False)
        (code,) = (one.code for one in shader.shaders(library, calls, limits, [32]))
        assert len(list(shader.shaders(library, calls, limits._replace(buffers=4), []))) == 2
    else:
        module = dispatcher.join(library, [bind(library, binary, call) for call in calls])
        code = module.assemble("joined")
    command = [*open_toolchain(None).command("spirv-val"), "--target-env", environment, "-"]
    validated = subprocess.run(command, input=code, capture_output=True, check=False)
    assert validated.returncode == 0, validated.stderr


def test_a_crash_of_the_hosts_own_compiler_is_a_note_and_costs_one_kernel(devices):
    batch = launches(devices["nvvm"], [adding(1), adding(2)])
    start, kernel, rest = batch[0].binary.llvm_ir.partition("@add2(")
    fatal = rest.replace("ret void", "call void @llvm.amdgcn.s.barrier()\n  ret void", 1)
    binary = replace(batch[0].binary, llvm_ir=start + kernel + fatal)
    fine, lost = devices["nvvm"].run([replace(launch, binary=binary) for launch in batch])
    assert results([fine]) == [(RAMP + 1).tolist()] and not fine.remark
    assert lost.failure.kind == "unsupported" and "died of" in lost.failure.message and lost.remark


@pytest.mark.parametrize("path", ["opencl", "nvvm"])
def test_a_crash_costs_one_kernel(devices, path):
    before, crashed = devices[path].run(launches(devices[path], [adding(1), storing_at("wild", 1 << 44)]))
    assert results([before]) == [(RAMP + 1).tolist()]
    assert (crashed.failure.kind, crashed.failure.stage) == ("crash", "driver")
    assert crashed.failure.symptom == "the driver died of SIGSEGV"


def test_many_crashes_cost_one_new_worker(monkeypatch):
    started, start = [], supervisor.Worker.__init__
    monkeypatch.setattr(supervisor.Worker, "__init__", lambda *given: started.append(start(*given)))
    programs = [storing_at(f"wild{n}", 1 << 44) if n % 2 else adding(n) for n in range(8)]
    with Device("nvvm") as device:
        executions = device.run(launches(device, programs))
    assert [one.failure.symptom for one in executions[1::2]] == ["the driver died of SIGSEGV"] * 4
    assert results(executions[::2]) == [(RAMP + n).tolist() for n in range(0, 8, 2)]
    assert len(started) == 2


def test_the_suspects_of_a_refusal_are_tried_alone(devices, monkeypatch):
    run, sizes = supervisor.Worker.run, []

    def refuse_one(worker, binary, calls, *rest):
        sizes.append(len(calls))
        if any(call.program.name == "add5" for call in calls):
            refusal = Refused("planted")
            refusal.suspects = ("add2", "add5")
            raise refusal
        return run(worker, binary, calls, *rest)

    monkeypatch.setattr(supervisor.Worker, "run", refuse_one)
    executions = devices["vulkan"].run(launches(devices["vulkan"], [adding(n) for n in range(8)]))
    assert executions.pop(5).failure.kind == "unsupported"
    assert results(executions) == [(RAMP + n).tolist() for n in range(8) if n != 5]
    assert sizes == [8, 1, 1, 6]


def test_a_hang_costs_one_kernel(monkeypatch):
    monkeypatch.setenv("GPUDIFF_HANG_SECONDS", "1")
    with Device("nvvm") as device:
        hung, after = device.run(launches(device, [SPINNING, adding(1)]))
    assert (hung.failure.kind, hung.failure.stage) == ("hang", "driver")
    assert results([after]) == [(RAMP + 1).tolist()]


@pytest.mark.parametrize("path", ["opencl", "nvvm"])
def test_a_hang_in_a_batch_needs_no_search_and_spends_all_effort(path, monkeypatch):
    monkeypatch.setenv("GPUDIFF_HANG_SECONDS", "2")
    run, attempts = supervisor.Worker.run, []

    def record(worker, binary, calls, *rest):
        attempts.append(len(calls))
        return run(worker, binary, calls, *rest)

    monkeypatch.setattr(supervisor.Worker, "run", record)
    with Device(path) as device:
        batch = launches(device, [*map(adding, range(9)), SPINNING, adding(9)])
        with effort.at_most(100):
            executions = device.run(batch)
    assert attempts == [11, 1]
    assert executions.pop(9).failure.kind == "hang"
    assert executions == [Execution()] * 10


def test_joined_kernels_share_a_built_in(devices):
    def powering(name):
        body = ["%p = math.powf %x, %y : f32", "%r = math.powf %p, %y : f32", "memref.store %r, %b[%i] : T"]
        return program(name, body, "f32")

    ones = np.ones(SIZE, np.float32)
    batch = launches(devices["opencl"], [powering("one"), powering("two")], 2 * ones, 3 * ones)
    assert np.allclose(results(devices["opencl"].run(batch)), 512)
    binary = batch[0].binary
    library = open_library(binary.code)
    members = [bind(library, binary, Call(one.program, (256, 512))) for one in batch]
    assert sum(one.op == Op.ExtInst for one in dispatcher.join(library, members).code) == 1


@pytest.mark.parametrize(
    ("op", "lanes", "uses"), [("atan2", 8, 1), ("atan2", 16, 16), ("powf", 2, 2), ("powf", 3, 3)]
)
def test_a_built_in_that_pocl_would_inline_is_computed_lane_by_lane(devices, op, lanes, uses):
    vector = f"vector<{lanes}xf32>"
    body = [
        f"%v = vector.broadcast %x : f32 to {vector}",
        f"%c = arith.constant dense<{np.arange(2.0, 2 + lanes).tolist()}> : {vector}",
        f"%w = math.{op} %v, %c fastmath<nnan> : {vector}",
        f"%r = vector.reduction <add>, %w : {vector} into f32",
        "memref.store %r, %b[%i] : T",
    ]
    ones = np.ones(SIZE, np.float32)
    batch = launches(devices["opencl"], [program("one", body, "f32")], 2 * ones, ones)
    exact = {"atan2": np.arctan2, "powf": np.power}[op](2, np.arange(2.0, 2 + lanes))
    assert np.allclose(results(devices["opencl"].run(batch)), exact.sum())
    library = open_library(batch[0].binary.code)
    split_costly_built_ins(library)
    assert sum(one.op == Op.ExtInst for code in library.functions.values() for one in code) == uses


def test_opencl_joins_kernels_with_barriers_or_subgroups_apart(devices):
    body = ["%s = gpu.subgroup_size : index", "%r = arith.index_cast %s : index to i32"]
    asking = program("asking", [*body, "memref.store %r, %b[%i] : T"])
    programs = [adding(1), adding(2), swapping("swap", "opencl", 8), asking]
    binary = launches(devices["opencl"], programs)[0].binary
    library = open_library(binary.code)
    members = [bind(library, binary, Call(one, (256, 512))) for one in programs]
    assert [len(group) for group in dispatcher.groups(library, members)] == [2, 1, 1]


def test_a_closed_device_starts_again(devices):
    devices["nvvm"].close()
    assert results(devices["nvvm"].run(launches(devices["nvvm"], [adding(1)]))) == [(RAMP + 1).tolist()]


def test_a_refusal_costs_one_kernel(devices):
    good, missing = launches(devices["vulkan"], [adding(1), adding(2)])
    missing = replace(missing, program=replace(missing.program, name="absent"))
    truncated = replace(good, binary=replace(good.binary, code=good.binary.code[:-6]))
    ran, *refused = devices["vulkan"].run([good, missing, truncated])
    assert results([ran]) == [(RAMP + 1).tolist()]
    assert [one.failure.kind for one in refused] == ["unsupported"] * 2


def test_a_crash_that_takes_joined_kernels_is_a_remark(devices, monkeypatch):
    run = supervisor.Worker.run

    def run_unless_together(worker, binary, calls, *rest):
        if {"add1", "add6"} <= {call.program.name for call in calls}:
            raise supervisor.WorkerLost(Failure("crash", "driver", "planted", "planted"))
        return run(worker, binary, calls, *rest)

    monkeypatch.setattr(supervisor.Worker, "run", run_unless_together)
    executions = devices["vulkan"].run(launches(devices["vulkan"], [adding(n) for n in range(8)]))
    assert results(executions) == [(RAMP + n).tolist() for n in range(8)]
    assert sum("joined in one" in one.remark for one in executions) == 1


def test_our_own_error_is_raised_and_is_no_failure(devices):
    (launch,) = launches(devices["vulkan"], [adding(1)])
    with pytest.raises(RuntimeError, match="Traceback"):
        devices["vulkan"].run([replace(launch, binary=replace(launch.binary, code=None))])
    assert results(devices["vulkan"].run([launch])) == [(RAMP + 1).tolist()]


def test_a_worker_killed_from_outside_is_replaced(devices):
    batch = launches(devices["vulkan"], [adding(1)])
    devices["vulkan"].run(batch)
    devices["vulkan"]._worker._process.kill()
    assert results(devices["vulkan"].run(batch)) == [(RAMP + 1).tolist()]


def test_a_worker_leaves_with_its_killed_parent(tmp_path):
    script = "from gpudiff.backends.devices import Device; d = Device('nvvm'); print(flush=True); input()"
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], env=environment, **pipes) as parent:
        parent.stdout.readline()
        (worker,) = psutil.Process(parent.pid).children()
        assert list(tmp_path.iterdir())
        exited = os.pidfd_open(worker.pid)
        parent.send_signal(signal.SIGKILL)
    assert multiprocessing.connection.wait([exited], timeout=60)
    os.close(exited)
    assert not list(tmp_path.iterdir())


def test_a_daemonic_process_can_own_a_device_and_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(list_devices, ("vulkan",))[0].device == "lavapipe"
    assert not list(tmp_path.glob("gpudiff*"))


def test_an_unknown_device_is_an_error_that_lists_the_choices():
    with pytest.raises(CannotTest, match="choose from: pocl"):
        Device("opencl", "no such thing")


def test_a_device_id_tells_its_path():
    ids = ("lavapipe", "intel", "host", "cuda", "vulkan:1")
    assert [paths_of(id) for id in ids] == [["vulkan"], ["opencl"], ["nvvm"], ["nvvm"], ["vulkan"]]


def test_the_host_runs_the_opencl_paths_llvm_ir(devices):
    with Device("opencl", "host") as host:
        assert results(host.run(launches(devices["opencl"], [adding(1)]))) == [(RAMP + 1).tolist()]


def test_the_interpreter_agrees_with_the_driver_on_integers(devices):
    names = [
        "addi",
        "subi",
        "muli",
        "divsi",
        "divui",
        "remui",
        "andi",
        "ori",
        "xori",
        "shli",
        "shrsi",
        "shrui",
        "minsi",
        "maxui",
    ]
    store = "memref.store %r, %b[%i] : T"
    programs = [program(name, [f"%r = arith.{name} %x, %y : i32", store]) for name in names]
    for predicate in ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"):
        body = [f"%c = arith.cmpi {predicate}, %x, %y : i32", "%r = arith.extui %c : i1 to i32", store]
        programs.append(program(predicate, body))
    programs.append(program("high", ["%low, %r = arith.mulsi_extended %x, %y : i32", store]))
    loop = ["%end = arith.addi %i, %block : index"]
    loop += ["%r = scf.for %k = %first to %end step %block iter_args(%v = %x) -> i32 {"]
    loop += ["%w = arith.muli %v, %y : i32", "scf.yield %w : i32", "}", store]
    programs.append(program("loop", loop))
    x = np.array([1, 2, 3, -1, -7, 7, 2**31 - 1, -(2**31)] * 2, np.int32)
    batch = launches(devices["vulkan"], programs, x, RAMP + 1)
    assert results(devices["interpreter"].run(batch)) == results(devices["vulkan"].run(batch))


def test_the_interpreter_agrees_with_the_driver_on_floats(devices):
    store = "memref.store %r, %b[%i] : T"
    unary = ["absf", "floor", "ceil", "sqrt", "rsqrt", "exp", "log", "sin", "cos", "tanh"]
    programs = [program(name, [f"%r = math.{name} %x : f32", store], "f32") for name in unary]
    binary = ["addf", "subf", "mulf", "divf", "minimumf", "maximumf"]
    programs += [program(name, [f"%r = arith.{name} %x, %y : f32", store], "f32") for name in binary]
    for predicate in (order + test for order in "ou" for test in ("eq", "ne", "lt", "le", "gt", "ge")):
        body = [f"%c = arith.cmpf {predicate}, %x, %y : f32", "%r = arith.uitofp %c : i1 to f32", store]
        programs.append(program(predicate, body, "f32"))
    x = np.linspace(0.25, 3, SIZE, dtype=np.float32)
    y = np.array([*x[:4], np.nan, *x[:4:-1]], np.float32)
    batch = launches(devices["vulkan"], programs, x, y)
    interpreted, driven = (results(devices[name].run(batch)) for name in ("interpreter", "vulkan"))
    np.testing.assert_allclose(interpreted, driven, rtol=1e-5, atol=2**-11)


def test_the_interpreter_gives_junk_for_undefined_results_and_refuses_barriers(devices):
    shift = program("shift", ["%r = arith.shli %x, %y : i32", "memref.store %r, %b[%i] : T"])
    batch = launches(devices["vulkan"], [shift, swapping("swap", "vulkan", 8)], RAMP, RAMP + 32)
    shifted, swapped = devices["interpreter"].run(batch)
    assert results([shifted]) == [[0x5A5A5A5A] * SIZE]
    assert swapped.failure.kind == "unsupported"
