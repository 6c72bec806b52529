"""Ways to reach memory other than one plain element for each work-item."""

from collections.abc import Callable
from math import prod

from ..emitting import SENTINEL_FILL
from ..features import Feature
from ..inputs import Fill
from ..ir import Value
from ..types import INDEX, MemRef, Type
from .builder import ANY, Builder

Layout = Callable[[Builder, Type, Fill], list[Value]]  # gives a memref and this work-item's indices in it


def ranked(rank: int) -> Layout:
    def layout(b: Builder, type_: Type, fill: Fill) -> list[Value]:
        shape, indices = b.place(rank)
        return [b.argument(MemRef(type_, shape), fill, shape), *indices]

    return layout


def transposed(b: Builder, type_: Type, fill: Fill) -> list[Value]:
    shape, indices = b.place()
    return [b.argument(MemRef(type_, shape[::-1]), fill, shape[::-1]), *indices[::-1]]


def dynamic(rank: int) -> Layout:
    def layout(b: Builder, type_: Type, fill: Fill) -> list[Value]:
        shape, indices = b.place(rank)
        if len(shape) < rank:
            shape, indices = (*shape, 3), [*indices, b.index(1)]
        return [b.argument(MemRef(type_, (None,) * rank), fill, shape), *indices]

    return layout


def in_space(space: str) -> Layout:
    def layout(b: Builder, type_: Type, fill: Fill) -> list[Value]:
        shape, indices = b.place()
        return [b.argument(MemRef(type_, shape, space=space), fill, shape), *indices]

    return layout


def strided(offsets: tuple[int, ...]) -> Layout:
    def layout(b: Builder, type_: Type, fill: Fill) -> list[Value]:
        shape, indices = b.place()
        strides = [b.pick((2, 1, 3))]
        for size in shape[:0:-1]:
            strides.insert(0, strides[0] * size + b.below(3))
        return [b.argument(MemRef(type_, shape, tuple(strides), b.pick(offsets)), fill, shape), *indices]

    return layout


def subview(b: Builder, type_: Type, fill: Fill) -> list[Value]:
    sizes, indices = b.place(rank=2)
    offsets = tuple(b.pick((1, 0, 2)) for _ in sizes)
    steps = tuple(b.pick((2, 1)) for _ in sizes)
    shape = tuple(offset + size * step for offset, size, step in zip(offsets, sizes, steps))
    whole = MemRef(type_, shape)
    strides = whole.layout(shape)[0]
    start = sum(map(prod, zip(offsets, strides)))
    view = MemRef(type_, sizes, tuple(map(prod, zip(steps, strides))), start)
    window = {"offsets": offsets, "sizes": sizes, "strides": steps}
    return [b.value("memref.subview", [b.argument(whole, fill, shape)], view, **window), *indices]


def cast(b: Builder, type_: Type, fill: Fill) -> list[Value]:
    buffer, index = ranked(1)(b, type_, fill)
    return [b.value("memref.cast", [buffer], MemRef(type_, (None,))), index]


def gathered(b: Builder, type_: Type, fill: Fill) -> list[Value]:
    shape = (5, 13)
    indices = [b.fresh(INDEX, Fill("within", 0, size - 1)) for size in shape]
    return [b.argument(MemRef(type_, shape), fill, shape), *indices]


# Layouts in which each work-item has an element of its own, so that they suit stores.
LAYOUTS: dict[str, Layout] = {
    "": ranked(3),
    "flat": ranked(1),
    "transposed": transposed,
    "dynamic": dynamic(1),
    "dynamic 2-D": dynamic(2),
    "strided": strided((0,)),
    "offset": strided((5, 1, 64)),
    "space 1": in_space("1"),
    "global": in_space("#gpu.address_space<global>"),
}
READ_LAYOUTS: dict[str, Layout] = LAYOUTS | {
    "gathered": gathered,
    "rank 0": lambda b, type_, fill: [b.argument(MemRef(type_, ()), fill, ())],
}
VIEWS: dict[str, Layout] = {"memref.subview": subview, "memref.cast": cast}


def read(b: Builder, type_: Type, layout: Layout) -> None:
    b.offer(b.value("memref.load", layout(b, type_, ANY), type_))
    b.size -= 1


def write(b: Builder, type_: Type, layout: Layout) -> None:
    b.emit("memref.store", [b.operand(type_), *layout(b, type_, SENTINEL_FILL)])


def load(b: Builder, feature: Feature) -> None:
    if feature.mode == "scalar argument":
        b.offer(b.argument(feature.type, ANY, ()))
        b.size -= 1
    else:
        read(b, feature.type, READ_LAYOUTS[feature.mode])


def store(b: Builder, feature: Feature) -> None:
    if feature.mode != "in place":
        write(b, feature.type, LAYOUTS[feature.mode])
        return
    slot = LAYOUTS[""](b, feature.type, ANY)
    old = b.value("memref.load", slot, feature.type)
    b.emit("memref.store", [b.operand(feature.type), *slot])
    b.offer(old)
    b.size -= 1


def view(b: Builder, feature: Feature) -> None:
    (read if feature.mode == "read" else write)(b, feature.type, VIEWS[feature.op])
    b.size += 1


def dim(b: Builder, feature: Feature) -> None:
    buffer, *indices = dynamic(2)(b, Type("f32"), ANY)
    b.offer(b.value(feature.op, [buffer, b.index(b.below(len(indices)))], INDEX))


def scratch(b: Builder, feature: Feature) -> None:
    """A private array, read at a place that depends on the data."""
    values = [b.operand(feature.type) for _ in range(2)]
    buffer = b.value(feature.op, [], MemRef(feature.type, (len(values),)))
    for place, value in enumerate(values):
        b.emit("memref.store", [value, buffer, b.index(place)])
    loaded = b.value("memref.load", [buffer, b.fresh(INDEX, Fill("within", 0, 1))], feature.type)
    b.loose.add(loaded)
    b.offer(loaded)
