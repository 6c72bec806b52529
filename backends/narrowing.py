"""Finds the programs that a failure of a batch belongs to."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TypeVar

from . import effort
from .model import Failure
from .stages import Built, Item, Lowering, Stopped

T = TypeVar("T")
Batch = tuple[Item, ...]
WHOLE_RETRIES = 2  # most batches have no more culprits than this, and the rest is then built at once


def grouped(
    things: Iterable[T], key: Callable[[T], Hashable], size: int | None = None
) -> list[tuple[T, ...]]:
    """Things with equal keys, in their order, in even runs of at most `size`."""
    groups: dict[Hashable, list[T]] = defaultdict(list)
    for thing in things:
        groups[key(thing)].append(thing)
    return [run for group in groups.values() for run in runs(group, size or len(group))]


def runs(things: Sequence[T], size: int) -> list[tuple[T, ...]]:
    count = -(-len(things) // size)
    return [tuple(things[len(things) * n // count : len(things) * (n + 1) // count]) for n in range(count)]


def halves(things: Sequence[T]) -> list[tuple[T, ...]]:
    return runs(things, (len(things) + 1) // 2)


def blame_company(batch: Batch, failure: Failure, attempt: Callable[[Batch], Failure | None]) -> None:
    """Reduce a batch that fails though each member passes alone, and report it on the last one needed."""
    size = len(batch) // 2
    while size:
        for dropped in runs(batch, size):
            rest = tuple(item for item in batch if item not in dropped)
            if len(rest) > 1 and (again := attempt(rest)) and again.symptom == failure.symptom:
                batch, failure = rest, again
        size //= 2
    *others, last = batch
    last.result.failures.append(replace(failure, company=tuple(item.program.name for item in others)))


def build_all(lowering: Lowering, batch: Batch) -> None:
    """Give each program its binary or failure. Those that pass share one binary."""
    search = _Search(lowering)
    while batch and (found := search.culprits(batch)):
        for item, built in found.items():
            _accept(lowering, (item,), built)
        batch = tuple(item for item in batch if item not in found)
    if not batch:
        return
    built = search.attempt(batch)
    if built.failure and built.failure.kind == "hang":
        built = _build(replace(lowering, patient=True), batch)
    if not built.failure:
        return _accept(lowering, batch, built)
    blame_company(batch, built.failure, lambda items: search.attempt(items).failure)
    search.accept_parts(batch)


class _Search:
    def __init__(self, lowering: Lowering) -> None:
        self.lowering = lowering
        self.attempt: Callable[[Batch], Built] = cache(partial(_build, lowering))
        self.whole_retries = WHOLE_RETRIES

    def culprits(self, items: Batch) -> dict[Item, Built]:
        built = self.attempt(items)
        if not built.failure:
            return {}
        if len(items) == 1:
            return {items[0]: built}
        found: dict[Item, Built] = {}
        named = tuple(item for item in items if built.suspect and f"@{built.suspect}(" in item.converted.body)
        if len(named) == 1:
            # A backend that declines a function by name needs no second asking.
            declined = built.failure.kind == "unsupported" and not built.binary
            self.lowering.look_ahead([named, tuple(item for item in items if item not in named)])
            found = {named[0]: built} if declined else self.culprits(named)
        rest = tuple(item for item in items if item not in found)
        if found and self.whole_retries:
            self.whole_retries -= 1
            return found | self.culprits(rest)
        parts = runs(rest, self.lowering.search_size) if found else self.parts(rest)
        self.lowering.look_ahead(parts)
        for part in effort.paced(parts):
            found |= self.culprits(part)
        return found

    def parts(self, items: Sequence[Item]) -> list[Batch]:
        size = self.lowering.search_size
        return runs(items, size) if len(items) > size else halves(items)

    def accept_parts(self, items: Batch) -> None:
        """One program can spoil any number of others, so a whole binary is not tried for again."""
        for part in self.parts(items):
            if self.attempt(part).failure and len(part) > 1:
                self.accept_parts(part)
            else:
                _accept(self.lowering, part, self.attempt(part))


def _build(lowering: Lowering, items: Batch) -> Built:
    try:
        return lowering.build(items)
    except Stopped as stopped:
        return Built(None, stopped.failure, stopped.suspect)


def _accept(lowering: Lowering, items: Batch, built: Built) -> None:
    for item in items:
        item.result.binary = built.binary
        item.result.failures += [built.failure] if built.failure else []
    if built.binary and lowering.explains:
        lowering.explain(items, built.binary)
