"""The vector dialect. Each function draws one op; a feature's type is the op's main vector."""

from ..emitting import SENTINEL_FILL
from ..features import Feature
from ..inputs import Fill
from ..ir import Value
from ..types import INDEX, MemRef, Type
from .builder import ANY, Builder


def resized(type_: Type, lanes: int) -> Type:
    return Type(type_.element, (lanes,))


def from_scalar(b: Builder, feature: Feature) -> None:
    count = feature.type.lanes if feature.op == "vector.from_elements" else 1
    known = [b.operand(feature.type.scalar) for _ in range(min(count, 3))]
    b.offer(b.value(feature.op, [known[lane % len(known)] for lane in range(count)], feature.type))


def position(b: Builder, feature: Feature) -> tuple[list[Value], tuple[int | None]]:
    if feature.mode == "dynamic":
        return [b.fresh(INDEX, Fill("within", 0, feature.type.lanes - 1))], (None,)
    return [], (b.below(feature.type.lanes),)


def extract(b: Builder, feature: Feature) -> None:
    vector = b.operand(feature.type)
    dynamic, place = position(b, feature)
    b.offer(b.value(feature.op, [vector, *dynamic], feature.type.scalar, position=place))


def insert(b: Builder, feature: Feature) -> None:
    vector = b.literal(feature.type) if b.chance(20) else b.operand(feature.type)
    dynamic, place = position(b, feature)
    b.offer(
        b.value(feature.op, [b.operand(feature.type.scalar), vector, *dynamic], feature.type, position=place)
    )


def shuffle(b: Builder, feature: Feature) -> None:
    lanes = feature.type.lanes
    other = resized(feature.type, 1 if lanes == 2 else 2) if feature.mode == "unequal" else feature.type
    mask = tuple(b.below(lanes + other.lanes) for _ in range(lanes))
    b.offer(b.value(feature.op, [b.operand(feature.type), b.operand(other)], feature.type, mask=mask))


def interleave(b: Builder, feature: Feature) -> None:
    half = resized(feature.type, feature.type.lanes // 2)
    b.offer(b.value(feature.op, [b.operand(half), b.operand(half)], feature.type))


def deinterleave(b: Builder, feature: Feature) -> None:
    half = resized(feature.type, feature.type.lanes // 2)
    b.offer(*b.emit(feature.op, [b.operand(feature.type)], half, half).results)


def extract_slice(b: Builder, feature: Feature) -> None:
    size = feature.type.lanes // 2
    window = {"offsets": (b.below(size + 1),), "sizes": (size,)}
    b.offer(b.value(feature.op, [b.operand(feature.type)], resized(feature.type, size), **window))


def insert_slice(b: Builder, feature: Feature) -> None:
    size = feature.type.lanes // 2
    operands = [b.operand(resized(feature.type, size)), b.operand(feature.type)]
    b.offer(b.value(feature.op, operands, feature.type, offsets=(b.below(size + 1),)))


def bitcast_lanes(type_: Type, element: str) -> float:
    return type_.lanes * type_.width / Type(element).width


def bitcast(b: Builder, feature: Feature) -> None:
    result = Type(feature.other, (int(bitcast_lanes(feature.type, feature.other)),))
    b.offer(b.value(feature.op, [b.operand(feature.type)], result))


def fma(b: Builder, feature: Feature) -> None:
    b.offer(b.value(feature.op, [b.operand(feature.type) for _ in range(3)], feature.type))


def reduction(b: Builder, feature: Feature) -> None:
    kind, _, accumulates = feature.mode.partition(" ")
    operands = [b.operand(feature.type), *([b.operand(feature.type.scalar)] if accumulates else [])]
    b.offer(b.value(feature.op, operands, feature.type.scalar, kind=kind))


def draw_mask(b: Builder, name: str, lanes: int) -> Value:
    type_ = Type("i1", (lanes,))
    if name == "vector.constant_mask":
        return b.value(name, [], type_, sizes=(b.below(lanes + 1),))
    return b.value(name, [b.fresh(INDEX, Fill("within", -1, lanes + 1))], type_)


def mask(b: Builder, feature: Feature) -> None:
    b.offer(draw_mask(b, feature.op, feature.type.lanes))


def step(b: Builder, feature: Feature) -> None:
    b.offer(b.value(feature.op, [], feature.type))


def row(b: Builder, type_: Type, fill: Fill) -> list[Value]:
    """A buffer of scalars with a row for each work-item, and a start that leaves room for a vector."""
    shape, indices = b.place(rank=2)
    shape += (2 * type_.lanes,)
    return [
        b.argument(MemRef(type_.scalar, shape), fill, shape),
        *indices,
        b.index(b.pick((0, type_.lanes, 1))),
    ]


def load(b: Builder, feature: Feature) -> None:
    type_ = feature.type
    operands = row(b, type_, ANY)
    if feature.op == "vector.maskedload":
        operands += [b.operand(type_.of("i1"), exact=True), b.operand(type_)]
    elif feature.op == "vector.transfer_read":
        operands.append(b.number(type_.scalar, 0))
    b.offer(b.value(feature.op, operands, type_))


def store(b: Builder, feature: Feature) -> None:
    value = b.operand(feature.type)
    b.size += 1
    if feature.op == "vector.maskedstore":
        enabled = b.operand(feature.type.of("i1"), exact=True)
        b.emit(feature.op, [*row(b, feature.type, SENTINEL_FILL), enabled, value])
    else:
        b.emit(feature.op, [value, *row(b, feature.type, SENTINEL_FILL)])
