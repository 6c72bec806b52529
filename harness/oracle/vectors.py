"""Constants, and the ops that build vectors and take them apart."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ...generators.catalogue.integers import wrap
from ...generators.catalogue.structure import CONSTANTS, FLOAT_KINDS, INTEGER_KINDS
from ...generators.ir import Op
from ...generators.types import Array, Type, dtype_of
from .elementwise import from_bits, to_bits
from .fastmath import under_flags
from .machine import Handler, Machine
from .reductions import multiply_add, reduce
from .values import Values, anything, decode, rearrange


def for_everyone(machine: Machine, lanes: Array, shape: tuple[int, ...]) -> Array:
    result = np.empty((machine.launch.items, *shape), lanes.dtype)
    result[...] = lanes
    return result


@lru_cache(maxsize=4096)
def literal(type_: Type, lanes: tuple[int, ...], width: int) -> tuple[Array, Array]:
    """A constant's lanes as memory holds them, and as the reference does."""
    dtype = dtype_of(type_.element)
    raw = np.array([lane % 2**64 for lane in lanes], np.uint64).astype(f"u{dtype.itemsize}").view(dtype)
    return raw, decode(raw.reshape(type_.shape) if len(lanes) > 1 else raw, width)


def constant(machine: Machine, op: Op) -> Values:
    type_, lanes = op.result.type, op.attrs["value"]
    raw, decoded = literal(type_, lanes, machine.semantics.width(type_.element))
    values = Values(for_everyone(machine, decoded, type_.shape))
    if not type_.is_float:
        return values
    machine.arithmetic.raw.append(raw)
    return machine.arithmetic.result("load", type_.element, values)


def moving(move: Callable[..., Array]) -> Handler:
    """An op that is `move(op, *arrays)` on whatever describes its operands' lanes."""
    return lambda _, op, *operands: rearrange(lambda *arrays: move(op, *arrays), *operands)


def broadcast(op: Op, source: Array) -> Array:
    shape = op.result.type.shape
    padded = source.reshape(len(source), *[1] * (len(shape) + 1 - source.ndim), *source.shape[1:])
    return np.broadcast_to(padded, (len(source), *shape)).copy()


def replaced(target: Array, index: Any, part: Array) -> Array:
    result = target.copy()
    result[index] = part
    return result


def window(op: Op, sizes: Sequence[int]) -> tuple[slice, ...]:
    return slice(None), *[slice(first, first + size) for first, size in zip(op.attrs["offsets"], sizes)]


def insert_slice(op: Op, part: Array, target: Array) -> Array:
    padded = part.reshape(len(part), *[1] * (target.ndim - part.ndim), *part.shape[1:])
    return replaced(target, window(op, padded.shape[1:]), padded)


def position(machine: Machine, op: Op, vector: Values, dynamic: Sequence[Values]) -> tuple[Any, Array | None]:
    """An index into the vector's array, and the work-items for which it is -1, which gives poison."""
    operands = iter(dynamic)
    index: list[Any] = [machine.launch.item if dynamic else slice(None)]
    poison = np.zeros(machine.launch.items, bool)
    for lane, size in zip(op.attrs.get("position", [None]), vector.ideal.shape[1:]):
        if lane is None:
            lane = machine.known(op, next(operands), "the position")
            machine.forbid(op, (lane < -1) | (lane >= size), "the position is outside the vector")
        poison |= lane == -1
        index.append(lane % size)
    return tuple(index), poison if poison.any() else None


def poison_items(values: Values, items: Array | None) -> Values:
    return values if items is None else values.with_poison(items.reshape(-1, *[1] * (values.ideal.ndim - 1)))


def extract(machine: Machine, op: Op, vector: Values, *dynamic: Values) -> Values:
    index, poison = position(machine, op, vector, dynamic)
    return poison_items(vector[index], poison)


def insert(machine: Machine, op: Op, part: Values, vector: Values, *dynamic: Values) -> Values:
    index, poison = position(machine, op, vector, dynamic)
    return poison_items(rearrange(lambda new, old: replaced(old, index, new), part, vector), poison)


def shuffle(_: Machine, op: Op, a: Values, b: Values) -> Values:
    mask = np.array(op.attrs["mask"])
    result = rearrange(lambda *halves: np.concatenate(halves, axis=1)[:, mask], a, b)
    return result.with_poison((mask == -1).reshape(-1, *[1] * (result.ideal.ndim - 2)))


def bitcast(machine: Machine, op: Op, source: Values) -> Values:
    """Lane 0 holds the lowest bits."""
    old, new = (machine.semantics.width(value.type.element) for value in (op.operands[0], op.result))
    bits = to_bits(machine, source, op.operands[0].type.element)

    def regroup(each_bit: Array) -> Array:
        return each_bit.reshape(machine.launch.items, *op.result.type.shape, new)

    def touched(lanes: Array) -> Array:
        return np.logical_or.reduce(regroup(np.repeat(lanes, old, axis=-1)), axis=-1)

    if old != new:
        digits = regroup((bits.low[..., None] >> np.arange(old)) & 1)
        joined = Values(wrap(new, (digits << np.arange(new)).sum(axis=-1)))
        bits = anything(joined, touched(bits.uncertain), new).with_poison(touched(bits.poisoned))
    return from_bits(machine, bits, op.result.type.element)


def reduction(machine: Machine, op: Op, *operands: Values) -> Values:
    type_ = op.result.type
    name = (FLOAT_KINDS if type_.is_float else INTEGER_KINDS)[op.attrs["kind"]]

    def compute(*parts: Values) -> Values:
        terms = rearrange(lambda *arrays: np.column_stack(arrays).ravel(), *parts)
        segment = np.repeat(machine.launch.item, len(terms.ideal) // machine.launch.items)
        return reduce(machine, name, type_, terms, segment)

    return under_flags(machine, op, "reduction", operands, compute)


def mask(machine: Machine, op: Op, *bounds: Values) -> Values:
    shape = op.result.type.shape
    sizes = [machine.known(op, bound, "the mask's size") for bound in bounds] or op.attrs["sizes"]
    inside = np.ones((machine.launch.items, *shape), bool)
    for lanes, size in zip(np.indices(shape, sparse=True), sizes):
        inside &= lanes < np.reshape(size, (-1, *[1] * len(shape)))
    return Values(-inside.astype(np.int64))


def step(machine: Machine, op: Op) -> Values:
    return Values(for_everyone(machine, np.arange(op.result.type.lanes), op.result.type.shape))


def contract(machine: Machine, op: Op, a: Values, b: Values, c: Values) -> Values:
    return multiply_add(machine, op.result.type.element, a, b, c, bounded=True)


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(CONSTANTS, constant),
    **dict.fromkeys(("vector.broadcast", "vector.splat"), moving(broadcast)),
    **dict.fromkeys(("vector.create_mask", "vector.constant_mask"), mask),
    "index.sizeof": lambda machine, _: machine.uniform(machine.semantics.index_width),
    "vector.from_elements": moving(lambda op, *lanes: np.stack(lanes, 1).reshape(-1, *op.result.type.shape)),
    "vector.extract_strided_slice": moving(lambda op, source: source[window(op, op.attrs["sizes"])]),
    "vector.insert_strided_slice": moving(insert_slice),
    "vector.interleave": moving(lambda op, *pair: np.stack(pair, -1).reshape(-1, *op.result.type.shape)),
    "vector.deinterleave": lambda _, op, source: [source[..., 0::2], source[..., 1::2]],
    **dict.fromkeys(("vector.extract", "vector.extractelement"), extract),
    **dict.fromkeys(("vector.insert", "vector.insertelement"), insert),
    "vector.shuffle": shuffle,
    "vector.bitcast": bitcast,
    "vector.reduction": reduction,
    "vector.step": step,
    "vector.contract": contract,
}
