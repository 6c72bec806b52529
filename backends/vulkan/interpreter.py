"""Runs small Vulkan kernels as the SPIR-V specification reads, one work-item after another.

It is the second opinion that tells a wrong lowering from a wrong driver. What the specification leaves
undefined comes out as junk, so that a lowering that relies on a driver's kindness shows.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..joining import Library, open_library
from ..model import Array, Binary, Target
from ..runtime import Call, Refused, extents
from ..spirv import BuiltIn, Decoration, Op, StorageClass
from .instructions import ATOMIC, CORE, GLSL, WIDENING
from .shader import Member, bind
from .values import Pointer, Type, allocate, junk, lanewise, load, signed, store

_MOST_STEPS = 1_000_000  # for one call; more would be taken for a hang
_SUBGROUP_SIZE = 8
_IGNORED = {0, Op.LoopMerge, Op.SelectionMerge, 225}  # with Nop and MemoryBarrier

Operands = tuple[int, ...]


class Interpreter:
    target = Target(
        "vulkan",
        "interpreter",
        "gpudiff's SPIR-V interpreter",
        frozenset({"f16", "f64", "i8", "i16", "i64"}),
        _SUBGROUP_SIZE,
        flushes=frozenset({"f16", "f32", "f64"}),
        preserves=frozenset({"f16", "f32", "f64"}),
        capabilities=(
            *("Shader", "Float16", "Float64", "Int8", "Int16", "Int64", "Int64Atomics"),
            *("StorageBuffer8BitAccess", "StorageBuffer16BitAccess"),
        ),
        extensions=("SPV_KHR_storage_buffer_storage_class", "SPV_KHR_8bit_storage", "SPV_KHR_16bit_storage"),
        architecture="1.6",
    )

    def run(self, binary: Binary, calls: list[Call], arena: Array) -> None:
        library, sizes = open_library(binary.code), extents(calls, arena)
        for call in calls:
            member = bind(library, call)
            if member.kernel.cooperative:
                raise Refused("the interpreter has no barriers, subgroups or matrices")
            machine = _Machine(library)
            for variable, start in member.buffers.items():
                machine.values[variable] = Pointer(arena[start : start + sizes[start]].data, 0)
            with np.errstate(all="ignore"):
                machine.dispatch(member)


def _points(extent: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    """In the order of their linear index, in which x runs fastest."""
    return (point[::-1] for point in itertools.product(*map(range, extent[::-1])))


class _Machine:
    """SPIR-V has no recursion, so one table holds the values of every function."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._steps = 0
        self._type = functools.cache(self._declared_type)
        self._blocks = functools.cache(self._split_blocks)
        self.values: dict[int, Any] = _Values(self._constant)
        self._type_ids = {id: one.operands[0] for id, one in library.globals.items()}

    def dispatch(self, member: Member) -> None:
        grid, block = member.grid, member.block
        for group in _points(grid):
            self._initialise(member, StorageClass.Workgroup, {})
            for index, local in enumerate(_points(block)):
                builtins: dict[int, Any] = {
                    BuiltIn.NumWorkgroups: grid,
                    BuiltIn.WorkgroupSize: block,
                    BuiltIn.WorkgroupId: group,
                    BuiltIn.LocalInvocationId: local,
                    BuiltIn.GlobalInvocationId: [
                        at * size + item for at, size, item in zip(group, block, local)
                    ],
                    BuiltIn.LocalInvocationIndex: index,
                }
                self._initialise(member, StorageClass.Input, builtins)
                self._initialise(member, StorageClass.Private, {})
                self._call(member.kernel.function, [])

    def _initialise(self, member: Member, storage: StorageClass, builtins: dict[int, Any]) -> None:
        for variable in member.kernel.variables:
            if self._library.variables[variable] == storage:
                pointer_type, _, *rest = self._library.globals[variable].operands
                self.values[variable] = self._variable(self._type(pointer_type), tuple(rest))
                if storage == StorageClass.Input:
                    builtin = self._library.decoration(variable, Decoration.BuiltIn)
                    if builtin not in builtins:
                        raise Refused(f"the interpreter has no builtin {builtin}")
                    store(self._type(pointer_type).parts[0], self.values[variable], builtins[builtin])

    def _declared_type(self, id: int) -> Type:
        op, (_, *operands) = self._library.globals[id]
        match op:
            case Op.TypeVoid:
                return Type("struct")
            case Op.TypeBool:
                return Type("bool", 1, size=1)
            case Op.TypeInt:
                return Type("int", operands[0], size=math.ceil(operands[0] / 8))
            case Op.TypeFloat if len(operands) == 1:
                return Type("float", operands[0], size=operands[0] // 8)
            case Op.TypePointer:
                return Type("pointer", parts=(self._type(operands[1]),))
            case Op.TypeVector | Op.TypeArray | Op.TypeRuntimeArray:
                element = self._type(operands[0])
                length = self.values[operands[1]] if op == Op.TypeArray else sum(operands[1:])
                stride = self._library.decoration(id, Decoration.ArrayStride) or element.size
                kind = "vector" if op == Op.TypeVector else "array"
                return Type(kind, 0, (element,), length, stride, size=length * stride)
            case Op.TypeStruct:
                members = tuple(map(self._type, operands))
                offsets = [0, *itertools.accumulate(member.size for member in members)][:-1]
                for decoration, words in self._library.decorations.get(id, ()):
                    if decoration == Op.MemberDecorate and words[2] == Decoration.Offset:
                        offsets[words[1]] = words[3]
                size = max((offset + member.size for offset, member in zip(offsets, members)), default=0)
                return Type("struct", 0, members, len(members), offsets=tuple(offsets), size=size)
            case _:
                raise Refused(f"the interpreter has no type of opcode {op}")

    def _constant(self, id: int) -> Any:
        if id not in self._library.globals:
            raise Refused("a value is used where it has not been computed")
        op, (type, _, *operands) = self._library.globals[id]
        return self._compute(op, self._type(type), tuple(operands))

    def _split_blocks(self, function: int) -> dict[int, list[tuple[int, Operands]]]:
        """By label, in order. The function's parameters come first, under its own id."""
        blocks: dict[int, list[tuple[int, Operands]]] = {function: []}
        label = function
        for op, operands in self._library.functions[function][1:-1]:
            if op == Op.Label:
                label = operands[0]
                blocks[label] = []
            elif op not in _IGNORED:
                blocks[label].append((op, operands))
        if len(blocks) == 1:
            raise Refused("a function has no body")
        return blocks

    def _call(self, function: int, arguments: list[Any]) -> Any:
        blocks, values = self._blocks(function), self.values
        for (_, (type, id)), argument in zip(blocks[function], arguments):
            self._type_ids[id], values[id] = type, argument
        previous, label = list(blocks)[:2]
        while True:
            *body, (op, operands) = blocks[label]
            self._run_block(body, previous)
            previous = label
            match op:
                case Op.Branch:
                    label = operands[0]
                case Op.BranchConditional:
                    label = operands[1 if values[operands[0]] else 2]
                case Op.Switch if self._type_of(operands[0]).width <= 32:
                    label = dict(zip(operands[2::2], operands[3::2])).get(values[operands[0]], operands[1])
                case Op.Return | Op.ReturnValue:
                    return values[operands[0]] if operands else None
                case _:
                    raise Refused(f"the interpreter has no terminator of opcode {op}")

    def _run_block(self, body: list[tuple[int, Operands]], previous: int) -> None:
        self._steps += len(body) + 1
        if self._steps > _MOST_STEPS:
            raise Refused("the kernel is too long for the interpreter")
        values = self.values
        # A block's phis all read before any of them writes.
        chosen = {words[1]: dict(zip(words[3::2], words[2::2])) for op, words in body if op == Op.Phi}
        if any(previous not in sources for sources in chosen.values()):
            raise Refused("a phi has no value for the block before it")
        phis = {id: values[sources[previous]] for id, sources in chosen.items()}
        for op, operands in body:
            if op == Op.Store:
                store(self._type_of(operands[1]), values[operands[0]], values[operands[1]])
            else:
                type, id = operands[:2]
                values[id] = phis[id] if op == Op.Phi else self._compute(op, self._type(type), operands[2:])
                self._type_ids[id] = type

    def _type_of(self, id: int) -> Type:
        return self._type(self._type_ids[id])

    def _compute(self, op: int, type: Type, operands: Operands) -> Any:
        values = self.values
        rule = CORE.get(op)
        if op == Op.ExtInst:
            rule, operands = GLSL.get(operands[1]), operands[2:]
        if rule:
            given = [values[id] for id in operands]
            return lanewise(rule, type, [self._type_of(id) for id in operands], given)
        match op:
            case Op.Constant:
                return sum(word << 32 * n for n, word in enumerate(operands)) & ((1 << type.width) - 1)
            case Op.ConstantTrue | Op.ConstantFalse:
                return int(op == Op.ConstantTrue)
            case Op.ConstantNull:
                return load(type, allocate(type, 0))
            case Op.Undef:
                return junk(type)
            case Op.Variable:
                return self._variable(type, operands)
            case Op.Load:
                return load(type, values[operands[0]])
            case Op.AccessChain | Op.InBoundsAccessChain:
                (memory, offset), within = values[operands[0]], self._type_of(operands[0]).parts[0]
                for index in operands[1:]:
                    within, step = within.part(signed(values[index], self._type_of(index).width))
                    offset += step
                return Pointer(memory, offset)
            case Op.Bitcast if type.kind != "pointer":
                scratch = allocate(type)
                store(self._type_of(operands[0]), scratch, values[operands[0]])
                return load(type, scratch)
            case Op.Bitcast | Op.CopyObject:
                return values[operands[0]]
            case Op.FunctionCall:
                return self._call(operands[0], [values[id] for id in operands[1:]])
            case _ if op in ATOMIC:
                pointer, operand = values[operands[0]], values[operands[3]]
                old = load(type, pointer)
                store(type, pointer, lanewise(ATOMIC[op], type, [type, type], [old, operand]))
                return old
            case _ if op in WIDENING:
                return self._widened(op, type.parts[0], [values[id] for id in operands])
            case _:
                return self._rearranged(op, type, operands)

    def _variable(self, type: Type, operands: Operands) -> Pointer:
        pointer = allocate(type.parts[0])
        for initialiser in operands[1:]:
            store(type.parts[0], pointer, self.values[initialiser])
        return pointer

    def _widened(self, op: int, half: Type, operands: list[Any]) -> list[Any]:
        rule = WIDENING[op]
        high = rule._replace(function=lambda a, b: rule.function(a, b) >> half.lane.width)
        return [lanewise(part, half, [half, half], operands) for part in (rule, high)]

    def _rearranged(self, op: int, type: Type, operands: Operands) -> Any:
        """The instructions that move or combine the parts of composites."""
        values = self.values
        match op:
            case Op.ConstantComposite | Op.CompositeConstruct:
                parts = [values[id] for id in operands]
                if type.kind != "vector":
                    return parts
                return [lane for part in parts for lane in (part if isinstance(part, list) else [part])]
            case Op.CompositeExtract:
                return functools.reduce(list.__getitem__, operands[1:], values[operands[0]])
            case Op.CompositeInsert:
                return _inserted(values[operands[0]], values[operands[1]], operands[2:])
            case Op.VectorExtractDynamic:
                vector, index = (values[id] for id in operands)
                return vector[index] if index < len(vector) else junk(type)
            case Op.VectorInsertDynamic:
                vector, lane, index = (values[id] for id in operands)
                return _inserted(lane, vector, (index,)) if index < len(vector) else junk(type)
            case Op.VectorShuffle:
                lanes = values[operands[0]] + values[operands[1]]
                return [lanes[index] if index < len(lanes) else junk(type.lane) for index in operands[2:]]
            case Op.Select:
                condition, yes, no = (values[id] for id in operands)
                if isinstance(condition, list):
                    return [a if chosen else b for chosen, a, b in zip(condition, yes, no)]
                return yes if condition else no
            case Op.Any | Op.All:
                return int((any if op == Op.Any else all)(values[operands[0]]))
            case Op.Dot:
                vectors = [self._type_of(id) for id in operands]
                products = lanewise(CORE[Op.FMul], vectors[0], vectors, [values[id] for id in operands])
                add = functools.partial(lanewise, CORE[Op.FAdd], type, [type, type])
                return functools.reduce(lambda a, b: add([a, b]), products)
            case _:
                raise Refused(f"the interpreter has no instruction of opcode {op}")


def _inserted(part: Any, whole: list[Any], path: Operands) -> list[Any]:
    index, rest = path[0], path[1:]
    return [*whole[:index], _inserted(part, whole[index], rest) if rest else part, *whole[index + 1 :]]


class _Values(dict[int, Any]):
    """Evaluates a module's constants when they are first used: most belong to other kernels."""

    def __init__(self, constant: Callable[[int], Any]) -> None:
        self._constant = constant

    def __missing__(self, id: int) -> Any:
        self[id] = self._constant(id)
        return self[id]
