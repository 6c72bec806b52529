"""Joins the calls of many OpenCL kernels behind one kernel."""

from collections import Counter
from collections.abc import Iterator

from ..joining import Extract, Kernel, Library
from ..model import LARGEST_BATCH
from ..spirv import ExecutionMode, Op, StorageClass
from .members import Member
from .sharing import share_built_ins
from .subroutines import Subroutines

SUBGROUP_SIZE = 8  # OpenCL has no fixed size: a kernel asks for one, and a driver that lacks it refuses

_MOST_COOPERATIVE = 32
_INT64, _INT8 = 11, 39  # capabilities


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
    subroutines = Subroutines(module, library, ids)
    own = {member.kernel.function for member in group}
    module.code = [one for id, body in module.functions.items() if id not in own for one in body]
    for member in group:
        subroutines.define(member)
    module.decorations = [one for one in module.decorations if one.operands[0] not in subroutines.replaced]
    if not group[0].kernel.subgroups:  # those are optimised, and a call would change what comes of that
        share_built_ins(module)
    arena, local, selector = module.begin_entry(*subroutines.bases.values(), module.type(Op.TypeInt, 32, 0))
    copies = [module.compute(Op.Variable, type, StorageClass.Function) for type in subroutines.id_types]
    for copy, id in zip(copies, ids):
        module.emit(Op.Store, copy, module.compute(Op.Load, library.pointee(id), id))
    for member in module.switch(selector, group):
        start = subroutines.offset("pointer", arena, member.start)
        module.call(member.kernel, [start, local, *copies])
    module.end_entry()
    return module
