"""The ops that work lane by lane, from their entries in the catalogue."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...generators.catalogue import ELEMENTWISE
from ...generators.catalogue.integers import INTEGER_OPS, unsigned, wrap
from ...generators.catalogue.spec import Elementwise
from ...generators.ir import Op
from ...generators.types import Array, Type, dtype_of
from .control import merge
from .fastmath import under_flags
from .formats import FORMATS
from .images import truth
from .machine import Handler, Machine
from .values import Values, any_of, anything, choose, decode, either_zero, join, per_lane, rearrange, some

# The unwrapped result, roughly. It differs from the wrapped one by a multiple of 2^width, or hardly at all.
UNWRAPPED: dict[str, Callable[..., Array]] = {
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.shli": lambda a, count: a * 2.0**count,
    "arith.trunci": np.positive,
}


def overflows(op: Op, width: int, operands: Sequence[Array], result_width: int, result: Array) -> Array:
    found = np.zeros(result.shape, bool)
    for flag in op.attrs["flags"]:
        read = unsigned if flag == "nuw" else wrap
        unwrapped = UNWRAPPED[op.name](*[read(width, operand).astype(np.float64) for operand in operands])
        found |= abs(unwrapped - read(result_width, result)) >= 2.0 ** (result_width - 1)
    return found


def check_division(machine: Machine, op: Op, spec: Elementwise, width: int, a: Values, b: Values) -> None:
    assert spec.hazard is not None
    divisor = machine.known(op, b, "the divisor")
    machine.forbid(op, divisor == 0, "division by zero")
    if some(divisor == -1):
        risky = spec.hazard.applies(width, np.full_like(divisor, -(2 ** (width - 1))), divisor)
        machine.forbid(op, risky & a.poisoned, "poison is divided by -1")
        overflowing = spec.hazard.applies(width, a.low, divisor)
        machine.undecidable(op, overflowing & a.uncertain, "what is divided by -1 may be the minimum")
        machine.forbid(op, overflowing, "the minimum is divided by -1")


def integer_op(spec: Elementwise, machine: Machine, op: Op, *operands: Values) -> list[Values]:
    width = machine.semantics.width(op.operands[0].type.element)
    arrays = [operand.ideal for operand in operands]
    poison = uncertain = None
    for operand in operands:
        if operand.poison is not None or operand.nan is not None:
            poison = any_of([poison, operand.poison])
            uncertain = uncertain if operand.exact else any_of([uncertain, operand.uncertain])
    if spec.hazard is not None:
        if spec.hazard.undefined_behaviour:
            check_division(machine, op, spec, width, *operands)
        else:  # the harmless values of the second operand are one range, so its ends tell
            ends = (operands[1].low,) if operands[1].exact else (operands[1].low, operands[1].high)
            poison = any_of([poison, *[spec.hazard.applies(width, arrays[0], end) for end in ends]])
    meaning = spec.meaning[op.attrs["predicate"]] if "predicate" in op.attrs else spec.meaning
    computed = meaning(width, *arrays)
    results: list[Values] = []
    for value, array in zip(op.results, computed if isinstance(computed, tuple) else (computed,)):
        result_width = machine.semantics.width(value.type.element)
        result = Values(wrap(result_width, array))
        if op.attrs.get("flags"):
            poison = any_of([poison, uncertain, overflows(op, width, arrays, result_width, result.ideal)])
        if uncertain is not None:
            result = anything(result, uncertain, result_width)
        results.append(result if poison is None else result.with_poison(poison))
    return results


def combine(machine: Machine, name: str, type_: Any, *operands: Values) -> Values:
    """A catalogue op that is safe on all inputs, as one step of another op."""
    if operands[0].is_float:
        result = machine.arithmetic.apply(name.partition(".")[2], type_.element, operands)
    else:
        width = machine.semantics.width(type_.element)
        result = Values(wrap(width, ELEMENTWISE[name].meaning(width, *[part.ideal for part in operands])))
        for operand in operands:
            result = result if operand.exact else anything(result, operand.uncertain, width)
    return result.with_poison(any_of([operand.poison for operand in operands]))


def float_op(
    compute: Callable[..., Values], name: str, machine: Machine, op: Op, *operands: Values
) -> Values:
    result = under_flags(machine, op, name, operands, partial(compute, name, machine, op))
    return result.with_poison(any_of([operand.poison for operand in operands]))


def arithmetic(name: str, machine: Machine, op: Op, *operands: Values) -> Values:
    afn = "afn" in op.attrs.get("flags", ())
    return machine.arithmetic.apply(name, op.result.type.element, operands, afn)


def integer_power(name: str, machine: Machine, op: Op, base: Values, exponent: Values) -> Values:
    """Long double holds every exponent. Past 2^62 only its sign and parity matter, and past 2^53 in f32."""
    limit = 2**62 if op.result.type.element == "f64" else 2**52
    working = FORMATS[op.result.type.element].working

    def as_float(n: Array) -> Array:
        return (
            n
            if n.dtype == bool
            else np.where(abs(n // 2) > limit // 2, np.sign(n) * limit + n % 2, n).astype(working)
        )

    return arithmetic(name, machine, op, base, rearrange(as_float, exponent))


def clamp(name: str, machine: Machine, op: Op, x: Values, low: Values, high: Values) -> Values:
    """Lowerings may use either kind of minimum and maximum, so NaN and the sign of zero are left open."""
    result = anything(either_zero(arithmetic(name, machine, op, x, low, high)), x.may_be_nan)
    return result.with_poison(~(low.high <= high.low) | low.may_be_nan | high.may_be_nan)


def predicate(name: str, machine: Machine, op: Op, *operands: Values) -> Values:
    element = op.operands[0].type.element
    seen = [machine.arithmetic.operand(operand, element) for operand in operands]
    meaning, tiny = ELEMENTWISE[op.name].meaning, FORMATS[element].tiny
    if name == "cmpf":  # two intervals overlap if one holds the other's lower end
        result = truth(meaning[op.attrs["predicate"]], seen, [[seen[1].low], [seen[0].low]])
    else:
        test = partial(meaning, tiny=tiny) if name == "isnormal" else meaning
        result = truth(test, seen, [[-tiny, 0.0, tiny, -FORMATS[element].largest, FORMATS[element].largest]])
    if machine.semantics.ignores_specials(name, element):
        for operand in seen:
            result = anything(result, operand.may_not_be_finite, 1)
    return result


def resize(name: str, machine: Machine, op: Op, x: Values) -> Values:
    source = op.operands[0].type.element
    seen = machine.arithmetic.result(name, source, machine.arithmetic.operand(x, source))
    return machine.arithmetic.convert(name, op.result.type.element, seen, op.attrs.get("rounding"))


def from_integer(name: str, machine: Machine, op: Op, x: Values) -> Values:
    width = op.operands[0].type.width
    working = np.float64 if width <= 53 else np.longdouble
    read = unsigned if name == "uitofp" else wrap
    exact = Values(read(width, x.ideal).astype(working))
    if not x.exact:
        low, high = read(width, x.low).astype(working), read(width, x.high).astype(working)
        exact = exact.between(np.where(low > high, 0, low), np.where(low > high, 2.0**width, high))
    return machine.arithmetic.convert(name, op.result.type.element, exact)


def to_integer(name: str, machine: Machine, op: Op, x: Values) -> Values:
    """An operand that only may be out of range gives poison: it may be a guard's arm that is never taken."""
    hazard, width = ELEMENTWISE[op.name].hazard, op.result.type.width
    assert hazard is not None

    def convert(array: Array) -> Array:
        return wrap(width, array.astype(np.int64) if name == "fptosi" else np.trunc(array).astype(np.uint64))

    low_out, high_out = hazard.applies(width, x.low), hazard.applies(width, x.high)
    certain = low_out & high_out & ~((x.low < 0) & (x.high > 0)) & ~x.poisoned
    machine.forbid(op, certain, hazard.description)
    result = Values(convert(x.ideal))
    if x.exact:
        return result
    result = result.between(convert(x.low), convert(x.high))
    return anything(result, low_out | high_out | x.may_be_nan | (result.low > result.high), width)


def to_bits(machine: Machine, x: Values, element: str) -> Values:
    """A value as the integer of the same width."""
    if not x.is_float:
        return x
    x, dtype = machine.arithmetic.result("bitcast", element, x), dtype_of(element)

    def bits(array: Array) -> Array:
        return array.astype(dtype).view(f"i{dtype.itemsize}").astype(np.int64)

    result, open_ = Values(bits(x.ideal), poison=x.poison), x.may_be_nan
    if not x.exact:
        low, high = bits(x.low), bits(x.high)
        result = result.between(np.minimum(low, high), np.maximum(low, high))
        open_ = open_ | ((low < 0) != (high < 0))
    return anything(result, open_, 8 * dtype.itemsize)


def from_bits(machine: Machine, x: Values, element: str) -> Values:
    if not Type(element).is_float:
        return x
    dtype = dtype_of(element)
    floats = x.ideal.astype(f"i{dtype.itemsize}").view(dtype)
    machine.arithmetic.raw.append(floats[np.isnan(floats)])
    machine.arithmetic.signalling |= not x.exact
    result = Values(decode(floats, 0), poison=x.poison)
    return machine.arithmetic.result("bitcast", element, result if x.exact else anything(result, x.uncertain))


def bitcast(machine: Machine, op: Op, x: Values) -> Values:
    return from_bits(machine, to_bits(machine, x, op.operands[0].type.element), op.result.type.element)


def select(machine: Machine, op: Op, condition: Values, a: Any, b: Any) -> Any:
    if not isinstance(a, Values):
        return merge(op, machine.known(op, condition, "the choice of a memref") != 0, [a], [b])
    taken = condition.ideal != 0
    if condition.exact:
        result = choose(taken, a, b)
    else:
        both = condition.uncertain
        taken = np.where(both, taken, condition.low != 0)
        result = choose(taken, a, b)
        result = choose(both, join(result, choose(taken, b, a)), result) if some(both) else result
    if result.is_float:
        source = machine.producers.get(op.operands[0])
        if source is not None and source.name == "arith.cmpf":
            # With its comparison it may be one minimum or maximum instruction, which may flush.
            result = machine.arithmetic.operand(result, op.result.type.element)
        result = machine.arithmetic.result("select", op.result.type.element, result)
    return result if condition.poison is None else result.with_poison(per_lane(condition.poison, a.ideal))


def sine_and_cosine(machine: Machine, op: Op, x: Values) -> list[Values]:
    return [float_op(arithmetic, name, machine, op, x) for name in ("sin", "cos")]


FLOAT_SHAPES: dict[str, Callable[..., Values]] = {
    **dict.fromkeys(("cmpf", "isnan", "isinf", "isfinite", "isnormal"), predicate),
    **dict.fromkeys(("extf", "truncf"), resize),
    **dict.fromkeys(("sitofp", "uitofp"), from_integer),
    **dict.fromkeys(("fptosi", "fptoui"), to_integer),
    "fpowi": integer_power,
    "clampf": clamp,
}


def float_handler(full_name: str) -> Handler:
    name = full_name.partition(".")[2]
    return partial(float_op, FLOAT_SHAPES.get(name, arithmetic), name)


HANDLERS: dict[str, Handler] = {
    **{name: float_handler(name) for name in (*ELEMENTWISE, "vector.fma")},
    **{spec.name: partial(integer_op, spec) for spec in INTEGER_OPS},
    "arith.bitcast": bitcast,
    "arith.select": select,
    "math.sincos": sine_and_cosine,
}
