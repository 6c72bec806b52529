"""The float formats, and rounding to them from a wider numpy type."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from ...generators.types import FLOAT_DTYPES, Array


def ceil(x: Array) -> Array:
    """numpy's own is twenty times as slow as `rint` on long doubles."""
    if x.dtype == np.float64:
        return np.ceil(x)
    nearest = np.rint(x)
    return np.copysign(nearest + (nearest < x), x)


def floor(x: Array) -> Array:
    return np.floor(x) if x.dtype == np.float64 else -ceil(-x)


# Keyed as arith.truncf names them: how to round to an integer, and which signs overflow to infinity.
MODES: dict[str, tuple[Callable[[Array], Array], tuple[bool, bool]]] = {
    "to_nearest_even": (np.rint, (True, True)),
    "to_nearest_away": (lambda x: np.trunc(x) + np.copysign(abs(x - np.trunc(x)) >= 0.5, x), (True, True)),
    "downward": (floor, (True, False)),
    "upward": (ceil, (False, True)),
    "toward_zero": (np.trunc, (False, False)),
}


class Format:
    def __init__(self, element: str) -> None:
        info = ml_dtypes.finfo(FLOAT_DTYPES[element])
        self.element = element
        self.precision = int(info.nmant) + 1
        self.largest = float(info.max)
        self.tiny = float(info.smallest_normal)
        self.least_exponent = int(info.minexp) + 1  # as frexp counts
        self.gaps = np.ldexp(1.0, np.arange(self.least_exponent - self.precision, 1024))
        # Precise enough that the reference's own error is a small fraction of this format's last place.
        self.working: Any = np.longdouble if element == "f64" else np.float64

    def gap(self, x: Array) -> Array:
        """`ulp` for all but 0. A table is several times as quick as ldexp."""
        return self.gaps.take(np.frexp(x)[1] - self.least_exponent, mode="clip")

    def ulp(self, x: Array) -> Array:
        """The gap between the floats around x. At a power of two, the gap above."""
        return self.gap(np.maximum(abs(x), self.tiny)).astype(x.dtype, copy=False)

    def snap(self, x: Array, to_integer: Callable[[Array], Array]) -> Array:
        """Rounds as if the exponent had no upper limit."""
        gap = self.gap(x)
        return to_integer(x / gap) * gap

    def round(self, x: Array, mode: str = "to_nearest_even") -> Array:
        """The result is float64, which holds every format's values."""
        if mode == "to_nearest_even" and self.element != "bf16" and x.dtype == np.float64:
            return x.astype(FLOAT_DTYPES[self.element], copy=False).astype(np.float64, copy=False)
        if self.element == "f64" and x.dtype == np.float64:
            return x
        to_integer, overflows = MODES[mode]
        return self.confine(self.snap(x, to_integer), *overflows)

    def confine(self, x: Array, to_minus_infinity: bool, to_infinity: bool) -> Array:
        """Takes finite values past the largest to infinity, or back to the largest."""
        beyond = (abs(x) > self.largest) & np.isfinite(x)
        if np.count_nonzero(beyond):
            below, above = (np.inf if away else self.largest for away in (to_minus_infinity, to_infinity))
            x = np.where(beyond, np.where(x < 0, -below, above), x)
        return x.astype(np.float64, copy=False)


FORMATS = {element: Format(element) for element in FLOAT_DTYPES}
