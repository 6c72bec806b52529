"""The calling convention that MLIR's LLVM lowerings give a kernel."""

from typing import Literal

from ..model import Binary
from ..runtime import Call

Kind = Literal["pointer", "scalar", "index"]


def flatten(binary: Binary, call: Call) -> list[tuple[Kind, int]]:
    """A pointer or a scalar comes with its position in the arena, and an index with its value."""
    arguments: list[tuple[Kind, int]] = []
    for param, start in zip(call.program.params, call.starts, strict=True):
        arguments.append(("pointer" if param.memref else "scalar", start))
        if param.memref and not binary.bare_pointers:
            arguments.append(("pointer", start))
            arguments.extend([("index", number) for number in (param.offset, *param.shape, *param.strides)])
    return arguments
