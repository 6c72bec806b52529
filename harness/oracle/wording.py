"""Values, sets and rules as text."""

import math
from typing import Any

import numpy as np

from ...generators.catalogue import ELEMENTWISE
from ...generators.ir import Op
from ...generators.types import Type, dtype_of
from .accuracy import Row, Semantics
from .values import Values, whole_range


def format_value(element: Any) -> str:
    """One element of an array, in the fewest digits that tell it from its neighbours."""
    if np.asarray(element).dtype.kind in "iub":
        return str(int(element))
    return "nan" if math.isnan(element) else str(element)


def format_number(number: Any, element: str) -> str:
    if not Type(element).is_float:
        return str(number & 1 if element == "i1" else number)
    return format_value(dtype_of(element).type(number))


def format_set(values: Values, lane: tuple[int, ...], element: str, semantics: Semantics) -> str:
    """The set of one lane, or a list of sets if `lane` leaves out a vector's axes."""
    if len(lane) < values.ideal.ndim:
        lanes = range(values.ideal.shape[len(lane)])
        return f"<{', '.join(format_set(values, (*lane, n), element, semantics) for n in lanes)}>"
    if values.poison is not None and values.poison[lane]:
        return "poison"
    if values.nan is None:
        return format_number(values.ideal[lane], element)
    ends, nan = (values.low[lane], values.high[lane]), values.nan[lane]
    if ends == whole_range(values, semantics.width(element)) and (nan or not values.is_float):
        return "anything"
    low, high = (format_number(end, element) for end in ends)
    text = low if low == high else f"[{low}, {high}]"
    return f"{text} or nan" if nan and low != "nan" else text


def row_of(op: Op, semantics: Semantics) -> Row | None:
    """The accuracy row of an op that computes a float."""
    if (op.name not in ELEMENTWISE and op.name != "vector.fma") or not op.result.type.is_float:
        return None
    name = op.name.partition(".")[2].replace("sincos", "sin")
    return semantics.row(name, op.result.type.element, "afn" in op.attrs.get("flags", ()))


def rule_of(op: Op, semantics: Semantics) -> str:
    type_ = op.result.any_type if op.results else None
    if "rounding" in op.attrs:
        return f"{op.name} rounds as its mode says: {op.attrs['rounding']}"
    if (row := row_of(op, semantics)) is not None:
        element = op.result.type.element
        unit = "" if row.measured_in == element else f", measured in {row.measured_in}"
        return f"{op.name} on {element} is {row.rule.text}{unit} ({row.source})"
    if "kind" in op.attrs and isinstance(type_, Type) and type_.is_float:
        return f"{op.name} combines its terms in some order, each step correctly rounded"
    if op.name in ELEMENTWISE:
        return f"{op.name} is exact"
    return f"{op.name} gives exactly the values that MLIR defines for it"
