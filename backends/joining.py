"""Cuts kernels out of a SPIR-V module and joins them behind one entry point.

A driver's start-up cost is paid for each entry point that it compiles, and is many times that of a kernel.
This runs after validation and leaves the kernels' own instructions as they are.
"""

import functools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from . import spirv
from .runtime import Refused
from .spirv import Instruction, Op

T = TypeVar("T")
DONT_INLINE = 2  # a function control

# OpSourceContinued to OpLine, OpNoLine and OpModuleProcessed: they may name ids that are cut away.
_DEBUG = {*range(2, 9), 317, 330}
_HEADER = {Op.Capability, Op.Extension, Op.ExtInstImport, Op.MemoryModel}
_DECORATIONS = {Op.Decorate, Op.MemberDecorate, 332, 5632, 5633}  # with their Id and String forms
# The function-body instructions whose second operand is not a result id.
_NO_RESULT = {0, 56, 62, 63, 64, 224, 225, 228, *range(246, 258), 4458}
# Where an instruction may name a global variable.
_POINTER_OPERANDS: dict[int, slice] = {
    Op.Store: slice(0, 1),
    Op.FunctionCall: slice(3, None),
    **dict.fromkeys(
        (Op.Load, Op.AccessChain, Op.InBoundsAccessChain, Op.PtrAccessChain, Op.Bitcast), slice(2, 3)
    ),
}
# Group and subgroup operations, and cooperative matrices.
_SUBGROUP_OPS = {*range(259, 272), *range(333, 367), *range(4457, 4461), *range(5571, 5579)}
_SUBGROUP_BUILTINS = range(36, 42)


@dataclass
class Kernel:
    """An entry point with all that it reaches."""

    entry: Instruction
    modes: tuple[tuple[int, ...], ...]  # each an execution mode and its arguments
    functions: set[int] = field(default_factory=set)
    variables: set[int] = field(default_factory=set)
    indexed: set[int] = field(default_factory=set)  # ids that are used other than by a load of the whole
    barriers: bool = False
    subgroups: bool = False

    @property
    def cooperative(self) -> bool:
        return self.barriers or self.subgroups

    @property
    def function(self) -> int:
        return self.entry.operands[1]


class Library:
    """A module, indexed by its parts."""

    def __init__(self, module: spirv.Module) -> None:
        self.version, self.bound = module.version, module.bound
        self.header: list[Instruction] = []
        self.decorations: dict[int, list[Instruction]] = {}  # by target
        self.globals: dict[int, Instruction] = {}  # types, constants and variables, by id
        self.functions: dict[int, list[Instruction]] = {}
        self._values: dict[tuple[int, ...], int] = {}  # by target and decoration
        self._entries: dict[str, Instruction] = {}
        self._modes: dict[int, list[tuple[int, ...]]] = {}
        body = None
        for instruction in module.instructions:
            op, operands = instruction
            if op in _DEBUG:
                continue
            if op == Op.Function:
                body = self.functions[operands[1]] = []
            if body is not None:
                body.append(instruction)
            elif op in _HEADER:
                self.header.append(instruction)
            elif op in _DECORATIONS:
                self.decorations.setdefault(operands[0], []).append(instruction)
                if op == Op.Decorate and len(operands) > 2:
                    self._values[operands[:2]] = operands[2]
            elif op == Op.EntryPoint:
                self._entries[spirv.decode_string(operands[2:])[0]] = instruction
            elif op == Op.ExecutionMode:
                self._modes.setdefault(operands[0], []).append(operands[1:])
            elif op in (Op.ExecutionModeId, Op.TypeForwardPointer):
                raise Refused("OpExecutionModeId and OpTypeForwardPointer are not supported")
            else:
                self.globals[operands[0 if _is_type(op) else 1]] = instruction
        self.variables = {id: one.operands[2] for id, one in self.globals.items() if one.op == Op.Variable}

    def kernel(self, name: str) -> Kernel:
        if name not in self._entries:
            raise Refused("the module has no entry point for the kernel")
        entry = self._entries[name]
        kernel = Kernel(entry, tuple(sorted(self._modes.get(entry.operands[1], ()))))
        loaded: set[int] = set()
        pending = [kernel.function]
        while pending:
            function = pending.pop()
            if function not in self.functions:
                raise Refused("the module calls a function that it does not declare")
            kernel.functions.add(function)
            for op, operands in self.functions[function]:
                if op in _POINTER_OPERANDS:
                    (loaded if op == Op.Load else kernel.indexed).update(operands[_POINTER_OPERANDS[op]])
                    if op == Op.FunctionCall and operands[2] not in kernel.functions:
                        pending.append(operands[2])
                elif op in _SUBGROUP_OPS:
                    kernel.subgroups = True
                elif op == Op.ControlBarrier:
                    kernel.barriers = True
        accessed = (loaded | kernel.indexed) & self.variables.keys()
        builtins = (self.decoration(variable, spirv.Decoration.BuiltIn) for variable in accessed)
        kernel.subgroups |= any(builtin in _SUBGROUP_BUILTINS for builtin in builtins)
        interface = entry.operands[2 + spirv.decode_string(entry.operands[2:])[1] :]
        kernel.variables = accessed | {id for id in interface if id in self.variables}
        return kernel

    def new_id(self) -> int:
        self.bound += 1
        return self.bound - 1

    def parameters(self, kernel: Kernel) -> list[Instruction]:
        _, *body = self.functions[kernel.function]
        return body[: next(at for at, one in enumerate(body) if one.op != Op.FunctionParameter)]

    def decoration(self, target: int, kind: spirv.Decoration) -> int | None:
        return self._values.get((target, kind))

    def pointee(self, variable: int) -> int:
        return self.globals[self.globals[variable].operands[0]].operands[2]


@functools.lru_cache(maxsize=1)
def open_library(code: bytes) -> Library:
    try:
        return Library(spirv.parse(code))
    except spirv.Malformed as error:
        raise Refused(f"the binary is not SPIR-V: {error}") from error


def _is_type(op: int) -> bool:
    return Op.TypeVoid <= op < Op.TypeForwardPointer or op == Op.TypeCooperativeMatrixKHR


class Extract:
    """A new module of some kernels of a library. The first is its entry point until `begin_entry`."""

    def __init__(self, library: Library, kernels: Sequence[Kernel], without: Collection[int] = ()) -> None:
        self._version, self._bound = library.version, library.bound
        self.header = list(library.header)
        self._model, self._function = kernels[0].entry.operands[:2]
        self.modes = list(kernels[0].modes)
        self.interface = set().union(*(kernel.variables for kernel in kernels))
        self._globals = [one for id, one in library.globals.items() if id not in without]
        reached = set().union(*(kernel.functions for kernel in kernels))
        self.functions = {id: body for id, body in library.functions.items() if id in reached}
        self.code = [one for body in self.functions.values() for one in body]
        defined = {operands[1] for op, operands in self.code if op not in _NO_RESULT}
        defined.update(id for id in library.globals if id not in without)
        self.decorations = [one for id, some in library.decorations.items() if id in defined for one in some]
        self._types = {(op, operands[1:]): operands[0] for op, operands in self._globals if _is_type(op)}
        self._constants: dict[tuple[int, ...], int] = {}

    def require(self, capability: int) -> None:
        if (Op.Capability, (capability,)) not in self.header:
            self.header.insert(0, Instruction(Op.Capability, (capability,)))

    def new_id(self) -> int:
        self._bound += 1
        return self._bound - 1

    def type(self, op: int, *operands: int) -> int:
        """SPIR-V forbids declaring a scalar type twice. A struct is always new, since it gets decorated."""
        if op == Op.TypeStruct or (op, operands) not in self._types:
            self._types[op, operands] = self.new_id()
            self._globals.append(Instruction(op, (self._types[op, operands], *operands)))
        return self._types[op, operands]

    def integer(self, value: int, width: int = 32) -> int:
        return self.constant(self.type(Op.TypeInt, width, 0), width, value)

    def constant(self, type: int, width: int, value: int) -> int:
        words = (value & 0xFFFFFFFF, value >> 32 & 0xFFFFFFFF)[: 2 if width > 32 else 1]
        if (type, *words) not in self._constants:
            self._constants[type, *words] = self.declare(Op.Constant, type, *words)
        return self._constants[type, *words]

    def declare(self, op: int, type: int, *operands: int) -> int:
        self._globals.append(Instruction(op, (type, self.new_id(), *operands)))
        return self._bound - 1

    def decorate(self, *operands: int) -> None:
        self.decorations.append(Instruction(Op.Decorate, operands))

    def emit(self, op: int, *operands: int) -> None:
        self.code.append(Instruction(op, operands))

    def compute(self, op: int, type: int, *operands: int) -> int:
        self.emit(op, type, self.new_id(), *operands)
        return self._bound - 1

    def call(self, kernel: Kernel, arguments: Iterable[int] = ()) -> None:
        self.compute(Op.FunctionCall, self.type(Op.TypeVoid), kernel.function, *arguments)

    def begin_entry(self, *parameter_types: int) -> list[int]:
        """Starts the function that takes the kernels' place as entry point, and returns its parameters."""
        void = self.type(Op.TypeVoid)
        signature = self.type(Op.TypeFunction, void, *parameter_types)
        self._function = self.compute(Op.Function, void, 0, signature)
        parameters = [self.compute(Op.FunctionParameter, type) for type in parameter_types]
        self.emit(Op.Label, self.new_id())
        return parameters

    def switch(self, selector: int, cases: Sequence[T]) -> Iterable[T]:
        """Yields each case. What is emitted meanwhile runs when `selector` is that case's position."""
        if len(cases) == 1:
            yield cases[0]
            return
        merge, labels = self.new_id(), [self.new_id() for _ in cases]
        self.emit(Op.SelectionMerge, merge, 0)
        self.emit(Op.Switch, selector, merge, *(word for case in enumerate(labels) for word in case))
        for case, label in zip(cases, labels):
            self.emit(Op.Label, label)
            yield case
            self.emit(Op.Branch, merge)
        self.emit(Op.Label, merge)

    def end_entry(self) -> None:
        self.emit(Op.Return)
        self.emit(Op.FunctionEnd)

    def assemble(self, entry_point: str) -> bytes:
        model, function = self._model, self._function
        inputs = {one.operands[1] for one in self._globals if one.op == Op.Variable and one.operands[2] == 1}
        # Before SPIR-V 1.4 an interface lists inputs only.
        interface = self.interface if self._version >= 0x10400 else self.interface & inputs
        entry = Instruction(
            Op.EntryPoint, (model, function, *spirv.encode_string(entry_point), *sorted(interface))
        )
        modes = [Instruction(Op.ExecutionMode, (function, *mode)) for mode in self.modes]
        instructions = [*self.header, entry, *modes, *self.decorations, *self._globals, *self.code]
        return spirv.assemble(spirv.Module(self._version, self._bound, instructions))
