"""Runs SPIR-V on an OpenCL device."""

import itertools
import math
import shutil
import subprocess
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

from ..joining import Extract, Library, open_library
from ..model import Array, Binary, CannotTest, Target, Triple
from ..runtime import Call, Fault, Refused, announcer, extents
from ..spirv import ExecutionMode, Instruction, Module, Op, assemble, encode_string, parse
from .code_generator import spare_optimisations
from .dispatcher import SUBGROUP_SIZE, groups, join
from .members import Member, bind, local_bytes, size_of
from .sharing import split_costly_built_ins

# PoCL before version 4, as Debian 12 has it, takes only the LLVM 15 bitcode that this makes of SPIR-V.
_TRANSLATOR = "llvm-spirv-15"
_SUBGROUP_DISPATCH = 58  # the capability to ask for a subgroup size
# Instructions that a driver may lack, by a part of the symbol that its linker then misses.
_LIBRARY_OPS = {"IAddCarry": 149, "ISubBorrow": 150, "shuffle_up": 347, "shuffle_down": 348}
_EMPTY_KERNEL = Module(
    0x10000,
    5,
    [
        Instruction(Op.Capability, (4,)),  # Addresses
        Instruction(Op.Capability, (6,)),  # Kernel
        Instruction(Op.MemoryModel, (2, 2)),  # Physical64, OpenCL
        Instruction(Op.EntryPoint, (6, 3, *encode_string("empty"))),
        Instruction(Op.TypeVoid, (1,)),
        Instruction(Op.TypeFunction, (2, 1)),
        Instruction(Op.Function, (1, 3, 0, 2)),
        Instruction(Op.Label, (4,)),
        Instruction(Op.Return, ()),
        Instruction(Op.FunctionEnd, ()),
    ],
)


def _takes_spirv(device: cl.Device) -> bool:
    return "cl_khr_il_program" in device.extensions


def _devices() -> list[cl.Device]:
    try:
        platforms = cl.get_platforms()
    except cl.Error:  # how the loader says that it found no driver
        return []
    return [device for platform in platforms for device in platform.get_devices()]


def opencl_devices() -> list[Target]:
    return [_target(one, f"opencl:{index}") for index, one in enumerate(_devices()) if _takes_spirv(one)]


def _target(device: cl.Device, device_id: str) -> Target:
    extensions = device.extensions.split()
    configurations = {"f32": device.single_fp_config}
    if "cl_khr_fp16" in extensions:
        configurations["f16"] = device.half_fp_config
    if "cl_khr_fp64" in extensions:
        configurations["f64"] = device.double_fp_config

    def lacking(flag: int) -> frozenset[str]:
        return frozenset(element for element, flags in configurations.items() if not flags & flag)

    versions = str(device.il_version).replace("SPIR-V_", "").split() if _takes_spirv(device) else ["1.4"]
    return Target(
        "opencl",
        device_id,
        f"{device.name.strip()}, {device.platform.name} {device.driver_version}",
        frozenset({"i8", "i16", "i64", *configurations} - {"f32"}),
        SUBGROUP_SIZE,
        flushes=lacking(cl.device_fp_config.DENORM),
        truncates=lacking(cl.device_fp_config.ROUND_TO_NEAREST),
        architecture=max(versions),
    )


class OpenCLRuntime:
    def __init__(self, index: int, device_id: str | None = None) -> None:
        device_id = device_id or f"opencl:{index}"
        found = _devices()
        if index >= len(found):
            raise CannotTest(f"no OpenCL driver offers {device_id}. `gpudiff doctor` lists the devices.")
        self._device = found[index]
        if not _takes_spirv(self._device) and not (
            "cl_khr_spir" in self._device.extensions and shutil.which(_TRANSLATOR)
        ):
            raise CannotTest(
                f"{device_id} takes no SPIR-V. Choose another --device, or for an old PoCL "
                f"install the system's {_TRANSLATOR} package."
            )
        self._is_pocl = self._device.platform.name == "Portable Computing Language"
        if self._is_pocl and not shutil.which("ld"):
            raise CannotTest("PoCL needs a linker. Install the system's binutils package.")
        if device_id == "pocl" and _takes_spirv(self._device):  # ours, and not a user's own
            spare_optimisations()
        self.target = _target(self._device, device_id)
        self._context = cl.Context([self._device])
        self._queue = cl.CommandQueue(self._context)
        self._builds = itertools.count()
        warnings.simplefilter("ignore", cl.CompilerWarning)

    def warm_up(self) -> None:
        """PoCL reads its library of built-ins during the first build."""
        library = Library(_EMPTY_KERNEL)
        self._build(Extract(library, [library.kernel("empty")]), subgroups=False)

    def run(self, binary: Binary, calls: list[Call], arena: Array) -> None:
        library = open_library(binary.code)
        if self._is_pocl:
            split_costly_built_ins(library)
        members = [bind(library, binary, call) for call in calls]
        for member in members:
            too_wide = math.prod(member.launch[1]) > self._device.max_work_group_size
            if too_wide or local_bytes(member) > self._device.local_mem_size:
                raise Refused("the launch or its workgroup memory exceeds the device's limits")
        try:
            flags = cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR
            buffer = cl.Buffer(self._context, flags, hostbuf=arena)
            for group in groups(library, members):
                if len(group) == 1:
                    self._run_alone(library, group[0], buffer, arena, extents(calls, arena))
                else:
                    self._run_joined(library, group, buffer)
            cl.enqueue_copy(self._queue, arena, buffer)
        except Refused as refusal:
            missing = {op for name, op in _LIBRARY_OPS.items() if name in str(refusal)}
            refusal.suspects = tuple(
                call.program.name
                for call, member in zip(calls, members)
                if any(one.op in missing for id in member.kernel.functions for one in library.functions[id])
            )
            raise
        except cl.LogicError as error:  # the CL_INVALID_… codes
            raise Refused(str(error)) from error
        except cl.Error as error:
            raise Fault(str(error)) from error

    def _run_alone(
        self, library: Library, member: Member, buffer: cl.Buffer, arena: Array, sizes: dict[int, int]
    ) -> None:
        starts = sorted({value for kind, value, _ in member.arguments if kind == "pointer"})
        regions = {start: buffer.get_sub_region(start, sizes[start]) for start in starts}
        values: list[Any] = []
        for kind, value, type in member.arguments:
            match kind:
                case "pointer":
                    values.append(regions[value])
                case "scalar":
                    values.append(arena[value : value + size_of(library, type)].tobytes())
                case "index":
                    values.append(value.to_bytes(size_of(library, type), "little", signed=True))
                case "local":
                    values.append(cl.LocalMemory(value))
        kernel = self._build(Extract(library, [member.kernel]), member.kernel.subgroups)
        self._launch(kernel, values, *member.launch)
        announcer.get()("")

    def _run_joined(self, library: Library, group: list[Member], buffer: cl.Buffer) -> None:
        kernel = self._build(join(library, group), group[0].kernel.subgroups)
        local = cl.LocalMemory(max(1, *map(local_bytes, group)))
        # No member has this case. The driver compiles now, and no member is charged with that.
        self._launch(kernel, [buffer, local, np.uint32(len(group))], *group[0].launch)
        for case, member in enumerate(group):
            announcer.get()(member.name)
            self._launch(kernel, [buffer, local, np.uint32(case)], *member.launch)
        announcer.get()("")

    def _launch(self, kernel: cl.Kernel, values: list[Any], grid: Triple, block: Triple) -> None:
        for position, value in enumerate(values):
            kernel.set_arg(position, value)
        size = tuple(groups * items for groups, items in zip(grid, block))
        event = cl.enqueue_nd_range_kernel(self._queue, kernel, size, block)
        self._queue.finish()
        # PoCL generates code only now, and says nothing else if that fails.
        if event.command_execution_status != cl.command_execution_status.COMPLETE:
            raise Refused(f"the driver could not run the kernel (status {event.command_execution_status})")

    def _build(self, module: Extract, subgroups: bool) -> cl.Kernel:
        # Where PoCL cannot load a kernel, it runs any earlier one of the same name and reports success.
        name = f"kernel{next(self._builds)}"
        # Without its optimiser, PoCL leaves the subgroup size an undefined symbol.
        options = [] if subgroups else ["-cl-opt-disable"]
        if subgroups and all(mode[0] != ExecutionMode.SubgroupSize for mode in module.modes):
            module.require(_SUBGROUP_DISPATCH)
            module.modes.append((ExecutionMode.SubgroupSize, SUBGROUP_SIZE))
        code = module.assemble(name)
        try:
            if _takes_spirv(self._device):
                program = cl.Program(self._context, code)
            else:
                program = cl.Program(self._context, [self._device], [_to_bitcode(code)])
                options += ["-x", "spir", "-spir-std=1.2"]
            program.build(options)
        except cl.Error as error:
            raise Refused(str(error)[:1000]) from error
        return cl.Kernel(program, name)


def _to_bitcode(code: bytes) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "kernel.spv"), Path(folder, "kernel.bc")
        source.write_bytes(_without_scalar_nulls(code))
        done = subprocess.run(
            [_TRANSLATOR, "-r", source, "-o", result], capture_output=True, text=True, check=False
        )
        if done.returncode:
            raise Refused(f"{_TRANSLATOR} cannot read the module: {done.stderr}")
        return result.read_bytes()


def _without_scalar_nulls(code: bytes) -> bytes:
    """The same zeros in the other spelling: the translator aborts on an OpConstantNull of a scalar."""
    module = parse(code)
    widths = {words[0]: words[1] for op in (Op.TypeInt, Op.TypeFloat) for words in module.all(op)}
    booleans = {words[0] for words in module.all(Op.TypeBool)}
    for at, (op, words) in enumerate(module.instructions):
        if op == Op.ConstantNull and words[0] in widths:
            module.instructions[at] = Instruction(Op.Constant, words + (0,) * -(-widths[words[0]] // 32))
        elif op == Op.ConstantNull and words[0] in booleans:
            module.instructions[at] = Instruction(Op.ConstantFalse, words)
    return assemble(module)
