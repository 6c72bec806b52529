"""The exact results of a float op over sets of operands, before any rounding or tolerance.

An op is evaluated at every combination of a few points of each operand: its ends, NaN, and the points in
between at which the op turns or jumps. Between those the op is monotonic, so the extremes are among them.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...generators.types import Array
from .values import Values, any_of, anything, ends, some

Meaning = Callable[..., Array]
Cuts = Sequence[Sequence[Any]]

ZEROS = (-0.0, 0.0)
# For each operand, where the op turns, jumps or leaves its domain.
CUTS: dict[str, Cuts] = {
    **dict.fromkeys(("mulf", "divf", "remf", "atan2", "copysign", "maxnumf", "minnumf"), (ZEROS, ZEROS)),
    **dict.fromkeys(("absf", "cosh", "sqrt", "rsqrt", "log", "log2", "log10"), (ZEROS,)),
    **dict.fromkeys(("asin", "acos", "atanh", "acosh", "log1p"), ((-1.0, 1.0),)),
    "fma": (ZEROS, ZEROS, (0.0,)),
    "powf": ((-1.0, *ZEROS, 1.0), (0.0,)),
    "fpowi": (ZEROS, ()),
}

# What an op may also return, given its meaning and operands.
ALTERNATIVES: dict[str, Meaning] = {
    **dict.fromkeys(("maxnumf", "minnumf"), lambda meaning, a, b: meaning(b, a)),  # either of two zeros
    "copysign": lambda meaning, a, b: meaning(a, np.where(np.isnan(b), -b, b)),  # a NaN's sign is free
}

# The ops that can make a number of a NaN. All others pass it on, so they need not be evaluated there.
SEES_NAN = frozenset({"maxnumf", "minnumf", "powf", "fpowi", "copysign", "clampf"})


def points_of(values: Values, cuts: Sequence[Any], with_nan: bool) -> Array:
    if values.nan is None:
        return values.ideal[None]
    low, high = values.low, values.high
    points = [low, high]
    for cut in cuts:
        if isinstance(cut, float) and cut == 0:
            inside = np.signbit(low) > np.signbit(high)
        else:
            inside = (low < cut) & (cut < high)
        if some(inside):
            points.append(np.where(inside, cut, low))
    if with_nan and some(values.nan & (low == low)):
        points.append(np.where(values.nan, np.nan, low))
    return np.array(points)


def combinations(operands: Sequence[Values], cuts: Cuts, with_nan: bool = True) -> list[Array]:
    """Each operand's points along an axis of its own, so that they broadcast against each other."""
    grid: list[Array] = []
    for position, operand in enumerate(operands):
        points = points_of(operand, cuts[position] if cuts else (), with_nan)
        axes = (1,) * position + (len(points),) + (1,) * (len(operands) - position - 1)
        grid.append(points.reshape(axes + operand.ideal.shape))
    return grid


def truth(meaning: Meaning, operands: Sequence[Values], cuts: Cuts) -> Values:
    """The outcomes of a predicate, as i1."""
    ideal = -meaning(*[operand.ideal for operand in operands]).astype(np.int64)
    if all(operand.exact for operand in operands):
        return Values(ideal)
    outcomes = meaning(*combinations(operands, cuts)).reshape(-1, *ideal.shape)
    possible, certain = np.logical_or.reduce(outcomes), np.logical_and.reduce(outcomes)
    if not some(possible != certain):
        return Values(-certain.astype(np.int64))
    return Values(ideal, -possible.astype(np.int64), -certain.astype(np.int64))


def image(
    name: str, meaning: Meaning, operands: Sequence[Values], working: Any, error: Meaning | None = None
) -> Values:
    """`error(result, *operands)` has the sign of what `working` lost. With it the ends enclose the truth."""
    ideals = [operand.ideal.astype(working, copy=False) for operand in operands]
    ideal = meaning(*ideals)
    exact = all(operand.exact for operand in operands)
    if exact and error is None and name not in ALTERNATIVES:
        return Values(ideal)
    if exact:
        grid, results = ideals, ideal
    else:
        points = combinations(operands, CUTS.get(name, ()), name in SEES_NAN)
        grid = [axis.astype(working, copy=False) for axis in points]
        results = meaning(*grid)
    if name in ALTERNATIVES:
        results = np.array([results, ALTERNATIVES[name](meaning, *grid)])
    elif error is not None:
        results = enclose(results, error(results, *grid), grid)
    if results is ideal:
        return Values(ideal)
    candidates = results.reshape(-1, *ideal.shape)
    nans = [operand.nan for operand in operands if name not in SEES_NAN]
    found = Values(ideal, *ends(candidates), any_of([np.logical_or.reduce(np.isnan(candidates)), *nans]))
    return IRREGULAR[name](found, *operands) if name in IRREGULAR and not exact else found


def enclose(results: Array, lost: Array, operands: Sequence[Array]) -> Array:
    overflowed = np.isinf(results)
    if some(overflowed):
        lost = np.where(overflowed & np.isfinite(operands[0]) & np.isfinite(operands[1]), -results, lost)
    inexact = abs(lost) > 0
    if not some(inexact):
        return results
    toward = np.where(inexact, np.where(lost > 0, np.inf, -np.inf), results)
    return np.array([results, np.nextafter(results, toward)])


def sum_error(total: Array, a: Array, b: Array) -> Array:
    """Knuth's two-sum."""
    part = total - a
    return (a - (total - part)) + (b - part)


def product_error(product: Array, a: Array, b: Array) -> Array:
    """Dekker's product of doubles, on their fractions so that nothing underflows."""

    def halves(x: Array) -> tuple[Array, Array, Array]:
        fraction, exponent = np.frexp(x)
        upper = np.rint(fraction * 2.0**26) * 2.0**-26
        return upper, fraction - upper, exponent

    (a1, a0, m), (b1, b0, n) = halves(a), halves(b)
    return (a1 * b1 - np.ldexp(product, -m - n)) + a1 * b0 + a0 * b1 + a0 * b0


def narrow_fma(a: Array, b: Array, c: Array) -> Array:
    """For operands of at most 24 bits. Rounded to odd, so that rounding it again is as good as once."""
    product = a * b
    total = product + c
    lost = sum_error(total, product, c)
    even = (abs(lost) > 0) & (total.view(np.int64) & 1 == 0)
    return np.nextafter(total, lost * np.inf, out=total, where=even)


def wave(slope: Meaning) -> Callable[[Values, Values], Values]:
    def add_extrema(found: Values, x: Values) -> Values:
        first, last = slope(x.low), slope(x.high)
        long = x.high - x.low > 3  # a shorter interval holds one extremum at most
        low = np.where(long | ((first < 0) & (last > 0)), -1.0, found.low)
        return found.between(low, np.where(long | ((first > 0) & (last < 0)), 1.0, found.high))

    return add_extrema


def across_poles(found: Values, x: Values) -> Values:
    return anything(found, (x.high - x.low > 3) | (np.cos(x.low) * np.cos(x.high) < 0))


def across_quotients(found: Values, x: Values, y: Values) -> Values:
    """Where the quotient's integer part may change, the remainder takes any size below the divisor's."""
    quotients = abs(np.array([a / b for a in (x.low, x.high) for b in (y.low, y.high)]))
    least, greatest = quotients.min(axis=0) * (1 - 2**-50), quotients.max(axis=0) * (1 + 2**-50)
    crosses_zero = ((x.low < 0) & (x.high > 0) & (greatest >= 1)) | ((y.low < 0) & (y.high > 0))
    steady = (np.floor(least) == np.floor(greatest)) & (greatest < np.inf) & ~crosses_zero
    size = np.minimum(x.magnitude, y.magnitude)
    jumps = ((x.low < x.high) | (y.low < y.high)) & ~steady & (size == size)
    low = np.where(jumps, np.where(np.signbit(x.low), -size, 0.0), found.low)
    return found.between(low, np.where(jumps, np.where(np.signbit(x.high), -0.0, size), found.high))


def negative_bases(found: Values, x: Values, y: Values) -> Values:
    """The sign of a negative base's power, and whether it has one, change at every integer exponent."""
    varies = (y.low < y.high) | ((x.low == -np.inf) & (x.low < x.high))
    return anything(found, np.signbit(x.low) & (x.low == x.low) & varies)


# Ops whose turning points depend on the operands.
IRREGULAR: dict[str, Callable[..., Values]] = {
    "sin": wave(np.cos),
    "cos": wave(lambda x: -np.sin(x)),
    "tan": across_poles,
    "remf": across_quotients,
    "powf": negative_bases,
    "fpowi": negative_bases,
}
