"""Which conversion pattern must win on NVVM. Rivals often agree on values, so this looks at calls."""

import re
from collections.abc import Iterator

from ..backends.model import Conversion

PLAIN = (
    "acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 floor fma "
    "log log10 log1p log2 round rsqrt sin sinh sqrt tan tanh"
)
STEMS = {f"math.{name}": name for name in PLAIN.split()} | {
    "arith.maxnumf": "fmax",
    "arith.minnumf": "fmin",
    "arith.remf": "fmod",
    "math.absf": "fabs",
    "math.fpowi": "powi",
    "math.powf": "pow",
    "math.roundeven": "rint",
}
# The libdevice function for each op and element type. Narrower floats are computed in f32.
LIBDEVICE = {op: {"f32": f"__nv_{stem}f", "f64": f"__nv_{stem}"} for op, stem in STEMS.items()} | {
    "math.absi": {"i32": "__nv_abs"},
    "math.isfinite": {"f32": "__nv_finitef", "f64": "__nv_isfinited"},
    "math.isinf": {"f32": "__nv_isinff", "f64": "__nv_isinfd"},
    "math.isnan": {"f32": "__nv_isnanf", "f64": "__nv_isnand"},
}
COMPUTED_AS = {"f16": "f32", "bf16": "f32"}
# Ops that only carry values to and from the one that computes.
CARRIERS = re.compile(
    r"llvm\.(mlir\.|extract|insert|fpext|fptrunc|shufflevector|bitcast)|spirv\.Co(nstant|mposite)|builtin\."
)
# What may bear the location of an op that was folded away: those, and what splits a value for a shuffle.
REMAINS = re.compile(rf"{CARRIERS.pattern}|llvm\.(trunc|zext|lshr|shl)$")


def expected_call(conversion: Conversion) -> str | None:
    elements: list[str] = re.findall(r"(?:bf|f|i)\d+|index", conversion.types)
    element, *exponent = elements or [""]
    if conversion.op == "math.fpowi" and exponent != ["i32"]:
        return None
    return LIBDEVICE.get(conversion.op, {}).get(COMPUTED_AS.get(element, element))


def computing_parts(conversion: Conversion) -> list[str]:
    parts = [name for name in conversion.became if not CARRIERS.match(name)]
    return list(dict.fromkeys(parts or conversion.became))


def wrong_patterns(conversions: list[Conversion]) -> Iterator[tuple[Conversion, str, str]]:
    """Each op that did not become its libdevice call, with the expected and the actual lowering."""
    for conversion in conversions:
        expected = conversion.op in LIBDEVICE and expected_call(conversion)
        if not expected or conversion.became == (expected,):
            continue
        parts = computing_parts(conversion)
        folded = all(map(REMAINS.match, parts))
        if folded or conversion.op in parts:  # left unconverted is merely unsupported
            continue
        allowed = {expected}
        if "afn" in conversion.fastmath or "fast" in conversion.fastmath:
            allowed.add(expected.replace("__nv_", "__nv_fast_"))
        calls = {name for name in parts if name.startswith("__nv_")}
        if not calls or not calls <= allowed:
            yield conversion, expected, ", ".join(parts)
