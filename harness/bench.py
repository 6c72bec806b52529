"""A toolchain with its open devices: cases in, outcomes out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from ..backends.devices import Device
from ..backends.effort import at_most
from ..backends.lowering import lower
from ..backends.model import Launch, Recipe, Target
from ..backends.narrowing import grouped
from ..backends.pipelines import index_width
from ..backends.toolchain import Toolchain
from ..generators.emitting import STORABLE
from ..generators.ir import Kernel
from ..generators.types import I1, Type
from .cases import Case
from .oracle.judge import Semantics, semantics_of
from .outcomes import Lane, Outcome, assess, is_invalid, run_again

ALONE = "kernel"  # the name of a program that is tested by itself
HOST_REMARK = "The host runtime miscompiled a kernel with odd widths, so its optimised build was judged."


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
            self.devices[lane].close()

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
        explains: bool = False,
        alone: bool = False,
        run: bool = True,
        measure: bool = False,
        hasty: bool = False,
        effort: int | None = None,
        tolerated: frozenset[str] = frozenset(),
    ) -> list[Outcome]:
        """Lower, run and judge. `isolate` suits many failures; `alone` shares nothing, and traces.

        `explains` records what became of each op.
        `hasty` waits only briefly for a kernel that does not end. `effort` limits the search for failures:
        past it, lowering raises `Exhausted`, and a device leaves the other kernels unrun.
        """
        if not cases:
            return []
        target = self.target(lane)
        named = {f"k{number}_": case for number, case in enumerate(cases)}
        if alone and len(cases) == 1:
            named = {ALONE: cases[0]}
        programs = [case.program(name) for name, case in named.items()]
        with at_most(effort):
            lowered = lower(
                self.toolchain,
                recipe,
                target,
                programs,
                isolate=isolate,
                explains=explains,
                trace=alone,
                tolerated=tolerated,
            )
        outcomes = [Outcome(case, lane, recipe, result) for case, result in zip(cases, lowered)]
        # Invalid code needs a driver compilation of its own, so it is run only where it is looked at alone.
        launches = [
            (outcome, Launch(outcome.lowered.binary, program, outcome.case.inputs))
            for outcome, program in zip(outcomes, programs)
            if run and outcome.lowered.binary and (alone or not is_invalid(outcome.lowered))
        ]
        with at_most(effort):
            executions = self.device(lane).run([launch for _, launch in launches], hasty)
        for (outcome, _), execution in zip(launches, executions):
            outcome.execution = execution
        assess(outcomes, target, named, measure)
        self.doubt_host(lane, launches, target)
        return outcomes

    def doubt_host(self, lane: Lane, judged: Sequence[tuple[Outcome, Launch]], rules: Target) -> None:
        """The host's own code generator gets some odd widths wrong, but others when it optimises."""
        if self.target(lane).device != "host":
            return
        doubtful = [pair for pair in judged if pair[0].has_wrong_value and has_odd_width(pair[0].case.kernel)]
        for group in grouped(doubtful, lambda pair: pair[1].binary):
            binary = replace(group[0][1].binary, other_way=True)
            executions = self.device(lane).run([replace(launch, binary=binary) for _, launch in group])
            for (outcome, _), execution in zip(group, executions):
                second = run_again(outcome, execution, rules)
                if second.verdict and not second.has_wrong_value:
                    execution.remark = HOST_REMARK
                    outcome.execution, outcome.verdict = execution, second.verdict
                    outcome.faults = [fault for fault in outcome.faults if not fault.is_value]


def has_odd_width(kernel: Kernel) -> bool:
    types = (value.any_type for value in kernel.producers())
    return any(isinstance(t, Type) and t.element not in (*STORABLE, "index") and t != I1 for t in types)
