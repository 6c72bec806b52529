"""What a file says about how a kernel is launched: by its host code, or in the kernel's attributes."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from ..catalogue.structure import CONSTANTS, ID_OPS, SUBGROUP_ID_OPS
from ..ir import Kernel, Triple, Value
from ..types import MemRef
from .attributes import Inexpressible, constant
from .generic import Node, integers, keywords, symbols

Path = tuple[str, ...]  # the modules around a kernel, then its name

ALLOCATIONS = ("memref.alloc", "memref.alloca", "gpu.alloc")
CASTS = ("memref.cast", "memref.memory_space_cast")
COLLECTIVE = ("gpu.shuffle", "gpu.all_reduce", "gpu.subgroup_", *SUBGROUP_ID_OPS)
# The starts of the names of ops whose result depends on each part of the launch.
DEPENDENT = {
    "grid": ("gpu.block_id", "gpu.grid_dim", "gpu.global_id"),
    "block": ("gpu.thread_id", "gpu.block_dim", "gpu.global_id", *COLLECTIVE),
}


@dataclass(frozen=True)
class HostLaunch:
    """A `gpu.launch_func`. What is not constant is absent."""

    line: int = 0
    sizes: dict[str, tuple[int, ...]] = field(default_factory=dict)  # of "grid" and "block"
    constants: dict[int, tuple[int, ...]] = field(
        default_factory=dict
    )  # by argument, like a constant's value
    shapes: dict[int, tuple[int, ...]] = field(default_factory=dict)


def members(module: Node, path: Path = ()) -> Iterator[tuple[Path, list[Node], Node]]:
    """Each op that stands directly in a builtin module, with that module's path and the modules around it."""
    unnamed = 0
    for child in module.children():
        if child.name != "builtin.module":
            yield path, [module], child
            continue
        unnamed += not child.symbol
        for inner, around, node in members(child, (*path, child.symbol or f"#{unnamed}")):
            yield inner, [*around, module], node


def host_launches(folded: Node, written: Node) -> dict[Path, list[HostLaunch]]:
    """The module as written counts too, since inlining deletes a private function that nothing calls."""
    found: dict[Path, list[HostLaunch]] = {}
    for path, _, function in (*members(folded), *members(written)):
        producers = {result: node for node in function.walk() for result in node.results}
        for node in function.walk():
            if node.name == "gpu.launch_func":
                found.setdefault((*path, *symbols(node.get("kernel"))), []).append(_launch(node, producers))
    return {path: _distinct(launches) for path, launches in found.items()}


def _distinct(launches: list[HostLaunch]) -> list[HostLaunch]:
    """Inlining leaves a function beside its copies, which know more. Only the best known of a line count."""

    def known(launch: HostLaunch) -> int:
        return len(launch.sizes) + len(launch.constants) + len(launch.shapes)

    best: dict[int, int] = {}
    for launch in launches:
        best[launch.line] = max(best.get(launch.line, 0), known(launch))
    distinct: dict[str, HostLaunch] = {}
    for launch in launches:
        if known(launch) == best[launch.line]:
            distinct.setdefault(repr((launch.sizes, launch.constants, launch.shapes)), launch)
    return list(distinct.values())


def _launch(node: Node, producers: dict[Value, Node]) -> HostLaunch:
    tokens, *segments = integers(node.get("operandSegmentSizes"))
    operands = node.operands[tokens:]
    launch = HostLaunch(node.line)
    for part, values in (("grid", operands[:3]), ("block", operands[3:6])):
        sizes = tuple(size for value in values for size in _constant(value, producers))
        if len(sizes) == 3:
            launch.sizes[part] = sizes
    for index, value in enumerate(operands[sum(segments[:10]) : sum(segments[:11])]):
        if lanes := _constant(value, producers):
            launch.constants[index] = lanes
        dynamic = isinstance(value.any_type, MemRef) and None in value.memref.shape
        if dynamic and (shape := _shape(value, producers)):
            launch.shapes[index] = shape
    return launch


def _constant(value: Value, producers: dict[Value, Node]) -> tuple[int, ...]:
    if value in producers and producers[value].name in CONSTANTS:
        with suppress(Inexpressible):
            return constant(producers[value])
    return ()


def _shape(value: Value, producers: dict[Value, Node]) -> tuple[int, ...]:
    node = producers.get(value)
    if isinstance(value.any_type, MemRef):
        dynamic = [lane for size in node.operands for lane in _constant(size, producers)] if node else []
        if value.memref.shape.count(None) == (len(dynamic) if node and node.name in ALLOCATIONS else 0):
            return tuple(dynamic.pop(0) if size is None else size for size in value.memref.shape)
    return _shape(node.operands[0], producers) if node and node.name in CASTS else ()


def declared_sizes(function: Node, part: str) -> dict[str, tuple[int, ...]]:
    """The kernel's own word on its grid or block, by attribute, the most binding first."""
    found = {key: integers(function.get(key)) for key in (f"known_{part}_size", f"gpu.known_{part}_size")}
    abi = re.search(r"workgroup_size = \[(.*?)\]", function.get("spirv.entry_point_abi"))
    if abi and part == "block":
        found["spirv.entry_point_abi"] = (*integers(abi[1]), 1, 1)[:3]
    return {key: sizes for key, sizes in found.items() if sizes}


def depends_on(kernel: Kernel, part: str) -> str | None:
    """The first op that tells work-items apart by this part of the launch."""
    return next((op.name for op in kernel.walk() if op.name.startswith(DEPENDENT[part])), None)


def broken_bound(function: Node, grid: Triple, block: Triple) -> Node | None:
    """An id op whose `upper_bound` the launch exceeds, which is undefined behaviour."""
    extents = {
        "gpu.thread_id": block, "gpu.block_dim": block, "gpu.block_id": grid, "gpu.grid_dim": grid,
        "gpu.global_id": tuple(blocks * threads for blocks, threads in zip(grid, block)),
    }  # fmt: skip
    for node in function.walk():
        if node.name in ID_OPS and node.has("upper_bound"):
            axis = "xyz".index(keywords(node.get("dimension"))[0])
            if extents[node.name][axis] > integers(node.get("upper_bound"))[0]:
                return node
    return None
