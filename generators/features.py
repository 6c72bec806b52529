"""A feature is one op, in one of its modes, at one type: the unit of probing, swarming and steering."""

from functools import lru_cache
from typing import NamedTuple
from zlib import crc32

from .catalogue import ELEMENTWISE
from .ir import Op
from .types import AnyType, Matrix, MemRef, Type

FLOATS = ("f32", "f64", "f16", "bf16")
INTEGERS = ("i32", "i64", "i16", "i8", "i1", "i4", "i7", "i24", "i33")
ELEMENTS = (*INTEGERS, "index", *FLOATS)
LANES = (4, 2, 3, 1, 8, 16)
FLAGGED = "with flags"  # the mode that stands for an op's fastmath or overflow flags
COVERAGE_BITS = 2**20


class Feature(NamedTuple):
    op: str
    mode: str  # a predicate, a combining kind, a layout, ...
    type: Type
    other: str = ""  # the second element type of a cast or of math.fpowi

    @property
    def name(self) -> str:
        return f"{self.op} {self.mode}".rstrip()

    @property
    def types(self) -> str:
        if not self.other:
            return str(self.type)
        form = ELEMENTWISE[self.op].form if self.op in ELEMENTWISE else None
        return f"{self.type}{', ' if form and 'U' in form.operands else ' to '}{self.other}"

    @property
    def elements(self) -> tuple[str, ...]:
        return (self.type.element, self.other) if self.other else (self.type.element,)

    def __str__(self) -> str:
        return f"{self.name} : {self.types}"


def value_type(type_: AnyType) -> Type | None:
    """The scalar or vector that a type is or holds."""
    if isinstance(type_, Matrix):
        return Type(type_.element)
    held = type_.element if isinstance(type_, MemRef) else type_
    return held if isinstance(held, Type) else None


def feature_of(op: Op) -> Feature:
    """Exact for elementwise ops. The generator has modes for other ops that their IR does not show."""
    mode = (
        op.attrs.get("predicate") or op.attrs.get("kind") or op.attrs.get("mode") or op.attrs.get("rounding")
    )
    types = [type_ for value in op.operands + op.results if (type_ := value_type(value.any_type))]
    if op.name in ELEMENTWISE and len(types) == len(op.operands + op.results):
        form = ELEMENTWISE[op.name].form
        letters = dict(zip(form.operands + form.results, types))
        return Feature(op.name, mode or "", letters["T"], letters["U"].element if "U" in letters else "")
    data = [type_ for type_ in types[::-1] if type_.shape] or [t for t in types[::-1] if t.element != "index"]
    return Feature(op.name, mode or "", data[0] if data else Type("index"))


@lru_cache(maxsize=4096)
def coverage_bit(feature: Feature, producer: str) -> int:
    """Where a coverage map keeps the combination of an op, its type and the op that fed it."""
    return crc32(f"{feature.op} {feature.type} {feature.other} {producer}".encode()) % COVERAGE_BITS
