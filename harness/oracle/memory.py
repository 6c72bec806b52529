"""The ops that allocate, view, read and write memory."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...generators.catalogue.structure import ATOMIC_KINDS
from ...generators.ir import Op
from ...generators.types import Array, MemRef, Type
from .buffers import Argument, Buffer, Store, View
from .errors import UnknownOp
from .limits import MAX_ELEMENTS, within_limit
from .machine import Handler, Machine
from .races import report_race
from .values import Values, anything, choose, identical, join, per_lane, rearrange, some

REMEMBERED = 8
WORKGROUP_SPACES = ("3", "3 : i32", "#gpu.address_space<workgroup>", "#spirv.storage_class<Workgroup>")


def allocate(machine: Machine, op: Op | None, type_: MemRef, shared: bool) -> View:
    """Uninitialised memory, with a copy for each workgroup or for each work-item."""
    shape = tuple(size for size in type_.shape if size is not None)
    if len(shape) != len(type_.shape):
        raise UnknownOp(op, "the reference cannot allocate memory of a dynamic size")
    strides, _ = type_.layout(shape)
    extent = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
    owner = machine.launch.group if shared else machine.launch.item
    size = extent * (int(owner[-1]) + 1)
    within_limit(op, size * math.prod(type_.element.shape), MAX_ELEMENTS, "elements in one buffer")
    return View(Buffer(type_.element, size), owner * extent, shape, strides)


def allocation(machine: Machine, op: Op) -> View:
    return allocate(machine, op, op.result.memref, op.result.memref.space in WORKGROUP_SPACES)


def at(number: Any, lane: tuple[int, ...], like: Array) -> int:
    return int(np.broadcast_to(spread(number, like), like.shape)[lane])


def spread(number: Any, like: Array) -> Any:
    return per_lane(number, like) if isinstance(number, np.ndarray) else number


def locate(
    machine: Machine,
    op: Op,
    view: View,
    indices: Sequence[Values],
    steps: Sequence[Array] = (),
    mask: Any = None,
) -> Array:
    """Addresses, checked against the bounds. A vector's lanes add `steps` to the last indices."""
    positions = [machine.known(op, index, "an index") for index in indices]
    addresses: Any = view.offset
    if steps:
        lanes = np.zeros((machine.launch.items, *np.broadcast_shapes(*[step.shape for step in steps])), int)
        moves = [0] * (len(positions) - len(steps)) + list(steps)
        positions = [per_lane(start, lanes) + lanes + move for start, move in zip(positions, moves)]
        addresses = spread(addresses, lanes) + lanes
    elif not positions:
        return np.zeros(machine.launch.items, int) + addresses
    for axis, (position, size, stride) in enumerate(zip(positions, view.sizes, view.strides)):
        beyond = (position < 0) | (position >= spread(size, position))
        if some(beyond):
            machine.forbid(
                op,
                beyond if mask is None else beyond & mask,
                lambda lane, axis=axis, position=position, size=size: (
                    f"index {position[lane]} is out of bounds for dimension {axis}, "
                    f"of size {at(size, lane, position)}"
                ),
            )
        addresses = addresses + position * spread(stride, position)
    return addresses


def access(machine: Machine, op: Op, view: View, type_: Type, indices: Sequence[Values]) -> Array:
    """`locate` for a plain load or store, which remembers what it found."""
    steps = steps_of(op, view, type_.shape)
    if steps or machine.active is not None or not view.static:
        return locate(machine, op, view, indices, steps)
    key = (view.offset, view.sizes, view.strides, *indices)
    if key not in machine.located:
        if len(machine.located) >= REMEMBERED:
            machine.located.clear()
        item = machine.launch.item
        own = (  # each work-item's own element, which needs no check
            key[:3] == (0, item.shape, (1,))
            and indices[0].high is indices[0].low is item
            and indices[0].poison is None
        )
        addresses = item if own else locate(machine, op, view, indices)
        machine.located[key] = item if own or not some(addresses != item) else addresses
    return machine.located[key]


def live_lanes(machine: Machine, addresses: Array, mask: Array | None) -> Array | None:
    if machine.active is None:
        return mask
    return machine.among_active(np.ones(addresses.shape, bool) if mask is None else mask)


def note_access(
    machine: Machine, op: Op, view: View, kind: str, addresses: Array, live: Array | None
) -> Array:
    """Looks for a race with earlier accesses. Returns the work-item of each live lane."""
    items = machine.launch.item
    if addresses.ndim == 3 and any(other.name == "vector.contract" for other in machine.producers.values()):
        # Such a kernel is written for convert-vector-to-gpu: a subgroup moves a common tile as one.
        leader = items - machine.launch.lane
        items = np.where(addresses[:, 0, 0] == addresses[leader, 0, 0], leader, items)
    items = np.broadcast_to(per_lane(items, addresses), addresses.shape)
    items, addresses = (items.ravel(), addresses.ravel()) if live is None else (items[live], addresses[live])
    view.buffer.history.add(machine, op, kind, addresses, items)
    return items


def read(machine: Machine, op: Op, view: View, addresses: Array, mask: Array | None = None) -> Values:
    buffer, live = view.buffer, live_lanes(machine, addresses, mask)
    if buffer.changed:
        machine.rereads.add(op)
    if machine.finds_races:
        note_access(machine, op, view, "reads", addresses, live)
    if live is not None:
        if not some(live):
            shape = addresses.shape + buffer.element.shape
            return Values(np.zeros(shape, buffer.content.ideal.dtype))
        addresses = np.where(live, addresses, addresses[live][0])
    return moved(machine, buffer, buffer.read(machine, addresses))


def moved(machine: Machine, buffer: Buffer, values: Values) -> Values:
    return machine.arithmetic.result("load", buffer.element.element, values) if values.is_float else values


def lanes_in_order(values: Values, addresses: Array, live: Array | None) -> tuple[Array, Values]:
    if live is not None:
        return addresses[live], values[live]
    if addresses.ndim == 1:
        return addresses, values
    return addresses.ravel(), rearrange(lambda a: a.reshape(-1, *a.shape[addresses.ndim :]), values)


def write(
    machine: Machine, op: Op, view: View, addresses: Array, values: Values, mask: Array | None = None
) -> None:
    buffer, live = view.buffer, live_lanes(machine, addresses, mask)
    if live is not None and not some(live):
        return
    where, stored = lanes_in_order(moved(machine, buffer, values), addresses, live)
    buffer.settle(machine, where)
    if machine.doubtful is not None:
        doubtful = np.broadcast_to(per_lane(machine.doubtful, addresses), addresses.shape)
        doubtful = doubtful.ravel() if live is None else doubtful[live]
        stored = choose(doubtful, join(stored, buffer.content[where]), stored)
    buffer.write(machine, where, stored)
    if machine.finds_races:
        items, kept = note_access(machine, op, view, "writes", addresses, live), buffer.content[where]
        lost = ~(identical(kept.low, stored.low) & identical(kept.high, stored.high))
        what = "work-items store different values to one element"
        report_race(machine, op, items[lost.reshape(len(items), -1).any(axis=1)], what)
    if isinstance(buffer, Argument):
        value = op.operands[-1 if op.name == "vector.maskedstore" else 0]
        source = machine.producers.get(value, op)
        operands = [machine.environment.get(operand) for operand in source.operands]
        buffer.record(Store(op, source, operands, addresses, live))
        if machine.tap is not None and machine.doubtful is None:
            machine.tap(machine, buffer, value, addresses, live)


def steps_of(op: Op, view: View, shape: tuple[int, ...]) -> Sequence[Array]:
    """How the lanes of a vector lie along the last dimensions of a memref of scalars."""
    if view.buffer.element.shape == shape:
        return ()
    if view.buffer.element.shape or len(shape) > len(view.sizes):
        raise UnknownOp(op, "the reference does not know this pairing of vector and memref")
    steps = np.indices(shape, sparse=True)
    return steps[::-1] if op.attrs.get("transpose") else steps


def load(machine: Machine, op: Op, view: View, *indices: Values) -> Values:
    return read(machine, op, view, access(machine, op, view, op.result.type, indices[: len(view.sizes)]))


def store(machine: Machine, op: Op, values: Values, view: View, *indices: Values) -> None:
    write(machine, op, view, access(machine, op, view, op.operands[0].type, indices), values)


def masked(machine: Machine, op: Op, view: View, *operands: Values) -> Values | None:
    *indices, condition, values = operands
    mask = machine.known(op, condition, "the mask") != 0
    addresses = locate(machine, op, view, indices, steps_of(op, view, mask.shape[1:]), mask)
    if op.results:
        return choose(mask, read(machine, op, view, addresses, mask), values)
    return write(machine, op, view, addresses, values, mask)


def atomic(machine: Machine, op: Op, values: Values, view: View, *indices: Values) -> Values:
    """The value that it returns depends on the order of the work-items, so it can be anything."""
    buffer, kind = view.buffer, op.attrs["kind"]
    machine.certainly_reached(op)
    addresses = locate(machine, op, view, indices)
    if machine.finds_races:
        note_access(machine, op, view, f"updates by {kind}", addresses, machine.active)
    where, terms = lanes_in_order(values, addresses, machine.active)
    if kind == "addf":
        buffer.additions.append((where, terms))
    else:
        buffer.accumulate(machine, ATOMIC_KINDS[kind], where, terms)
    if isinstance(buffer, Argument):
        buffer.record(Store(op, op, [values], addresses, machine.active))
    width = machine.semantics.width(buffer.element.element)
    return anything(values, np.ones(values.ideal.shape, bool), width)


def subview(machine: Machine, op: Op, view: View, *operands: Values) -> View:
    dynamic = iter([machine.known(op, operand, "an offset, size or stride") for operand in operands])
    offsets, sizes, strides = (
        [next(dynamic) if number is None else number for number in op.attrs[key]]
        for key in ("offsets", "sizes", "strides")
    )
    everyone = np.ones(machine.launch.items, bool)
    for first, size, stride, bound in zip(offsets, sizes, strides, view.sizes):
        last = first + (size - 1) * stride
        beyond = (size < 0) | ((size > 0) & ((first < 0) | (first >= bound) | (last < 0) | (last >= bound)))
        machine.forbid(op, everyone & beyond, "the subview reaches out of bounds")
    offset = view.offset + sum(first * stride for first, stride in zip(offsets, view.strides))
    strides = [outer * inner for outer, inner in zip(view.strides, strides)]
    kept: list[int] = []  # a rank-reducing subview drops dimensions of size 1
    wanted = op.result.memref.shape
    for axis, size in enumerate(op.attrs["sizes"]):
        if len(kept) < len(wanted) and (size != 1 or wanted[len(kept)] == 1):
            kept.append(axis)
    return View(
        view.buffer, offset, tuple(sizes[axis] for axis in kept), tuple(strides[axis] for axis in kept)
    )


def dimension(machine: Machine, op: Op, view: View, index: Values) -> Values:
    axis = machine.known(op, index, "the dimension")
    machine.forbid(op, (axis < 0) | (axis >= len(view.sizes)), "the memref has no such dimension")
    return Values(np.select([axis == number for number in range(len(view.sizes))], view.sizes))


def cast(machine: Machine, op: Op, view: View) -> View:
    everyone = np.ones(machine.launch.items, bool)
    for claimed, size in zip(op.result.memref.shape, view.sizes):
        if claimed is not None:
            machine.forbid(
                op, everyone & (size != claimed), "the memref does not have the size it is cast to"
            )
    return view


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("memref.alloc", "memref.alloca"), allocation),
    **dict.fromkeys(("memref.load", "vector.load", "vector.transfer_read"), load),
    **dict.fromkeys(("memref.store", "vector.store", "vector.transfer_write"), store),
    **dict.fromkeys(("vector.maskedload", "vector.maskedstore"), masked),
    "memref.atomic_rmw": atomic,
    "memref.subview": subview,
    "memref.dealloc": lambda *_: None,
    "memref.dim": dimension,
    "memref.cast": cast,
}
