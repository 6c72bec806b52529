"""The gpu dialect: ids, and the ops through which work-items meet. Those stay outside branches and loops."""

from math import prod

from ..emitting import axes_of
from ..features import Feature
from ..inputs import Fill
from ..ir import Value
from ..types import I1, I32, INDEX, MemRef
from .builder import ANY, Builder

# No one way to declare workgroup memory works on every path.
WORKGROUP_SPACES = {"attribution": "3", "named attribution": "#gpu.address_space<workgroup>", "alloc": "3"}


def identifier(b: Builder, feature: Feature) -> None:
    attrs = {"dimension": feature.mode} if feature.mode else {}
    b.offer(b.value(feature.op, [], INDEX, **attrs))
    b.size -= bool(feature.mode)


def exchange(b: Builder, feature: Feature) -> None:
    """Each work-item writes its element of workgroup memory, and after a barrier reads another's."""
    size = prod(b.launch.block)
    memref = MemRef(feature.type, (size,), space=WORKGROUP_SPACES[feature.mode])
    if feature.mode == "alloc":
        buffer = b.value("memref.alloc", [], memref)
    else:
        buffer = Value(memref)
        b.kernel.workgroup.append(buffer)
    local = b.linear(tuple(axis for axis in axes_of(b.launch) if axis[0] == "gpu.thread_id"))
    b.emit("memref.store", [b.operand(feature.type), buffer, local])
    b.emit("gpu.barrier", [])
    loaded = b.value("memref.load", [buffer, b.fresh(INDEX, Fill("within", 0, size - 1))], feature.type)
    b.loose.add(loaded)
    b.offer(loaded)


def shuffle(b: Builder, feature: Feature) -> None:
    width = b.profile.subgroup_size
    value = b.operand(feature.type)
    offset = b.number(I32, b.pick((1, 2, width // 2, width - 1, 0, 3)))
    moved, valid = b.emit(
        feature.op, [value, offset, b.number(I32, width)], feature.type, I1, mode=feature.mode
    ).results
    b.loose.update((moved, valid))
    b.offer(moved, valid)


def reduce(b: Builder, feature: Feature) -> None:
    if feature.type.is_float and feature.mode in ("add", "mul"):
        value = b.fresh(feature.type, Fill("whole", -1, 1))  # exact in any order
    else:
        value = b.operand(feature.type)
    b.offer(b.value(feature.op, [value], feature.type, kind=feature.mode, uniform=True))


def atomic(b: Builder, feature: Feature) -> None:
    """One kind to a buffer and the old value unused: the final contents do not depend on the order."""
    type_, bins = feature.type, 7
    whole = Fill("whole", -4, 4)
    value = b.fresh(type_, whole) if type_.is_float else b.operand(type_, exact=True)
    place = b.fresh(INDEX, Fill("within", 0, bins - 1))
    buffer = b.argument(MemRef(type_, (bins,)), whole if type_.is_float else ANY, (bins,))
    b.emit(feature.op, [value, buffer, place], type_, kind=feature.mode)
    b.size += 1
