"""Gives each work-item a workgroup of its own, where it cannot tell the difference.

lavapipe then sees that an address is the same in all its lanes, and compiles a plain load or store. Otherwise
it builds a gather or scatter, which without AVX-512 takes it several times as long as all the rest.
"""

import math

from ..joining import Extract, Kernel, Library
from ..model import Param, Program
from ..spirv import BuiltIn, Decoration, ExecutionMode, Op, StorageClass

_MOST_WORK_ITEMS = 4096  # each takes as long to run as a whole vector of them did
# Below both there is little to gain. Small probes run in lockstep, where the driver has faults of its own.
_FEWEST_PARAMS, _FEWEST_LINES = 6, 24
_ATOMIC_UPDATES = {*range(232, 243), 6035}  # OpAtomicIIncrement to OpAtomicXor, and OpAtomicFAddEXT
_ATOMIC_OVERWRITES = range(228, 232)  # OpAtomicStore to OpAtomicCompareExchangeWeak
# Each of these follows from the real workgroup id or count, and the size that the kernel asked for.
_DERIVED: dict[int, tuple[BuiltIn, int]] = {
    BuiltIn.WorkgroupId: (BuiltIn.WorkgroupId, Op.UDiv),
    BuiltIn.LocalInvocationId: (BuiltIn.WorkgroupId, Op.UMod),
    BuiltIn.GlobalInvocationId: (BuiltIn.WorkgroupId, Op.CopyObject),
    BuiltIn.NumWorkgroups: (BuiltIn.NumWorkgroups, Op.UDiv),
}
_CONTAINERS = (Op.TypeStruct, Op.TypeArray, Op.TypeRuntimeArray, Op.TypeVector)


def can_spread(library: Library, kernel: Kernel, program: Program, block: tuple[int, ...]) -> bool:
    if kernel.cooperative or math.prod(program.grid + block) > _MOST_WORK_ITEMS:
        return False
    if len(program.params) < _FEWEST_PARAMS and program.text.count("\n") < _FEWEST_LINES:
        return False
    packed: set[int] = set()
    for variable in kernel.variables:
        match library.variables[variable]:
            case StorageClass.Input:
                known = library.decoration(variable, Decoration.BuiltIn) in _DERIVED
                if not known or variable in kernel.indexed or _scalar_width(library, variable) != 32:
                    return False
            case StorageClass.StorageBuffer:
                param = program.params[library.decoration(variable, Decoration.Binding) or 0]
                if _scalar_width(library, variable) > _width(param):
                    packed.add(variable)
            case _:
                return False
    atomics = program.text.count("atomic_")
    return not (packed or atomics) or not _may_lose_updates(library, kernel, packed, atomics)


def _may_lose_updates(library: Library, kernel: Kernel, packed: set[int], atomics: int) -> bool:
    """Only lockstep shows a lost update. Work-items share the words of `packed` variables and of atomics."""
    code = [one for function in kernel.functions for one in library.functions[function]]
    bases = {operands[1]: operands[2] for op, operands in code if op == Op.AccessChain}
    stored = {bases.get(operands[0]) for op, operands in code if op == Op.Store}
    return (
        not packed.isdisjoint(stored)
        or any(op in _ATOMIC_OVERWRITES for op, _ in code)
        or sum(op in _ATOMIC_UPDATES for op, _ in code) < atomics
    )


def _width(param: Param) -> int:
    """Only integers are ever packed, so the other types may count as wide."""
    return int(param.element[1:]) if param.element[1:].isdigit() else 64


def _scalar_width(library: Library, variable: int) -> int:
    op, operands = library.globals[library.pointee(variable)]
    while op in _CONTAINERS:
        op, operands = library.globals[operands[1]]
    return operands[1] if op in (Op.TypeInt, Op.TypeFloat) else 8


def built_ins(library: Library, kernels: list[Kernel]) -> dict[int, int]:
    """By variable."""
    variables = {variable for kernel in kernels for variable in kernel.variables}
    decorated = ((variable, library.decoration(variable, Decoration.BuiltIn)) for variable in variables)
    return {variable: built_in for variable, built_in in decorated if built_in is not None}


def spread(module: Extract, replaced: dict[int, int], block: tuple[int, ...]) -> None:
    """`replaced` are the built-ins, whose variables the module was extracted without."""
    triple = module.type(Op.TypeVector, module.type(Op.TypeInt, 32, 0), 3)
    pointer = module.type(Op.TypePointer, StorageClass.Input, triple)
    size = module.declare(Op.ConstantComposite, triple, *map(module.integer, block))
    sources = (BuiltIn.WorkgroupId, BuiltIn.NumWorkgroups)
    real = {source: module.declare(Op.Variable, pointer, StorageClass.Input) for source in sources}
    for built_in, variable in real.items():
        module.decorate(variable, Decoration.BuiltIn, built_in)
    module.interface = {*(module.interface - replaced.keys()), *real.values()}
    module.modes = [
        (mode[0], 1, 1, 1) if mode[0] == ExecutionMode.LocalSize else mode for mode in module.modes
    ]
    code, module.code = module.code, []
    for instruction in code:
        op, operands = instruction
        if op == Op.Load and operands[2] in replaced:
            source, derivation = _DERIVED[replaced[operands[2]]]
            loaded = module.compute(Op.Load, triple, real[source])
            module.emit(derivation, *operands[:2], loaded, *[size] * (derivation != Op.CopyObject))
        else:
            module.code.append(instruction)
