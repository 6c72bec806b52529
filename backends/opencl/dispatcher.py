"""Matches an OpenCL kernel's parameters with a call, and joins many calls behind one kernel."""

from collections.abc import Iterator
from typing import NamedTuple

from ..joining import DONT_INLINE, Extract, Kernel, Library
from ..model import LARGEST_BATCH, Binary, Triple
from ..nvvm.arguments import flatten
from ..runtime import Call, Refused
from ..spirv import ExecutionMode, Instruction, Op, StorageClass
from .sharing import share_built_ins

SUBGROUP_SIZE = 8  # OpenCL has no fixed size: a kernel asks for one, and a driver that lacks it refuses

_MOST_COOPERATIVE = 32
_INT64, _INT8 = 11, 39  # capabilities
_LOCAL_ALIGNMENT = 128  # that of the widest vector


class Member(NamedTuple):
    name: str
    kernel: Kernel
    launch: tuple[Triple, Triple]  # grid and block
    # Each one's kind, a place in the arena or an index or a size of local memory, and its type in the module.
    arguments: list[tuple[str, int, int]]


_STORAGE = {"pointer": StorageClass.CrossWorkgroup, "local": StorageClass.Workgroup}


def bind(library: Library, binary: Binary, call: Call) -> Member:
    program = call.program
    given = [*flatten(binary, call), *(("local", size) for size in program.workgroup_bytes)]
    kernel = library.kernel(program.name)
    parameters = library.parameters(kernel)
    arguments = [(kind, value, operands[0]) for (kind, value), (_, operands) in zip(given, parameters)]
    pairs = {(kind, type) for kind, _, type in arguments}
    if len(parameters) != len(given) or not all(_accepts(library, *pair) for pair in pairs):
        raise Refused("the kernel's parameters are not those of its memrefs and scalars")
    return Member(program.name, kernel, (program.grid, program.block), arguments)


def _accepts(library: Library, kind: str, type: int) -> bool:
    op, operands = library.globals[type]
    if kind in _STORAGE:
        return op == Op.TypePointer and operands[1] == _STORAGE[kind]
    return op == Op.TypeInt or (kind == "scalar" and op in (Op.TypeBool, Op.TypeFloat, Op.TypeVector))


def size_of(library: Library, type: int) -> int:
    """The bytes of a scalar or vector parameter."""
    op, operands = library.globals[type]
    if op == Op.TypeVector:
        return size_of(library, operands[1]) * (operands[2] + operands[2] % 2)
    return 1 if op == Op.TypeBool else -(-operands[1] // 8)


def groups(library: Library, members: list[Member]) -> Iterator[list[Member]]:
    """The members that can share a compilation."""
    alike: dict[object, list[Member]] = {}
    for number, member in enumerate(members):
        kernel = member.kernel
        sizes = {mode[1:] for mode in kernel.modes if mode[0] == ExecutionMode.LocalSize}
        # Only a kernel may own local variables, and a joined kernel has no size of its own to be held to.
        alone = sizes - {member.launch[1]} or any(
            library.variables[variable] == StorageClass.Workgroup for variable in kernel.variables
        )
        # Subgroups take the driver's optimiser, and a kernel must be built in company as it is alone.
        key = (_shared_modes(kernel), kernel.cooperative, kernel.subgroups)
        alike.setdefault(number if alone else key, []).append(member)
    for group in alike.values():
        most = _MOST_COOPERATIVE if group[0].kernel.cooperative else LARGEST_BATCH
        count = -(-len(group) // most)
        yield from (group[first::count] for first in range(count))


def _shared_modes(kernel: Kernel) -> tuple[tuple[int, ...], ...]:
    """Those that kernels must agree on to be joined."""
    default = (ExecutionMode.SubgroupSize, SUBGROUP_SIZE)
    return tuple(mode for mode in kernel.modes if mode[0] != ExecutionMode.LocalSize and mode != default)


def local_bytes(member: Member) -> int:
    return sum(_aligned(size) for kind, size, _ in member.arguments if kind == "local")


def _aligned(size: int) -> int:
    return -(-size // _LOCAL_ALIGNMENT) * _LOCAL_ALIGNMENT


def _make_subroutines(module: Extract, library: Library, kernels: list[Kernel], ids: list[int]) -> set[int]:
    """Gives the kernels the built-in variables `ids` as last parameters. Returns those that it drops.

    PoCL inlines whatever reads a built-in, and its time grows with the square of the function that results.
    It also pays for each parameter, and most are fields of memref descriptors that nothing reads.
    """
    unused: set[int] = set()
    for kernel in {kernel.function: kernel for kernel in kernels}.values():
        parameters = library.parameters(kernel)
        (_, (void, function, control, _)), *rest = library.functions[kernel.function]
        given = {id: module.new_id() for id in ids}
        body = [
            Instruction(Op.CopyObject, (*one.operands[:2], given[one.operands[2]]))
            if one.op == Op.Load and one.operands[2] in given
            else one
            for one in rest[len(parameters) :]
        ]
        # A literal that happens to equal a parameter's id keeps it, which does no harm.
        unused |= {one.operands[1] for one in parameters}.difference(*[one.operands for one in body])
        parameters = [one for one in parameters if one.operands[1] not in unused]
        parameters += [Instruction(Op.FunctionParameter, (library.pointee(id), given[id])) for id in ids]
        signature = module.type(Op.TypeFunction, void, *(one.operands[0] for one in parameters))
        head = Instruction(
            Op.Function, (void, function, control if kernel.cooperative else DONT_INLINE, signature)
        )
        module.functions[function] = [head, *parameters, *body]
    module.code = [one for body in module.functions.values() for one in body]
    module.decorations = [one for one in module.decorations if one.operands[0] not in unused]
    return unused


def join(library: Library, group: list[Member]) -> Extract:
    """A kernel of (arena, local memory, case), which runs the member at the position `case`."""
    module = Extract(library, [member.kernel for member in group])
    # An interface also lists the built-ins of other kernels, and PoCL cannot link some without its optimiser.
    loaded = {one.operands[2] for one in module.code if one.op == Op.Load}
    ids = sorted(id for id in module.interface & loaded if library.variables[id] == StorageClass.Input)
    ids = [] if group[0].kernel.cooperative else ids
    unused = _make_subroutines(module, library, [member.kernel for member in group], ids)
    if not group[0].kernel.subgroups:  # those are optimised, and a call would change what comes of that
        share_built_ins(module)
    module.modes = list(_shared_modes(group[0].kernel))
    module.require(_INT64)
    module.require(_INT8)
    byte = module.type(Op.TypeInt, 8, 0)
    pointers = [module.type(Op.TypePointer, storage, byte) for storage in _STORAGE.values()]
    arena, local, selector = module.begin_entry(*pointers, module.type(Op.TypeInt, 32, 0))
    id_values = [module.compute(Op.Load, library.pointee(id), id) for id in ids]

    def point(base: int, base_type: int, offset: int, type: int) -> int:
        pointer = module.compute(Op.PtrAccessChain, base_type, base, module.integer(offset, 64))
        return pointer if type == base_type else module.compute(Op.Bitcast, type, pointer)

    def load(start: int, type: int) -> int:
        if library.globals.get(type) == (Op.TypeBool, (type,)):
            return module.compute(Op.INotEqual, type, load(start, byte), module.integer(0, 8))
        pointer = module.type(Op.TypePointer, StorageClass.CrossWorkgroup, type)
        return module.compute(Op.Load, type, point(arena, pointers[0], start, pointer))

    def values(member: Member) -> Iterator[int]:
        local_used = 0
        for (kind, value, type), parameter in zip(member.arguments, library.parameters(member.kernel)):
            if parameter.operands[1] in unused:
                continue
            match kind:
                case "pointer":
                    yield point(arena, pointers[0], value, type)
                case "scalar":
                    yield load(value, type)
                case "index":
                    yield module.constant(type, 8 * size_of(library, type), value)
                case "local":
                    yield point(local, pointers[1], local_used, type)
                    local_used += _aligned(value)

    for member in module.switch(selector, group):
        module.call(member.kernel, [*values(member), *id_values])
    module.end_entry()
    return module
