"""What the stages of a lowering share, and what each path must supply."""

import re
import shlex
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from .failures import failure_of, unsupported
from .mlir_text import Module, op_names, ops_outside, split_passes
from .model import Binary, Conversion, Failure, Lowered, Program, Recipe, Step, Target
from .toolchain import Toolchain, libdevice
from .tools import Ran, hang_seconds, run_tool

SCRIPT_FILE = "transform.mlir"
TRANSFORM_PASSES = (
    f"transform-preload-library{{transform-library-paths={SCRIPT_FILE}}}",
    "transform-interpreter",
    "reconcile-unrealized-casts",
)
# Not a pass of MLIR's. A pass list is run in two parts around it; lowering.py says what happens between.
INDEX_CASTS = "name-index-casts"
# Kernel text that earns a tool one more second. Healthy stages are some fifty times as fast.
BYTES_PER_SECOND = 10_000
# A batch is given up on sooner than a kernel, since finding a hang in it takes several tries.
BATCH_PATIENCE = 1 / 6


@dataclass(frozen=True)
class Variant:
    """A way to lower on one path that upstream means to be correct."""

    description: str
    passes: tuple[str, ...]
    index_width: int = 64
    transform: str | None = None
    llc_level: str = "-O0"


@dataclass(eq=False)
class Item:
    """A program on its way through the stages."""

    program: Program
    source: str  # the inside of its `gpu.module`, as the next run of mlir-opt takes it
    converted: Module = field(default=Module("", ()))
    result: Lowered = field(default_factory=Lowered)


@dataclass
class Built:
    """What the stages after mlir-opt made of some programs together."""

    binary: Binary | None = None
    failure: Failure | None = None
    suspect: str | None = None  # a symbol that the failure points at


class Stopped(Exception):
    """A stage failed, so that the later ones cannot run."""

    def __init__(self, failure: Failure, stderr: str) -> None:
        self.failure = failure
        named = re.search(r"in function:? '?@?([\w.$]+)|on function '@([\w.$]+)", stderr)
        self.suspect = named and (named[1] or named[2])


@dataclass
class Lowering(ABC):
    """One recipe on one toolchain for one target. Each path has a subclass."""

    toolchain: Toolchain
    recipe: Recipe
    target: Target
    isolate: bool = False
    trace: bool = False
    tolerated: frozenset[str] = frozenset()
    explains: bool = False
    patient: bool = False  # give batches the full time limit too

    variants: ClassVar[dict[str, Variant]]
    module_op: ClassVar[str]  # the op that holds the converted kernels
    dialects: ClassVar[frozenset[str]]  # what may be left in it
    search_size: ClassVar[int]  # a larger batch that fails is searched in parts of this size
    always_record_conversions: ClassVar[bool] = False

    @abstractmethod
    def with_helpers(self, source: str) -> list[str]:
        """The variant's passes, and the helper passes that the ops of `source` need."""

    @abstractmethod
    def check_interface(self, program: Program, converted: Module) -> Failure | None: ...

    @abstractmethod
    def build(self, items: Sequence[Item]) -> Built:
        """Run the stages after mlir-opt. May raise `Stopped`."""

    def refusal(self, program: Program) -> Failure | None:
        """Why the program is not for this path at all."""
        return None

    def prepare(self, program: Program) -> str:
        """The program's text with whatever the path asks of a kernel."""
        return program.text

    def wrap(self, program: Program) -> tuple[str, str]:
        """The text before and after the program that makes it a file."""
        return "module attributes {gpu.container_module} {\ngpu.module @kernels {\n", "}\n}\n"

    @abstractmethod
    def binary_size(self) -> int:
        """The most programs to a binary."""

    def binary_key(self, item: Item) -> Hashable:
        """Programs share a binary only if this is equal."""
        return None

    def own_conversions(self, conversions: list[Conversion], passes: Sequence[str]) -> list[Conversion]:
        """Less those that a helper pass took from the path's patterns because another op needed it."""
        if self.own_passes is not None or "arith-expand" not in passes:
            return conversions
        return [found for found in conversions if not re.fullmatch(r"arith\.(max|min)\w+", found.op)]

    @property
    def emulated(self) -> frozenset[str]:
        """Element types that the lowering replaces, so that the device need not have them."""
        return frozenset()

    def look_ahead(self, batches: Sequence[tuple[Item, ...]]) -> None:  # noqa: B027
        """These are about to be built, so that work on all of them may be done at once."""

    def explain(self, items: Sequence[Item], binary: Binary) -> None:  # noqa: B027
        """Add to the conversions what only the binary shows."""

    def missing(self) -> str | None:
        """Why the toolchain lacks the variant, where lowering a kernel would not show it."""
        return None

    @property
    def variant(self) -> Variant:
        return self.variants[self.recipe.variant]

    @property
    def transform(self) -> str | None:
        return self.recipe.transform or self.variant.transform

    @cached_property
    def own_passes(self) -> list[str] | None:
        """The user's lowering, to which no helper is added."""
        if self.recipe.pipeline is not None:
            return split_passes(self.recipe.pipeline)
        return list(TRANSFORM_PASSES) if self.recipe.transform else None

    @property
    def index_width(self) -> int:
        return index_width_of(self.recipe, self.variant)

    def passes(self, source: str) -> list[str]:
        return self.with_helpers(source) if self.own_passes is None else self.own_passes

    def leftover(self, converted: Module) -> Failure | None:
        left = ops_outside(self.dialects, converted.body)
        ops = [op for op in left if not op.startswith("builtin.")] or left
        return unsupported("mlir-opt", f"left unconverted: {', '.join(ops)}") if ops else None

    def run(self, tool: str, arguments: Sequence[str], source: bytes, items: Sequence[Item]) -> Ran:
        seconds = hang_seconds() + sum(len(item.source) for item in items) / BYTES_PER_SECOND
        if len(items) > 1 and not self.patient:
            seconds *= BATCH_PATIENCE
        command = [*self.toolchain.command(tool), *arguments]
        if tool != "mlir-opt" or not self.transform:
            return run_tool(command, source, seconds)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, SCRIPT_FILE).write_text(self.transform, encoding="utf-8")
            return run_tool(command, source, seconds, folder)

    def stage(
        self, tool: str, arguments: Sequence[str], source: bytes, file: str, items: Sequence[Item]
    ) -> bytes:
        """Run a tool whose output the next stage needs, and which a trace calls `file`."""
        ran = self.run(tool, arguments, source, items)
        if self.trace:
            text = self._readable(ran, file, items) if ran.ok else ""
            self.record(items[0], tool, self.shell_command(tool, arguments), file, text)
        if not ran.ok:
            raise Stopped(failure_of(tool, ran), ran.stderr)
        return ran.stdout

    def shell_command(self, tool: str, arguments: Sequence[str]) -> str:
        executable, *flags = self.toolchain.command(tool)
        name = Path(executable).name if tool == "mlir-opt" else tool
        words = [name, *flags, *arguments]
        library = str(libdevice()) if tool == "llvm-link" else None
        return " ".join('"$LIBDEVICE"' if word == library else shlex.quote(word) for word in words)

    def record(self, item: Item, stage: str, command: str, file: str, text: str) -> None:
        steps = item.result.steps
        steps.append(Step(stage, f"{command} < {steps[-1].file} > {file}", file, text))

    def _readable(self, ran: Ran, file: str, items: Sequence[Item]) -> str:
        if file.endswith(".spv"):
            return self.run("spirv-dis", ["-"], ran.stdout, items).text
        if file.endswith(".bc"):
            return self.run("opt", ["-S"], ran.stdout, items).text
        return ran.text


def index_width_of(recipe: Recipe, variant: Variant) -> int:
    text = f"{recipe.pipeline or ''} {recipe.transform or ''}"
    if width := re.search(r"index[-_]bitwidth\s*=\s*(16|32|64)", text):
        return int(width[1])
    if wide := re.search(r"use-64bit-index(=(false|0))?", text):
        return 32 if wide[1] else 64
    return variant.index_width


def with_kernel_attribute(text: str, attribute: str) -> str:
    name = attribute.partition(" ")[0]
    if name in text:
        return text
    return text.replace("kernel attributes {", f"kernel attributes {{{attribute}, ", 1)


def helpers_for(source: str, table: dict[str, tuple[str, ...]]) -> list[str]:
    """The passes of each row whose pattern matches the name of an op in `source`."""
    ops = "\n".join(op_names(source))
    return [name for pattern, passes in table.items() if re.search(pattern, ops) for name in passes]
