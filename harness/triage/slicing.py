"""Builds a small kernel from some ops of a larger one.

Whatever the kept ops take from the others becomes an input, filled with the values that the reference gave
it, so each kept op sees what it saw before. Whatever they produce for the others is stored.
"""

from dataclasses import dataclass, replace

import numpy as np

from ...generators.catalogue import ELEMENTWISE
from ...generators.catalogue.integers import wrap
from ...generators.catalogue.structure import CONSTANTS, TERMINATORS
from ...generators.emitting import Emitter, Launch
from ...generators.inputs import SENTINEL, Fill, number_width
from ...generators.ir import Block, Kernel, Op, Value
from ...generators.types import AnyType, Array, Type, dtype_of
from ..cases import Case
from .dataflow import Dataflow


@dataclass(frozen=True)
class Slice:
    ops: frozenset[Op]
    launch: Launch
    items: tuple[int, ...] | None = None  # the source's work-items that the new ones stand for; None for all
    copied: Value | None = None  # a value to load and store, which is all that an empty slice does
    aliases: tuple[tuple[Value, Value], ...] = ()  # a dropped op's result, and what replaces it
    frozen: frozenset[Value] = frozenset()  # results of dropped ops that become constants, not inputs
    constants: bool = True  # otherwise elementwise ops get inputs in their place
    flags: bool = True
    retyped: tuple[tuple[str, str], ...] = ()
    trip: int | None = None  # inputs get what a loop's values held on this trip, not on the last
    lane: int | None = None  # vectors become this lane of theirs

    def on_items(self, items: tuple[int, ...]) -> "Slice":
        return replace(self, launch=Launch((len(items), 1, 1), (1, 1, 1)), items=items)

    def type_of(self, type_: AnyType) -> AnyType:
        if not isinstance(type_, Type):
            return type_
        element = dict(self.retyped).get(type_.element, type_.element)
        return Type(element, type_.shape if self.lane is None else ())

    def values_like(self, values: list[Value]) -> list[Value]:
        return [Value(self.type_of(value.any_type)) for value in values]


def converted(values: Array, source: str, target: str) -> Array:
    """The same numbers in another type, except that the extreme integers stay extreme."""
    if source == target:
        return values
    if Type(target).is_float:
        with np.errstate(over="ignore"):
            return values.astype(np.float64).astype(dtype_of(target))
    old, new = (2 ** (number_width(element) - 1) for element in (source, target))
    wide = values.astype(np.int64)
    extreme = np.select([wide == -old, wide == old - 1], [-new, new - 1], wide)
    return wrap(Type(target).width, extreme).astype(dtype_of(target))


def lanes_of(values: Array) -> tuple[int, ...]:
    """As a constant holds them."""
    values = np.ravel(values)
    return tuple((values if values.dtype.kind == "i" else values.view(f"u{values.itemsize}")).tolist())


class Slicer(Emitter):
    def __init__(self, source: Case, flow: Dataflow, values: dict[Value, Array], part: Slice) -> None:
        super().__init__(part.launch)
        self.source, self.flow, self.values, self.part = source, flow, values, part
        self.kept = flow.closure(part.ops)
        self.aliases = dict(part.aliases)
        self.copies: dict[Value, Value] = {}
        self.arrays: dict[int, Array] = {}
        self.used: set[Value] = set()
        self.kernel.target_env, self.kernel.preamble = source.kernel.target_env, source.kernel.preamble

    def build(self) -> Case:
        self.copy_block(self.source.kernel.body, self.kernel.body)
        if self.part.copied:
            self.store(self.input(self.part.copied))
        sentinels = (np.full(fill.shape, SENTINEL, dtype_of(fill.stored)) for fill in self.fills)
        return Case(
            self.finish(), [self.arrays.get(place, sentinel) for place, sentinel in enumerate(sentinels)]
        )

    def copy_block(self, source: Block, target: Block) -> None:
        outer, self.block = self.block, target
        made = self.copy_ops(source)
        ending = [] if target is self.kernel.body else source.ops[-1:]
        operands = [[self.operand(op, value) for value in op.operands] for op in ending]
        for value in made:
            if value not in self.used and isinstance(value.any_type, Type) and len(value.type.shape) < 2:
                self.store(value)
        target.ops += [Op(op.name, values, [], op.attrs) for op, values in zip(ending, operands)]
        self.block = outer

    def copy_ops(self, source: Block) -> list[Value]:
        """The kept ops of a dropped op's regions move out into its place."""
        made: list[Value] = []
        for op in source.ops[:-1]:
            if op not in self.kept:
                made += [value for region in op.regions for value in self.copy_ops(region)]
            elif op.name not in CONSTANTS and op.name not in TERMINATORS:
                results = self.copy_op(op).results
                made += [] if "atomic" in op.name else results
        return made

    def copy_op(self, op: Op) -> Op:
        operands = [self.operand(op, value) for value in op.operands]
        regions = [Block([self.define(arg) for arg in region.args]) for region in op.regions]
        for source, target in zip(op.regions, regions):
            self.copy_block(source, target)
        attrs = {key: value for key, value in op.attrs.items() if key != "flags" or self.part.flags}
        if callee := attrs.get("callee"):
            self.copy_function(callee)
        self.block.ops.append(
            Op(op.name, operands, [self.define(v) for v in op.results], attrs, regions, op.line)
        )
        return self.block.ops[-1]

    def copy_function(self, name: str) -> None:
        if name not in self.kernel.functions and (body := self.source.kernel.functions.get(name)):
            self.kernel.functions[name] = body
            for op in body.walk():
                if "callee" in op.attrs:
                    self.copy_function(op.attrs["callee"])

    def define(self, value: Value) -> Value:
        self.copies[value] = Value(self.part.type_of(value.any_type))
        return self.copies[value]

    def operand(self, user: Op, value: Value) -> Value:
        while value in self.aliases:
            value = self.aliases[value]
        producer = self.flow.producer.get(value)
        if value in self.part.frozen:
            producer = Op("arith.constant", [], [value], {"value": lanes_of(self.traced(value)[0])})
        if producer and producer.name in CONSTANTS and (self.part.constants or user.name not in ELEMENTWISE):
            return self.literal(producer)
        if value not in self.copies:
            # Defined at the top, so that uses in any region can share it.
            inner, self.block = self.block, self.kernel.body
            self.copies[value] = self.outside(user, value)
            self.block = inner
        self.used.add(self.copies[value])
        return self.copies[value]

    def literal(self, constant: Op) -> Value:
        old = constant.result.any_type
        new = self.part.type_of(old)
        attrs = dict(constant.attrs)
        if isinstance(old, Type) and isinstance(new, Type) and new != old:
            lanes = attrs["value"]
            lanes = lanes if self.part.lane is None else [lanes[self.part.lane % len(lanes)]]
            bits = np.array(lanes, f"u{old.width // 8}" if old.is_float else np.int64)
            numbers = bits.view(dtype_of(old.element)) if old.is_float else bits
            attrs["value"] = lanes_of(converted(numbers, old.element, new.element))
        return self.value(constant.name if new == old else "arith.constant", [], new, **attrs)

    def outside(self, user: Op, value: Value) -> Value:
        source = self.source.kernel
        for theirs, ours in (
            (source.workgroup, self.kernel.workgroup),
            (source.private, self.kernel.private),
        ):
            if value in theirs:
                ours.append(Value(value.any_type))
                return ours[-1]
        if value in source.args and (self.part.items is None or not isinstance(value.any_type, Type)):
            self.arrays[len(self.fills)] = self.source.inputs[source.args.index(value)]
            self.fills.append(Fill(stored="i8"))
            self.kernel.args.append(Value(value.any_type))
            return self.kernel.args[-1]
        if value.any_type == Type("index") and user.name.startswith(("memref.", "gpu.")) and self.part.items:
            first, *rest = self.traced(value).tolist()
            if all(other == first for other in rest):
                return self.index(first)
        return self.input(value)

    def traced(self, value: Value) -> Array:
        values = self.values.get(value)
        if values is None:  # the reference could not run the kernel, and only the tools' verdict counts
            return np.ones((self.launch.items, *value.type.shape), dtype_of(value.type.element))
        return values if self.part.items is None else values[list(self.part.items)]

    def input(self, value: Value) -> Value:
        type_, values = self.part.type_of(value.type), self.traced(value)
        assert isinstance(type_, Type)
        if value.type.shape and self.part.lane is not None:
            values = values[:, self.part.lane % value.type.lanes]
        values = converted(values, value.type.element, type_.element)
        long_index = type_.element == "index" and bool((values != wrap(32, values)).any())
        loaded = self.load(type_, Fill(), "i64" if long_index else None)
        fill = self.fills[-1]
        self.arrays[len(self.fills) - 1] = values.astype(dtype_of(fill.stored)).reshape(fill.shape)
        return loaded


def inlined(kernel: Kernel) -> Kernel:
    """With each call in the kernel's own body replaced by the callee's ops."""
    copy = kernel.clone()
    renamed: dict[Value, Value] = {}

    def rename(block: Block) -> None:
        for op in block.walk():
            op.operands = [renamed.get(value, value) for value in op.operands]

    def expand(block: Block) -> None:
        ops, block.ops = block.ops, []
        for op in ops:
            op.operands = [renamed.get(value, value) for value in op.operands]
            if op.attrs.get("callee") in kernel.functions:
                body = kernel.clone().functions[op.attrs["callee"]]
                renamed.update(zip(body.args, op.operands))
                rename(body)
                renamed.update(zip(op.results, body.ops[-1].operands))
                block.ops += body.ops[:-1]
            else:
                block.ops.append(op)
                for region in op.regions:
                    expand(region)

    expand(copy.body)
    return copy
