"""Kernels as MLIR text, one op to a line."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from string import Formatter

import numpy as np

from .catalogue import ELEMENTWISE, SYNTAX
from .catalogue.spec import FASTMATH, OVERFLOW
from .ir import Block, Kernel, Op, Value
from .types import Type, dtype_of


def print_kernel(kernel: Kernel, name: str | None = None) -> str:
    """The inside of a `gpu.module`. With `name`, the kernel is renamed and its functions get that prefix."""
    return Printer(f"{name}_" if name else "").kernel(kernel, name or kernel.name)


def print_module(kernel: Kernel) -> str:
    """A file that `gpudiff check` and `mlir-opt` read."""
    module = f"gpu.module @kernels {{\n{indent(print_kernel(kernel))}\n}}"
    if kernel.target_env:
        attributes = f"gpu.container_module, spirv.target_env = {kernel.target_env}"
        module = f"module attributes {{{attributes}}} {{\n{indent(module)}\n}}"
    return module + "\n"


def print_op(kernel: Kernel, op: Op) -> str:
    """The first line of one op, with the value names that it has in the printed kernel."""
    printer = Printer("")
    printer.kernel(kernel, kernel.name)
    return printer.op(op).partition("\n")[0]


def indent(text: str) -> str:
    return "  " + text.replace("\n", "\n  ")


def types_of(values: Iterable[Value]) -> str:
    return ", ".join([str(value.any_type) for value in values])


@lru_cache(maxsize=4096)
def scalar_literal(element: str, value: int) -> str:
    if element == "i1":
        return "true" if value else "false"
    if not Type(element).is_float:
        return str(value)
    dtype = dtype_of(element)
    with np.errstate(invalid="ignore"):
        number = float(np.array(value, f"u{dtype.itemsize}").view(dtype))
    if not math.isfinite(number):
        return f"0x{value:0{2 * dtype.itemsize}X}"
    digits, e, exponent = repr(number).partition("e")
    return (digits if "." in digits else digits + ".0") + e + exponent


def literal(op: Op) -> str:
    type_ = op.result.type
    lanes = [scalar_literal(type_.element, value) for value in op.attrs["value"]]
    if not type_.shape:
        return {"true": "1", "false": "0"}.get(lanes[0], lanes[0])
    if len(lanes) == 1:
        return f"dense<{lanes[0]}>"
    for size in reversed(type_.shape):
        lanes = [f"[{', '.join(lanes[start : start + size])}]" for start in range(0, len(lanes), size)]
    return f"dense<{lanes[0]}>"


def flags(op: Op) -> str:
    names = op.attrs.get("flags")
    if not names:
        return ""
    keyword = "overflow" if names[0] in OVERFLOW else "fastmath"
    return f" {keyword}<{'fast' if len(names) == len(FASTMATH) else ','.join(names)}>"


def transfer(op: Op) -> str:
    reads = bool(op.results)
    vector = (op.result if reads else op.operands[0]).type
    text = f"in_bounds = [{', '.join(['true'] * len(vector.shape))}]"
    if op.attrs.get("transpose"):
        dims = [f"d{axis}" for axis in range(len(op.operands[0 if reads else 1].memref.shape))]
        text += f", permutation_map = affine_map<({', '.join(dims)}) -> ({dims[-1]}, {dims[-2]})>"
    return f"{{{text}}}"


def leading(op: Op) -> str:
    return f"{{leadDimension = {op.attrs['lead']} : index{', transpose' * bool(op.attrs.get('transpose'))}}}"


class Printer:
    """Names values in order of definition, and fills in the syntax templates."""

    def __init__(self, symbol_prefix: str) -> None:
        self.symbol_prefix = symbol_prefix
        self.names: dict[Value, str] = {}

    def define(self, values: Iterable[Value], stem: str = "") -> None:
        for value in values:
            self.names.setdefault(value, f"%{stem}{len(self.names)}")

    def uses(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self.names.__getitem__, values))

    def typed(self, values: Sequence[Value]) -> str:
        return f"{self.uses(values)} : {types_of(values)}" if values else ""

    def parameters(self, values: Sequence[Value]) -> str:
        self.define(values, "arg")
        return ", ".join([f"{self.names[value]}: {value.any_type}" for value in values])

    def bound(self, args: Sequence[Value], values: Sequence[Value]) -> str:
        return ", ".join(f"{self.names[arg]} = {self.names[value]}" for arg, value in zip(args, values))

    def mixed(self, op: Op, keys: Sequence[str]) -> list[str]:
        """Lists of static numbers, in which each None takes the next of the op's trailing operands."""
        dynamic = sum(op.attrs[key].count(None) for key in keys)
        operands = iter(op.operands[len(op.operands) - dynamic :])
        return [
            ", ".join(self.names[next(operands)] if item is None else str(item) for item in op.attrs[key])
            for key in keys
        ]

    def region(self, block: Block, labelled: bool = False) -> str:
        label = f"^bb0({self.parameters(block.args)}):\n" if labelled and block.args else ""
        body = "\n".join([self.op(op) for op in block.ops])
        return f"{{\n{label}{indent(body)}\n}}" if block.ops else "{}"

    def op(self, op: Op) -> str:
        self.define(op.results)
        for region in op.regions:
            self.define(region.args, "arg")
        if "verbatim" in op.attrs:
            text = self.generic(op)
        else:
            text = "".join([plain + field(self, op) for plain, field in template_of(op.name)]).rstrip()
        return f"{self.uses(op.results)} = {text}" if op.results else text

    def generic(self, op: Op) -> str:
        properties, attributes = op.attrs["verbatim"]
        regions = ", ".join(self.region(region, labelled=True) for region in op.regions)
        parts = [f'"{op.name}"({self.uses(op.operands)})', properties, regions and f"({regions})", attributes]
        return f"{' '.join(filter(None, parts))} : ({types_of(op.operands)}) -> ({types_of(op.results)})"

    def kernel(self, kernel: Kernel, name: str) -> str:
        head = f"gpu.func @{name}({self.parameters(kernel.args)})"
        for keyword, buffers in (("workgroup", kernel.workgroup), ("private", kernel.private)):
            if buffers:
                head += f" {keyword}({self.parameters(buffers)})"
        block, grid = (", ".join(map(str, sizes)) for sizes in (kernel.block, kernel.grid))
        launch = f"known_block_size = array<i32: {block}>, known_grid_size = array<i32: {grid}>"
        parts = [kernel.preamble, f"{head} kernel attributes {{{launch}}} {self.region(kernel.body)}"]
        for symbol, body in kernel.functions.items():
            signature = f"({self.parameters(body.args)}) -> ({types_of(body.ops[-1].operands)})"
            parts.append(f"func.func @{self.symbol_prefix}{symbol}{signature} {self.region(body)}")
        return "\n".join(filter(None, parts))


Field = Callable[[Printer, Op], str]


def carried(printer: Printer, op: Op) -> str:
    pairs = printer.bound(op.regions[0].args[1:], op.operands[3:])
    return f" iter_args({pairs}) -> ({types_of(op.results)})" if op.results else ""


def masked(printer: Printer, op: Op) -> str:
    base, *indices, mask, value = op.operands
    access = f"{printer.names[base]}[{printer.uses(indices)}], {printer.uses((mask, value))}"
    return f"{access} : {types_of((base, mask, value))}"


FIELDS: dict[str, Field] = {
    **{str(n): lambda p, op, n=n: p.names[op.operands[n]] for n in range(3)},
    **{f"t{n}": lambda p, op, n=n: str(op.operands[n].any_type) for n in range(3)},
    **{f"r{n}": lambda p, op, n=n: str(op.results[n].any_type) for n in range(2)},
    **{f"from{n}": lambda p, op, n=n: p.uses(op.operands[n:]) for n in (1, 2)},
    **{key: lambda p, op, key=key: str(list(op.attrs[key])) for key in ("offsets", "sizes", "mask")},
    "all": lambda p, op: p.uses(op.operands),
    "inner": lambda p, op: p.uses(op.operands[1:-1]),
    "last": lambda p, op: p.names[op.operands[-1]],
    "types": lambda p, op: types_of(op.operands),
    "results": lambda p, op: types_of(op.results),
    "returned": lambda p, op: p.typed(op.operands),
    "forwarded": lambda p, op: " " + p.typed(op.operands[1:]),
    "literal": lambda p, op: literal(op),
    "boolean": lambda p, op: scalar_literal("i1", op.attrs["value"][0]),
    "flags": lambda p, op: flags(op),
    "rounding": lambda p, op: f" {op.attrs['rounding']}" if "rounding" in op.attrs else "",
    "uniform": lambda p, op: " uniform" if op.attrs.get("uniform") else "",
    "selector": lambda p, op: f"{op.operands[0].type}, " if op.operands[0].type.shape else "",
    "symbol": lambda p, op: p.symbol_prefix + op.attrs["callee"],
    "lane": lambda p, op: p.mixed(op, ["position"])[0],
    "window": lambda p, op: " ".join(f"[{part}]" for part in p.mixed(op, ["offsets", "sizes", "strides"])),
    "leading": lambda p, op: leading(op),
    "transfer": lambda p, op: transfer(op),
    "masked": masked,
    "arrow": lambda p, op: f" -> ({types_of(op.results)})" if op.results else "",
    "then": lambda p, op: " else ".join([p.region(region) for region in op.regions]),
    "induction": lambda p, op: p.names[op.regions[0].args[0]],
    "carried": carried,
    "counter": lambda p, op: "" if op.operands[0].type.element == "index" else f" : {op.operands[0].type}",
    "initial": lambda p, op: p.bound(op.regions[0].args, op.operands),
    "region0": lambda p, op: p.region(op.regions[0]),
    "labelled1": lambda p, op: p.region(op.regions[1], labelled=True),
    "": lambda p, op: "",
}


@cache
def template_of(name: str) -> list[tuple[str, Field]]:
    syntax = ELEMENTWISE[name].form.syntax if name in ELEMENTWISE else SYNTAX[name]
    return [
        (plain, FIELDS.get(key or "") or (lambda p, op, key=key or "": str(op.attrs[key])))
        for plain, key, _, _ in Formatter().parse(f"{name} {syntax}")
    ]
