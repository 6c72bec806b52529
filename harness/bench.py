"""A toolchain with its open devices: cases in, outcomes out."""

from collections.abc import Sequence
from typing import Self

from ..backends.devices import Device
from ..backends.lowering import lower
from ..backends.model import Launch, Recipe, Target
from ..backends.pipelines import index_width
from ..backends.toolchain import Toolchain
from .cases import Case
from .oracle.judge import Semantics, semantics_of
from .outcomes import Lane, Outcome, assess, is_invalid

ALONE = "kernel"  # the name of a program that is tested by itself


class Bench:
    def __init__(self, toolchain: Toolchain) -> None:
        self.toolchain = toolchain
        self.devices: dict[Lane, Device] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self, but: Sequence[Lane] = ()) -> None:
        for lane in self.devices.keys() - but:
            self.devices.pop(lane).close()

    def device(self, lane: Lane) -> Device:
        if lane not in self.devices:
            self.devices[lane] = Device(*lane)
        return self.devices[lane]

    def target(self, lane: Lane) -> Target:
        return self.device(lane).target

    def semantics(self, lane: Lane, recipe: Recipe) -> Semantics:
        return semantics_of(self.target(lane), index_width(recipe))

    def test(
        self,
        lane: Lane,
        recipe: Recipe,
        cases: Sequence[Case],
        *,
        isolate: bool = False,
        alone: bool = False,
        run: bool = True,
        measure: bool = False,
        tolerated: frozenset[str] = frozenset(),
    ) -> list[Outcome]:
        """Lower, run and judge. `isolate` suits many failures; `alone` shares nothing, and traces."""
        if not cases:
            return []
        target = self.target(lane)
        named = {f"k{number}_": case for number, case in enumerate(cases)}
        if alone and len(cases) == 1:
            named = {ALONE: cases[0]}
        programs = [case.program(name) for name, case in named.items()]
        lowered = lower(
            self.toolchain, recipe, target, programs, isolate=isolate, trace=alone, tolerated=tolerated
        )
        outcomes = [Outcome(case, lane, recipe, result) for case, result in zip(cases, lowered)]
        # Invalid code needs a driver compilation of its own, so it is run only where it is looked at alone.
        launches = [
            (outcome, Launch(outcome.lowered.binary, program, outcome.case.inputs))
            for outcome, program in zip(outcomes, programs)
            if run and outcome.lowered.binary and (alone or not is_invalid(outcome.lowered))
        ]
        for (outcome, _), execution in zip(
            launches, self.device(lane).run([launch for _, launch in launches])
        ):
            outcome.execution = execution
        for outcome in outcomes:
            assess(outcome, target, named, measure)
        return outcomes
