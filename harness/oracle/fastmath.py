"""What fastmath flags allow, in LLVM's reading of them.

A rewrite can reach through a tapped value to the ops behind it. So the freedom is given to the op that
consumes the value, and a tap can always narrow.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ...generators.catalogue import ELEMENTWISE
from ...generators.ir import Op, Value
from ...generators.types import Type
from .accuracy import EXACT_OPS
from .floats import SEES_ZERO_SIGN
from .formats import FORMATS, Format
from .machine import Machine
from .values import Values, anything, either_zero, join

FUSING = frozenset({"addf", "subf", "mulf", "divf", "fma", "extf", "truncf", "reduction"})


def float_ancestors(machine: Machine, value: Value) -> Iterator[Op]:
    """The float ops that a value may come from. Folding can remove any op in between."""
    pending, seen = [value], {value}
    while pending:
        value = pending.pop()
        op = machine.producers.get(value)
        if op is None and value in machine.kernel.args:
            continue
        if op is None or op.regions or op.name == "func.call" or op in machine.rereads:
            yield from filter(computes_float, machine.kernel.walk())
            return
        if computes_float(op):
            yield op
        fresh = [v for v in op.operands if v not in seen and isinstance(v.any_type, Type) and v.type.is_float]
        seen.update(fresh)
        pending += fresh


def computes_float(op: Op) -> bool:
    return (
        op.name in ELEMENTWISE or op.name in ("vector.fma", "vector.reduction")
    ) and op.result.type.is_float


def with_flag(machine: Machine, value: Value, flag: str) -> list[Op]:
    return [op for op in float_ancestors(machine, value) if flag in op.attrs.get("flags", ())]


def before_rounding(values: Values, form: Format) -> Values:
    """Encloses whatever rounds to these values."""
    low, high = np.minimum(values.low, form.largest), np.maximum(values.high, -form.largest)
    return values.between(low - form.ulp(low), high + form.ulp(high))


def loosen_operand(machine: Machine, name: str, flags: Sequence[str], value: Value, values: Values) -> Values:
    if "nsz" in flags and name in SEES_ZERO_SIGN:
        values = either_zero(values)
    if "contract" in flags and name in FUSING:
        fused = [FORMATS[op.result.type.element] for op in with_flag(machine, value, "contract")]
        if fused:
            values = before_rounding(values, min(fused, key=lambda form: form.precision))
    return values


def rewritable(machine: Machine, op: Op, name: str, flags: Sequence[str]) -> bool:
    """Whether the op may be rewritten by the algebra of real numbers, which no error bound survives."""
    if "reassoc" in flags and name not in EXACT_OPS:
        return True
    if "arcp" in flags and name in ("mulf", "divf"):
        return any(o.name == "arith.divf" for value in op.operands for o in with_flag(machine, value, "arcp"))
    return False


def under_flags(
    machine: Machine, op: Op, name: str, operands: Sequence[Values], compute: Callable[..., Values]
) -> Values:
    """Evaluates a float op, `compute(*operands)`, with all that its flags allow."""
    flags = op.attrs.get("flags")
    if not flags:
        return compute(*operands)
    seen = [
        loosen_operand(machine, name, flags, value, values) if values.is_float else values
        for value, values in zip(op.operands, operands)
    ]
    result = compute(*seen)
    if "arcp" in flags and name == "divf":
        element, (dividend, divisor) = op.result.type.element, seen
        reciprocal = compute(Values(np.ones_like(divisor.ideal)), divisor)
        result = join(result, machine.arithmetic.apply("mulf", element, [dividend, reciprocal]))
    if result.is_float:
        result = either_zero(result) if "nsz" in flags else result
    for values in (result, *operands):
        for flag in ("nnan", "ninf"):
            if flag in flags and values.is_float:
                found = values.may_be_nan if flag == "nnan" else values.may_be_infinite
                result = result.with_poison(np.logical_or.reduce(found.reshape(*result.ideal.shape, -1), -1))
    if result.is_float and rewritable(machine, op, name, flags):
        result = anything(result, np.ones(result.ideal.shape, bool))
    return result
