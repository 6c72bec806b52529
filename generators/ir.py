"""A small SSA form of one `gpu.func`. Ops carry MLIR's names, and operands come in MLIR's order."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .types import AnyType, MemRef, Type

Triple = tuple[int, int, int]


class Value:
    """Defined once, by an op or as a block's argument. Compared by identity."""

    __slots__ = ("any_type",)

    def __init__(self, any_type: AnyType) -> None:
        self.any_type = any_type

    @property
    def type(self) -> Type:
        assert isinstance(self.any_type, Type), self.any_type
        return self.any_type

    @property
    def memref(self) -> MemRef:
        assert isinstance(self.any_type, MemRef), self.any_type
        return self.any_type


@dataclass(eq=False, slots=True)
class Op:
    """`attrs` holds only strings, ints, bools, None and tuples of those. See catalogue/structure.py."""

    name: str
    operands: list[Value] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)
    attrs: dict[str, Any] = field(default_factory=dict)
    regions: list["Block"] = field(default_factory=list)
    line: int = 0  # in the user's file; 0 for a generated op

    @property
    def result(self) -> Value:
        return self.results[0]


@dataclass(eq=False, slots=True)
class Block:
    """The only block of a region. Its last op is the terminator."""

    args: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)

    def walk(self) -> Iterator[Op]:
        """Every op in program order, each before those nested in it."""
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()


@dataclass(eq=False, slots=True)
class Kernel:
    body: Block
    grid: Triple
    block: Triple
    workgroup: list[Value] = field(default_factory=list)  # attributions
    private: list[Value] = field(default_factory=list)
    functions: dict[str, Block] = field(default_factory=dict)  # the `func.func`s that it calls
    name: str = "kernel"
    target_env: str | None = None
    preamble: str = ""  # other symbols of a user's module that the kernel refers to, as MLIR text

    @property
    def args(self) -> list[Value]:
        return self.body.args

    def walk(self) -> Iterator[Op]:
        yield from self.body.walk()
        for function in self.functions.values():
            yield from function.walk()

    def producers(self) -> dict[Value, Op]:
        return {result: op for op in self.walk() for result in op.results}

    def clone(self, mapping: dict[Any, Any] | None = None) -> "Kernel":
        """A deep copy. `mapping` receives the copy of each value and op."""
        copies = {} if mapping is None else mapping

        def define(values: list[Value]) -> list[Value]:
            return [copies.setdefault(value, Value(value.any_type)) for value in values]

        def copy(block: Block) -> Block:
            args = define(block.args)
            for op in block.ops:
                operands = [copies[value] for value in op.operands]
                regions = [copy(region) for region in op.regions]
                copies[op] = Op(op.name, operands, define(op.results), dict(op.attrs), regions, op.line)
            return Block(args, [copies[op] for op in block.ops])

        workgroup, private = define(self.workgroup), define(self.private)
        functions = {name: copy(block) for name, block in self.functions.items()}
        return Kernel(
            copy(self.body),
            self.grid,
            self.block,
            workgroup,
            private,
            functions,
            self.name,
            self.target_env,
            self.preamble,
        )
