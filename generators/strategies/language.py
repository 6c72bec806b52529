"""Every feature that the generator can draw, and the function that draws it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from ..catalogue import ELEMENTWISE
from ..catalogue.structure import ATOMIC_KINDS, FLOAT_KINDS, ID_OPS, INTEGER_KINDS, SUBGROUP_ID_OPS
from ..emitting import STORABLE
from ..features import LANES, Feature
from ..types import Type
from . import control, memory, parallel, vectors
from .builder import Builder, encode
from .elementwise import elementwise, modes_of

Accepts = Callable[[Type, str], bool]  # asked about a type and a mode


@dataclass(frozen=True)
class Construct:
    draw: Callable[[Builder, Feature], None]
    accepts: Accepts
    modes: tuple[str, ...] = ("",)
    uniform: bool = False  # every work-item must reach it
    nests: bool = False


def scalars(*elements: str) -> Accepts:
    return lambda type_, _: not type_.shape and type_.element in elements


def vectors_of(*elements: str, lanes: tuple[int, ...] = LANES) -> Accepts:
    return lambda type_, _: type_.lanes in lanes and type_.element in elements


def of_kind(accepts: Accepts) -> Accepts:
    def test(type_: Type, mode: str) -> bool:
        return accepts(type_, mode) and mode.split()[0] in (FLOAT_KINDS if type_.is_float else INTEGER_KINDS)

    return test


def carriable(type_: Type, _: str) -> bool:
    return type_.element in (*STORABLE, "i1", "index")


def in_memory(type_: Type, mode: str) -> bool:
    """Narrow and wide elements in the layouts that address them differently; 32 bits in all."""
    wider = mode in ("", "offset", "scalar argument")
    return not type_.shape and (carriable(type_, mode) if wider else type_.element in ("i32", "f32"))


def index_constant(b: Builder, feature: Feature) -> None:
    attrs = (
        {}
        if feature.op == "index.sizeof"
        else {"value": (encode(feature.type, b.draw_number(feature.type)),)}
    )
    b.offer(b.value(feature.op, [], feature.type, **attrs))
    b.size -= 1


WORDS = scalars("i32", "f32", "i64", "f64", "i16", "f16")
INDEX_ONLY = scalars("index")
VECTOR = vectors_of(*STORABLE, "i1")
EVEN_VECTOR = vectors_of(*STORABLE, lanes=(2, 4, 8, 16))
MEMORY_VECTOR = vectors_of("i32", "f32", "i8", "f16", "f64")
KINDS = tuple(INTEGER_KINDS | FLOAT_KINDS)

CONSTRUCTS: dict[str, Construct] = {
    "scf.if": Construct(control.branch, carriable, ("", "without results"), nests=True),
    "scf.for": Construct(
        control.counted_loop, carriable, ("", "constant bounds", "zero trips", "on i32"), nests=True
    ),
    "scf.while": Construct(control.while_loop, carriable, nests=True),
    "func.call": Construct(control.call, carriable),
    "memref.load": Construct(memory.load, in_memory, (*memory.READ_LAYOUTS, "scalar argument")),
    "memref.store": Construct(memory.store, in_memory, (*memory.LAYOUTS, "in place")),
    **{name: Construct(memory.view, WORDS, ("read", "written")) for name in memory.VIEWS},
    "index.constant": Construct(index_constant, INDEX_ONLY),
    "index.sizeof": Construct(index_constant, INDEX_ONLY),
    "index.bool.constant": Construct(index_constant, scalars("i1")),
    "memref.dim": Construct(memory.dim, INDEX_ONLY),
    "memref.alloca": Construct(memory.scratch, WORDS, uniform=True),
    "memref.atomic_rmw": Construct(
        parallel.atomic,
        lambda type_, mode: scalars(*(("f32",) if mode == "addf" else ("i32", "i64")))(type_, mode),
        tuple(ATOMIC_KINDS),
    ),
    **{name: Construct(parallel.identifier, INDEX_ONLY, ("x", "y", "z")) for name in ID_OPS},
    **{name: Construct(parallel.identifier, INDEX_ONLY) for name in SUBGROUP_ID_OPS},
    "gpu.barrier": Construct(parallel.exchange, WORDS, tuple(parallel.WORKGROUP_SPACES), uniform=True),
    "gpu.shuffle": Construct(parallel.shuffle, WORDS, ("xor", "idx", "down", "up"), uniform=True),
    "gpu.subgroup_reduce": Construct(
        parallel.reduce, of_kind(scalars("i32", "f32", "i64", "f16")), KINDS, True
    ),
    "gpu.all_reduce": Construct(parallel.reduce, of_kind(scalars("i32", "f32", "i64")), KINDS, True),
    **{
        f"vector.{name}": Construct(vectors.from_scalar, VECTOR)
        for name in ("broadcast", "splat", "from_elements")
    },
    "vector.extract": Construct(vectors.extract, VECTOR, ("", "dynamic")),
    "vector.insert": Construct(vectors.insert, VECTOR, ("", "dynamic")),
    "vector.shuffle": Construct(vectors.shuffle, VECTOR, ("", "unequal")),
    "vector.interleave": Construct(vectors.interleave, EVEN_VECTOR),
    "vector.deinterleave": Construct(vectors.deinterleave, EVEN_VECTOR),
    "vector.extract_strided_slice": Construct(vectors.extract_slice, EVEN_VECTOR),
    "vector.insert_strided_slice": Construct(vectors.insert_slice, EVEN_VECTOR),
    "vector.bitcast": Construct(vectors.bitcast, vectors_of("i8", "i16", "i32", "i64", "f32")),
    "vector.fma": Construct(vectors.fma, vectors_of("f32", "f64", "f16", "bf16")),
    "vector.reduction": Construct(
        vectors.reduction,
        of_kind(VECTOR),
        (*KINDS, "add accumulating", "mul accumulating", "maxsi accumulating"),
    ),
    "vector.create_mask": Construct(vectors.mask, vectors_of("i1")),
    "vector.constant_mask": Construct(vectors.mask, vectors_of("i1")),
    "vector.step": Construct(vectors.step, vectors_of("index")),
    **{
        f"vector.{name}": Construct(vectors.load, MEMORY_VECTOR)
        for name in ("load", "maskedload", "transfer_read")
    },
    **{
        f"vector.{name}": Construct(vectors.store, MEMORY_VECTOR)
        for name in ("store", "maskedstore", "transfer_write")
    },
}


def others_of(name: str, type_: Type, elements: tuple[str, ...]) -> list[str]:
    """The second element types that a construct takes with this first type."""
    if name != "vector.bitcast":
        return [""]
    fitting = (e for e in elements if e != type_.element and vectors.bitcast_lanes(type_, e) in LANES)
    return [element for element in fitting if CONSTRUCTS[name].accepts(type_.of(element), "")]


@lru_cache(maxsize=64)  # a run asks for ever new sets of types
def features_on(elements: tuple[str, ...], lanes: int) -> tuple[Feature, ...]:
    """All features on these element types, as scalars if `lanes` is 0."""
    shape = (lanes,) if lanes else ()

    def each() -> Iterator[Feature]:
        for name, spec in ELEMENTWISE.items():
            if lanes and not spec.form.vectors:
                continue
            letters = spec.form.operands + spec.form.results
            for operands, results in spec.form.signatures(elements):
                bound = dict(zip(letters, operands + results))
                for mode in modes_of(spec):
                    yield Feature(name, mode, Type(bound["T"], shape), bound.get("U", ""))
        for name, construct in CONSTRUCTS.items():
            for type_ in (Type(element, shape) for element in elements):
                for mode in construct.modes:
                    if construct.accepts(type_, mode):
                        yield from (
                            Feature(name, mode, type_, other) for other in others_of(name, type_, elements)
                        )

    return tuple(each())


def draw_feature(b: Builder, feature: Feature) -> None:
    b.note(feature)
    (CONSTRUCTS[feature.op].draw if feature.op in CONSTRUCTS else elementwise)(b, feature)
    b.subject = None
