"""Writes a kernel op by op, giving each work-item its own element of every buffer."""

from functools import cache
from math import prod
from typing import Any, NamedTuple

from .inputs import Fill
from .ir import Block, Kernel, Op, Triple, Value
from .types import INDEX, AnyType, MemRef, Type

STORABLE = ("i8", "i16", "i32", "i64", "f16", "bf16", "f32", "f64")
SENTINEL_FILL = Fill("sentinel")
# A kernel's later buffers are flat. A wrong stride then cannot cancel between a load and a store, and
# each dimension less makes every tool quicker.
SHAPED_BUFFERS = 2

Slots = list[list[Value]]
Axes = tuple[tuple[str, str, int], ...]


class Launch(NamedTuple):
    grid: Triple
    block: Triple

    @property
    def items(self) -> int:
        return prod(self.grid + self.block)


@cache
def axes_of(launch: Launch) -> Axes:
    """The (id op, dimension, size) that tell work-items apart, slowest first."""
    axes = [
        (name, dimension, size)
        for name, sizes in (("gpu.block_id", launch.grid), ("gpu.thread_id", launch.block))
        for dimension, size in zip("zyx", sizes[::-1])
        if size > 1
    ]
    return tuple(axes)


@cache
def dimensions_of(launch: Launch, rank: int) -> tuple[tuple[int, ...], list[Axes]]:
    """The shape of a buffer of at most `rank` dimensions, and the axes that each covers."""
    axes = axes_of(launch)
    merged = max(1, len(axes) - rank + 1)
    groups = [axes[:merged], *((axis,) for axis in axes[merged:])]
    return tuple(prod(size for *_, size in group) for group in groups), groups


def stored_element(element: str) -> str:
    """Types without a portable memory layout travel in a wider integer."""
    if element in STORABLE:
        return element
    return "i64" if element != "index" and Type(element).width > 32 else "i32"


def is_packed(type_: Type) -> bool:
    """Whether a memref element can be this vector. Targets pad or scalarise the others in different ways."""
    return type_.lanes in (2, 4, 8, 16)


class Emitter:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.kernel = Kernel(Block(), launch.grid, launch.block)
        self.block = self.kernel.body
        self.fills: list[Fill] = []
        # Ids and address arithmetic come first, so that every region sees them.
        self.prologue: dict[Any, Op] = {}

    def emit(self, name: str, operands: list[Value], *types: AnyType, **attrs: Any) -> Op:
        op = Op(name, operands, list(map(Value, types)), attrs)
        self.block.ops.append(op)
        return op

    def value(self, name: str, operands: list[Value], type_: AnyType, **attrs: Any) -> Value:
        return self.emit(name, operands, type_, **attrs).result

    def constant(self, type_: Type, *lanes: int) -> Value:
        return self.value("arith.constant", [], type_, value=lanes)

    def address(self, name: str, *operands: Value, **attrs: Any) -> Value:
        key = (name, operands, *attrs.values())
        if key not in self.prologue:
            self.prologue[key] = Op(name, list(operands), [Value(INDEX)], attrs)
        return self.prologue[key].result

    def index(self, number: int) -> Value:
        return self.address("arith.constant", value=(number,))

    def linear(self, axes: Axes) -> Value:
        """The work-item's place in row-major order over `axes`."""
        if not axes:
            return self.index(0)
        name, dimension, size = axes[-1]
        last = self.address(name, dimension=dimension)
        if len(axes) == 1:
            return last
        scaled = self.address("arith.muli", self.linear(axes[:-1]), self.index(size))
        return self.address("arith.addi", scaled, last)

    def place(self, rank: int = 3) -> tuple[tuple[int, ...], list[Value]]:
        """The shape of a buffer of at most `rank` dimensions, and this work-item's indices in it."""
        shape, groups = dimensions_of(self.launch, rank)
        return shape, list(map(self.linear, groups))

    def argument(self, type_: Type | MemRef, fill: Fill, shape: tuple[int, ...]) -> Value:
        item = type_.element if isinstance(type_, MemRef) else type_
        self.fills.append(
            fill._replace(element=fill.element or item.element, stored=item.element, shape=shape + item.shape)
        )
        self.kernel.args.append(Value(type_))
        return self.kernel.args[-1]

    def slots(self, stored: Type, fill: Fill) -> Slots:
        """A new buffer: the operands that address this work-item's element, or each lane of it."""
        shape, indices = self.place(3 if len(self.kernel.args) < SHAPED_BUFFERS else 1)
        if not stored.shape or is_packed(stored):
            return [[self.argument(MemRef(stored, shape), fill, shape), *indices]]
        shape += stored.shape
        buffer = self.argument(MemRef(stored.scalar, shape), fill, shape)
        return [[buffer, *indices, self.index(lane)] for lane in range(stored.lanes)]

    def input_slots(self, stored: Type, fill: Fill) -> Slots:
        return self.slots(stored, fill)

    def output_slots(self, stored: Type) -> Slots:
        return self.slots(stored, SENTINEL_FILL)

    def load(self, type_: Type, fill: Fill, stored_as: str | None = None) -> Value:
        stored = type_.of(stored_as or stored_element(type_.element))
        slots = self.input_slots(stored, fill._replace(element=type_.element))
        value, *others = [self.value("memref.load", slot, slot[0].memref.element) for slot in slots]
        if value.type != stored:
            value = self.value("vector.broadcast", [value], stored)
            for lane, other in enumerate(others, 1):
                value = self.value("vector.insert", [other, value], stored, position=(lane,))
        if stored == type_:
            return value
        return self.value("arith.index_cast" if type_.element == "index" else "arith.trunci", [value], type_)

    def store(self, value: Value) -> None:
        element = value.type.element
        stored = value.type.of("i64" if element == "index" else stored_element(element))
        if stored != value.type:
            value = self.value("arith.index_cast" if element == "index" else "arith.extui", [value], stored)
        for lane, slot in enumerate(self.output_slots(stored)):
            part = value
            if slot[0].memref.element != stored:
                part = self.value("vector.extract", [value], stored.scalar, position=(lane,))
            self.emit("memref.store", [part, *slot])

    def finish(self) -> Kernel:
        self.kernel.body.ops[:0] = self.prologue.values()
        self.kernel.body.ops.append(Op("gpu.return"))
        return self.kernel
