"""Runs a GPU kernel's LLVM IR on the host CPU, with NVIDIA's libdevice."""

import ctypes
import math
import mmap
import re

from ..model import Array, Binary, Target
from ..opencl.dispatcher import SUBGROUP_SIZE
from ..runtime import Call, Refused, announcer
from .arguments import flatten
from .jit import Jit
from .retarget import NAME, HostModule
from .workitems import WARP_SIZE

MAX_FIBERS = 1024  # CUDA's largest block, and the length of the tables in scheduler.ll
STACK_BYTES = 2**18 + 2**8  # not a power of two, or all the stacks would compete for the same cache sets

# The instruction that gives a parameter its value, from its type and its address or number.
_SOURCES = {
    "pointer": "inttoptr i64 {1} to {0}",
    "scalar": "load {0}, ptr inttoptr (i64 {1} to ptr)",
    "index": "add {0} 0, {1}",
    "local": "bitcast ptr {1} to {0}",
}

Launcher = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)


class HostRuntime:
    """Takes the IR of the NVVM path, and that of the OpenCL path to tell MLIR's faults from later ones."""

    target = Target(
        path="nvvm",
        device="host",
        description="NVVM IR and libdevice run on the host CPU, not on a GPU",
        elements=frozenset({"f16", "bf16", "f64", "i8", "i16", "i64"}),
        subgroup_size=WARP_SIZE,
        architecture="sm_80",
    )

    def __init__(self) -> None:
        self._jit = Jit()
        self._launch = Launcher(self._jit.launcher)
        self._stacks = mmap.mmap(-1, MAX_FIBERS * STACK_BYTES)

    def run(self, binary: Binary, calls: list[Call], arena: Array) -> None:
        module = HostModule(binary.llvm_ir)
        entries = [f"entry.{number}" for number in range(len(calls))]
        for name, call in zip(entries, calls):
            module.add(_entry(name, module.definitions[call.program.name], binary, call, arena.ctypes.data))
        reaches = [module.reach([name]) for name in entries]
        reached = set[str]().union(*reaches)
        text, imports = module.extract(reached)
        if missing := sorted(imports - self._jit.symbols):
            raise Refused(f"the host has no definition of {', '.join(missing)}")

        functions = [name for name in reached & module.own if module.definitions[name].startswith("define")]
        private = [name.strip('"') for name in functions]
        code = self._jit.load(text, entries, private, 2 if binary.other_way else 0)

        warp_sizes = _required_subgroup_sizes(binary.llvm_ir)
        usual = SUBGROUP_SIZE if " spir_kernel " in binary.llvm_ir else WARP_SIZE  # as its own device has
        for entry, call, reach in zip(entries, calls, reaches):
            waits = any(name.startswith("host.wait.") for name in reach)
            announcer.get()(call.program.name)
            self._run_kernel(code[entry], call, waits, warp_sizes.get(call.program.name, usual))

    def _run_kernel(self, entry: int, call: Call, waits: bool, warp_size: int) -> None:
        program = call.program
        if waits and (math.prod(program.block) > MAX_FIBERS or warp_size > WARP_SIZE):
            raise Refused(
                f"the host synchronises at most {MAX_FIBERS} work-items, in subgroups of {WARP_SIZE}"
            )
        shape = (ctypes.c_int32 * 7)(*program.grid, *program.block, warp_size)
        stacks = ctypes.byref(ctypes.c_char.from_buffer(self._stacks)) if waits else None
        self._launch(entry, shape, stacks, STACK_BYTES)


def _entry(name: str, kernel: str, binary: Binary, call: Call, base: int) -> str:
    """A copy of a kernel's definition that takes no parameters, and works on its part of the arena at `base`.

    Passing them would take a quarter of the time to compile, and most are fields that nothing reads.
    """
    header, _, body = kernel.partition("\n")
    parameters = re.findall(r"(<[^>]*>|\w++)[^%]*+(%[\w.]+)", header.partition("(")[2])
    arguments = flatten(binary, call)
    # On the OpenCL path, each workgroup attribution is one more pointer.
    local_sizes = call.program.workgroup_bytes if len(parameters) > len(arguments) else ()
    if len(parameters) != len(arguments) + len(local_sizes):
        raise Refused(
            f"the kernel takes {len(parameters)} arguments, and its signature gives {len(arguments)}"
        )
    buffers = {f"@{name}.local{number}": size for number, size in enumerate(local_sizes)}
    lines = [f"{symbol} = internal global [{size} x i8] undef, align 128" for symbol, size in buffers.items()]
    lines += [f"define void @{name}() {{", "parameters:"]
    used = set(re.findall(r"%[\w.]+", body))
    for (type_, parameter), (kind, value) in zip(parameters, [*arguments, *(("local", b) for b in buffers)]):
        if parameter in used:
            source = base + int(value) if kind in ("pointer", "scalar") else value
            lines.append(f"  {parameter} = {_SOURCES[kind].format(type_, source)}")
    first_block = len(parameters) if "%0" in header else 0  # numbered after them, unless they have names
    return "\n".join([*lines, f"  br label %{first_block}", f"{first_block}:", body])


def _required_subgroup_sizes(llvm_ir: str) -> dict[str, int]:
    nodes = dict(re.findall(r"\n(!\d+) = !\{i32 (\d+)\}", llvm_ir))
    kernels = re.findall(rf"\ndefine spir_kernel void @({NAME}).* !intel_reqd_sub_group_size (!\d+)", llvm_ir)
    return {name: int(nodes[node]) for name, node in kernels}
