"""A kernel with its inputs, and its form for the backends."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import prod
from typing import TYPE_CHECKING

from ..backends.model import Param, Program
from ..generators.catalogue.structure import PLUMBING
from ..generators.features import value_type
from ..generators.ir import Kernel, Op
from ..generators.printing import print_kernel
from ..generators.types import AnyType, Array, MemRef, Type, dtype_of

if TYPE_CHECKING:
    from ..generators.strategies.kernels import Drawn

PLACEHOLDER = "gpudiff0kernel"
ADDRESSING = ("arith.addi", "arith.muli")


@dataclass(frozen=True, eq=False)
class Case:
    kernel: Kernel
    inputs: list[Array]
    drawn: "Drawn | None" = None  # how to make the inputs again, if they were drawn

    @cached_property
    def _program(self) -> Program:
        kernel = self.kernel
        ops = list(kernel.walk())
        types = {value.any_type for value in kernel.args} | {v.any_type for op in ops for v in op.results}
        return Program(
            PLACEHOLDER,
            print_kernel(kernel, PLACEHOLDER),
            tuple(param_of(value.any_type, array.shape) for value, array in zip(kernel.args, self.inputs)),
            kernel.grid,
            kernel.block,
            frozenset(op.name for op in ops),
            frozenset(held.element for type_ in types if (held := value_type(type_))),
            tuple(byte_size(buffer.memref) for buffer in kernel.workgroup),
            kernel.target_env,
            shareable=not kernel.preamble,
        )

    @property
    def text(self) -> str:
        return self._program.text

    def program(self, name: str) -> Program:
        return replace(self._program, name=name, text=self._program.text.replace(PLACEHOLDER, name))


@lru_cache(maxsize=1024)  # equal ones that are one object are also far quicker to send to a driver
def param_of(type_: AnyType, array_shape: tuple[int, ...]) -> Param:
    held = value_type(type_)
    if held is None:
        return Param(str(type_), memref=False)
    if not isinstance(type_, MemRef):
        return Param(held.element, held.lanes, memref=False)
    shape = array_shape[: len(type_.shape)]
    identity = type_.strides is None and None not in type_.shape
    return Param(held.element, held.lanes, True, shape, *type_.layout(shape), type_.space, identity)


def byte_size(memref: MemRef) -> int:
    item: Type = memref.element
    padded_lanes = 1 << (max(item.lanes, 1) - 1).bit_length()
    return prod(size or 1 for size in memref.shape) * padded_lanes * dtype_of(item.element).itemsize


def computing_ops(kernel: Kernel) -> list[Op]:
    """The ops other than loads, stores, ids, constants and the arithmetic that only forms addresses."""
    ops = list(kernel.walk())
    as_data = {
        value
        for op in ops
        for place, value in enumerate(op.operands)
        if op.name not in ("memref.load", "memref.store", *ADDRESSING)
        or (op.name == "memref.store" and place == 0)
    }
    for op in reversed(ops):
        if op.name in ADDRESSING and (op.result in as_data or op.result.type.element != "index"):
            as_data.update((op.result, *op.operands))
    return [
        op for op in ops if op.name not in PLUMBING and (op.name not in ADDRESSING or op.result in as_data)
    ]
