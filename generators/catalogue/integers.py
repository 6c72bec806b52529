"""The integer ops of the arith, math and index dialects."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..types import Array
from .spec import (
    INTEGER_1,
    INTEGER_2,
    OVERFLOW,
    Elementwise,
    Form,
    Hazard,
    cast,
    comparison,
    crosses_index,
    is_index,
    is_integer,
    is_sized,
    narrowing,
    uniform,
    widening,
)

Binary = Callable[[int, Array, Array], Array]
NATIVE = {width: np.dtype(f"int{width}") for width in (8, 16, 32, 64)}
MASKS = [np.array(2**width - 1, np.uint64) for width in range(64)]


def wrap(width: int, values: Array) -> Array:
    """The low `width` bits, sign-extended to int64."""
    if width in NATIVE:
        return values.astype(NATIVE[width], copy=False).astype(np.int64, copy=False)
    return (values.astype(np.int64, copy=False) << (64 - width)) >> (64 - width)


def unsigned(width: int, values: Array) -> Array:
    return values.astype(np.uint64) if width == 64 else values.astype(np.uint64) & MASKS[width]


def on_signed(function: Callable[[Array, Array], Array]) -> Binary:
    return lambda _, a, b: function(a, b)


def on_unsigned(function: Callable[[Array, Array], Array]) -> Binary:
    return lambda width, a, b: function(unsigned(width, a), unsigned(width, b))


def ceiling_quotient(a: Array, b: Array) -> Array:
    return a // b + (a % b != 0)


def full_product(width: int, a: Array, b: Array) -> tuple[Array, Array]:
    if width <= 32:
        return a * b, a * b >> width
    high = (a.astype(object) * b.astype(object) >> width) & (2**64 - 1)
    return a * b, high.astype(np.uint64)


def leading_zeros(width: int, a: Array) -> Array:
    smeared = unsigned(width, a)
    for step in (1, 2, 4, 8, 16, 32):
        smeared |= smeared >> np.uint64(step)
    return width - np.bitwise_count(smeared).astype(np.int64)


ZERO_DIVISOR = Hazard("division by zero", lambda _, a, b: b == 0, "divisor", True)
SIGNED_DIVISION = Hazard(
    "division by zero, or of the minimum by -1",
    lambda width, a, b: (b == 0) | ((b == -1) & (a == -(2 ** (width - 1)))),
    "signed divisor",
    True,
)
LONG_SHIFT = Hazard("shift by the width or more", lambda w, a, b: unsigned(w, b) >= w, "shift count", False)
NEGATIVE_EXPONENT = Hazard("a negative exponent", lambda _, a, b: b < 0, "exponent", False)

ORDERS = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
PREDICATES = (
    {"eq": on_signed(np.equal), "ne": on_signed(np.not_equal)}
    | {f"s{name}": on_signed(order) for name, order in ORDERS.items()}
    | {f"u{name}": on_unsigned(order) for name, order in ORDERS.items()}
)


def binary(name: str, meaning: Binary, hazard: Hazard | None = None) -> Elementwise:
    return Elementwise(f"arith.{name}", INTEGER_2, meaning, hazard=hazard)


ARITH = [
    Elementwise("arith.addi", INTEGER_2, on_signed(np.add), OVERFLOW, inverse="arith.subi"),
    Elementwise("arith.subi", INTEGER_2, on_signed(np.subtract), OVERFLOW, inverse="arith.addi"),
    Elementwise("arith.muli", INTEGER_2, on_signed(np.multiply), OVERFLOW, inverse="arith.divsi"),
    Elementwise(
        "arith.shli", INTEGER_2, on_signed(np.left_shift), OVERFLOW, LONG_SHIFT, inverse="arith.shrsi"
    ),
    binary("shrsi", on_signed(np.right_shift), LONG_SHIFT),
    binary("shrui", on_unsigned(np.right_shift), LONG_SHIFT),
    binary("divsi", lambda _, a, b: (a - np.fmod(a, b)) // b, SIGNED_DIVISION),
    binary("divui", on_unsigned(np.floor_divide), ZERO_DIVISOR),
    binary("ceildivsi", on_signed(ceiling_quotient), SIGNED_DIVISION),
    binary("ceildivui", on_unsigned(ceiling_quotient), ZERO_DIVISOR),
    binary("floordivsi", on_signed(np.floor_divide), SIGNED_DIVISION),
    binary("remsi", on_signed(np.fmod), SIGNED_DIVISION),
    binary("remui", on_unsigned(np.remainder), ZERO_DIVISOR),
    binary("andi", on_signed(np.bitwise_and)),
    binary("ori", on_signed(np.bitwise_or)),
    binary("xori", on_signed(np.bitwise_xor)),
    binary("maxsi", on_signed(np.maximum)),
    binary("minsi", on_signed(np.minimum)),
    binary("maxui", on_unsigned(np.maximum)),
    binary("minui", on_unsigned(np.minimum)),
    Elementwise(
        "arith.addui_extended",
        Form("TT", "TB", lambda t, _: is_sized(t), "{all} : {r0}, {r1}"),
        lambda width, a, b: (a + b, unsigned(width, a + b) < unsigned(width, a)),
    ),
    Elementwise("arith.mulsi_extended", uniform(2, is_sized, "TT"), full_product),
    Elementwise(
        "arith.mului_extended",
        uniform(2, is_sized, "TT"),
        lambda width, a, b: full_product(width, unsigned(width, a), unsigned(width, b)),
    ),
    Elementwise("arith.cmpi", comparison(is_integer), PREDICATES),
    Elementwise("arith.extsi", widening(is_sized), lambda _, a: a),
    Elementwise("arith.extui", widening(is_sized), unsigned),
    Elementwise("arith.trunci", narrowing(is_sized), lambda _, a: a, OVERFLOW),
    Elementwise("arith.index_cast", cast(crosses_index), lambda _, a: a),
    Elementwise("arith.index_castui", cast(crosses_index), unsigned),
]

MATH = [
    Elementwise("math.absi", INTEGER_1, lambda _, a: np.abs(a)),
    Elementwise("math.ctlz", INTEGER_1, leading_zeros),
    Elementwise("math.cttz", INTEGER_1, lambda width, a: np.bitwise_count(unsigned(width, ~a & (a - 1)))),
    Elementwise("math.ctpop", INTEGER_1, lambda width, a: np.bitwise_count(unsigned(width, a))),
    Elementwise("math.ipowi", uniform(2, is_sized), on_unsigned(np.power), hazard=NEGATIVE_EXPONENT),
]

# Each op of the index dialect means what its arith twin means.
INDEX_TWINS = {
    "add": "addi", "sub": "subi", "mul": "muli", "divs": "divsi", "divu": "divui", "ceildivs": "ceildivsi",
    "ceildivu": "ceildivui", "floordivs": "floordivsi", "rems": "remsi", "remu": "remui", "maxs": "maxsi",
    "maxu": "maxui", "mins": "minsi", "minu": "minui", "shl": "shli", "shrs": "shrsi", "shru": "shrui",
    "and": "andi", "or": "ori", "xor": "xori", "cmp": "cmpi", "casts": "index_cast", "castu": "index_castui",
}  # fmt: skip
INDEX_FORMS = {
    "cmp": Form("TT", "B", lambda t, _: is_index(t), "{predicate}({all})", vectors=False),
    "casts": cast(crosses_index, vectors=False),
    "castu": cast(crosses_index, vectors=False),
}
INDEX_2 = Form("TT", "T", lambda t, _: is_index(t), "{all}", vectors=False)
INDEX = [
    replace(spec, name=f"index.{name}", form=INDEX_FORMS.get(name, INDEX_2), flags=(), inverse=None)
    for name, twin in INDEX_TWINS.items()
    for spec in ARITH
    if spec.name == f"arith.{twin}"
]

INTEGER_OPS = ARITH + MATH + INDEX
