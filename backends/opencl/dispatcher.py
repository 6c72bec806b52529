"""Matches an OpenCL kernel's parameters with a call, and joins many calls behind one kernel."""

from collections import Counter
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
    start: int  # of its part of the arena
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
    return Member(program.name, kernel, (program.grid, program.block), min(call.starts, default=0), arguments)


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
    calls = Counter[int]()
    for number, member in enumerate(members):
        kernel = member.kernel
        sizes = {mode[1:] for mode in kernel.modes if mode[0] == ExecutionMode.LocalSize}
        # Only a kernel may own local variables, and a joined kernel has no size of its own to be held to.
        alone = sizes - {member.launch[1]} or any(
            library.variables[variable] == StorageClass.Workgroup for variable in kernel.variables
        )
        # Subgroups take the driver's optimiser, and a kernel must be built in company as it is alone.
        key = (_shared_modes(kernel), kernel.cooperative, kernel.subgroups, calls[kernel.function])
        calls[kernel.function] += 1  # a subroutine has its arguments built in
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


def join(library: Library, group: list[Member]) -> Extract:
    """A kernel of (arena, local memory, case), which runs the member at the position `case`."""
    module = Extract(library, [member.kernel for member in group])
    module.modes = list(_shared_modes(group[0].kernel))
    module.require(_INT64)
    module.require(_INT8)
    # An interface also lists the built-ins of other kernels, and PoCL cannot link some without its optimiser.
    loaded = {operands[2] for op, operands in module.code if op == Op.Load}
    ids = sorted(id for id in module.interface & loaded if library.variables[id] == StorageClass.Input)
    ids = [] if group[0].kernel.cooperative else ids
    subroutines = _Subroutines(module, library, ids)
    own = {member.kernel.function for member in group}
    module.code = [one for id, body in module.functions.items() if id not in own for one in body]
    for member in group:
        subroutines.define(member)
    module.decorations = [one for one in module.decorations if one.operands[0] not in subroutines.replaced]
    if not group[0].kernel.subgroups:  # those are optimised, and a call would change what comes of that
        share_built_ins(module)
    arena, local, selector = module.begin_entry(*subroutines.bases, module.type(Op.TypeInt, 32, 0))
    copies = [module.compute(Op.Variable, type, StorageClass.Function) for type in subroutines.id_types]
    for copy, id in zip(copies, ids):
        module.emit(Op.Store, copy, module.compute(Op.Load, library.pointee(id), id))
    for member in module.switch(selector, group):
        start = module.compute(
            Op.PtrAccessChain, subroutines.bases[0], arena, module.integer(member.start, 64)
        )
        module.call(member.kernel, [start, local, *copies])
    module.end_entry()
    return module


class _Subroutines:
    """Makes kernels into functions of their part of the arena, local memory, and the built-ins `ids`.

    PoCL inlines whatever reads a built-in, and its time grows with the square of the function that results.
    It also pays for each parameter, and most are fields of memref descriptors that nothing reads.
    """

    def __init__(self, module: Extract, library: Library, ids: list[int]) -> None:
        self.module, self.library, self.ids = module, library, ids
        self.byte = module.type(Op.TypeInt, 8, 0)
        self.bases = [module.type(Op.TypePointer, storage, self.byte) for storage in _STORAGE.values()]
        self.id_types = [
            module.type(Op.TypePointer, StorageClass.Function, library.pointee(id)) for id in ids
        ]
        self.replaced: set[int] = set()  # the kernels' own parameters

    def define(self, member: Member) -> None:
        module, kernel = self.module, member.kernel
        (_, (void, function, control, _)), *rest = self.library.functions[kernel.function]
        parameters, body = (
            [one.operands[1] for one in rest[: len(member.arguments)]],
            rest[len(member.arguments) :],
        )
        self.replaced.update(parameters)
        types = (*self.bases, *self.id_types)
        signature = module.type(Op.TypeFunction, void, *types)
        module.emit(Op.Function, void, function, control if kernel.cooperative else DONT_INLINE, signature)
        arena, local, *copies = [module.compute(Op.FunctionParameter, type) for type in types]
        # A function's variables must come first.
        opening = next(at for at, one in enumerate(body) if one.op not in (Op.Label, Op.Variable))
        module.code += body[:opening]
        # A literal that happens to equal a parameter's id keeps it, which does no harm.
        unused, local_used = set(parameters).difference(*[one.operands for one in body]), 0
        for (kind, value, type), parameter in zip(member.arguments, parameters):
            if parameter in unused:
                continue
            match kind:
                case "pointer":
                    self.point(0, arena, value - member.start, type, parameter)
                case "scalar":
                    module.emit(Op.CopyObject, type, parameter, self.load(arena, value - member.start, type))
                case "index":
                    number = module.constant(type, 8 * size_of(self.library, type), value)
                    module.emit(Op.CopyObject, type, parameter, number)
                case "local":
                    self.point(1, local, local_used, type, parameter)
                    local_used += _aligned(value)
        self.emit_with_ids(body[opening:], dict(zip(self.ids, copies)))

    def emit_with_ids(self, body: list[Instruction], copies: dict[int, int]) -> None:
        """Reads the copies of the built-ins, a lane at a time: LLVM's quick selector takes no 3 lanes."""
        module = self.module
        sources: dict[int, int] = {}
        for one in body:
            op, operands = one
            if op == Op.Load and operands[2] in copies:
                sources[operands[1]] = copies[operands[2]]
                module.emit(op, *operands[:2], copies[operands[2]])
            elif op == Op.CompositeExtract and operands[2] in sources:
                type, result, vector, lane = operands
                pointer = module.type(Op.TypePointer, StorageClass.Function, type)
                address = module.compute(
                    Op.InBoundsAccessChain, pointer, sources[vector], module.integer(lane)
                )
                module.emit(Op.Load, type, result, address)
            else:
                module.code.append(one)

    def point(self, space: int, base: int, offset: int, type: int, result: int) -> int:
        module = self.module
        pointer = module.compute(Op.PtrAccessChain, self.bases[space], base, module.integer(offset, 64))
        module.emit(Op.CopyObject if type == self.bases[space] else Op.Bitcast, type, result, pointer)
        return result

    def load(self, arena: int, offset: int, type: int) -> int:
        module = self.module
        if self.library.globals.get(type) == (Op.TypeBool, (type,)):
            return module.compute(
                Op.INotEqual, type, self.load(arena, offset, self.byte), module.integer(0, 8)
            )
        pointer = module.type(Op.TypePointer, StorageClass.CrossWorkgroup, type)
        return module.compute(Op.Load, type, self.point(0, arena, offset, pointer, module.new_id()))
