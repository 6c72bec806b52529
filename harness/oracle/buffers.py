"""Memory: what each element may hold, and which store put it there."""

import math
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...generators.ir import Op, Value
from ...generators.types import Array, MemRef, Type
from .formats import FORMATS
from .limits import MAX_ELEMENTS, within_limit
from .machine import Machine
from .races import History
from .reductions import reduce
from .values import Values, decode, flushed, rearrange

UNWRITTEN = -1
SPARE_STORES = 16


class Overwritten(Exception):
    """An argument that served as a tap is written again, so the device's contents were not the tap's."""


class Store(NamedTuple):
    """One execution of an op that writes to an argument."""

    op: Op
    source: Op  # the op that made the value
    operands: list[Any]  # the source's
    addresses: Array  # for each work-item, and for each lane if they go to elements of their own
    live: Array | None  # which of those were written; None for all

    @property
    def written(self) -> Array:
        return self.addresses if self.live is None else self.addresses[self.live]


class Buffer:
    """Elements in the order of their addresses."""

    def __init__(self, element: Type, size: int) -> None:
        self.element, self.size = element, size
        self.current: Values | None = None
        self.borrowed = False  # whether an SSA value has the same arrays, which must then not change
        self.changed = False
        self.filled = False  # whether one store has written every element
        self.loaded = False
        self.additions: list[tuple[Array, Values]] = []  # atomic float additions, whose order is open

    def initial(self) -> Values:
        shape = (self.size, *self.element.shape)
        return Values(np.zeros(shape, float if self.element.is_float else int), poison=np.ones(shape, bool))

    @property
    def content(self) -> Values:
        if self.current is None:
            self.current = self.initial()
        return self.current

    @cached_property
    def history(self) -> History:
        return History(self.size)

    def is_whole(self, machine: Machine, addresses: Array) -> bool:
        """Whether each work-item addresses the element with its own number, and there are no others."""
        return addresses is machine.launch.item and len(addresses) == self.size

    def read(self, machine: Machine, addresses: Array) -> Values:
        self.settle(machine, addresses)
        self.loaded = True
        if self.is_whole(machine, addresses):
            self.borrowed = True
            return self.content
        return self.content[addresses]

    def write(self, machine: Machine, addresses: Array, values: Values) -> None:
        self.changed = True
        if self.is_whole(machine, addresses):
            self.current, self.borrowed, self.filled = values, True, True
            return
        if self.borrowed:
            self.current, self.borrowed = rearrange(np.copy, self.content), False
        content = self.content
        content.ideal[addresses] = values.ideal
        if content.exact and not values.exact:
            content = self.current = content.between(content.ideal.copy(), content.ideal.copy())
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
        result = reduce(machine, name, self.element, self.in_atomic_unit(terms), segment[order])
        self.write(machine, touched, self.in_atomic_unit(result))

    def in_atomic_unit(self, values: Values) -> Values:
        """PTX's atomic addition of singles flushes subnormals, whatever the kernel's mode."""
        return flushed(values, FORMATS["f32"].tiny) if self.element.element == "f32" else values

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


@lru_cache(maxsize=1024)
def strides_of(type_: MemRef, shape: tuple[int, ...]) -> tuple[int, ...]:
    return type_.layout(shape)[0]


class Argument(Buffer):
    """A kernel's memref argument. Gaps that its strides leave hold zeros, and no index reaches them."""

    def __init__(self, number: int, value: Value, array: Array, width: int) -> None:
        type_ = value.memref
        self.number, self.array, self.width = number, array, width
        self.shape: tuple[int, ...] = array.shape[: len(type_.shape)]
        self.strides, self.offset, size = strides_of(type_, self.shape), 0, math.prod(self.shape)
        self.positions: Array | None = None  # each element's address, unless they are dense
        if type_.strides is not None and size:
            steps = np.ix_(*[np.arange(size) * stride for size, stride in zip(self.shape, self.strides)])
            self.positions = np.ravel(sum(steps, np.zeros(self.shape, np.int64)))
            self.offset = -int(self.positions.min())
            self.positions += self.offset
            size = int(self.positions.max()) + 1
        within_limit(None, size * math.prod(type_.element.shape), MAX_ELEMENTS, "elements in one buffer")
        super().__init__(type_.element, size)
        self.stores: list[Store] = []
        self.room = SPARE_STORES
        self.tapped = False

    def initial(self) -> Values:
        return Values(self.place(self.array))

    @cached_property
    def writer(self) -> Array:
        """For each element, the number of its last store in `stores`."""
        writer = np.full(self.size, UNWRITTEN, np.int32)
        for number, store in enumerate(self.stores):
            writer[store.written] = number
        return writer

    def place(self, array: Array) -> Array:
        """An array of the argument's shape, decoded and in the order of addresses."""
        flat = decode(array.reshape(-1, *self.element.shape), self.width)
        if self.positions is None:
            return flat
        placed = np.zeros((self.size, *self.element.shape), flat.dtype)
        placed[self.positions] = flat
        return placed

    def logical(self, array: Array) -> Array:
        """The reverse of `place`, without the encoding."""
        return (array if self.positions is None else array[self.positions]).reshape(
            self.shape + array.shape[1:]
        )

    def record(self, store: Store) -> None:
        if self.stores:
            if self.tapped and np.count_nonzero(self.writer[store.written] != UNWRITTEN):
                raise Overwritten(self.number)
            self.writer[store.written] = len(self.stores)
        self.stores.append(store)
        if len(self.stores) > self.room:  # a loop that updates in place must not keep every trip's operands
            kept = np.flatnonzero(np.bincount(self.writer[self.writer != UNWRITTEN]))
            self.writer = np.where(self.writer == UNWRITTEN, UNWRITTEN, np.searchsorted(kept, self.writer))
            self.stores = [self.stores[number] for number in kept]
            self.room = 2 * len(kept) + SPARE_STORES


class View(NamedTuple):
    """A memref. Each number is an int, or an array with one for each work-item."""

    buffer: Buffer
    offset: Any
    sizes: tuple[Any, ...]
    strides: tuple[Any, ...]
    static: bool = False  # known to hold ints alone
