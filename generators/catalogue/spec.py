"""The declaration of an elementwise op, and the type rules that ops share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..types import FLOAT_DTYPES, WIDTHS, Array

Elements = tuple[str, ...]
Signature = tuple[Elements, Elements]  # the element types of the operands and of the results

FASTMATH = ("nnan", "ninf", "nsz", "arcp", "contract", "afn", "reassoc")
OVERFLOW = ("nsw", "nuw")


def is_float(element: str) -> bool:
    return element in FLOAT_DTYPES


def is_integer(element: str) -> bool:
    """An integer or an index."""
    return element not in FLOAT_DTYPES


def is_sized(element: str) -> bool:
    return is_integer(element) and element != "index"


def is_index(element: str) -> bool:
    return element == "index"


@dataclass(frozen=True)
class Form:
    """A type rule with its syntax.

    `operands` and `results` spell types by letter: T and U are element types for which `accepts(T, U)` holds
    (a form without U is asked about `(T, T)`), and B is i1. All have the same vector shape, if any.
    `syntax` is a template of generators/printing.py.
    """

    operands: str
    results: str
    accepts: Callable[[str, str], bool]
    syntax: str
    vectors: bool = True

    def signatures(self, elements: Elements) -> list[Signature]:
        second = elements if "U" in self.operands + self.results else ()
        found: list[Signature] = []
        for first in elements:
            for other in second or (first,):
                if self.accepts(first, other):
                    letters = {"T": first, "U": other, "B": "i1"}
                    operands, results = ([letters[c] for c in side] for side in (self.operands, self.results))
                    found.append((tuple(operands), tuple(results)))
        return found


def uniform(arity: int, kind: Callable[[str], bool], results: str = "T") -> Form:
    return Form("T" * arity, results, lambda t, _: kind(t), "{all}{flags} : {t0}")


def cast(accepts: Callable[[str, str], bool], vectors: bool = True) -> Form:
    return Form("T", "U", accepts, "{0}{rounding}{flags} : {t0} to {r0}", vectors)


def comparison(kind: Callable[[str], bool]) -> Form:
    return Form("TT", "B", lambda t, _: kind(t), "{predicate}, {all}{flags} : {t0}")


def widening(kind: Callable[[str], bool]) -> Form:
    return cast(lambda t, u: kind(t) and kind(u) and WIDTHS[t] < WIDTHS[u])


def narrowing(kind: Callable[[str], bool]) -> Form:
    return cast(lambda t, u: kind(t) and kind(u) and WIDTHS[t] > WIDTHS[u])


def crosses_index(source: str, target: str) -> bool:
    return is_integer(source) and is_integer(target) and is_index(source) != is_index(target)


FLOAT_1, FLOAT_2, FLOAT_3 = (uniform(arity, is_float) for arity in (1, 2, 3))
INTEGER_1, INTEGER_2 = (uniform(arity, is_integer) for arity in (1, 2))


@dataclass(frozen=True)
class Hazard:
    """Inputs on which an op has no defined result.

    `applies` takes the arguments of the op's meaning. `guard` names the way in which the generator keeps
    such inputs away (strategies/guards.py).
    """

    description: str
    applies: Callable[..., Array]
    guard: str
    undefined_behaviour: bool  # otherwise poison


@dataclass(frozen=True)
class Elementwise:
    """An op that works lane by lane.

    An op on integers alone means `meaning(width, *operands)`, where `width` is its first operand's. Values
    are int64, sign-extended from their width, and the caller wraps each result to its own. An op with a float
    operand or result means `meaning(*operands)`, in the precision of the arrays that it is given. A
    comparison's meaning is a table from predicate to function.
    """

    name: str
    form: Form
    meaning: Any
    flags: tuple[str, ...] = ()
    hazard: Hazard | None = None
    domain: tuple[float, float] | None = None  # where random inputs are of most interest
    inverse: str | None = None

    @property
    def predicates(self) -> tuple[str, ...]:
        return tuple(self.meaning) if isinstance(self.meaning, dict) else ()
