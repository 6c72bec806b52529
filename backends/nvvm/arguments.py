"""The calling convention that MLIR's LLVM lowerings give a kernel."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from ..model import Binary
from ..runtime import Call


class Argument(NamedTuple):
    """For a pointer or a scalar, `number` is a position in the arena. For an index it is the value."""

    kind: Literal["pointer", "scalar", "index"]
    number: int


def flatten(binary: Binary, call: Call) -> Iterator[Argument]:
    for param, start in zip(call.program.params, call.starts, strict=True):
        yield Argument("pointer" if param.memref else "scalar", start)
        if param.memref and not binary.bare_pointers:
            yield Argument("pointer", start)
            yield from (Argument("index", number) for number in (param.offset, *param.shape, *param.strides))
