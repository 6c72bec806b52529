"""Combining many values in an order that the target chooses."""

from typing import Any

import numpy as np

from ...generators.catalogue.integers import wrap
from ...generators.types import Array
from .elementwise import combine
from .floats import rounded_outward
from .formats import FORMATS, Format
from .machine import Machine
from .values import Values, anything, choose, either_zero, flushed, per_lane, some


def starts_of(segment: Array) -> Array:
    return np.flatnonzero(np.concatenate([[True], segment[1:] != segment[:-1]]))


def reduce(machine: Machine, name: str, type_: Any, terms: Values, segment: Array) -> Values:
    """Combines the terms that share a number in `segment`, which is sorted. One result for each number."""
    if name not in ("arith.addf", "arith.mulf"):
        return in_pairs(machine, name, type_, terms, segment)
    starts = starts_of(segment)
    terms = machine.arithmetic.operand(terms, type_.element)
    if name == "arith.addf":
        result = any_sum(machine, FORMATS[type_.element], terms, starts)
    else:
        result = any_product(machine, type_, terms, segment, starts)
    result = machine.arithmetic.result("reduction", type_.element, result)
    return (
        result if terms.poison is None else result.with_poison(np.logical_or.reduceat(terms.poison, starts))
    )


def in_pairs(machine: Machine, name: str, type_: Any, terms: Values, segment: Array) -> Values:
    while len(starts := starts_of(segment)) < len(segment):
        rank = np.arange(len(segment)) - np.repeat(starts, np.diff(starts, append=len(segment)))
        left = np.flatnonzero(rank % 2 == 0)
        paired = np.append(rank[1:], 0)[left] > 0
        first = terms[left]
        terms = choose(paired, combine(machine, name, type_, first, terms[left + paired]), first)
        segment = segment[left]
    return terms


def growth(machine: Machine, form: Format, roundings: Any) -> Any:
    """The relative error of so many roundings in a row, with a little to spare for the reference's own."""
    nearest = machine.semantics.strict and form.element not in machine.semantics.truncates
    return np.expm1(roundings * 2.0 ** (-form.precision + (not nearest))) * 1.01


def grain(x: Array) -> Array:
    """The greatest power of two that divides each value; infinity for zero."""
    fraction, exponent = np.frexp(x)
    digits = np.ldexp(fraction, 53).astype(np.int64)
    return np.where(x == 0, np.inf, np.ldexp((digits & -digits).astype(np.float64), exponent - 53))


def around(machine: Machine, form: Format, total: Values, size: Array, step: Array, count: Any) -> Values:
    """A sum of `count` terms, all multiples of `step`, whose finite magnitudes add up to `size`."""
    lost = count * form.tiny if form.element in machine.semantics.flushes else 0
    exact = (size < step * 2.0**form.precision) & (step >= form.tiny)
    error = np.where(exact, 0, growth(machine, form, count - 1) * size + lost)
    result = rounded_outward(total.between(total.low - error, total.high + error), form)
    return anything(either_zero(result), size + error > form.largest)


def any_sum(machine: Machine, form: Format, terms: Values, starts: Array) -> Values:
    def total(array: Array) -> Array:
        return np.add.reduceat(array.astype(form.working), starts)

    size, uncertain = terms.magnitude, terms.uncertain
    finite = np.isfinite(size)
    step = np.minimum.reduceat(np.where(uncertain, 0, np.where(finite, grain(terms.low), np.inf)), starts)
    count = per_lane(np.diff(starts, append=len(size)), step)
    low = total(terms.low)
    nan = np.isnan(low) | np.logical_or.reduceat(terms.may_be_nan, starts)
    exact = Values(total(terms.ideal), low, total(terms.high), nan)
    result = around(machine, form, exact, total(np.where(finite, size, 0)), step, count)
    return anything(result, np.logical_or.reduceat(uncertain & ~finite, starts))


def any_product(machine: Machine, type_: Any, terms: Values, segment: Array, starts: Array) -> Values:
    """One order's result, widened to cover the others, unless some order can overflow or underflow."""
    form, one_order = FORMATS[type_.element], in_pairs(machine, "arith.mulf", type_, terms, segment)
    count = per_lane(np.diff(starts, append=len(segment)), one_order.ideal)
    if count.max() <= 2:
        return one_order
    largest = terms.magnitude
    smallest = np.maximum(np.maximum(terms.low, -terms.high), 0)
    ordinary = (largest > 0) & (smallest < np.inf)
    greatest = np.multiply.reduceat(np.where(ordinary, np.maximum(largest, 1), 1), starts)
    least = np.multiply.reduceat(np.where(ordinary, np.minimum(smallest, 1), 1), starts)
    spread = (1 + growth(machine, form, count - 1)) ** 2 + 2.0 ** (1 - form.precision)
    low, high = one_order.low, one_order.high
    low, high = (
        np.where(low > 0, low / spread, low * spread),
        np.where(high > 0, high * spread, high / spread),
    )
    result = flushed(rounded_outward(one_order.between(low, high), form), form.tiny)
    unsafe = (greatest * spread > form.largest) | (least < form.tiny * spread)
    return anything(result, unsafe & ~np.logical_or.reduceat(np.isnan(terms.low), starts))


def multiply_add(machine: Machine, element: str, a: Values, b: Values, c: Values, bounded: bool) -> Values:
    """a·b + c for stacks of matrices. Unless `bounded`, only data that is exact in any order has a result."""

    def touched(in_a: Array, in_b: Array, in_c: Array) -> Array:
        return in_a.any(axis=-1, keepdims=True) | in_b.any(axis=-2, keepdims=True) | in_c

    poison = touched(a.poisoned, b.poisoned, c.poisoned)
    if not c.is_float:
        width = machine.semantics.width(element)
        result = Values(wrap(width, a.ideal @ b.ideal + c.ideal))
        return anything(result, touched(a.uncertain, b.uncertain, c.uncertain), width).with_poison(poison)
    form = FORMATS[element]
    # Matrix units may flush; half precision has the largest subnormals that an operand can have.
    tiny = FORMATS["f16"].tiny if not bounded else form.tiny
    in_a, in_b = (x.uncertain | x.may_not_be_finite | ((x.low != 0) & (abs(x.low) < tiny)) for x in (a, b))
    open_ = touched(in_a, in_b, c.may_not_be_finite)
    left, right = a.low.astype(form.working), b.low.astype(form.working)
    product, size = left @ right, abs(left) @ abs(right) + c.magnitude
    step = grain(a.low).min(axis=-1, keepdims=True) * grain(b.low).min(axis=-2, keepdims=True)
    step = np.minimum(step, np.where(c.uncertain, 0, grain(c.low)))
    if not bounded:
        open_ |= ~((size < step * 2.0**form.precision) & (step >= form.tiny))
    count = a.ideal.shape[-1] + 2
    underflow = np.where(step < form.tiny, count * form.gaps[0], 0)
    total = Values(product + c.ideal, product + c.low - underflow, product + c.high + underflow)
    result = anything(around(machine, form, total, size, step, count), open_)
    return result.with_poison(poison) if some(poison) else result
