"""MLIR's types, as far as kernels use them. Each prints as MLIR spells it."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

FLOAT_DTYPES = {
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
}
WIDTHS = {"f16": 16, "bf16": 16, "f32": 32, "f64": 64, "index": 64} | {f"i{n}": n for n in range(1, 65)}


@cache
def dtype_of(element: str) -> np.dtype[Any]:
    """How arrays hold an element: integers sign-extended to a whole numpy type, but i1 as 0 or 1."""
    if element in FLOAT_DTYPES:
        return FLOAT_DTYPES[element]
    return np.dtype(f"int{next(bits for bits in (8, 16, 32, 64) if WIDTHS[element] <= bits)}")


class Type(NamedTuple):
    """A scalar, or a vector if it has a shape."""

    element: str
    shape: tuple[int, ...] = ()

    def __str__(self) -> str:
        if not self.shape:
            return self.element
        return f"vector<{'x'.join(map(str, self.shape))}x{self.element}>"

    @property
    def is_float(self) -> bool:
        return self.element in FLOAT_DTYPES

    @property
    def width(self) -> int:
        """In bits. An index counts as 64; a pipeline may give it fewer."""
        return WIDTHS[self.element]

    @property
    def lanes(self) -> int:
        return self.shape[-1] if self.shape else 0

    @property
    def scalar(self) -> "Type":
        return Type(self.element)

    def of(self, element: str) -> "Type":
        return Type(element, self.shape)


class MemRef(NamedTuple):
    """None stands for `?`. Without `strides` the layout is the identity."""

    element: Type
    shape: tuple[int | None, ...]
    strides: tuple[int | None, ...] | None = None
    offset: int | None = 0
    space: str = ""

    def __str__(self) -> str:
        return spell_memref(self)

    def layout(self, shape: tuple[int, ...]) -> tuple[tuple[int, ...], int]:
        """Strides and offset for a buffer of this type. Dynamic ones get the densest row-major values."""
        strides: list[int] = []
        extent = 1
        for size, given in zip(shape[::-1], (self.strides or (None,) * len(shape))[::-1]):
            strides.append(extent if given is None else given)
            extent = max(extent, strides[-1] * size)
        return tuple(strides[::-1]), self.offset or 0


@lru_cache(maxsize=1024)  # every load and store prints one
def spell_memref(memref: MemRef) -> str:
    def spell(size: int | None) -> str:
        return "?" if size is None else str(size)

    parts = ["x".join([*map(spell, memref.shape), str(memref.element)])]
    if memref.strides is not None:
        offset = "" if memref.offset == 0 else f", offset: {spell(memref.offset)}"
        parts.append(f"strided<[{', '.join(map(spell, memref.strides))}]{offset}>")
    if memref.space:
        parts.append(memref.space)
    return f"memref<{', '.join(parts)}>"


class Matrix(NamedTuple):
    """A matrix that a subgroup holds together. Its role is "AOp", "BOp" or "COp"."""

    rows: int
    columns: int
    element: str
    role: str

    def __str__(self) -> str:
        return f'!gpu.mma_matrix<{self.rows}x{self.columns}x{self.element}, "{self.role}">'


class Opaque(NamedTuple):
    """A type in a user's kernel that the reference does not know."""

    text: str

    def __str__(self) -> str:
        return self.text


AnyType = Type | MemRef | Matrix | Opaque

I1, I32, I64, F32, INDEX = map(Type, ("i1", "i32", "i64", "f32", "index"))
