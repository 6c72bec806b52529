"""From an op's properties, as MLIR prints them, to the attributes that catalogue/structure.py describes."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ..catalogue import ELEMENTWISE, SYNTAX
from ..catalogue.spec import FASTMATH, OVERFLOW
from ..catalogue.structure import ATOMIC_KINDS, CONSTANTS, FLOAT_KINDS, ID_OPS, INTEGER_KINDS, MATRIX_KINDS
from ..types import MemRef, Opaque, Type, dtype_of
from .generic import DYNAMIC, Node, integers, keywords, symbols
from .source import RunOpt

Attrs = dict[str, Any]
Properties = dict[str, str]
Reader = Callable[[Node, Properties], Attrs]

# Enums that print as numbers.
PREDICATES = {
    "arith.cmpi": ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"),
    "arith.cmpf": (
        "false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord",
        "ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true",
    ),
}  # fmt: skip
ROUNDINGS = ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")

DEFAULTS = {("nontemporal", "false"), ("cluster_stride", "1 : i32")}  # printed though the user wrote nothing
HINTS = {"alignment", "nontemporal", "upper_bound"}  # for the compiler; results are the same without them

MATMUL = {
    "indexing_maps": "[affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d2, d1)>, "
    "affine_map<(d0, d1, d2) -> (d0, d1)>]",
    "iterator_types": "[#vector.iterator_type<parallel>, #vector.iterator_type<parallel>, "
    "#vector.iterator_type<reduction>]",
    "kind": "#vector.kind<add>",
}


class Inexpressible(Exception):
    """The op is in the catalogue, but not in this form."""


def require(holds: object) -> None:
    if not holds:
        raise Inexpressible


def constant(node: Node) -> tuple[int, ...]:
    type_ = node.results[0].any_type
    literal = node.get("value").partition(" : ")[0]
    if not isinstance(type_, Type) or literal.startswith(("sparse", "dense_resource")):
        raise Inexpressible
    return tuple(_lane(type_, lane) for lane in re.findall(r"[\w.+-]+", literal.removeprefix("dense")))


def _lane(type_: Type, text: str) -> int:
    if text in ("true", "false"):
        return -1 if text == "true" else 0
    if not type_.is_float or text.startswith("0x"):
        return int(text, 0)
    dtype = dtype_of(type_.element)
    return int(np.array(float(text)).astype(dtype).view(f"u{dtype.itemsize}"))


def _mixed(text: str) -> tuple[int | None, ...]:
    return tuple(None if number == DYNAMIC else number for number in integers(text))


def _present(left: Properties, key: str) -> Attrs:
    return {} if left.pop(key, None) is None else {key: True}


def _flags(left: Properties) -> Attrs:
    named = keywords(left.pop("fastmath", "") + left.pop("overflowFlags", ""))
    flags = FASTMATH if "fast" in named else tuple(flag for flag in FASTMATH + OVERFLOW if flag in named)
    return {"flags": flags} if flags else {}


def _elementwise(node: Node, left: Properties) -> Attrs:
    attrs = _flags(left)
    require(set(attrs.get("flags", ())) <= set(ELEMENTWISE[node.name].flags))
    if node.name in PREDICATES:
        attrs["predicate"] = PREDICATES[node.name][integers(left.pop("predicate"))[0]]
    if node.name == "index.cmp":
        attrs["predicate"] = keywords(left.pop("pred"))[0]
    if node.name == "arith.truncf" and "roundingmode" in left:
        attrs["rounding"] = ROUNDINGS[integers(left.pop("roundingmode"))[0]]
    return attrs


def _constant(node: Node, left: Properties) -> Attrs:
    del left["value"]
    return {"value": constant(node)}


def _kind(text: str, *tables: dict[str, str]) -> Attrs:
    kind = "".join(keywords(text))
    require(any(kind in table for table in tables))
    return {"kind": kind}


def _group_reduction(node: Node, left: Properties) -> Attrs:
    return _kind(left.pop("op", ""), INTEGER_KINDS, FLOAT_KINDS) | _present(left, "uniform")


def _matrix_access(node: Node, left: Properties) -> Attrs:
    return {"lead": integers(left.pop("leadDimension"))[0]} | _present(left, "transpose")


def _with_operands(count: int) -> Reader:
    def read(node: Node, left: Properties) -> Attrs:
        require(len(node.operands) == count)
        return {}

    return read


def _numbers(key: str, name: str) -> Reader:
    return lambda node, left: {name: _mixed(left.pop(key))}


def _slice(node: Node, left: Properties) -> Attrs:
    require(integers(left.pop("strides")) == (1,))
    return {key: integers(left.pop(key)) for key in ("offsets", "sizes") if key in left}


def _transfer(node: Node, left: Properties) -> Attrs:
    vector, memory = (node.results[0], node.operands[0]) if node.results else node.operands[:2]
    require(isinstance(memory.any_type, MemRef) and not memory.memref.element.shape)
    rank = len(vector.type.shape)
    masks = integers(node.get("operandSegmentSizes"))[-1]
    require(not masks and left.pop("in_bounds", "").count("true") == rank)
    dims, taken = (re.findall(r"\w+", side) for side in left.pop("permutation_map").split("->"))
    minor = dims[1:][-rank:]
    require(taken == minor or (rank == 2 and taken == minor[::-1]))
    return {} if taken == minor else {"transpose": True}


def _contraction(node: Node, left: Properties) -> Attrs:
    require(all(left.pop(key, text) == text for key, text in MATMUL.items()))
    return {}


# Each reader takes what it understands out of the properties that are left.
READERS: dict[str, Reader] = {
    **dict.fromkeys(SYNTAX, lambda node, left: {}),
    **dict.fromkeys(ELEMENTWISE, _elementwise),
    **dict.fromkeys(CONSTANTS, _constant),
    **dict.fromkeys(ID_OPS, lambda node, left: {"dimension": keywords(left.pop("dimension"))[0]}),
    **dict.fromkeys(("gpu.subgroup_reduce", "gpu.all_reduce"), _group_reduction),
    **dict.fromkeys(("gpu.subgroup_mma_load_matrix", "gpu.subgroup_mma_store_matrix"), _matrix_access),
    **dict.fromkeys(("memref.alloc", "memref.alloca"), _with_operands(0)),
    **dict.fromkeys(("vector.extract", "vector.insert"), _numbers("static_position", "position")),
    **dict.fromkeys(("vector.extract_strided_slice", "vector.insert_strided_slice"), _slice),
    **dict.fromkeys(("vector.transfer_read", "vector.transfer_write"), _transfer),
    "func.call": lambda node, left: {"callee": symbols(left.pop("callee"))[0]},
    "gpu.shuffle": lambda node, left: {"mode": keywords(left.pop("mode"))[0]},
    "gpu.subgroup_mma_elementwise": lambda node, left: _kind(left.pop("opType"), MATRIX_KINDS),
    "memref.subview": lambda node, left: {
        key: _mixed(left.pop(f"static_{key}")) for key in ("offsets", "sizes", "strides")
    },
    "vector.constant_mask": _numbers("mask_dim_sizes", "sizes"),
    "vector.create_mask": _with_operands(1),
    "vector.contract": _contraction,
    "vector.reduction": lambda node, left: _kind(left.pop("kind"), INTEGER_KINDS, FLOAT_KINDS) | _flags(left),
    "vector.shuffle": _numbers("mask", "mask"),
}


class AttributeReader:
    def __init__(self, run_opt: RunOpt) -> None:
        self.run_opt = run_opt
        self.readers = READERS | {"memref.atomic_rmw": self._atomic}

    def read(self, node: Node) -> Attrs:
        left = {key: text for key, text in node.properties.items() if (key, text) not in DEFAULTS}
        left.pop("operandSegmentSizes", None)
        types = [value.any_type for value in node.operands + node.results]
        try:
            require(node.name in self.readers and not any(isinstance(type_, Opaque) for type_ in types))
            attrs = self.readers[node.name](node, left)
            require(left.keys() <= HINTS)
        except Inexpressible:
            return unknown(node)
        return attrs | verbatim(node) if left or node.attributes else attrs

    def _atomic(self, node: Node, left: Properties) -> Attrs:
        kind = self._atomic_kinds.get(left.pop("kind"))
        require(kind)
        return {"kind": kind}

    @cached_property
    def _atomic_kinds(self) -> dict[str, str]:
        """Releases number these differently, so the toolchain is asked."""
        lines = ["func.func @kinds(%f32: f32, %i32: i32, %f32s: memref<f32>, %i32s: memref<i32>) {"]
        for kind in ATOMIC_KINDS:
            t = "f32" if kind.endswith("f") else "i32"
            lines.append(f"memref.atomic_rmw {kind} %{t}, %{t}s[] : ({t}, memref<{t}>) -> {t}")
        printed = self.run_opt(["--mlir-print-op-generic"], "\n".join([*lines, "return }"]))
        return dict(zip(re.findall(r"kind = ([^,}]+)", printed), ATOMIC_KINDS, strict=True))


def verbatim(node: Node) -> Attrs:
    properties, attributes = (
        ", ".join(f"{key} = {text}" if text else key for key, text in entries.items())
        for entries in (node.properties, node.attributes)
    )
    return {"verbatim": (properties and f"<{{{properties}}}>", attributes and f"{{{attributes}}}")}


def unknown(node: Node) -> Attrs:
    return verbatim(node) | {"unknown": True}
