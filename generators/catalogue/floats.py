"""The float ops of the arith and math dialects, and those that take any type."""

import ctypes
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..types import WIDTHS, Array
from .spec import (
    FASTMATH,
    FLOAT_1,
    FLOAT_2,
    FLOAT_3,
    Elementwise,
    Form,
    Hazard,
    cast,
    comparison,
    is_float,
    is_index,
    is_sized,
    narrowing,
    uniform,
    widening,
)


def from_c(function: Callable[..., float]) -> Callable[..., Array]:
    """A C library function on doubles that numpy lacks, over arrays."""

    def over_arrays(*operands: Array) -> Array:
        doubles = [operand.astype(np.float64) for operand in operands]
        return np.asarray(np.frompyfunc(function, len(operands), 1)(*doubles), operands[0].dtype)

    return over_arrays


FMA = ctypes.CFUNCTYPE(*[ctypes.c_double] * 4)(("fma", ctypes.CDLL(None)))


def maximum(a: Array, b: Array) -> Array:
    return np.where((a > b) | np.isnan(a) | ((a == b) & np.signbit(b)), a, b)


def maximum_number(a: Array, b: Array) -> Array:
    return np.where((a > b) | np.isnan(b), a, b)


def unordered(a: Array, b: Array) -> Array:
    return np.isnan(a) | np.isnan(b)


RELATIONS = {
    "eq": np.equal, "gt": np.greater, "ge": np.greater_equal, "lt": np.less, "le": np.less_equal,
    "ne": lambda a, b: (a < b) | (a > b),
}  # fmt: skip
PREDICATES = (
    {f"o{name}": relation for name, relation in RELATIONS.items()}
    | {
        f"u{name}": lambda a, b, holds=holds: holds(a, b) | unordered(a, b)
        for name, holds in RELATIONS.items()
    }
    | {"ord": lambda a, b: ~unordered(a, b), "uno": unordered}
    | {"false": lambda a, b: (a < b) & False, "true": lambda a, b: (a < b) | True}
)

# These two take the result's width, then the operand.
OUTSIDE_SIGNED = Hazard(
    "a float that the integer type cannot hold",
    lambda width, x: ~((np.trunc(x) >= -(2.0 ** (width - 1))) & (x < 2.0 ** (width - 1))),
    "signed range",
    True,
)
OUTSIDE_UNSIGNED = Hazard(
    OUTSIDE_SIGNED.description, lambda width, x: ~((x > -1) & (x < 2.0**width)), "unsigned range", True
)
CROSSED_BOUNDS = Hazard("a lower bound above the upper", lambda x, low, high: ~(low <= high), "bounds", False)

CLASSIFY = uniform(1, is_float, "B")
TO_FLOAT = cast(lambda t, u: is_sized(t) and is_float(u))
TO_INTEGER = cast(lambda t, u: is_float(t) and is_sized(u))
ANGLES, UNIT, EXPONENTS, POSITIVE = (-np.pi, np.pi), (-1.0, 1.0), (-10.0, 10.0), (0.0, 16.0)


def flagged(name: str, form: Form, meaning: Any, **more: Any) -> Elementwise:
    return Elementwise(name, form, meaning, FASTMATH, **more)


def power(x: Array, y: Array) -> Array:
    """An infinite base goes by its reciprocal, as glibc's long double pow is wrong at (-inf, -2^63)."""
    infinite = np.isinf(x)
    return np.float_power(np.where(infinite, 1 / x, x), np.where(infinite, -y, y))


def cube_root(x: Array) -> Array:
    """glibc's double cbrt can fall just short of a power of two, where an ULP is only half as wide."""
    return np.cbrt(x.astype(np.longdouble)).astype(x.dtype)


def unary(name: str, meaning: Any, domain: Any = None, inverse: str | None = None) -> Elementwise:
    return flagged(f"math.{name}", FLOAT_1, meaning, domain=domain, inverse=inverse and f"math.{inverse}")


FLOAT_OPS = [
    flagged("arith.addf", FLOAT_2, np.add, inverse="arith.subf"),
    flagged("arith.subf", FLOAT_2, np.subtract, inverse="arith.addf"),
    flagged("arith.mulf", FLOAT_2, np.multiply, inverse="arith.divf"),
    flagged("arith.divf", FLOAT_2, np.divide, inverse="arith.mulf"),
    flagged("arith.remf", FLOAT_2, np.fmod),
    flagged("arith.negf", FLOAT_1, np.negative),
    flagged("arith.maximumf", FLOAT_2, maximum),
    flagged("arith.minimumf", FLOAT_2, lambda a, b: -maximum(-a, -b)),
    flagged("arith.maxnumf", FLOAT_2, maximum_number),
    flagged("arith.minnumf", FLOAT_2, lambda a, b: -maximum_number(-a, -b)),
    flagged("arith.cmpf", comparison(is_float), PREDICATES),
    flagged("arith.extf", widening(is_float), np.positive),
    flagged("arith.truncf", narrowing(is_float), np.positive),
    Elementwise("arith.sitofp", TO_FLOAT, np.positive),
    Elementwise("arith.uitofp", TO_FLOAT, np.positive),
    Elementwise("arith.fptosi", TO_INTEGER, np.trunc, hazard=OUTSIDE_SIGNED),
    Elementwise("arith.fptoui", TO_INTEGER, np.trunc, hazard=OUTSIDE_UNSIGNED),
    Elementwise(
        "arith.bitcast",
        cast(lambda t, u: t != u and WIDTHS[t] == WIDTHS[u] and not is_index(t) and not is_index(u)),
        np.ndarray.view,
    ),
    Elementwise("arith.select", Form("BTT", "T", lambda t, u: True, "{all} : {selector}{r0}"), np.where),
    unary("absf", np.abs),
    unary("ceil", np.ceil),
    unary("floor", np.floor),
    unary("trunc", np.trunc),
    unary("roundeven", np.rint),
    unary("round", lambda x: np.copysign(np.trunc(x) + np.copysign(abs(x - np.trunc(x)) >= 0.5, x), x)),
    unary("sqrt", np.sqrt, POSITIVE),
    unary("rsqrt", lambda x: 1 / np.sqrt(x), POSITIVE),
    unary("cbrt", cube_root),
    unary("exp", np.exp, EXPONENTS, "log"),
    unary("exp2", np.exp2, EXPONENTS, "log2"),
    unary("expm1", np.expm1, UNIT, "log1p"),
    unary("log", np.log, POSITIVE, "exp"),
    unary("log2", np.log2, POSITIVE, "exp2"),
    unary("log10", np.log10, POSITIVE),
    unary("log1p", np.log1p, UNIT, "expm1"),
    unary("sin", np.sin, ANGLES, "asin"),
    unary("cos", np.cos, ANGLES, "acos"),
    unary("tan", np.tan, ANGLES, "atan"),
    unary("asin", np.arcsin, UNIT, "sin"),
    unary("acos", np.arccos, UNIT, "cos"),
    unary("atan", np.arctan, None, "tan"),
    unary("sinh", np.sinh, EXPONENTS, "asinh"),
    unary("cosh", np.cosh, EXPONENTS, "acosh"),
    unary("tanh", np.tanh, EXPONENTS, "atanh"),
    unary("asinh", np.arcsinh, None, "sinh"),
    unary("acosh", np.arccosh, (1.0, 16.0), "cosh"),
    unary("atanh", np.arctanh, UNIT, "tanh"),
    unary("erf", from_c(math.erf), (-4.0, 4.0)),
    unary("erfc", from_c(math.erfc), (-4.0, 10.0)),
    flagged("math.sincos", uniform(1, is_float, "TT"), lambda x: (np.sin(x), np.cos(x)), domain=ANGLES),
    Elementwise("math.isnan", CLASSIFY, np.isnan),
    Elementwise("math.isinf", CLASSIFY, np.isinf),
    Elementwise("math.isfinite", CLASSIFY, np.isfinite),
    Elementwise("math.isnormal", CLASSIFY, lambda x, tiny: np.isfinite(x) & (abs(x) >= tiny)),
    flagged("math.atan2", FLOAT_2, np.arctan2),
    flagged("math.copysign", FLOAT_2, np.copysign),
    flagged("math.powf", FLOAT_2, power, domain=(0.0, 8.0)),
    flagged(
        "math.fpowi",
        Form("TU", "T", lambda t, u: is_float(t) and is_sized(u), "{all}{flags} : {t0}, {t1}"),
        power,
        domain=(-4.0, 4.0),
    ),
    flagged("math.fma", FLOAT_3, from_c(FMA)),
    flagged(
        "math.clampf",
        Form("TTT", "T", lambda t, _: is_float(t), "{0} to [{1}, {2}]{flags} : {t0}"),
        np.clip,
        hazard=CROSSED_BOUNDS,
    ),
]
