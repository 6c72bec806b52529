"""One part of a bundle: a line of JSON with kernels and input seeds, then the binaries that run them."""

import io
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Any

from pydantic import BaseModel, NonNegativeInt

from ...backends.model import Binary, Launch, Recipe, Target
from ...generators import arrays
from ...generators.codec import decode_kernel, encode_kernel
from ...generators.features import Feature
from ...generators.inputs import Fill, fill_arrays
from ..cases import Case
from .archive import damaged, packed, parsed, read_member
from .targets import runs_llvm_ir

MOST_ELEMENTS = 1 << 22  # in one kernel's arguments


class Source(BaseModel):
    """A kernel with the seed of its inputs, or else with their values.

    The run judges the very arrays that it filled, so it does no harm if another numpy draws other values.
    """

    kernel: dict[str, Any]
    fills: list[Fill] = []
    seed: int = 0
    crossed: bool = False
    values: list[Any] | None = None


class Entry(BaseModel):
    """One kernel under one recipe."""

    source: NonNegativeInt
    binary: NonNegativeInt
    name: str  # of its function in the binary
    probe: Feature | None = None
    lowering: str = ""  # what a probe's op became
    invalid: str = ""  # the symptom of a harmless validation failure
    reduces: str = ""  # the id of the finding that it was cut from


class Blob(BaseModel):
    size: NonNegativeInt
    recipe: Recipe
    index_width: int
    bare_pointers: bool


class Header(BaseModel):
    sources: list[Source] = []
    blobs: list[Blob] = []
    entries: list[Entry] = []


@dataclass
class Packer:
    header: Header = field(default_factory=Header)
    sources: dict[Case, int] = field(default_factory=dict)
    binaries: dict[Binary, int] = field(default_factory=dict)
    blobs: list[bytes] = field(default_factory=list)

    def add(self, case: Case, launch: Launch, recipe: Recipe, target: Target, **labels: Any) -> None:
        binary = launch.binary
        if case not in self.sources:
            self.sources[case] = len(self.sources)
            self.header.sources.append(source_of(case))
        if binary not in self.binaries:
            self.binaries[binary] = len(self.binaries)
            self.blobs.append(blob := binary.llvm_ir.encode() if runs_llvm_ir(target) else binary.code)
            abi = {"index_width": binary.index_width, "bare_pointers": binary.bare_pointers}
            self.header.blobs.append(Blob(size=len(blob), recipe=recipe, **abi))
        self.header.entries.append(
            Entry(source=self.sources[case], binary=self.binaries[binary], name=launch.program.name, **labels)
        )

    def part(self) -> bytes:
        header = self.header.model_dump_json(exclude_defaults=True).encode()
        return packed(b"".join([header, b"\n", *self.blobs]))


def source_of(case: Case) -> Source:
    kernel, drawn = encode_kernel(case.kernel), case.drawn
    if drawn:
        return Source(kernel=kernel, fills=drawn.fills, seed=drawn.seed, crossed=drawn.crossed)
    return Source(kernel=kernel, values=arrays.to_plain(case.inputs))


def case_of(source: Source) -> Case:
    kernel = decode_kernel(source.kernel)
    if source.values is not None:
        return Case(kernel, arrays.from_plain(source.values, [arg.any_type for arg in kernel.args]))
    sizes = [abs(prod(fill.shape)) for fill in source.fills]
    if len(sizes) != len(kernel.args) or sum(sizes) + prod(kernel.grid + kernel.block) > MOST_ELEMENTS:
        raise ValueError("a kernel's inputs do not fit it")
    return Case(kernel, fill_arrays(source.fills, source.seed, source.crossed))


@dataclass(frozen=True, eq=False)
class Job:
    """An entry, ready to run."""

    entry: Entry
    case: Case
    recipe: Recipe
    launch: Launch


def load_part(file: Path, name: str, targets: dict[str, Target], share: tuple[int, int]) -> list[Job]:
    """The jobs on the paths of `targets`, in the ith of n equal runs of the part's kernels."""
    content = io.BytesIO(read_member(file, name))
    header = parsed(Header, content.readline(), file)
    codes = [content.read(blob.size) for blob in header.blobs]
    cases: dict[int, Case] = {}
    binaries: dict[int, Binary] = {}
    jobs: list[Job] = []
    try:
        for entry in header.entries:
            blob, code, source = header.blobs[entry.binary], codes[entry.binary], header.sources[entry.source]
            target = targets.get(blob.recipe.path)
            if not target or entry.source * share[1] // len(header.sources) != share[0]:
                continue
            if entry.source not in cases:
                cases[entry.source] = case_of(source)
            if entry.binary not in binaries:
                llvm_ir = code.decode() if runs_llvm_ir(target) else ""
                binaries[entry.binary] = Binary(code, llvm_ir, blob.index_width, blob.bare_pointers)
            case = cases[entry.source]
            launch = Launch(binaries[entry.binary], case.program(entry.name), case.inputs)
            jobs.append(Job(entry, case, blob.recipe, launch))
    except (ValueError, LookupError, TypeError, AssertionError) as error:
        raise damaged(file, repr(error)) from error
    return jobs
