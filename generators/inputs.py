"""Input values: edge values crossed with each other, and random values in an op's interesting domain."""

from collections.abc import Callable, Sequence
from functools import cache
from math import prod
from typing import NamedTuple

import ml_dtypes
import numpy as np

from .catalogue.integers import wrap
from .types import FLOAT_DTYPES, Array, Type, dtype_of

SENTINEL = 77
EDGE_SHARE = 0.25
EDGE_SHARE_IN_A_DOMAIN = 0.1  # most edges lie outside it, where Vulkan bounds nothing


class Fill(NamedTuple):
    """How one argument is filled. With a seed, that determines its array."""

    role: str = "any"  # a key of ROLES
    low: float = 0
    high: float = 0
    element: str = ""  # the type that the kernel narrows the stored values to, if it does
    stored: str = ""
    shape: tuple[int, ...] = ()


def number_width(element: str) -> int:
    """The bits that a number may use. An index gets those that it has on every pipeline."""
    return 32 if element == "index" else Type(element).width


@cache
def edges(element: str) -> Array:
    """Simplest first. Integers come as int64."""
    if element not in FLOAT_DTYPES:
        width = number_width(element)
        top, half = 2 ** (width - 1), 2 ** (width // 2)
        values = [0, 1, -1, 2, -2, 3, -3, 7, -7, -top, top - 1, 1 - top, top - 2, top // 2, -top // 2]
        values += [half, half - 1, half + 1, -half, width - 1, width, 127, 128, 255, 256, 2**24 + 1, 2**31]
        return np.array(list(dict.fromkeys(wrap(width, np.array(values)).tolist())), np.int64)
    info = ml_dtypes.finfo(FLOAT_DTYPES[element])
    eps, tiny, least = float(info.eps), float(info.tiny), float(info.smallest_subnormal)
    signed = [0, 1, 2, 0.5, np.inf, 1.5, 2.5, float(info.max), tiny, least]
    positive = [
        np.nan,
        3,
        1 + eps,
        1 - eps / 2,
        0.5 - eps / 4,
        1 / eps + 1,
        0.5 / eps + 0.5,
        eps,
        tiny - least,
    ]
    return np.array([*(sign * float(x) for x in signed for sign in (1, -1)), *positive, -3]).astype(
        info.dtype
    )


def random_integers(rng: np.random.Generator, element: str, count: int) -> Array:
    """Of every magnitude equally often."""
    width = number_width(element)
    bits = rng.bit_generator.random_raw(count).view(np.int64)
    return bits >> (64 - width + (bits & 0xFFFF) % (width + width // 4) % width)


def random_floats(rng: np.random.Generator, fill: Fill, count: int) -> Array:
    uniform, kind, scale = rng.random((3, count))
    info = ml_dtypes.finfo(FLOAT_DTYPES[fill.element])
    low, high = (fill.low, fill.high) if fill.low < fill.high else (-8, 8)
    values = low + (high - low) * uniform
    anywhere = np.ldexp(2 * uniform - 1, (scale * (info.maxexp - info.minexp) + info.minexp).astype(np.int32))
    near = np.ldexp(values, (scale * 40 - 30).astype(np.int32))
    values = np.where(kind < 0.1, np.rint(2 * values) / 2, values)  # ties
    return np.where(kind > 0.96, anywhere, np.where(kind > 0.84, near, values)).astype(info.dtype)


def anything(rng: np.random.Generator, fill: Fill, count: int, position: int | None) -> Array:
    """`position` is the operand's place in a full cross of edge values; without it, edges fall at random."""
    is_float = fill.element in FLOAT_DTYPES
    values = random_floats(rng, fill, count) if is_float else random_integers(rng, fill.element, count)
    pool = edges(fill.element)
    if position == 0 and number_width(fill.element) == 16 and count == 2**16:  # room for every value
        every = np.arange(count).astype(np.int16)
        return every.view(values.dtype) if is_float else every.astype(np.int64)
    if position is not None and position < 2:
        crossed = np.arange(min(count, len(pool) ** 2))
        values[: len(crossed)] = pool[crossed // len(pool) ** position % len(pool)]
        return values
    share = EDGE_SHARE_IN_A_DOMAIN if is_float and fill.low < fill.high else EDGE_SHARE
    picks = (rng.random(count) * (len(pool) / share)).astype(np.intp)
    return np.where(picks < len(pool), pool.take(picks, mode="clip"), values)


def convertible(values: Array, fill: Fill) -> Array:
    wide = values.astype(np.float64)
    inside = (np.trunc(wide) >= fill.low) & (wide < fill.high)
    return np.where(inside, values, values.dtype.type(0.5))


def within(values: Array, fill: Fill) -> Array:
    low, high = int(fill.low), int(fill.high)
    return low + (values - low) % (high - low + 1)


# Each role turns arbitrary values into those that it admits, and leaves those that it admits already.
ROLES: dict[str, Callable[[Array, Fill], Array]] = {
    "any": lambda values, _: values,
    "nonzero": lambda values, _: np.where(values == 0, 1, values),
    "plain divisor": lambda values, _: np.where((values == 0) | (values == -1), 3, values),
    "within": within,
    "convertible": convertible,
}


def fill_array(rng: np.random.Generator, fill: Fill, position: int | None = None) -> Array:
    dtype, count = dtype_of(fill.stored), prod(fill.shape)
    if fill.role == "sentinel":
        return np.full(fill.shape, 1 if fill.stored == "i1" else SENTINEL, dtype)
    if fill.role == "whole":  # floats on which sums and products are exact in any order
        values = rng.integers(int(fill.low), int(fill.high) + 1, count)
    else:
        values = ROLES[fill.role](anything(rng, fill, count, position), fill)
    if fill.element not in (fill.stored, "index"):
        # Bits that the kernel drops are noise, so that a lowering that keeps them shows.
        width = number_width(fill.element)
        values = values & (2**width - 1) | rng.integers(-4, 4, count) << width
    elif fill.stored == "i1":
        values = values & 1
    return values.astype(dtype).reshape(fill.shape)


def fill_arrays(fills: Sequence[Fill], seed: int, crossed: bool = False) -> list[Array]:
    """With `crossed`, the first two arguments start with every pair of their edge values."""
    rng = np.random.default_rng(seed)
    with np.errstate(all="ignore"):
        return [fill_array(rng, fill, place if crossed else None) for place, fill in enumerate(fills)]
