"""gpudiff in your own tests:

@given(kernels(ops="math.*", types="f32"))
@settings(deadline=None)
def test_my_lowering(kernel):
    assert_correct(kernel, path="nvvm", pipeline=MY_PIPELINE)
"""

import atexit
import os
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import hypothesis
from hypothesis import strategies as st

from ..backends.model import BadRequest, CannotTest
from ..generators.arrays import to_json
from ..generators.catalogue import ELEMENTWISE
from ..generators.emitting import Launch
from ..generators.printing import print_module
from ..generators.strategies import kernels as drawing
from ..generators.strategies.builder import Profile
from ..generators.types import Array
from .campaign.mixes import SUBGROUP_OPS
from .campaign.selection import Selection
from .campaign.setup import Choices, Setup, set_up
from .campaign.swarm import GUARD_OPS
from .campaign.workers import Tools
from .cases import Case
from .outcomes import Fault, Outcome
from .triage.dossier import samples_of, title_of
from .triage.rounds import reduce_together
from .triage.sightings import first_look

__all__ = ["BadRequest", "CannotTest", "Kernel", "Miscompiled", "assert_correct", "kernels"]

LAUNCH = Launch((4, 1, 1), (32, 1, 1))
REDUCE_SECONDS = 20


@dataclass(frozen=True, eq=False)
class Kernel:
    """A `gpu.func` with inputs on which it has no undefined behaviour."""

    _case: Case

    @property
    def mlir(self) -> str:
        return print_module(self._case.kernel)

    @property
    def inputs(self) -> list[Array]:
        return self._case.inputs

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes kernel.mlir and inputs.json, for `gpudiff check`."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, "kernel.mlir").write_text(self.mlir, encoding="utf-8")
        Path(folder, "inputs.json").write_text(to_json(self.inputs))

    def __repr__(self) -> str:
        return self.mlir

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(self.mlir)


class Miscompiled(AssertionError):
    """The message holds the reduced kernel and what is wrong with it."""


def kernels(
    ops: str = "arith.*,math.*", types: str = "f32,f64,i32,i64", max_ops: int = 8
) -> st.SearchStrategy[Kernel]:
    """Random kernels of about `max_ops` ops at most. `ops` and `types` are as for `gpudiff fuzz`."""
    # Subgroups differ from device to device, and the device is not known here.
    features = [f for f in Selection.parse(ops, types).features if not f.op.startswith(SUBGROUP_OPS)]
    if not features or max_ops < 1:
        raise BadRequest("that leaves no op to draw. Name more ops or types, and let max_ops be 1 or more.")
    guards = Selection.parse(",".join(GUARD_OPS), types).features
    flagged = frozenset(name for name, spec in ELEMENTWISE.items() if spec.flags)
    profile = Profile(
        LAUNCH, tuple(features), frozenset(features), frozenset(guards), sizes=(1, max_ops), flags=flagged
    )
    return drawing.kernels(profile).map(lambda drawn: Kernel(Case(drawn.kernel, drawn.inputs())))


@cache
def setup_for(choices: Choices) -> Setup:
    setup = set_up(choices)
    atexit.register(setup.bench.close)
    return setup


def assert_correct(
    kernel: Kernel,
    *,
    path: str | None = None,
    mlir: str | os.PathLike[str] | None = None,
    pre_passes: str | None = None,
    pipeline: str | None = None,
    transform: str | os.PathLike[str] | None = None,
    device: str | None = None,
    opt_tool: str = "mlir-opt",
    plugins: tuple[str, ...] = (),
) -> None:
    """Lowers, runs and judges the kernel, and raises `Miscompiled` on a finding. Options are the CLI's.

    A kernel that no path supports is not a pass: Hypothesis discards it, and fails a test that has only such.
    """
    __tracebackhide__ = True
    script = None if transform is None else Path(transform).read_text(encoding="utf-8-sig")
    tools = Tools(None if mlir is None else str(mlir), opt_tool, plugins)
    setup = setup_for(Choices(tools, path, (device,) if device else (), pre_passes, pipeline, script))
    outcomes = [setup.bench.test(lane, recipe, [kernel._case])[0] for lane, recipe in setup.recipes.items()]
    for outcome in outcomes:
        if outcome.faults:
            raise Miscompiled(Explanation(setup, outcome, outcome.faults[0]))
    if not any(outcome.verdict for outcome in outcomes):
        hypothesis.reject()


@dataclass
class Explanation:
    """Reduces when it is printed, so that the many failures on Hypothesis's way to the last cost nothing."""

    setup: Setup
    outcome: Outcome
    fault: Fault
    text: str = ""

    def __str__(self) -> str:
        if not self.text:
            bench = self.setup.bench
            first = first_look(bench, self.outcome, self.fault)
            ((failing, _),) = reduce_together(bench, [first], time.time() + REDUCE_SECONDS)
            lines = [f"{title_of(failing)} on {self.outcome.lane.path}, MLIR {bench.toolchain.version}:", ""]
            lines.append(print_module(failing.outcome.case.kernel))
            for sample in samples_of(failing, {}):
                lines.append(
                    f"operands {', '.join(sample.operands)}: allowed {sample.allowed}, got {sample.actual}"
                )
            self.text = "\n".join([*lines, failing.fault.message])
        return self.text

    __repr__ = __str__
