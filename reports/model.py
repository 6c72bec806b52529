"""What a run records: the schema of `run.json` and of each finding's `finding.json`."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

FORMAT = 1
Format = Annotated[int, Field(le=FORMAT)]

Kind = Literal["wrong-result", "inaccurate", "invalid-output", "wrong-pattern", "crash", "hang"]
Culprit = Literal["mlir", "llvm", "driver", "undetermined"]


class Toolchain(BaseModel):
    version: str
    prefix: str
    spec: str | None = None  # what `--mlir` was given
    opt_tool: str = "mlir-opt"
    plugins: list[str] = []
    fingerprint: str = ""  # tells a rebuilt toolchain from the one that ran
    note: str = ""


class Recipe(BaseModel):
    path: str
    variant: str = "default"
    pre_passes: str = ""
    pipeline: str | None = None
    transform: str | None = None


class Blame(BaseModel):
    culprit: Culprit = "undetermined"
    component: str = ""  # a pass, a tool or a driver
    evidence: list[str] = []


class Sample(BaseModel):
    """One wrong element."""

    where: str  # "%arg2[3, 1]"
    operands: list[str]  # of the first wrong op
    allowed: str
    actual: str
    elsewhere: dict[str, str] = {}  # by path: what it gave for this element, or why it gave nothing


class WrongMap(BaseModel):
    """Which elements of a 2-D memref are wrong: a string for each row, "x" for wrong and "." for right."""

    argument: str
    rows: list[str]


class Finding(BaseModel):
    format: Format = FORMAT
    id: str
    kind: Kind
    path: str
    stage: str  # the pass, tool or driver to blame, or "undetermined"
    ops: list[str]
    title: str
    count: int = 1  # kernels that hit it
    known: bool = False
    reproducer: str = ""  # relative to the run folder
    types: list[str] = []  # every type at which it was seen
    symptom: str = ""
    message: str = ""  # a tool's own words
    rule: str = ""  # the accuracy rule that is broken
    recipe: Recipe
    device: str = ""
    versions: list[str] = []  # the toolchains on which it was seen
    blame: Blame = Blame()
    flaky: bool = False
    batch_only: bool = False  # it takes the reproducer's kernels together
    reduced: bool = False
    computing_ops: int = 0
    reduce_seconds: float = 0
    first_seen: float = 0  # seconds into the run
    origin: str = ""  # "FILE:LINE" for a user's kernel
    kernel: str = ""  # the reproducer's text
    module: str = ""  # the kernel in the module that the commands read as input.mlir
    lowered: str = ""  # what MLIR made of it
    commands: list[str] = []  # plain LLVM commands that lower it
    samples: list[Sample] = []
    wrong_map: WrongMap | None = None
    note: str = ""  # from the baseline
    upstream: str = ""


class PathStats(BaseModel):
    device: str  # its description
    executed: int = 0
    unsupported: int = 0
    failed: int = 0  # did not run, because of a finding
    withheld: int = 0  # not sent, because the probe had shown that the path lacks one of its ops
    elements: int = 0
    bounded: int = 0
    allowed: int = 0  # elements that differ from IEEE as the target's spec permits
    untested: list[str] = []  # sentences on what this run did not test here, and why


class Cell(BaseModel):
    """One op at one type on one path."""

    model_config = ConfigDict(ser_json_inf_nan="strings")  # an error can be infinite, a JSON number cannot

    op: str  # with its predicate or kind, if any: "arith.cmpi ult"
    type: str  # "f32", "vector<4xf32>", or for a cast "i8 to i32"
    path: str
    status: Literal["ok", "unsupported"] | Kind
    lowering: str = ""  # what the op became
    error_ulp: float | None = None  # the largest seen
    allowed_ulp: float | None = None  # at the same input
    curve: list[tuple[float, float]] = []  # (first operand, error in ULP), thinned
    finding: str = ""  # an id


class Moment(BaseModel):
    seconds: float
    kernels: int
    findings: int
    covered: int  # (op, type, producer) combinations


class Change(BaseModel):
    """One difference between two runs."""

    what: Literal["new", "gone", "same", "unconfirmed", "gained", "lost", "lowering", "accuracy"]
    subject: str
    path: str
    before: str = ""
    after: str = ""
    regression: bool = False
    finding: str = ""


class Comparison(BaseModel):
    before: str
    after: str
    changes: list[Change] = []


class Run(BaseModel):
    format: Format = FORMAT
    command: str  # "fuzz", "check", "sweep", "bundle run", "diff", or "report" for a merge
    arguments: list[str] = []  # the command line
    complete: bool = False
    started: str = ""  # ISO 8601
    seconds: float = 0
    seed: int | None = None
    toolchain: Toolchain
    recipes: list[Recipe] = []  # the lowering that the user chose, for each path
    kernels: int = 0
    ops: int = 0
    paths: dict[str, PathStats] = {}  # by path; a second device on a path is "path@device"
    findings: list[Finding] = []
    stale: list[str] = []  # ids of baseline entries that were run again and no longer fail
    errors: list[str] = []  # why the run could not test what was asked
    notes: list[str] = []
    matrix: list[Cell] = []
    timeline: list[Moment] = []
    comparison: Comparison | None = None
    sources: list[str] = []  # the runs that were merged
    fingerprints: list[str] = []  # of the original runs in a merge, so that none is counted twice

    @property
    def new_findings(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.known]

    @property
    def regressions(self) -> list[Change]:
        return [change for change in self.comparison.changes if change.regression] if self.comparison else []
