"""What each target promises of each float op. Ops go by their name without the dialect.

The sources are the precision tables of the Vulkan specification's SPIR-V appendix, of the OpenCL SPIR-V
environment (full profile), and of the CUDA programming guide together with the PTX ISA.
"""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

from ...backends.model import Target
from ...generators.types import FLOAT_DTYPES, WIDTHS


@dataclass(frozen=True)
class Rounded:
    text: str


@dataclass(frozen=True)
class Within:
    """A distance from the exact result. `x` is the op's last operand."""

    ulps: float = 0
    per_unit: float = 0  # more ULP for each unit of |x|
    absolute: float = 0  # replaces the ULP while x is in `near`
    near: tuple[float, float] = (-math.inf, math.inf)
    domain: tuple[float, float] | None = None  # of |x|, if it is finite and not 0; no bound outside
    special_cases: bool = True  # those of C99's Annex F are exact
    underflows: bool = False  # a subnormal result may be lost on any device

    @property
    def text(self) -> str:
        growth = f" + {self.per_unit:g}|x|" if self.per_unit else ""
        text = f"within {self.ulps:g}{growth} ULP of the exact result"
        if self.absolute:
            absolute = f"absolute error at most 2^{math.log2(self.absolute):.4g}"
            text = (
                f"{absolute} on [{self.near[0]:g}, {self.near[1]:g}], else {text}" if self.ulps else absolute
            )
        if self.domain:
            text += f" for magnitudes from {self.domain[0]:g} to {self.domain[1]:g}"
        return text + (", and exact in C99's special cases" if self.special_cases else "")


@dataclass(frozen=True)
class Inherited:
    """No further from the exact result than the formula can stray, each step taking its own tolerance."""

    formula: str  # over the operands x, y and z, and the `exact` result

    @property
    def text(self) -> str:
        return f"as accurate as {self.formula}"


Rule = Rounded | Within | Inherited
Cell = Rule | float  # a number is that many ULP

EXACT = Rounded("exact")
NEAREST = Rounded("correctly rounded, ties to even")
EITHER = Rounded("correctly rounded, to either neighbour")
UNBOUNDED = Rounded("no bound")

ROUNDED_OPS = "addf subf mulf truncf sitofp uitofp fma"
Table = dict[str, tuple[Cell | None, Cell | None, Cell | None]]
COLUMNS = ("f16", "f32", "f64")


def rows(names: str, f16: Cell | None, f32: Cell | None, f64: Cell | None) -> Table:
    return dict.fromkeys(names.split(), (f16, f32, f64))


def inherited(name: str, formula: str, f64: bool = False) -> Table:
    return rows(name, Inherited(formula), Inherited(formula), Inherited(formula) if f64 else None)


def loose(ulps: float = 0, **more: object) -> Within:
    """A bound that also holds at the special cases, in place of exactness."""
    return replace(Within(ulps, special_cases=False), **more)


EXACT_OPS = rows(
    "negf absf copysign maximumf minimumf maxnumf minnumf clampf extf floor ceil trunc round roundeven remf "
    "cmpf isnan isinf isfinite isnormal fptosi fptoui bitcast select",
    *[EXACT] * 3,
)
IEEE = EXACT_OPS | rows(ROUNDED_OPS, NEAREST, NEAREST, NEAREST)

OPENCL: Table = {
    **IEEE,
    **rows("divf", 1, 2.5, NEAREST),
    **rows("sqrt", 1.5, 3, NEAREST),
    **rows("rsqrt", 1, 2, 2),
    **rows("cbrt log1p", 2, 2, 2),
    **rows("exp exp2 expm1 log log2 log10", 2, 3, 3),
    **rows("sin cos asin acos sinh cosh asinh acosh", 2, 4, 4),
    **rows("tan", 2.5, 5, 5),
    **rows("atan tanh atanh", 2, 5, 5),
    **rows("atan2", 2, 6, 6),
    **rows("powf fpowi erf erfc", 4, 16, 16),
}

# CUDA counts from the correctly rounded result, which is half an ULP more than from the exact one.
# It has no figure for fpowi, which libdevice computes by repeated multiplication and one division.
REPEATED_PRODUCT = Within(16, per_unit=1, domain=(0, 2**20), underflows=True)
CUDA: Table = {
    **IEEE,
    **rows("divf", NEAREST, NEAREST, NEAREST),
    **rows("sqrt", None, 1.5, NEAREST),
    **rows("cbrt expm1 log log2 log1p", None, 1.5, 1.5),
    **rows("rsqrt exp exp2 log10 cosh tanh", None, 2.5, 1.5),
    **rows("sin cos asin acos atan erf", None, 2.5, 2.5),
    **rows("atan2 sinh atanh", None, 3.5, 2.5),
    **rows("asinh", None, 3.5, 3.5),
    **rows("powf tan", None, 4.5, 2.5),
    **rows("acosh", None, 4.5, 3.5),
    **rows("erfc", None, 4.5, 5.5),
    **rows("fpowi", None, REPEATED_PRODUCT, REPEATED_PRODUCT),
}

AROUND_ONE = (0.5, 2.0)
# f32 under `afn`: the wider of the guide's figure for the intrinsic and PTX's for the instruction behind it.
CUDA_APPROXIMATE: dict[str, Rule] = {
    "divf": Within(2.5, domain=(2.0**-126, 2.0**126)),
    "exp": loose(2.5, per_unit=1.173),
    "log": loose(5, absolute=2**-21.41, near=AROUND_ONE),
    "log2": loose(4, absolute=2**-22, near=AROUND_ONE),
    "log10": loose(5, absolute=2**-23, near=AROUND_ONE),
    "sin": loose(absolute=2**-20.5, domain=(0, 2 * math.pi)),
    "cos": loose(absolute=2**-20.5, domain=(0, 2 * math.pi)),
    "tan": Inherited("sin(x) * (1 / cos(x))"),
    "powf": Inherited("exp2(y * log2(x))"),
}

HALF_TURN = (0, math.pi)
SINGLE_DIVISION = Within(2.5, domain=(2.0**-126, 2.0**126))
VULKAN: Table = {
    **IEEE,
    **rows(ROUNDED_OPS, EITHER, EITHER, EITHER),
    **rows("divf", Within(2.5, domain=(2.0**-14, 2.0**14)), SINGLE_DIVISION, SINGLE_DIVISION),
    **rows("rsqrt", loose(2), loose(2), loose(2)),
    **rows("exp exp2", loose(1, per_unit=2), loose(3, per_unit=2), None),
    **rows("log log2", *(loose(3, absolute=2**-n, near=AROUND_ONE) for n in (7, 21)), f64=None),
    **rows("sin cos", *(loose(absolute=2**-n, domain=HALF_TURN) for n in (7, 11)), f64=None),
    **rows("atan atan2", loose(5), loose(4096), None),
    **inherited("fma", "x * y + z", f64=True),
    **inherited("remf", "x - y * trunc(x / y)", f64=True),
    **inherited("sqrt", "1 / rsqrt(x)", f64=True),
    **inherited("powf", "copysign(exp2(y * log2(absf(x))), exact)"),
    **inherited("tan", "sin(x) / cos(x)"),
    **inherited("asin", "atan2(x, sqrt(1 - x * x))"),
    **inherited("acos", "atan2(sqrt(1 - x * x), x)"),
    **inherited("sinh", "(exp(x) - exp(-x)) * 0.5"),
    **inherited("cosh", "(exp(x) + exp(-x)) * 0.5"),
    **inherited("tanh", "(exp(x) - exp(-x)) / (exp(x) + exp(-x))"),
    **inherited("asinh", "log(x + sqrt(x * x + 1))"),
    **inherited("acosh", "log(x + sqrt(x * x - 1))"),
    **inherited("atanh", "log((1 + x) / (1 - x)) * 0.5"),
}

# The ops that SignedZeroInfNanPreserve covers, or that are made of such instructions and integer ones alone.
PRESERVED = {
    "addf", "subf", "mulf", "divf", "negf", "extf", "truncf", "cmpf", "isnan", "isinf", "isfinite",
    "copysign", "bitcast", "select", "load", "store",
}  # fmt: skip


class Specification(NamedTuple):
    name: str
    table: Table
    approximate: dict[str, Rule] | None  # f32 rules that `afn` replaces; None if it lifts every bound
    strict: bool  # NaN, infinity, the sign of zero and rounding to nearest need no execution mode
    counts_steps: bool = False  # its ULP are floats counted from the rounded result, whatever their gaps


SPECIFICATIONS = {
    "vulkan": Specification("Vulkan", VULKAN, {}, strict=False),
    "opencl": Specification("OpenCL", OPENCL, None, strict=True),
    "nvvm": Specification("CUDA", CUDA, CUDA_APPROXIMATE, strict=True, counts_steps=True),
}


class Row(NamedTuple):
    """A rule, the format in which it measures, and where it comes from."""

    rule: Rule
    measured_in: str
    source: str

    @property
    def approximate(self) -> bool:
        return not isinstance(self.rule, Rounded)


@dataclass(frozen=True)
class Semantics:
    """All that the meaning of a kernel takes from a device and a pipeline."""

    path: str
    index_width: int = 64
    subgroup_size: int = 32
    flushes: frozenset[str] = frozenset()
    preserves: frozenset[str] = frozenset()
    truncates: frozenset[str] = frozenset()

    @cached_property
    def strict(self) -> bool:
        return SPECIFICATIONS[self.path].strict

    @property
    def counts_steps(self) -> bool:
        return SPECIFICATIONS[self.path].counts_steps

    def width(self, element: str) -> int:
        return self.index_width if element == "index" else WIDTHS[element]

    def ignores_specials(self, name: str, element: str) -> bool:
        """Whether the op may assume that there is no NaN or infinity, and may lose the sign of zero."""
        return not (self.strict or (name in PRESERVED and element in self.preserves))

    def row(self, name: str, element: str, afn: bool = False) -> Row:
        return find_row(self.path, name, element, afn, element in self.truncates)


@cache
def find_row(path: str, name: str, element: str, afn: bool, truncates: bool) -> Row:
    source, table, approximate, strict, _ = SPECIFICATIONS[path]
    column = element if element in COLUMNS else "f32"
    cell = table[name][COLUMNS.index(column)] if name in table else None
    if cell is None and strict:  # computed in f32 and rounded once more
        column, cell = "f32", table[name][COLUMNS.index("f32")]
    if cell is None:
        # The target has no instruction. Of the others, OpenCL gives the loosest bound for each such op.
        return find_row("opencl", name, element, False, False)._replace(source="OpenCL, for want of a row")
    rule = Within(cell) if isinstance(cell, int | float) else cell
    if afn and name not in IEEE:
        if approximate is None:
            rule = UNBOUNDED
        elif name in approximate and element != "f64":
            rule, column, source = approximate[name], "f32", f"{source} under afn"
    if rule is NEAREST and truncates and name in ("addf", "subf", "mulf", "fma"):
        rule = EITHER
    if isinstance(rule, Within) and column == "f64" and not strict:
        column = "f32"  # Vulkan promises only that doubles do no worse than singles
    return Row(rule, element if isinstance(rule, Rounded) else column, source)


@lru_cache(maxsize=64)  # kernels share work only if they have the same object
def semantics_of(target: Target, index_width: int) -> Semantics:
    flushes = target.flushes | ({"bf16"} if "f32" in target.flushes else set())
    if not SPECIFICATIONS[target.path].strict:
        flushes = frozenset(FLOAT_DTYPES)
    return Semantics(
        target.path, index_width, target.subgroup_size, flushes, target.preserves, target.truncates
    )
