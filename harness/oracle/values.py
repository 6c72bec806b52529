"""The set of values that each lane of an SSA value or a buffer may hold."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ...generators.catalogue.integers import wrap
from ...generators.types import Array

some = np.count_nonzero  # several times quicker than `any` on small arrays


class Values:
    """For each lane: the values from `low` to `high`, NaN as well if `nan`, and anything if `poison`.

    Floats are float64, ordered with -0 below +0; a lane that can only be NaN has NaN for both ends. Integers
    are int64, sign-extended, so true is -1. `ideal` is what IEEE arithmetic rounding to nearest gives.

    The first axis is the work-item or the address. When every lane is known the three arrays are one object
    and `nan` is None, which is what the fast paths look for. Only a buffer changes its arrays in place.
    """

    __slots__ = ("exact", "high", "ideal", "low", "nan", "poison")

    def __init__(
        self,
        ideal: Array,
        low: Array | None = None,
        high: Array | None = None,
        nan: Array | None = None,
        poison: Array | None = None,
    ) -> None:
        self.ideal = ideal
        self.low = ideal if low is None else low
        self.high = ideal if high is None else high
        self.nan = np.isnan(ideal) if nan is None and low is not None else nan
        self.poison = poison
        self.exact = self.nan is None

    @property
    def is_float(self) -> bool:
        return self.ideal.dtype.kind == "f"

    @property
    def may_be_nan(self) -> Array:
        return np.isnan(self.ideal) if self.nan is None else self.nan

    @property
    def may_be_infinite(self) -> Array:
        return np.isinf(self.low) | np.isinf(self.high)

    @property
    def may_not_be_finite(self) -> Array:
        if self.nan is None:
            return ~np.isfinite(self.ideal)
        return self.may_be_infinite | self.nan

    @property
    def poisoned(self) -> Array:
        return np.zeros(self.ideal.shape, bool) if self.poison is None else self.poison

    @property
    def uncertain(self) -> Array:
        """Lanes with more than one value, the two zeros counting as one."""
        return (self.low < self.high) | (self.may_be_nan & (self.low == self.low))

    @property
    def magnitude(self) -> Array:
        return abs(self.ideal) if self.exact else np.maximum(abs(self.low), abs(self.high))

    def __getitem__(self, index: Any) -> "Values":
        return rearrange(lambda array: array[index], self)

    def between(self, low: Array, high: Array) -> "Values":
        return Values(self.ideal, low, high, self.may_be_nan, self.poison)

    def with_poison(self, lanes: Array | None) -> "Values":
        if lanes is None or not some(lanes):
            return self
        poison = self.poisoned | lanes
        if self.exact:
            return Values(self.ideal, poison=poison)
        return Values(self.ideal, self.low, self.high, self.nan, poison)

    def contains(self, actual: Array) -> Array:
        if self.exact:
            inside = identical(self.ideal, actual)
        else:
            inside = (self.low <= actual) & (actual <= self.high)
            if self.is_float:
                negative = np.signbit(actual)
                inside &= (negative <= np.signbit(self.low)) & (negative >= np.signbit(self.high))
                inside |= self.may_be_nan & np.isnan(actual)
        return inside if self.poison is None else inside | self.poison


def identical(a: Array, b: Array) -> Array:
    """Equality that tells the zeros apart, and takes all NaNs as one."""
    if a.dtype.kind != "f":
        return a == b
    return (a.view(np.int64) == b.view(np.int64)) | (np.isnan(a) & np.isnan(b))


def decode(array: Array, width: int) -> Array:
    """An argument's array as the reference holds it, in new memory. NaNs become quiet."""
    if array.dtype.kind in "iub":
        fits = array.dtype.kind == "i" and 8 * array.itemsize <= width
        return array.astype(np.int64) if fits else wrap(width, array.astype(np.int64))
    return array.astype(np.float64, copy=False) * 1.0


def any_of(masks: Iterable[Array | None]) -> Array | None:
    found = None
    for mask in masks:
        if mask is not None:
            found = mask if found is None else found | mask
    return found


def per_lane(mask: Array, like: Array) -> Array:
    """Gives a mask over work-items the axes of a vector."""
    return mask if mask.ndim >= like.ndim else mask.reshape(mask.shape + (1,) * (like.ndim - mask.ndim))


def rearrange(move: Callable[..., Array], *parts: Values) -> Values:
    """Applies a function that only moves lanes about."""
    ideal = move(*[part.ideal for part in parts])
    exact, clean = True, True
    for part in parts:
        exact &= part.nan is None
        clean &= part.poison is None
    poison = None if clean else move(*[part.poisoned for part in parts])
    if exact:
        return Values(ideal, poison=poison)
    low, high = move(*[part.low for part in parts]), move(*[part.high for part in parts])
    return Values(ideal, low, high, move(*[part.may_be_nan for part in parts]), poison)


def choose(mask: Array, chosen: Values, otherwise: Values) -> Values:
    mask = per_lane(mask, chosen.ideal)
    return rearrange(lambda a, b: np.where(mask, a, b), chosen, otherwise)


def ends(candidates: Array) -> tuple[Array, Array]:
    """The least and the greatest along the first axis, NaNs aside."""
    low, high = np.fmin.reduce(candidates), np.fmax.reduce(candidates)
    if candidates.dtype.kind == "f" and some(zero := candidates == 0.0):
        minus = zero & np.signbit(candidates)
        low[(low == 0.0) & np.logical_or.reduce(minus)] = -0.0
        high[(high == 0.0) & np.logical_or.reduce(zero ^ minus)] = 0.0
    return low, high


def join(a: Values, b: Values) -> Values:
    """Either value. The first is the ideal one."""
    low, high = ends(np.array([a.low, a.high, b.low, b.high]))
    return Values(a.ideal, low, high, a.may_be_nan | b.may_be_nan, any_of((a.poison, b.poison)))


def whole_range(values: Values, width: int) -> tuple[float, float]:
    return (-np.inf, np.inf) if values.is_float else (-(2 ** (width - 1)), 2 ** (width - 1) - 1)


def anything(values: Values, lanes: Array, width: int = 64) -> Values:
    """Lets some lanes hold any value of their type. Unlike poison, that is one value, which a tap reveals."""
    if not some(lanes):
        return values
    least, greatest = whole_range(values, width)
    nan = values.may_be_nan | lanes if values.is_float else values.may_be_nan
    low, high = np.where(lanes, least, values.low), np.where(lanes, greatest, values.high)
    return Values(values.ideal, low, high, nan, values.poison)


def unbounded(values: Values, width: int) -> Array:
    least, greatest = whole_range(values, width)
    lanes = (values.low == least) & (values.high == greatest)
    return lanes if values.poison is None else lanes | values.poison


def reach_zero(values: Values, from_above: Array, from_below: Array) -> Values:
    """Stretches lanes at either side of zero over both zeros."""
    if not (some(from_above) or some(from_below)):
        return values
    low, high = values.low.copy(), values.high.copy()
    low[from_above], high[from_below] = -0.0, 0.0  # quicker than `where`
    return values.between(low, high)


def either_zero(values: Values) -> Values:
    return reach_zero(values, values.low == 0, values.high == 0)


def flushed(values: Values, tiny: float) -> Values:
    """Lets what is smaller than `tiny` become a zero of either sign."""
    low, high = values.low, values.high
    if values.exact:
        small = abs(low) < tiny
        return reach_zero(values, small & (low > 0), small & (low < 0))
    return reach_zero(
        values, (low < tiny) & (low >= 0) & (high > 0), (high > -tiny) & (high <= 0) & (low < 0)
    )
