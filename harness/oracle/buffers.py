"""Memory: what each element may hold, and which store put it there."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ...generators.ir import Op, Value
from ...generators.types import Array, Type
from .machine import Machine
from .races import History
from .reductions import reduce, starts_of
from .values import Values, decode, rearrange

UNWRITTEN = -1


class Overwritten(Exception):
    """An argument that served as a tap is written again, so the device's contents were not the tap's."""


class Store(NamedTuple):
    """One execution of an op that writes to an argument."""

    op: Op
    source: Op  # the op that made the value
    operands: list[Any]  # the source's
    addresses: Array  # for each work-item, and for each lane if they go to elements of their own
    live: Array | None  # which of those were written; None for all


class Buffer:
    """Elements in the order of their addresses."""

    def __init__(self, element: Type, content: Values) -> None:
        self.element = element
        self.content = content
        self.history = History(len(content.ideal))
        self.changed = False
        self.loaded = False
        self.additions: list[tuple[Array, Values]] = []  # atomic float additions, whose order is open

    def read(self, machine: Machine, addresses: Array) -> Values:
        self.settle(machine, addresses)
        self.loaded = True
        return self.content[addresses]

    def write(self, addresses: Array, values: Values) -> None:
        self.changed = True
        content = self.content
        content.ideal[addresses] = values.ideal
        if content.exact and not values.exact:
            content = self.content = content.between(content.ideal.copy(), content.ideal.copy())
        if content.nan is not None:
            content.low[addresses], content.high[addresses] = values.low, values.high
            content.nan[addresses] = values.may_be_nan
        if values.poison is not None or content.poison is not None:
            content.poison = content.poisoned
            content.poison[addresses] = values.poisoned

    def accumulate(self, machine: Machine, name: str, addresses: Array, terms: Values) -> None:
        """Combines each element with all the terms that are addressed to it."""
        touched = np.unique(addresses)
        segment = np.concatenate([touched, addresses])
        order = np.argsort(segment, kind="stable")
        terms = rearrange(lambda *parts: np.concatenate(parts)[order], self.content[touched], terms)
        segment = segment[order]
        self.write(segment[starts_of(segment)], reduce(machine, name, self.element, terms, segment))

    def settle(self, machine: Machine, needed: Array | None = None) -> None:
        """Applies the pending additions to some elements, or to all."""
        if not self.additions:
            return
        addresses = np.concatenate([where for where, _ in self.additions])
        terms = rearrange(lambda *parts: np.concatenate(parts), *[terms for _, terms in self.additions])
        due = np.ones(len(addresses), bool) if needed is None else np.isin(addresses, needed)
        self.additions = [] if due.all() else [(addresses[~due], terms[~due])]
        if due.any():
            self.accumulate(machine, "arith.addf", addresses[due], terms[due])


class Argument(Buffer):
    """A kernel's memref argument. Gaps that its strides leave hold zeros, and no index reaches them."""

    def __init__(self, number: int, value: Value, array: Array, width: int) -> None:
        self.number, self.width = number, width
        self.element = value.memref.element
        self.shape: tuple[int, ...] = array.shape[: len(value.memref.shape)]
        self.strides, self.offset = value.memref.layout(self.shape)
        self.positions: Array | None = None  # each element's address, unless they are dense
        if value.memref.strides is not None and math.prod(self.shape):
            steps = np.ix_(*[np.arange(size) * stride for size, stride in zip(self.shape, self.strides)])
            self.positions = np.ravel(sum(steps, np.zeros(self.shape, np.int64)))
            self.offset = -int(self.positions.min())
            self.positions += self.offset
        else:
            self.offset = 0
        super().__init__(self.element, Values(self.place(array)))
        self.stores: list[Store] = []
        self.tapped = False

    @cached_property
    def writer(self) -> Array:
        """For each element, the number of its last store in `stores`."""
        return np.full(len(self.content.ideal), UNWRITTEN, np.int32)

    def place(self, array: Array) -> Array:
        """An array of the argument's shape, decoded and in the order of addresses."""
        flat = decode(array.reshape(-1, *self.element.shape), self.width)
        if self.positions is None:
            return flat
        placed = np.zeros((self.positions.max() + 1, *self.element.shape), flat.dtype)
        placed[self.positions] = flat
        return placed

    def logical(self, array: Array) -> Array:
        """The reverse of `place`, without the encoding."""
        return (array if self.positions is None else array[self.positions]).reshape(
            self.shape + array.shape[1:]
        )

    def record(self, store: Store, addresses: Array) -> None:
        if self.tapped and np.count_nonzero(self.writer[addresses] != UNWRITTEN):
            raise Overwritten(self.number)
        self.writer[addresses] = len(self.stores)
        self.stores.append(store)


@dataclass(frozen=True)
class View:
    """A memref. Each number is an int, or an array with one for each work-item."""

    buffer: Buffer
    offset: Any
    sizes: tuple[Any, ...]
    strides: tuple[Any, ...]
