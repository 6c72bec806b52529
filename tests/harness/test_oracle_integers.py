"""The integer ops against Python's unbounded integers."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from gpudiff.generators.catalogue.integers import INDEX_TWINS, INTEGER_OPS
from gpudiff.generators.inputs import edges, random_integers
from gpudiff.generators.ir import Block, Kernel, Op, Value
from gpudiff.generators.types import INDEX, MemRef, Type, dtype_of
from gpudiff.harness.oracle.judge import Semantics, expected

ELEMENTS = ("i1", "i7", "i32", "i33", "i64", "index")
ORDERS = {"lt": int.__lt__, "le": int.__le__, "gt": int.__gt__, "ge": int.__ge__}


def signed(width, n):
    return (n + 2 ** (width - 1)) % 2**width - 2 ** (width - 1)


# Each takes the width and the operands, read as signed or unsigned. None is poison.
SIGNED = {
    "addi": lambda w, a, b: a + b,
    "subi": lambda w, a, b: a - b,
    "muli": lambda w, a, b: a * b,
    "shli": lambda w, a, b: a << b % 2**w if b % 2**w < w else None,
    "shrsi": lambda w, a, b: a >> b % 2**w if b % 2**w < w else None,
    "divsi": lambda w, a, b: math.trunc(Fraction(a, b)),
    "ceildivsi": lambda w, a, b: math.ceil(Fraction(a, b)),
    "floordivsi": lambda w, a, b: math.floor(Fraction(a, b)),
    "remsi": lambda w, a, b: a - b * math.trunc(Fraction(a, b)),
    "andi": lambda w, a, b: a & b,
    "ori": lambda w, a, b: a | b,
    "xori": lambda w, a, b: a ^ b,
    "maxsi": lambda w, a, b: max(a, b),
    "minsi": lambda w, a, b: min(a, b),
    "mulsi_extended": lambda w, a, b: (a * b, a * b >> w),
    "absi": lambda w, a: abs(a),
    "ipowi": lambda w, a, b: pow(a, b, 2**w) if b >= 0 else None,
    "eq": lambda w, a, b: a == b,
    "ne": lambda w, a, b: a != b,
    **{f"s{name}": lambda w, a, b, order=order: order(a, b) for name, order in ORDERS.items()},
    **dict.fromkeys(("extsi", "trunci", "index_cast"), lambda w, a: a),
}
UNSIGNED = {
    "shrui": lambda w, a, b: a >> b if b < w else None,
    "divui": lambda w, a, b: a // b,
    "ceildivui": lambda w, a, b: math.ceil(Fraction(a, b)),
    "remui": lambda w, a, b: a % b,
    "maxui": lambda w, a, b: max(a, b),
    "minui": lambda w, a, b: min(a, b),
    "addui_extended": lambda w, a, b: (a + b, a + b >> w),
    "mului_extended": lambda w, a, b: (a * b, a * b >> w),
    "ctlz": lambda w, a: w - a.bit_length(),
    "cttz": lambda w, a: (a & -a).bit_length() - 1 if a else w,
    "ctpop": lambda w, a: a.bit_count(),
    **{f"u{name}": lambda w, a, b, order=order: order(a, b) for name, order in ORDERS.items()},
    **dict.fromkeys(("extui", "index_castui"), lambda w, a: a),
}


def reference(name, attrs, operands, results, rows, semantics):
    """What the oracle expects of one op, for each result and each row of operands."""
    buffers = [Value(MemRef(Type(element), (len(rows),))) for element in operands + results]
    item = Op("gpu.block_id", [], [Value(INDEX)], {"dimension": "x"})
    loads = [Op("memref.load", [b, item.result], [Value(Type(e))]) for b, e in zip(buffers, operands)]
    op = Op(name, [load.result for load in loads], [Value(Type(e)) for e in results], attrs)
    stores = [Op("memref.store", [r, b, item.result]) for r, b in zip(op.results, buffers[len(operands) :])]
    kernel = Kernel(
        Block(buffers, [item, *loads, op, *stores, Op("gpu.return")]), (len(rows), 1, 1), (1, 1, 1)
    )
    inputs = [np.array(column, dtype_of(e)) for column, e in zip(zip(*rows), operands)]
    inputs += [np.zeros(len(rows), dtype_of(e)) for e in results]
    return [texts.tolist() for texts in expected(kernel, inputs, semantics)[len(operands) :]]


def operand_rows(width, arity):
    source = f"i{width}"
    numbers = edges(source).tolist()[:12] + random_integers(np.random.default_rng(0), source, 3).tolist()
    return list(itertools.product(dict.fromkeys([*numbers, signed(width, width)]), repeat=arity))


def spelled(number, element, semantics):
    if number is None:
        return "poison"
    return str(number % 2 if element == "i1" else signed(semantics.width(element), number))


@pytest.mark.parametrize("spec", INTEGER_OPS, ids=lambda spec: spec.name)
def test_every_op_at_every_width(spec):
    dialect, _, name = spec.name.partition(".")
    name = INDEX_TWINS[name] if dialect == "index" else name
    for (operands, results), key in itertools.product(
        spec.form.signatures(ELEMENTS), spec.predicates or [name]
    ):
        semantics = Semantics("nvvm", index_width=32 if dialect == "index" else 64)
        width = semantics.width(operands[0])
        rows = operand_rows(width, len(operands))
        if "div" in name or "rem" in name:
            rows = [(a, b) for a, b in rows if b and (key in UNSIGNED or (a, b) != (-(2 ** (width - 1)), -1))]
        wanted = [
            SIGNED[key](width, *row) if key in SIGNED else UNSIGNED[key](width, *(n % 2**width for n in row))
            for row in rows
        ]
        columns = zip(*wanted) if len(results) > 1 else [wanted]
        attrs = {"predicate": key} if spec.predicates else {}
        assert reference(spec.name, attrs, operands, results, rows, semantics) == [
            [spelled(number, element, semantics) for number in column]
            for column, element in zip(columns, results)
        ]


@pytest.mark.parametrize("flag", ["nsw", "nuw"])
@pytest.mark.parametrize("name", ["addi", "subi", "muli", "shli", "trunci"])
@pytest.mark.parametrize("width", [8, 33, 64])
def test_overflow_is_poison_under_a_flag(name, flag, width):
    element, semantics = f"i{width}", Semantics("nvvm")
    operands, result = ((element,), "i7") if name == "trunci" else ((element, element), element)
    rows = operand_rows(width, len(operands))
    bits = semantics.width(result)
    wanted = []
    for row in rows:
        number = SIGNED[name](width, *(n % 2**width if flag == "nuw" else n for n in row))
        fits = number is not None and number == (number % 2**bits if flag == "nuw" else signed(bits, number))
        wanted.append(spelled(number if fits else None, result, semantics))
    assert reference(f"arith.{name}", {"flags": (flag,)}, operands, (result,), rows, semantics) == [wanted]
