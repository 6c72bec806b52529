"""Float ops on sets: the exact image, then the target's rule. Rounding and flushing happen here alone."""

import ast
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from ...generators.catalogue import ELEMENTWISE
from ...generators.types import FLOAT_DTYPES, Array
from .accuracy import EITHER, EXACT, UNBOUNDED, Inherited, Row, Semantics, Within
from .formats import FORMATS, Format, ceil, floor
from .images import Meaning, image, narrow_fma, product_error, sum_error
from .pooling import pooled
from .values import Values, any_of, anything, choose, either_zero, flushed, some, unbounded

MEANINGS: dict[str, Any] = {name.partition(".")[2]: spec.meaning for name, spec in ELEMENTWISE.items()}

# Ops through which the sign of a zero operand reaches more than the sign of a zero result.
SEES_ZERO_SIGN = frozenset({"divf", "atan2", "copysign", "powf", "fpowi", "rsqrt"})

# These drop a quiet NaN, but may pass on a signalling one.
DROPS_NAN = frozenset({"maxnumf", "minnumf", "powf", "fpowi"})

QUIET_BITS = {dtype: 1 << (FORMATS[element].precision - 2) for element, dtype in FLOAT_DTYPES.items()}

ORDERING = frozenset({"maximumf", "minimumf", "maxnumf", "minnumf", "clampf"})

# In ULP of the format under judgement. erf and erfc come from the C library's doubles.
REFERENCE_ERROR = 0.01
DOUBLE_REFERENCE_ERROR = {"erf": 1.0, "erfc": 5.0}

OPERATORS = {ast.Add: "addf", ast.Sub: "subf", ast.Mult: "mulf", ast.Div: "divf"}


def meaning_of(name: str, element: str) -> Meaning:
    return narrow_fma if name == "fma" and element != "f64" else MEANINGS[name]


def unfused(a: Array, b: Array, c: Array) -> Array:
    return a * b + c


def error_of(name: str, element: str) -> Meaning | None:
    """How to find what float64 loses of an op's exact result, where it can lose anything."""
    if name == "addf" and element != "f16":
        return sum_error
    if name == "subf" and element != "f16":
        return lambda total, a, b: sum_error(total, a, -b)
    return product_error if name == "mulf" and element == "f64" else None


def rounded(exact: Values, form: Format, mode: str = "to_nearest_even") -> Values:
    ideal = form.round(exact.ideal, mode)
    if exact.exact:
        return Values(ideal)
    return Values(ideal, form.round(exact.low, mode), form.round(exact.high, mode), exact.nan)


def rounded_outward(exact: Values, form: Format) -> Values:
    ideal = form.round(exact.ideal)
    if exact.exact and not some(abs(ideal - exact.ideal) > 0):
        return Values(ideal)
    return Values(ideal, form.round(exact.low, "downward"), form.round(exact.high, "upward"), exact.nan)


def outside(values: Values, least: float, greatest: float) -> Array:
    """Lanes that may be finite, not zero, and of a magnitude outside a range."""
    largest = values.magnitude
    smallest = largest if values.exact else np.maximum(np.maximum(values.low, -values.high), 0)
    return ((smallest < least) & (largest > 0)) | ((largest > greatest) & (smallest < np.inf))


def special_cases(name: str, operands: Sequence[Values], exact: Values) -> Array:
    """Lanes at which C99's Annex F, or IEEE 754 for division, prescribes a result that needs no rounding."""
    result = exact.low
    whole, extreme = np.trunc(result) == result, (result == 0) | np.isinf(result)
    found = operands[0].low == 1 if name == "powf" else np.zeros(result.shape, bool)
    for operand in operands:
        size = abs(operand.low)
        found |= (whole & ((size == 0) | (size == np.inf))) | (extreme & (size == 1))
    for values in (*operands, exact):
        if not values.exact:
            found &= ~(values.low < values.high)
    return found


def with_subnormals(result: Values, operands: Sequence[Values], tiny: float) -> Values:
    """A minimum or maximum may compare flushed operands, and then return one as it was."""
    low, high = result.low, result.high
    small = (low <= 0) & (high >= 0)
    for operand in operands if some(small) else ():
        least, greatest = np.maximum(operand.low, -tiny), np.minimum(operand.high, tiny)
        subnormal = small & (least <= greatest)
        low = np.where(subnormal & (least < low), least, low)
        high = np.where(subnormal & (greatest > high), greatest, high)
    return result.between(low, high)


@cache
def parse(formula: str) -> ast.expr:
    return ast.parse(formula, mode="eval").body


class Arithmetic:
    """The float ops of one target. Poison is the caller's to pass on."""

    def __init__(self, semantics: Semantics) -> None:
        self.semantics = semantics
        self.raw: list[Array] = []  # floats as the kernel got them, not yet searched for signalling NaNs
        self.signalling = False

    def has_met_signalling_nan(self) -> bool:
        while self.raw and not self.signalling:
            floats = self.raw.pop()
            nans = floats[np.isnan(floats)].view(f"u{floats.itemsize}").tolist()
            self.signalling = not all(bits & QUIET_BITS[floats.dtype] for bits in set(nans))
        return self.signalling

    def operand(self, values: Values, element: str) -> Values:
        """An operand as an instruction may see it."""
        return flushed(values, FORMATS[element].tiny) if element in self.semantics.flushes else values

    def result(self, name: str, element: str, result: Values, operands: Sequence[Values] = ()) -> Values:
        """Adds what a target that ignores NaN, infinity and the sign of zero may make of a result."""
        if not self.semantics.ignores_specials(name, element):
            return result
        lanes = result.may_not_be_finite
        for operand in operands:
            lanes = lanes | operand.may_not_be_finite
        return anything(either_zero(result), lanes)

    def apply(self, name: str, element: str, operands: Sequence[Values], afn: bool = False) -> Values:
        """An op whose float operands have the type of its result."""
        row = self.semantics.row(name, element, afn)
        exact = self.semantics.strict and all(operand.exact for operand in operands)
        # The first is too quick to wait for. The rule for the second looks at all its lanes at once.
        if (exact and not row.approximate) or name == "copysign":
            return self.compute(name, element, row, afn, *operands)
        signalling = name in DROPS_NAN and self.has_met_signalling_nan()
        key = (id(self.semantics), name, element, afn, exact, signalling)
        return pooled(key, partial(self.compute, name, element, row, afn), *operands)

    def compute(self, name: str, element: str, row: Row, afn: bool, *operands: Values) -> Values:
        seen = [self.operand(operand, element) for operand in operands]
        if name in SEES_ZERO_SIGN and self.semantics.ignores_specials(name, element):
            seen = [either_zero(operand) for operand in seen]
        form, meaning = FORMATS[element], meaning_of(name, element)
        if row.approximate:
            # Doubles round these two correctly, and are enough where the bound is in singles.
            working = FORMATS[row.measured_in].working if name in ("divf", "sqrt") else form.working
            # An inherited bound is far wider than what the quicker, unfused fma loses in the working type.
            exact = image(name, unfused if name == "fma" else meaning, seen, working)
            result = self.approximate(name, row, form, seen, exact, afn)
        else:
            error = error_of(name, element) if row.rule is EITHER else None
            result = self.round(row, form, image(name, meaning, seen, np.float64, error))
        if name in ORDERING and element in self.semantics.flushes:
            result = with_subnormals(result, operands, form.tiny)
        if name in DROPS_NAN and self.has_met_signalling_nan():
            nan = any_of(values.may_be_nan for values in (result, *seen))
            result = Values(result.ideal, result.low, result.high, nan)
        if not self.semantics.strict:
            # Where Vulkan gives no bound the value may be undefined, and a driver may assume it away.
            for operand in seen:
                result = result if operand.exact else anything(result, unbounded(operand, 64))
            if name == "copysign" and not seen[0].exact:  # it may also assume a sign for an earlier op's zero
                result = either_zero(result)
        return self.result(name, element, result, seen)

    def convert(self, name: str, element: str, source: Values, mode: str | None = None) -> Values:
        form = FORMATS[element]
        if mode is None:
            result = self.round(self.semantics.row(name, element), form, source)
        else:
            result = self.flush_result(rounded(source, form, mode), form)
        return self.result(name, element, result)

    def flush_result(self, result: Values, form: Format) -> Values:
        """What rounds up to the smallest normal may have been flushed before it was rounded."""
        if form.element not in self.semantics.flushes:
            return result
        return flushed(result, form.tiny * (1 + 2**-52))

    def round(self, row: Row, form: Format, exact: Values) -> Values:
        if row.rule is EXACT:
            return self.operand(exact, form.element)
        if row.rule is EITHER:  # what may be flushed has a subnormal neighbour
            return self.operand(rounded_outward(exact, form), form.element)
        result = rounded(exact, form)
        if row.rule is UNBOUNDED:
            return anything(result, np.ones(result.ideal.shape, bool))
        return self.flush_result(result, form)

    def approximate(
        self, name: str, row: Row, form: Format, operands: Sequence[Values], exact: Values, afn: bool
    ) -> Values:
        unit = FORMATS[row.measured_in]
        if isinstance(row.rule, Inherited):
            low, high, unbounded = self.inherit(name, row.rule, unit, operands, exact, afn)
        else:
            assert isinstance(row.rule, Within)
            low, high, unbounded = self.widen(name, row.rule, unit, form, operands, exact)
        # A target that may round either way may also stop at the largest finite value.
        grid, strict = max(unit, form, key=lambda f: f.precision), self.semantics.strict
        low = grid.confine(grid.snap(low, ceil), True, strict)
        high = grid.confine(grid.snap(high, floor), strict, True)
        result = Values(form.round(exact.ideal), low, high, exact.may_be_nan)
        if grid is not form:
            result = rounded(result, form) if strict else rounded_outward(result, form)
        if form.element in self.semantics.flushes or (isinstance(row.rule, Within) and row.rule.underflows):
            result = flushed(result, form.tiny * (1 + 2**-52))
        return result if unbounded is None else anything(result, unbounded)

    def widen(
        self, name: str, rule: Within, unit: Format, form: Format, operands: Sequence[Values], exact: Values
    ) -> tuple[Array, Array, Array | None]:
        x = operands[-1]
        own_error = DOUBLE_REFERENCE_ERROR.get(name, 0) if unit.element == "f64" else 0
        ulps: Any = rule.ulps + (own_error or REFERENCE_ERROR)
        if rule.per_unit:
            ulps = ulps + rule.per_unit * np.fmin(x.magnitude, 2.0**60)
        limits = exact.ideal if exact.exact else np.array([exact.low, exact.high])
        if self.semantics.counts_steps or not exact.exact:
            # Just past a power of two the gap doubles, and an interval or a count of steps can reach there.
            reaches = self.semantics.counts_steps or exact.low < exact.high
            limits = limits * (1 + reaches * np.minimum(ulps * 2.0 ** (2 - unit.precision), 1))
        slack = ulps * unit.ulp(limits)
        if rule.absolute:
            first, last = rule.near
            slack = np.where((x.low >= first) & (x.high <= last), 0, slack)
            slack = np.where((x.high >= first) & (x.low <= last), np.maximum(slack, rule.absolute), slack)
        below, above = (slack, slack) if exact.exact else slack
        low, high = exact.low - below, exact.high + above
        if rule.special_cases:
            special = special_cases(name, operands, exact)
            if some(special):
                low, high = np.where(special, exact.low, low), np.where(special, exact.high, high)
        unbounded = [outside(x, *rule.domain)] if rule.domain else []
        if unit.precision < form.precision:
            unbounded += [outside(values, unit.tiny, unit.largest) for values in (*operands, exact)]
        return low, high, any_of(unbounded)

    def inherit(
        self, name: str, rule: Inherited, unit: Format, operands: Sequence[Values], exact: Values, afn: bool
    ) -> tuple[Array, Array, Array]:
        names = dict(zip("xyz", operands), exact=exact)
        strayed = self.evaluate(parse(rule.formula), unit, names, afn)
        unbounded = strayed.may_not_be_finite | exact.may_not_be_finite
        if some(unbounded) and not afn:
            # Where the formula breaks down at a special case, as pow's does at 0, the special case binds.
            special = unbounded & special_cases(name, operands, exact) & np.isfinite(exact.low)
            strayed, unbounded = choose(special, exact, strayed), unbounded & ~special
        low = np.fmin(strayed.low, exact.low - (strayed.high - exact.low))
        high = np.fmax(strayed.high, exact.high + (exact.high - strayed.low))
        return np.where(low == 0, -0.0, low), np.where(high == 0, 0.0, high), unbounded

    def evaluate(self, node: ast.expr, form: Format, names: dict[str, Values], afn: bool) -> Values:
        match node:
            case ast.Name(id="exact"):
                return rounded(names["exact"], form)
            case ast.Name(id=name):
                return names[name]
            case ast.Constant(value=number):
                return Values(np.full(names["x"].ideal.shape, number, np.float64))
            case ast.UnaryOp(operand=operand):
                name, parts = "negf", [operand]
            case ast.BinOp(left=left, op=operator, right=right):
                name, parts = OPERATORS[type(operator)], [left, right]
            case ast.Call(func=ast.Name(id=name), args=parts):
                pass
            case _:
                raise ValueError(f"not a formula: {ast.unparse(node)}")
        key = unparsed(node)
        if key not in names:
            operands = [self.evaluate(part, form, names, afn) for part in parts]
            names[key] = self.apply(name, form.element, operands, afn)
        return names[key]


unparsed = cache(ast.unparse)
