"""Matches an OpenCL kernel's parameters with a call."""

from typing import NamedTuple

from ..joining import Kernel, Library
from ..model import Binary, Triple
from ..nvvm.arguments import flatten
from ..runtime import Call, Refused
from ..spirv import Op, StorageClass

_LOCAL_ALIGNMENT = 128  # that of the widest vector


class Member(NamedTuple):
    name: str
    kernel: Kernel
    launch: tuple[Triple, Triple]  # grid and block
    start: int  # of its part of the arena
    # Each one's kind, a place in the arena or an index or a size of local memory, and its type in the module.
    arguments: list[tuple[str, int, int]]


STORAGE = {"pointer": StorageClass.CrossWorkgroup, "local": StorageClass.Workgroup}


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
    if kind in STORAGE:
        return op == Op.TypePointer and operands[1] == STORAGE[kind]
    return op == Op.TypeInt or (kind == "scalar" and op in (Op.TypeBool, Op.TypeFloat, Op.TypeVector))


def size_of(library: Library, type: int) -> int:
    """The bytes of a scalar or vector parameter."""
    op, operands = library.globals[type]
    if op == Op.TypeVector:
        return size_of(library, operands[1]) * (operands[2] + operands[2] % 2)
    return 1 if op == Op.TypeBool else -(-operands[1] // 8)


def local_bytes(member: Member) -> int:
    return sum(aligned(size) for kind, size, _ in member.arguments if kind == "local")


def aligned(size: int) -> int:
    return -(-size // _LOCAL_ALIGNMENT) * _LOCAL_ALIGNMENT
