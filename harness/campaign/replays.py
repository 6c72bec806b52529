"""Runs saved reproducers again: a baseline's, a corpus's, another run's or a finding folder's."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...backends.model import BadRequest, Recipe
from ...backends.narrowing import grouped
from ...generators import arrays
from ...reports import model
from ...reports.baseline import Entry
from ..bench import Bench
from ..cases import Case
from ..oracle.judge import NotJudged, examine
from ..outcomes import Lane, Outcome
from ..triage.dossier import inputs_name
from .tasks import Result


class Reproducer(NamedTuple):
    id: str
    kind: str | None
    lane: Lane
    recipe: Recipe
    kernel: str
    inputs: list[str]  # the JSON for each kernel in the text

    @classmethod
    def of_finding(cls, finding: model.Finding, files: Mapping[str, str | bytes]) -> "Reproducer":
        texts = {
            name: one if isinstance(one, str) else one.decode("utf-8-sig", "replace")
            for name, one in files.items()
        }
        inputs = [texts[name] for name in map(inputs_name, range(len(texts))) if name in texts]
        recipe = Recipe(**finding.recipe.model_dump())
        return cls(
            finding.id,
            finding.kind,
            Lane(finding.path, finding.device),
            recipe,
            texts.get("kernel.mlir", ""),
            inputs,
        )

    @classmethod
    def of_entry(cls, entry: Entry) -> "Reproducer | None":
        if not (entry.recipe and entry.kernel and entry.inputs):
            return None
        recipe = Recipe(**entry.recipe.model_dump())
        return cls(
            entry.id, entry.kind, Lane(recipe.path, entry.device), recipe, entry.kernel, [entry.inputs]
        )


def cases_of(bench: Bench, reproducers: Sequence[Reproducer]) -> list[list[Case] | BadRequest]:
    """Reads all with one call of mlir-opt if that works, and otherwise by halves."""
    from ..loading import kernels_from_text  # xdsl is slow to import, and most runs replay nothing

    try:
        text = "\n// -----\n".join(reproducer.kernel for reproducer in reproducers)
        kernels = [read.kernel for read in kernels_from_text(bench.toolchain, text, "kernel.mlir")]
        if len(kernels) != sum(len(reproducer.inputs) for reproducer in reproducers):
            raise BadRequest("each kernel of a reproducer needs its inputs file.")
        remaining = iter(kernels)
        return [
            [
                Case(kernel, arrays.from_json(inputs, [arg.any_type for arg in kernel.args]))
                for inputs, kernel in pairs
            ]
            for pairs in (zip(reproducer.inputs, remaining) for reproducer in reproducers)
        ]
    except (BadRequest, arrays.BadInputs) as error:
        if len(reproducers) == 1:
            return [BadRequest(str(error))]
        middle = len(reproducers) // 2
        return cases_of(bench, reproducers[:middle]) + cases_of(bench, reproducers[middle:])


def replay(
    bench: Bench, reproducers: Sequence[Reproducer], alone: bool = False
) -> list[Outcome | BadRequest]:
    """Each one's outcome, or why this toolchain cannot take it."""
    if not reproducers:
        return []
    results: dict[int, Outcome | BadRequest] = {}
    ready: dict[int, list[Case]] = {}
    for number, (reproducer, cases) in enumerate(zip(reproducers, cases_of(bench, reproducers))):
        try:
            if isinstance(cases, BadRequest):
                raise cases
            if reproducer.kind in ("wrong-result", "inaccurate"):
                examine(cases[0].kernel, cases[0].inputs, bench.semantics(reproducer.lane, reproducer.recipe))
            ready[number] = cases
        except (BadRequest, NotJudged) as error:
            results[number] = BadRequest(str(error))
    for group in grouped(
        ready, lambda n: (reproducers[n].lane, reproducers[n].recipe, n if ready[n][1:] else -1)
    ):
        _, _, lane, recipe, *_ = reproducers[group[0]]
        cases = [case for number in group for case in ready[number]]
        apart = len(cases) == len(group)
        outcomes = bench.test(lane, recipe, cases, isolate=apart, alone=alone and apart)
        results |= zip(group, outcomes if apart else sorted(outcomes, key=lambda one: not one.faults))
    return [results[number] for number in range(len(reproducers))]


def still_fails(reproducer: Reproducer, outcome: Outcome | BadRequest) -> bool | None:
    """None if that cannot be told: it was refused, or failed in another way before it could fail in this."""
    if isinstance(outcome, BadRequest):
        return None
    if any(reproducer.kind in (None, fault.kind) for fault in outcome.faults):
        return True
    # Declining an op cleanly mends a crash or invalid code, but says nothing of a wrong value.
    declined = outcome.refusal is not None and reproducer.kind in ("crash", "hang", "invalid-output")
    return False if outcome.verdict or (declined and not outcome.faults) else None


class Replay(NamedTuple):
    reproducers: list[Reproducer]

    def perform(self, bench: Bench) -> Result:
        def answers(some: list[Reproducer], alone: bool) -> dict[str, bool | None]:
            return {
                one.id: still_fails(one, outcome) for one, outcome in zip(some, replay(bench, some, alone))
            }

        found = answers(self.reproducers, alone=False)
        # Neighbours can hide a fault, so only a run of its own shows that one is mended.
        found |= answers([one for one in self.reproducers if found[one.id] is False], alone=True)
        return Result(replayed={name: fails for name, fails in found.items() if fails is not None})


def explanation(outcome: Outcome | BadRequest) -> str:
    """What was seen, as the end of a line."""
    if isinstance(outcome, BadRequest):
        return f": {str(outcome).partition(chr(10))[0]}"
    if not outcome.faults:
        return f": unsupported: {outcome.refusal.message.strip().splitlines()[0]}" if outcome.refusal else ""
    fault = outcome.faults[0]
    if mismatch := outcome.mismatch(fault):
        (sample,) = mismatch.samples(1)
        call = f"{fault.op}({', '.join(sample.operands)})"
        return f": {fault.kind}: {call} gives {sample.actual}, not {sample.allowed}"
    return f": {fault.kind} in {fault.stage or 'the run'}: {fault.symptom}"
