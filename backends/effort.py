"""A limit on the search for the kernels that make a batch fail.

It counts processes and driver calls, not seconds, so that it strikes at the same point on every machine.
"""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
TOOL_RUN, DRIVER_RUN, TIME_OUT = 1, 4, 60
ALL = sys.maxsize

_left: ContextVar[int | None] = ContextVar("effort", default=None)


class Exhausted(Exception):
    pass


@contextmanager
def at_most(effort: int | None) -> Iterator[None]:
    token = _left.set(effort)
    try:
        yield
    finally:
        _left.reset(token)


def spend(effort: int) -> None:
    if (left := _left.get()) is not None:
        if left < effort:
            raise Exhausted
        _left.set(left - effort)


def paced(parts: Sequence[T]) -> Iterator[T]:
    """Yields each part, but gives up once the rest, at the pace so far, would take twice the effort left."""
    start = _left.get()
    for done, part in enumerate(parts):
        left = _left.get()
        if start is not None and left is not None and (start - left) * (len(parts) - done) > 2 * left * done:
            raise Exhausted
        yield part
