"""What SPIR-V's lane-wise instructions compute under Vulkan's rules.

A row gives how its operands are read, how its result is written, and the function between. The letters are
u (unsigned), s (signed), f (float), b (bool) and n (a shift count). A function returns None where the
specification leaves the result undefined.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Rule(NamedTuple):
    operands: str
    result: str
    function: Callable[..., Any]


def _same(value: Any) -> Any:
    return value


def _signed_quotient(a: int, b: int) -> int | None:
    return None if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _remainder(a: int, b: int) -> int | None:
    return a % b if a >= 0 and b > 0 else None  # Vulkan defines none for a negative operand


def _float_comparison(compare: Callable[[Any, Any], Any], if_nan: bool) -> Rule:
    return Rule("ff", "b", lambda a, b: if_nan if np.isnan(a) or np.isnan(b) else compare(a, b))


def _unless_nan(function: Callable[[Any, Any], Any]) -> Rule:
    return Rule("ff", "f", lambda a, b: None if np.isnan(a) or np.isnan(b) else function(a, b))


def _unless_by_zero(function: Callable[[Any, Any], Any]) -> Rule:
    return Rule("ff", "f", lambda a, b: None if b == 0 else function(a, b))


def _truncate(value: Any) -> int | None:
    return int(value) if np.isfinite(value) else None


_ORDERS = (operator.gt, operator.ge, operator.lt, operator.le)
_FLOAT_ORDERS = (operator.eq, operator.ne, operator.lt, operator.gt, operator.le, operator.ge)

CORE: dict[int, Rule] = {
    109: Rule("f", "u", _truncate),  # ConvertFToU
    110: Rule("f", "s", _truncate),  # ConvertFToS
    111: Rule("s", "f", float),  # ConvertSToF
    112: Rule("u", "f", float),  # ConvertUToF
    113: Rule("u", "u", _same),  # UConvert
    114: Rule("s", "s", _same),  # SConvert
    115: Rule("f", "f", _same),  # FConvert
    126: Rule("s", "s", operator.neg),
    127: Rule("f", "f", operator.neg),
    128: Rule("uu", "u", operator.add),
    129: Rule("ff", "f", operator.add),
    130: Rule("uu", "u", operator.sub),
    131: Rule("ff", "f", operator.sub),
    132: Rule("uu", "u", operator.mul),
    133: Rule("ff", "f", operator.mul),
    134: Rule("uu", "u", lambda a, b: a // b if b else None),  # UDiv
    135: Rule("ss", "s", _signed_quotient),
    136: Rule("ff", "f", operator.truediv),
    137: Rule("uu", "u", _remainder),  # UMod
    138: Rule("ss", "s", _remainder),  # SRem
    139: Rule("ss", "s", _remainder),  # SMod
    140: _unless_by_zero(np.fmod),  # FRem
    141: _unless_by_zero(np.mod),  # FMod
    142: Rule("ff", "f", operator.mul),  # VectorTimesScalar
    156: Rule("f", "b", np.isnan),
    157: Rule("f", "b", np.isinf),
    164: Rule("bb", "b", operator.eq),
    165: Rule("bb", "b", operator.ne),
    166: Rule("bb", "b", operator.or_),
    167: Rule("bb", "b", operator.and_),
    168: Rule("b", "b", operator.not_),
    170: Rule("uu", "b", operator.eq),
    171: Rule("uu", "b", operator.ne),
    # UGreaterThan, SGreaterThan, … SLessThanEqual
    **{172 + n: Rule("us"[n % 2] * 2, "b", _ORDERS[n // 2]) for n in range(8)},
    # FOrdEqual, FUnordEqual, … FUnordGreaterThanEqual
    **{180 + n: _float_comparison(_FLOAT_ORDERS[n // 2], if_nan=n % 2 == 1) for n in range(12)},
    194: Rule("un", "u", operator.rshift),
    195: Rule("sn", "s", operator.rshift),
    196: Rule("un", "u", operator.lshift),
    197: Rule("uu", "u", operator.or_),
    198: Rule("uu", "u", operator.xor),
    199: Rule("uu", "u", operator.and_),
    200: Rule("u", "u", operator.invert),
    205: Rule("u", "u", int.bit_count),
}

# IAddCarry, UMulExtended, SMulExtended: the result is the low and high half of this.
WIDENING: dict[int, Rule] = {
    149: Rule("uu", "u", operator.add),
    151: Rule("uu", "u", operator.mul),
    152: Rule("ss", "s", operator.mul),
}

_UNARY_GLSL = {
    **{1: np.rint, 2: np.rint, 3: np.trunc, 4: np.abs, 6: np.sign, 8: np.floor, 9: np.ceil},
    **dict(enumerate((np.sin, np.cos, np.tan, np.arcsin, np.arccos, np.arctan), 13)),
    **dict(enumerate((np.sinh, np.cosh, np.tanh, np.arcsinh, np.arccosh, np.arctanh), 19)),
    **dict(enumerate((np.exp, np.log, np.exp2, np.log2, np.sqrt, lambda x: 1 / np.sqrt(x)), 27)),
}

GLSL: dict[int, Rule] = {
    **{number: Rule("f", "f", function) for number, function in _UNARY_GLSL.items()},
    5: Rule("s", "s", abs),
    7: Rule("s", "s", lambda a: (a > 0) - (a < 0)),  # SSign
    25: Rule("ff", "f", lambda y, x: None if y == x == 0 else np.arctan2(y, x)),
    26: Rule("ff", "f", lambda x, y: None if x < 0 or (x == 0 and y <= 0) else np.power(x, y)),
    37: _unless_nan(min),
    38: Rule("uu", "u", min),
    39: Rule("ss", "s", min),
    40: _unless_nan(max),
    41: Rule("uu", "u", max),
    42: Rule("ss", "s", max),
    43: Rule("fff", "f", lambda x, low, high: np.clip(x, low, high) if low <= high and x == x else None),
    44: Rule("uuu", "u", lambda x, low, high: min(max(x, low), high) if low <= high else None),
    45: Rule("sss", "s", lambda x, low, high: min(max(x, low), high) if low <= high else None),
    50: Rule("fff", "f", lambda a, b, c: a * b + c),  # Fma, which need not be fused
    73: Rule("u", "s", lambda a: (a & -a).bit_length() - 1),  # FindILsb
    74: Rule("s", "s", lambda a: max(a, ~a).bit_length() - 1),  # FindSMsb
    75: Rule("u", "s", lambda a: a.bit_length() - 1),  # FindUMsb
    79: Rule("ff", "f", np.fmin),  # NMin
    80: Rule("ff", "f", np.fmax),  # NMax
}

# Each atomic is the rule that gives the new contents from the old and the operand.
ATOMIC: dict[int, Rule] = {
    229: Rule("uu", "u", lambda _, new: new),  # AtomicExchange
    **{234: CORE[128], 235: CORE[130], 236: GLSL[39], 237: GLSL[38], 238: GLSL[42], 239: GLSL[41]},
    **{240: CORE[199], 241: CORE[197], 242: CORE[198], 6035: CORE[129]},
}
