"""Reducing what a bundle's run found, on a machine that has the toolchain.

If a device here shows the fault, triage takes over. If not, the smaller kernels that triage would try first
go into a new bundle, whose run keeps the smallest that fails.
"""

import shutil
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from ...backends.model import BadRequest, CannotTest, Execution, Lowered, Target
from ...generators import arrays
from ...reports.model import Finding
from ..bench import Bench
from ..campaign.ledger import Ledger
from ..campaign.mixes import SUBGROUP_OPS
from ..campaign.replays import Reproducer, cases_of, replay
from ..campaign.tasks import Result
from ..cases import Case, computing_ops
from ..oracle.judge import judge
from ..outcomes import Fault, Lane, Outcome, value_fault
from ..triage.reduction import Reduction
from ..triage.sightings import Conclusion, first_look, sighting_of, triage
from .making import LoweringBench, Packed
from .parts import Packer

OUTPUTS = "outputs.json"  # in a finding's folder: what the device left in each argument
REDUCE_SECONDS = 60  # for one finding


def supersede(ledger: Ledger, name: str, conclusion: Conclusion) -> None:
    """Puts the conclusion in the place of a finding, whose count and cells it inherits."""
    old = ledger.findings.pop(name)
    ledger.run.findings.remove(old)
    shutil.rmtree(ledger.folder / "findings" / name)
    ledger.conclude(replace(conclusion, count=old.count, types=conclusion.types + old.types))
    for cell in ledger.run.matrix:
        cell.finding = conclusion.id if cell.finding == name else cell.finding


def described_fault(finding: Finding, outcome: Outcome) -> Fault | None:
    """A kernel can have several. A wrong value is told from the others by the argument that it lands in."""
    for fault in outcome.faults:
        mismatch = outcome.mismatch(fault)
        place = f"%arg{mismatch.argument}[" if mismatch else ""
        if (fault.kind, fault.symptom) == (finding.kind, finding.symptom) and all(
            sample.where.startswith(place) for sample in finding.samples
        ):
            return fault
    return None


@dataclass
class ReduceHere:
    """Triage on the finding's own device or, if that is not here, on its path's CPU runtime."""

    finding: Finding
    files: Mapping[str, str | bytes]

    def perform(self, bench: Bench) -> Result:
        finding, reproducer = self.finding, Reproducer.of_finding(self.finding, self.files)
        try:
            bench.target(reproducer.lane)
        except CannotTest:
            if any(op in finding.kernel for op in (*SUBGROUP_OPS, "vector.contract")):
                return Result()  # it was written for another subgroup size
            reproducer = reproducer._replace(lane=Lane(finding.path))
        (outcome,) = replay(bench, [reproducer])
        if isinstance(outcome, BadRequest):
            return Result()
        fault = described_fault(finding, outcome)
        sightings = [sighting_of(bench, outcome, fault)] if fault else []
        return Result(conclusions=triage(bench, sightings, [], (), time.time() + REDUCE_SECONDS))


@dataclass
class PackCandidates:
    finding: Finding
    files: Mapping[str, str | bytes]
    target: Target

    def perform(self, bench: Bench) -> Result:
        lowering, packer = LoweringBench(bench.toolchain, [self.target]), Packer()
        reproducer = Reproducer.of_finding(self.finding, self.files)
        (cases,) = cases_of(bench, [reproducer])
        if isinstance(cases, BadRequest):
            raise BadRequest(f"the finding {self.finding.id} cannot be read: {cases}")
        lane = Lane(self.target.path, self.target.device)
        outcome = Outcome(cases[0], lane, reproducer.recipe, Lowered())
        reduction = Reduction(lowering, first_look(lowering, outcome, self.fault(lowering, outcome)))
        candidates = list(candidates_of(reduction))
        for recipe in dict.fromkeys(
            [replace(outcome.recipe, variant="default", pre_passes=""), outcome.recipe]
        ):
            lowering.test(lane, recipe, candidates, isolate=True)
        for one, launch in sorted(
            lowering.runnable, key=lambda pair: len(computing_ops(pair[0].case.kernel))
        ):
            lowering.pack(packer, one, launch, reduces=self.finding.id)
        return Packed(purpose="candidates", part=packer.part())

    def fault(self, bench: Bench, outcome: Outcome) -> Fault:
        """Judges the saved outputs again, which tells the reduction where to start."""
        finding, case = self.finding, outcome.case
        if OUTPUTS in self.files:
            text = self.files[OUTPUTS]
            types = [arg.any_type for arg in case.kernel.args]
            outputs = arrays.from_json(text if isinstance(text, str) else text.decode(), types)
            outcome.execution = Execution(outputs)
            semantics = bench.semantics(outcome.lane, outcome.recipe)
            outcome.verdict = judge(case.kernel, case.inputs, outputs, semantics)
            outcome.faults = list(map(value_fault, outcome.verdict.mismatches))
        return described_fault(finding, outcome) or Fault(finding.kind, "driver", finding.symptom)


def candidates_of(reduction: Reduction) -> Iterator[Case]:
    """All that the search for a fault's core would try, if none of them failed."""
    parts = dict.fromkeys(part for some in reduction.proposer.cores(reduction.best) for part in some)
    return filter(None, map(reduction.build, parts))
