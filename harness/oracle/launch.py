"""The work-items of a launch, numbered workgroup by workgroup with x running fastest."""

import math
from functools import cached_property, lru_cache

import numpy as np

from ...generators.ir import Triple
from ...generators.types import Array


class Launch:
    def __init__(self, grid: Triple, block: Triple, subgroup_size: int) -> None:
        self.grid, self.block, self.subgroup_size = grid, block, subgroup_size
        self.groups, self.group_size = math.prod(grid), math.prod(block)
        self.items = self.groups * self.group_size
        self.subgroups_per_group = -(-self.group_size // subgroup_size)
        self.item = np.arange(self.items)
        self.group, self.local = np.divmod(self.item, self.group_size)
        self.ids: dict[tuple[str, str], Array] = {}

    @cached_property
    def lane(self) -> Array:
        return self.local % self.subgroup_size

    @cached_property
    def subgroup(self) -> Array:
        """Numbered through the whole launch. The last of a workgroup may be partial."""
        return self.group * self.subgroups_per_group + self.local // self.subgroup_size

    def id(self, name: str, dimension: str) -> Array:
        if (name, dimension) not in self.ids:
            axis = "xyz".index(dimension)
            thread = self.local // math.prod(self.block[:axis]) % self.block[axis]
            block = self.group // math.prod(self.grid[:axis]) % self.grid[axis]
            found = {
                "gpu.thread_id": thread,
                "gpu.block_id": block,
                "gpu.global_id": block * self.block[axis] + thread,
                "gpu.block_dim": self.block[axis],
                "gpu.grid_dim": self.grid[axis],
            }[name]
            found = np.full(self.items, found)
            self.ids[name, dimension] = self.item if np.array_equal(found, self.item) else found
        return self.ids[name, dimension]

    def describe(self, item: int) -> str:
        group, local = divmod(item, self.group_size)
        thread, block = (
            tuple(map(int, np.unravel_index(number, sizes, order="F")))
            for number, sizes in ((local, self.block), (group, self.grid))
        )
        return f"work-item {thread} of workgroup {block}"


small_launch = lru_cache(maxsize=256)(Launch)


def launch_of(grid: Triple, block: Triple, subgroup_size: int) -> Launch:
    """Small launches recur all through a campaign; large ones are not worth their memory."""
    return (small_launch if math.prod(grid + block) <= 4096 else Launch)(grid, block, subgroup_size)
