"""Turns what the tools and the device did with a case into a list of what went wrong."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from ..backends.model import Execution, Failure, Lowered, Recipe, Target
from ..reports.model import Kind, PathStats
from .cases import Case
from .oracle.judge import Mismatch, Verdict, judge, semantics_of, side_by_side
from .patterns import wrong_patterns

VALUE_KINDS = ("wrong-result", "inaccurate")
VALUE_SYMPTOMS = ("nan", "value", "infinity", "zero-sign")  # the last is the least telling


class Lane(NamedTuple):
    """A path on one device."""

    path: str
    device: str | None = None

    def label(self, lanes: Sequence["Lane"]) -> str:
        """The key in run.json: the path, with the device for all but the path's first."""
        first = next((lane for lane in lanes if lane.path == self.path), self)
        return self.path if self == first else f"{self.path}@{self.device}"


class Fault(NamedTuple):
    """One way in which a case failed."""

    kind: Kind
    stage: str  # "" for a wrong value, whose stage takes triage to tell
    symptom: str
    op: str = ""  # the first wrong op, where that is known
    message: str = ""
    company: tuple[Case, ...] = ()  # the other kernels that the batch must hold

    @property
    def is_value(self) -> bool:
        return self.kind in VALUE_KINDS

    @property
    def signature(self) -> tuple[str, ...]:
        return self.kind, self.stage, self.symptom, self.op


@dataclass
class Outcome:
    case: Case
    lane: Lane
    recipe: Recipe
    lowered: Lowered
    execution: Execution | None = None
    verdict: Verdict | None = None
    faults: list[Fault] = field(default_factory=list)
    refusal: Failure | None = None

    @property
    def remarks(self) -> list[str]:
        return [self.execution.remark] if self.execution and self.execution.remark else []

    @property
    def has_wrong_value(self) -> bool:
        return any(fault.is_value for fault in self.faults)

    def fault_like(self, wanted: Fault) -> Fault | None:
        return next((fault for fault in self.faults if fault.signature == wanted.signature), None)

    def mismatch(self, fault: Fault) -> Mismatch | None:
        mismatches = self.verdict.mismatches if self.verdict else []
        return next((m for m in mismatches if value_fault(m).signature == fault.signature), None)

    def count_into(self, stats: PathStats) -> None:
        if self.verdict:
            stats.executed += 1
            stats.elements += self.verdict.elements
            stats.bounded += self.verdict.bounded
            stats.allowed += self.verdict.allowed
        elif self.faults:
            stats.failed += 1
        elif self.refusal:
            stats.unsupported += 1


def value_fault(mismatch: Mismatch) -> Fault:
    return Fault(mismatch.kind, "", mismatch.symptom, mismatch.op.name if mismatch.op else "", mismatch.rule)


def is_invalid(lowered: Lowered) -> bool:
    """Whether a rule is broken that could explain whatever the device then does."""
    return any(failure.kind == "invalid-output" and not failure.harmless for failure in lowered.failures)


def assess(
    outcomes: Sequence[Outcome], target: Target, cases: dict[str, Case], measure: bool = False
) -> None:
    """Fill in verdicts, faults and refusals. `cases` are those of the batch, by program name."""
    jobs = [partial(_assess, outcome, target, cases, measure) for outcome in outcomes]
    side_by_side(jobs, sum(array.size for outcome in outcomes for array in outcome.case.inputs))


def _assess(outcome: Outcome, target: Target, cases: dict[str, Case], measure: bool) -> None:
    lowered, execution = outcome.lowered, outcome.execution
    for conversion, expected, actual in wrong_patterns(lowered.conversions if target.path == "nvvm" else []):
        message = f"{conversion.op} : {conversion.types} must become {expected}, but became {actual}"
        symptom = "another libdevice function" if "__nv_" in actual else "a generic lowering"
        outcome.faults.append(Fault("wrong-pattern", "mlir-opt", symptom, conversion.op, message))
    # The wrong pattern or the invalid code is the cause of what follows it, and the only finding.
    explained = bool(outcome.faults) or is_invalid(lowered)
    failures = [f for f in lowered.failures if not outcome.faults or f.stage in ("pre-passes", "mlir-opt")]
    # Even a rule that changes no value can bring a driver down.
    if execution and execution.failure and not explained and not lowered.failures:
        failures.append(execution.failure)
    for failure in failures:
        if failure.kind == "unsupported":
            outcome.refusal = failure
        else:
            company = tuple(cases[name] for name in failure.company)
            outcome.faults.append(
                Fault(failure.kind, failure.stage, failure.symptom, "", failure.message, company)
            )
    if execution and execution.outputs is not None and lowered.binary:
        semantics = semantics_of(target, lowered.binary.index_width)
        outcome.verdict = judge(
            outcome.case.kernel, outcome.case.inputs, execution.outputs, semantics, measure
        )
        if not explained:
            faults = map(value_fault, outcome.verdict.mismatches)
            outcome.faults += sorted(faults, key=lambda fault: fault.symptom == VALUE_SYMPTOMS[-1])
            if execution.stray:
                message = f"a store outside argument {', '.join(map(str, execution.stray))}"
                outcome.faults.append(Fault("wrong-result", "", "out of bounds", "", message))


def run_again(outcome: Outcome, execution: Execution, rules: Target) -> Outcome:
    """What comes of another execution of the outcome's binary, apart from what its lowering showed."""
    again = Outcome(outcome.case, outcome.lane, outcome.recipe, Lowered(outcome.lowered.binary), execution)
    assess([again], rules, {})
    return again
