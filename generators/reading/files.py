"""Reads the kernels of a user's file. The toolchain parses it, so each release's own syntax works."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from ..ir import Kernel, Triple
from ..types import Array, Type, dtype_of
from .attributes import AttributeReader
from .generic import PRINT_FLAGS, Node, parse, value_end
from .kernels import KernelBuilder
from .launches import HostLaunch, broken_bound, declared_sizes, depends_on, host_launches, members
from .source import SPLIT, RunOpt, Source, Unreadable

MAX_LAUNCH_SIZE = 2**31 - 1  # `known_grid_size` and `known_block_size` hold i32


@dataclass(eq=False)
class ReadKernel:
    """One kernel with one launch. A kernel that its file launches in two ways is read twice."""

    kernel: Kernel
    origin: str  # "FILE:LINE"
    launch_source: str  # such as "grid from the launch on line 30, block from --block"
    scalars: dict[int, Array] = field(default_factory=dict)  # by argument: constants that the host passes
    shapes: dict[int, tuple[int, ...]] = field(default_factory=dict)  # by argument: dynamic memrefs' sizes
    notes: list[str] = field(default_factory=list)  # each way in which `kernel` is not what the user wrote


def read_kernels(
    text: str, file_name: str, run_opt: RunOpt, grid: Triple | None = None, block: Triple | None = None
) -> list[ReadKernel]:
    """Every kernel in the text, in order. Raises Unreadable, also if there is none."""
    given = {part: sizes for part, sizes in (("grid", grid), ("block", block)) if sizes}
    try:
        kernels = list(_Reader(Source(text, file_name), run_opt, given).kernels())
    except RecursionError as error:
        raise Unreadable(f"{file_name} nests regions or calls too deeply to read. Flatten them.") from error
    if not kernels:
        raise Unreadable(
            f"{file_name} holds no kernel. gpudiff checks each `gpu.func` that is marked `kernel`, "
            "and each `gpu.launch`."
        )
    return kernels


class _Reader:
    def __init__(self, source: Source, run_opt: RunOpt, given: dict[str, Triple]) -> None:
        self.source = source
        self.run_opt = run_opt
        self.given = given
        self.attributes = AttributeReader(run_opt)

    def kernels(self) -> Iterator[ReadKernel]:
        chunks = self._printed([self.source.text])
        if any('"gpu.launch"(' in chunk for chunk in chunks):
            chunks = self._printed(chunks, _in_every_module("gpu-kernel-outlining", chunks))
        for chunk in chunks:
            if '"gpu.launch"(' in chunk:
                left = next(node for node in parse(chunk, self.source).walk() if node.name == "gpu.launch")
                raise self.source.error(
                    left.line, "this gpu.launch cannot be outlined. Put it in a func.func."
                )
        chunks = [chunk for chunk in chunks if '"gpu.func"(' in chunk]
        # Launches are read from a folded copy, so that the kernels themselves stay as they were written.
        hosts = [chunk for chunk in chunks if '"gpu.launch_func"(' in chunk]
        folding = "inline{default-pipeline=}," + _in_every_module("func.func(canonicalize)", hosts)
        folded = dict(zip(hosts, self._printed(hosts, folding), strict=True)) if hosts else {}
        for chunk in chunks:
            module, branching = self._structured(chunk)
            launches = host_launches(parse(folded[chunk], self.source), module) if chunk in folded else {}
            for path, around, gpu_module in members(module):
                symbols = {member.symbol: member for member in gpu_module.children()}
                for function in filter(_is_kernel, symbols.values()):
                    builder = KernelBuilder(symbols, self.attributes, self.source)
                    kernel = builder.build(function)
                    kernel.target_env = _target_env([function, gpu_module, *around])
                    if branching & {function.line, *(symbols[name].line for name in builder.functions)}:
                        builder.notes.append("its branches are tested as lift-cf-to-scf rewrites them")
                    for launch in launches.get((*path, gpu_module.symbol, function.symbol), [HostLaunch()]):
                        yield self._launched(kernel.clone(), function, launch, [*builder.notes])

    def _printed(self, chunks: list[str], passes: str = "") -> list[str]:
        flags = [*PRINT_FLAGS, f"--pass-pipeline=builtin.module({passes})"]
        try:
            return self.run_opt(flags, f"\n{SPLIT}\n".join(chunks)).split(f"\n{SPLIT}\n")
        except Unreadable as error:
            raise Unreadable(self.source.relocated(str(error))) from error

    def _structured(self, chunk: str) -> tuple[Node, set[int]]:
        """The chunk with its branches lifted, and the lines of the device functions that had any."""
        module = parse(chunk, self.source)
        branching = {
            function.line
            for _, _, gpu_module in members(module)
            if gpu_module.name == "gpu.module"
            for function in gpu_module.children()
            if any(len(region) > 1 for node in function.walk() for region in node.regions)
        }
        if branching:
            # The pass looks only inside a `func.func`.
            wrapped = f"func.func @all() {{ builtin.module {{\n{chunk}\n}} return }}"
            with suppress(Unreadable):  # KernelBuilder then names the branch
                (lifted,) = self._printed([wrapped], "lift-cf-to-scf")
                module = parse(lifted, self.source).children()[0].children()[0].children()[0]
        return module, branching

    def _launched(self, kernel: Kernel, function: Node, launch: HostLaunch, notes: list[str]) -> ReadKernel:
        kernel.grid, grid_source = self._sizes("grid", kernel, function, launch, notes)
        kernel.block, block_source = self._sizes("block", kernel, function, launch, notes)
        if node := broken_bound(function, kernel.grid, kernel.block):
            raise self.source.error(
                node.line,
                f"the launch exceeds the upper_bound of this {node.name}, which is undefined behaviour. "
                "Raise the bound, or give a smaller --grid or --block.",
            )
        scalars = {index: _array(kernel.args[index].type, lanes) for index, lanes in launch.constants.items()}
        sources = f"grid from {grid_source}, block from {block_source}"
        return ReadKernel(
            kernel, f"{self.source.name}:{function.line}", sources, scalars, launch.shapes, notes
        )

    def _sizes(
        self, part: str, kernel: Kernel, function: Node, launch: HostLaunch, notes: list[str]
    ) -> tuple[Triple, str]:
        declared = declared_sizes(function, part)
        offers = {
            f"--{part}": self.given.get(part),
            f"the launch on line {launch.line}": launch.sizes.get(part),
        }
        chosen = next(((source, sizes) for source, sizes in (offers | declared).items() if sizes), None)
        if chosen is None and (op := depends_on(kernel, part)):
            raise self.source.error(
                function.line,
                f"@{function.symbol} uses {op}, but the file gives no constant {part} size. "
                f"Pass --{part} X,Y,Z, or add `known_{part}_size = array<i32: X, Y, Z>` to its attributes.",
            )
        source, (x, y, z) = chosen or ("the default", (1, 1, 1))
        if not all(0 < size <= MAX_LAUNCH_SIZE for size in (x, y, z)):
            raise self.source.error(
                function.line,
                f"the {part} size {x},{y},{z} from {source} is outside 1 to {MAX_LAUNCH_SIZE}. "
                f"Pass another with --{part} X,Y,Z.",
            )
        notes += [f"{source} overrides its {key}" for key, sizes in declared.items() if sizes != (x, y, z)]
        return (x, y, z), source


def _is_kernel(node: Node) -> bool:
    return node.name == "gpu.func" and (node.has("gpu.kernel") or node.has("kernel"))


def _in_every_module(passes: str, chunks: list[str]) -> str:
    """A pipeline that runs the passes at each depth of nesting, innermost first."""
    indents = re.findall(r'^( *)"builtin\.module"', "\n".join(chunks), re.MULTILINE)
    pipeline = passes
    for _ in range(max(map(len, indents), default=0) // 2):
        pipeline = f"builtin.module({pipeline}),{passes}"
    return pipeline


def _target_env(innermost_first: list[Node]) -> str | None:
    for node in innermost_first:
        for text in (node.get("targets"), node.get("spirv.target_env")):
            if (start := text.find("#spirv.target_env<")) >= 0:
                return text[start : value_end(text, start)]
    return None


def _array(type_: Type, lanes: tuple[int, ...]) -> Array:
    dtype = dtype_of(type_.element)
    flat = np.array(lanes, f"u{dtype.itemsize}" if type_.is_float else dtype).view(dtype)
    return np.resize(flat & 1 if type_.element == "i1" else flat, type_.shape)
