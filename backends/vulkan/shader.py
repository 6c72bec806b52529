"""Turns the calls of a Vulkan binary into as few shaders as the device's limits allow."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ..joining import Extract, Kernel, Library
from ..model import Triple
from ..runtime import Call, Refused
from ..spirv import Decoration, ExecutionMode, Instruction, Op, StorageClass, encode_string
from .spreading import built_ins, can_spread, spread

ENTRY_POINT = "main"

# Arithmetic, conversions, comparisons and GLSL.std.450: all that a driver might merge with a neighbour.
_FLOAT_OPS = {Op.ExtInst, *range(109, 113), Op.FConvert, 127, 129, 131, 133, 136, 140, 141, 142, 148}
_FLOAT_OPS |= {156, 157, *range(180, 192)}
_WIDENED = {Op.ExtInst, Op.FConvert, Op.FDiv, Op.FRem, Op.FMod}
_SIGNED_ZERO_INF_NAN_PRESERVE = 4466
_REPLACED = (Decoration.Binding, Decoration.NoContraction)


class Limits(NamedTuple):
    buffers: int
    workgroup_bytes: int
    block: Triple
    work_items: int
    grid: Triple
    kernels: int  # to one shader
    spreads: bool  # see spreading.py


@dataclass(frozen=True)
class Shader:
    code: bytes
    block: tuple[int, ...]
    grids: list[Triple]  # dispatch each, with its position in this list and 1 as the push constants
    starts: list[int]  # where in the arena each binding starts


class Member(NamedTuple):
    kernel: Kernel
    grid: Triple
    block: tuple[int, ...]
    buffers: dict[int, int]  # each variable's start in the arena
    workgroup_bytes: int


def bind(library: Library, call: Call) -> Member:
    kernel = library.kernel(call.program.name)
    buffers, workgroup_bytes = {}, 0
    for variable in sorted(kernel.variables):
        storage = library.variables[variable]
        if storage == StorageClass.Workgroup:
            workgroup_bytes += -(-_size_of(library, library.pointee(variable)) // 16) * 16
        elif storage not in (StorageClass.Input, StorageClass.Private):
            binding = library.decoration(variable, Decoration.Binding)
            in_set_0 = library.decoration(variable, Decoration.DescriptorSet) == 0
            bound = in_set_0 and storage == StorageClass.StorageBuffer
            if not bound or binding is None or binding >= len(call.starts):
                raise Refused("argument i must be the storage buffer at set 0, binding i")
            buffers[variable] = call.starts[binding]
    # The module's own size counts, so that a lowering that gets it wrong shows.
    block = next((mode[1:] for mode in kernel.modes if mode[0] == ExecutionMode.LocalSize), None)
    if block is None:
        raise Refused("the entry point has no workgroup size")
    return Member(kernel, call.program.grid, block, buffers, workgroup_bytes)


def shaders(library: Library, calls: list[Call], limits: Limits, preserved: list[int]) -> Iterator[Shader]:
    """`preserved` has the float widths for which the device offers SignedZeroInfNanPreserve."""
    groups: dict[tuple[bool, object], list[list[Member]]] = {}
    for call in calls:
        member = bind(library, call)
        if not _fits([], member, limits):
            raise Refused("the launch, buffers or workgroup memory exceed the device's limits")
        kernel = member.kernel
        spreads = limits.spreads and can_spread(library, kernel, call.program, member.block)
        alike = groups.setdefault((spreads, (kernel.modes, kernel.cooperative)), [])
        group = next((group for group in alike if _fits(group, member, limits)), None)
        # Joined, these take lavapipe half again as long to compile, or minutes if they have matrices.
        if group is None or kernel.cooperative:
            alike.append([member])
        else:
            group.append(member)
    return (
        _shader(library, group, preserved, spreads)
        for (spreads, _), alike in groups.items()
        for group in alike
    )


def _fits(group: list[Member], new: Member, limits: Limits) -> bool:
    return (
        len(group) < limits.kernels
        and math.prod(new.block) <= limits.work_items
        and all(size <= most for size, most in zip(new.block + new.grid, limits.block + limits.grid))
        and sum(len(member.buffers) for member in (*group, new)) <= limits.buffers
        and sum(member.workgroup_bytes for member in (*group, new)) <= limits.workgroup_bytes
        # A variable has one binding, so a kernel that is called twice needs two shaders.
        and all(member.buffers.keys().isdisjoint(new.buffers) for member in group)
    )


def _size_of(library: Library, type: int) -> int:
    """An upper bound, in bytes."""
    op, operands = library.globals[type]
    match op:
        case Op.TypeInt | Op.TypeFloat:
            return operands[1] // 8
        case Op.TypeVector:
            return _size_of(library, operands[1]) * (operands[2] + operands[2] % 2)
        case Op.TypeArray:
            return _size_of(library, operands[1]) * library.globals[operands[2]].operands[2]
        case Op.TypeStruct:
            return sum(_size_of(library, member) for member in operands[1:])
        case _:
            return 4


def _shader(library: Library, group: list[Member], preserved: list[int], spreads: bool) -> Shader:
    kernels, block = [member.kernel for member in group], group[0].block
    replaced = built_ins(library, kernels) if spreads else {}
    used = set().union(*(kernel.variables for kernel in kernels)) - replaced.keys()
    module = Extract(library, kernels, library.variables.keys() - used)
    starts = {variable: start for member in group for variable, start in member.buffers.items()}
    module.decorations = [
        one for one in module.decorations if one.op != Op.Decorate or one.operands[1] not in _REPLACED
    ]
    for binding, variable in enumerate(starts):
        module.decorate(variable, Decoration.Binding, binding)
    pushed = _push_constants(module)
    _round_halves(module, library, pushed)
    _forbid_rewrites(module, preserved)
    grids = list(dict.fromkeys(member.grid for member in group))
    if len(group) > 1:
        _join(module, group, grids, pushed)
    if spreads:
        spread(module, replaced, block)
        grids, block = [(x * block[0], y * block[1], z * block[2]) for x, y, z in grids], (1, 1, 1)
    return Shader(module.assemble(ENTRY_POINT), block, grids, list(starts.values()))


def _round_halves(module: Extract, library: Library, pushed: Callable[[int], int]) -> None:
    """Multiplies by a 1 that the driver cannot see each f16 that it may have computed as an f32.

    NVIDIA's would hand the f32 on to the next op, NoContraction or not.
    """
    types = library.globals.items()
    half = next((id for id, (op, of) in types if op == Op.TypeFloat and of[1:] == (16,)), None)
    if half is None:
        return
    products = {id: Op.VectorTimesScalar for id, (op, of) in types if op == Op.TypeVector and of[1] == half}
    products[half] = Op.FMul
    # A rounding mode is valid only on what is stored directly, so that is multiplied where it widens.
    decorated = {one.operands[0] for one in module.decorations}
    put_off: dict[int, int] = {}  # their types

    def rounded(type: int, value: int, result: int) -> int:
        module.emit(products[type], type, result, value, module.compute(Op.ConvertUToF, half, pushed(1)))
        return result

    code, module.code = module.code, []
    for op, operands in code:
        if op in _WIDENED:
            type, result, source, *rest = operands
            if op == Op.FConvert and source in put_off:
                operands = (type, result, rounded(put_off[source], source, module.new_id()))
            elif type in products and result in decorated:
                put_off[result] = type
            elif type in products:
                rounded(type, module.compute(op, type, source, *rest), result)
                continue
        module.code.append(Instruction(op, operands))


def _forbid_rewrites(module: Extract, preserved: list[int]) -> None:
    """The driver is not under test. Left free, it would fold (a+b)-a to b and assume that nothing is NaN."""
    for op, operands in module.code:
        if op in _FLOAT_OPS:
            module.decorate(operands[1], Decoration.NoContraction)
    if preserved:
        module.require(_SIGNED_ZERO_INF_NAN_PRESERVE)
        capabilities = sum(one.op == Op.Capability for one in module.header)
        module.header.insert(capabilities, Instruction(Op.Extension, encode_string("SPV_KHR_float_controls")))
        modes = [(ExecutionMode.SignedZeroInfNanPreserve, width) for width in preserved]
        module.modes += [mode for mode in modes if mode not in module.modes]


def _join(module: Extract, group: list[Member], grids: list[Triple], pushed: Callable[[int], int]) -> None:
    module.begin_entry()
    for grid in module.switch(pushed(0), grids):
        for member in group:
            if member.grid == grid:
                module.call(member.kernel)
    module.end_entry()


def _push_constants(module: Extract) -> Callable[[int], int]:
    """Declares the two words, and gives what emits a load of either."""
    word = module.type(Op.TypeInt, 32, 0)
    block = module.type(Op.TypeStruct, word, word)
    module.decorate(block, Decoration.Block)
    module.decorations += [
        Instruction(Op.MemberDecorate, (block, n, Decoration.Offset, 4 * n)) for n in (0, 1)
    ]
    storage = StorageClass.PushConstant
    variable = module.declare(Op.Variable, module.type(Op.TypePointer, storage, block), storage)
    module.interface.add(variable)

    def load(member: int) -> int:
        pointer = module.type(Op.TypePointer, storage, word)
        return module.compute(
            Op.Load, word, module.compute(Op.AccessChain, pointer, variable, module.integer(member))
        )

    return load
