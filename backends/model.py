"""What goes into a backend and what comes out. Plain data, so that it can cross processes and machines."""

from dataclasses import dataclass, field
from typing import Any, Literal

from numpy.typing import NDArray

Array = NDArray[Any]
Triple = tuple[int, int, int]

PATHS = ("vulkan", "opencl", "nvvm")

LARGEST_BATCH = 768  # programs. More would save little time, and take a job past 1 GB.


class CannotTest(Exception):
    """A tool, driver or resource is missing or broken. The message gives the remedy. Never a finding."""


class BadRequest(Exception):
    """The user named something that does not exist or does not parse. The message gives the remedy."""


@dataclass(frozen=True)
class Param:
    """One kernel argument, with every dynamic size filled in.

    Its array has the shape `shape` (`()` for a scalar), plus a last axis if `lanes` is not 0. Integers
    come in the smallest signed numpy type that holds them, i1 as int8 0 or 1, index as int64.
    """

    element: str
    lanes: int = 0
    memref: bool = True
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()  # in elements
    offset: int = 0
    space: str = ""  # the memory space as written in MLIR, or "" for the default
    identity: bool = True  # static shape and no layout: what a bare pointer can stand for


@dataclass(frozen=True)
class Program:
    """One kernel as text.

    `text` is the inside of a `gpu.module`, one op to a line. It holds one `gpu.func @name`, whose first line
    has `kernel attributes {`. Its other symbols start with `name`, unless `shareable` is false.
    """

    name: str
    text: str
    params: tuple[Param, ...]
    grid: Triple
    block: Triple
    ops: frozenset[str]
    elements: frozenset[str]  # every element type in the text
    workgroup_bytes: tuple[int, ...] = ()  # one entry for each workgroup attribution
    target_env: str | None = None  # the user's own `#spirv.target_env<…>`
    shareable: bool = True  # may stand in one module with other programs


@dataclass(frozen=True)
class Recipe:
    """How to lower: a path's named variant, or the user's own pipeline or transform script."""

    path: str
    variant: str = "default"
    pre_passes: str = ""
    pipeline: str | None = None
    transform: str | None = None  # the script's text


@dataclass(frozen=True)
class MatrixShape:
    """A cooperative multiply-add that a device offers: (m×k)·(k×n) + (m×n)."""

    m: int
    n: int
    k: int
    operand: str
    accumulator: str


@dataclass(frozen=True)
class Target:
    """What a device reports of itself. Lowering and judging need nothing else from it."""

    path: str
    device: str  # the id that `--device` takes, such as "lavapipe", "pocl", "host" or "cuda:0"
    description: str
    elements: frozenset[str]  # those of f16, bf16, f64, i8, i16 and i64 that it can run
    subgroup_size: int
    flushes: frozenset[str] = frozenset()  # float types whose subnormals it may flush
    preserves: frozenset[str] = frozenset()  # Vulkan: float types run with SignedZeroInfNanPreserve
    truncates: frozenset[str] = frozenset()  # OpenCL: float types that round toward zero
    capabilities: tuple[str, ...] = ()  # SPIR-V, spelled as in MLIR
    extensions: tuple[str, ...] = ()
    matrices: tuple[MatrixShape, ...] = ()
    architecture: str = ""  # "sm_80" on NVVM, the SPIR-V version ("1.6") elsewhere


FailureKind = Literal["unsupported", "invalid-output", "crash", "hang"]


@dataclass(frozen=True)
class Failure:
    kind: FailureKind
    stage: str  # "pre-passes", "mlir-opt", "mlir-translate", "opt", "llvm-link", "llc", "spirv-val",
    # "interface" (signatures, storage classes, capabilities) or "driver"
    message: str  # the tool's own words
    symptom: str  # one short line, free of names, ids, addresses, types, paths and version-specific wording
    harmless: bool = False  # a broken validation rule that does not affect execution
    company: tuple[str, ...] = ()  # if it fails only in a batch: the fewest other programs that it takes


@dataclass(frozen=True)
class Conversion:
    """What one op that survived the pre-passes and folding became."""

    op: str
    types: str  # as printed after the op's colon
    fastmath: frozenset[str]
    became: tuple[str, ...]  # callees ("__nv_expf") and op names ("llvm.intr.exp", "spirv.GL.Exp"), in order


@dataclass(frozen=True)
class Step:
    """One stage of a traced lowering."""

    stage: str
    command: str  # shell text over plain tool names, reading the previous step's file and writing `file`
    file: str
    text: str  # the output, disassembled if it is binary; "" if the stage failed


@dataclass(frozen=True, eq=False)
class Binary:
    """What a driver loads. The programs that were lowered together share one."""

    code: bytes  # SPIR-V or PTX
    llvm_ir: str = ""  # the LLVM paths' IR as MLIR gave it, which the host can run
    index_width: int = 64
    bare_pointers: bool = False
    other_way: bool = False  # for a second opinion: the host optimises it, and CUDA's driver does not


@dataclass
class Lowered:
    """One program after lowering. It can have both a binary and a failure: invalid modules are still run."""

    binary: Binary | None = None
    failures: list[Failure] = field(default_factory=list)
    conversions: list[Conversion] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Launch:
    binary: Binary
    program: Program
    inputs: list[Array]


@dataclass
class Execution:
    """One launch after running: every argument's final contents, or the driver's failure."""

    outputs: list[Array] | None = None
    stray: tuple[int, ...] = ()  # arguments whose guard zones or stride gaps were written
    failure: Failure | None = None
    remark: str = ""  # on what went wrong in running it that is no fault of its lowering
