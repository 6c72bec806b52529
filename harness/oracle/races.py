"""Finds two accesses to one element, by different work-items, that no barrier puts in order."""

import numpy as np

from ...generators.ir import Op
from ...generators.types import Array
from .machine import Machine

NOBODY, SEVERAL = -1, -2


def claim(owners: Array, addresses: Array, claimants: Array, previous: Array) -> None:
    owners[addresses] = claimants
    shared = (owners[addresses] != claimants) | ((previous != NOBODY) & (previous != claimants))
    owners[addresses[shared]] = SEVERAL


class Accesses:
    """For each element: the workgroup that has accessed it in one way, and the work-item since a barrier."""

    def __init__(self, size: int) -> None:
        self.group, self.item, self.barriers = np.full((3, size), NOBODY, np.int32)

    def recent(self, addresses: Array, barriers: Array) -> Array:
        return np.where(self.barriers[addresses] == barriers, self.item[addresses], NOBODY)

    def by_others(self, addresses: Array, items: Array, groups: Array, barriers: Array) -> Array:
        group, item = self.group[addresses], self.recent(addresses, barriers)
        return ((group != NOBODY) & (group != groups)) | ((item != NOBODY) & (item != items))

    def add(self, addresses: Array, items: Array, groups: Array, barriers: Array) -> None:
        claim(self.group, addresses, groups, self.group[addresses])
        claim(self.item, addresses, items, self.recent(addresses, barriers))
        self.barriers[addresses] = barriers


class History:
    """A buffer's accesses by kind: "reads", "writes", or an atomic update. Only writes exclude their like."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.kinds: dict[str, Accesses] = {}

    def add(self, machine: Machine, op: Op, kind: str, addresses: Array, items: Array) -> None:
        groups = machine.launch.group[items]
        access = addresses, items, groups, machine.barriers[groups]
        for earlier, accesses in self.kinds.items():
            if earlier != kind or kind == "writes":
                what = f"it {kind} an element that another work-item {earlier}, with no barrier in between"
                report_race(machine, op, items[accesses.by_others(*access)], what)
        if kind not in self.kinds:
            self.kinds[kind] = Accesses(self.size)
        self.kinds[kind].add(*access)


def report_race(machine: Machine, op: Op, items: Array, what: str) -> None:
    if len(items):
        machine.forbid(op, np.bincount(items, minlength=machine.launch.items) > 0, f"a race: {what}")
