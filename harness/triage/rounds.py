"""Runs many reductions side by side, with all their candidates of a round in one batch."""

import time
from collections import defaultdict
from dataclasses import dataclass, replace

from ...backends.lowering import after_pre_passes
from ...backends.model import BadRequest, Recipe
from ...backends.pipelines import index_width, passes
from ...generators.catalogue import ELEMENTWISE
from ..bench import Bench
from ..cases import Case, computing_ops
from ..oracle.judge import LimitExceeded, NotJudged, UndefinedBehaviour, examine, judge, semantics_of
from ..outcomes import Lane, Outcome
from .canonical import canonical_form, own_trigger
from .failing import EMULATED, Failing
from .reduction import Candidate, Reduction, Steps, same_fault
from .slicing import inlined

MOST_ROUNDS = 60
MEANING_KEEPING_HELPERS = ("arith-expand", "canonicalize")


@dataclass
class Pursuit:
    """The reduction of one sighting. It may start over from another kernel."""

    bench: Bench
    reduction: Reduction
    seconds: float = 0

    def steps(self) -> Steps[None]:
        yield from self.reduction.simplify_recipe()
        yield from self.reduction.steps()
        yield from self.inline_calls()
        as_met, pass_at_fault = None, (yield from self.look_behind_passes())
        if not self.reduction.recipe.pre_passes:  # there were none, or their output fails without them
            as_met = yield from self.expose_helpers()
            pass_at_fault = yield from self.look_behind_passes()
        yield from self.settle_lone_op()
        self.reduction.best.reduced = self.reduction.part is not None
        self.reduction.best.as_met = as_met
        self.reduction.best.pass_at_fault = pass_at_fault
        self.reduction.best.wide_index = self.takes_index_for_wide(self.reduction.best)

    def settle_lone_op(self) -> Steps[None]:
        best = self.reduction.best
        # A NaN or a zero that goes wrong beside a constant may be a fault that the op's probe shows too.
        incidental = best.special == ("constants",) and best.fault.symptom in ("nan", "zero-sign")
        if best.fault.kind == "hang" or not (best.is_lone_op or (incidental and len(best.core) == 1)):
            return
        if canonical := (yield from canonical_form(self.reduction)):
            self.reduction = canonical
        elif best.is_lone_op:
            yield from self.reduction.simplify_types()
            self.reduction.best.trigger = own_trigger(self.reduction.best, self.reduction.semantics)

    def start_over(self, recipe: Recipe, case: Case) -> Steps[Outcome]:
        """Goes on from another form of the failing case, if that fails too and can be reduced."""
        (outcome,) = yield [(recipe, case)]
        if fault := same_fault(self.reduction.best.fault, outcome):
            again = Reduction(self.bench, Failing(outcome, fault, computing_ops(case.kernel)))
            yield from again.steps()
            self.reduction = again if again.part else self.reduction
        return outcome

    def inline_calls(self) -> Steps[None]:
        best = self.reduction.best
        if "func.call" in best.ops:
            case = best.outcome.case
            yield from self.start_over(best.outcome.recipe, Case(inlined(case.kernel), case.inputs))

    def expose_helpers(self) -> Steps[Failing | None]:
        """An op may matter only because it brings a helper pass. With that as a pre-pass, the op can go.

        Gives the failure as it was, if one did.
        """
        best, recipe = self.reduction.best, self.reduction.recipe
        if recipe.pipeline or recipe.transform or not best.fault.is_value:
            return None
        names = passes(self.bench.toolchain, recipe, best.outcome.case.program("kernel"))
        if helpers := [name for name in MEANING_KEEPING_HELPERS if name in names]:
            again = Reduction(
                self.bench, Failing(best.outcome, best.fault, computing_ops(best.outcome.case.kernel))
            )
            if (yield from again.attempt_passes([helpers])):
                yield from again.steps()
                self.reduction = again
                return replace(best, reduced=True) if len(best.core) > len(again.best.core) else None
        return None

    def takes_index_for_wide(self, failing: Failing) -> bool:
        outcome, case = failing.outcome, failing.outcome.case
        outputs = outcome.execution and outcome.execution.outputs
        if not outputs or not outcome.mismatch(failing.fault) or index_width(outcome.recipe) == 64:
            return False
        folded = failing.folded_ops
        constant = folded >= {op for op in failing.ops if op in ELEMENTWISE}
        on_index = any(feature.op in folded and "index" in feature.elements for feature in failing.features)
        if constant and on_index and EMULATED not in failing.type_classes:
            return True  # folded at 64 bits, and cut to 32 somewhere on the way
        try:
            verdict = judge(
                case.kernel, case.inputs, outputs, semantics_of(self.bench.target(outcome.lane), 64)
            )
        except NotJudged:
            return False
        return not verdict.mismatches

    def look_behind_passes(self) -> Steps[bool]:
        """Whether the pre-passes changed the meaning. If their output fails by itself, go on from it."""
        best = self.reduction.best
        if not self.reduction.recipe.pre_passes or best.fault.stage == "pre-passes":
            return False
        baked = self.passes_output(best.outcome)
        if baked is None:
            return False
        try:
            examine(baked.kernel, baked.inputs, self.reduction.semantics)
        except UndefinedBehaviour:  # which the kernel did not have before them
            return best.fault.is_value
        except NotJudged as problem:
            return isinstance(problem, LimitExceeded) and best.fault.kind == "hang"
        outcome = yield from self.start_over(replace(best.outcome.recipe, pre_passes=""), baked)
        if not best.fault.is_value or same_fault(best.fault, outcome) or not outcome.verdict:
            return False
        # The reference may lose track of a freed value in the passes' output, which then allows anything.
        freed = any("reassoc" in op.attrs.get("flags", ()) for op in best.core)
        return not (freed and best.outcome.verdict and outcome.verdict.bounded < best.outcome.verdict.bounded)

    def passes_output(self, outcome: Outcome) -> Case | None:
        from ..loading import kernels_from_text  # xdsl is slow to import, and few faults take a pre-pass

        case, toolchain = outcome.case, self.bench.toolchain
        target = self.bench.target(outcome.lane)
        (body,) = after_pre_passes(toolchain, outcome.recipe, target, [case.program("kernel")])
        try:
            text = f"gpu.module @kernels {{\n{body}\n}}"
            read = kernels_from_text(
                toolchain, text, "the pre-passes' output", case.kernel.grid, case.kernel.block
            )
        except BadRequest:  # they left something that is no plain kernel any more
            return None
        read[0].kernel.target_env = case.kernel.target_env
        return Case(read[0].kernel, case.inputs)


def reduce_together(bench: Bench, failings: list[Failing], deadline: float) -> list[tuple[Failing, float]]:
    """Each failure as far as it shrank by the deadline, with its share of the seconds that this took."""
    pursuits = [Pursuit(bench, Reduction(bench, failing)) for failing in failings]
    active: list[tuple[Pursuit, Steps[None], list[Outcome] | None]] = [(p, p.steps(), None) for p in pursuits]
    seen: dict[tuple[Lane, Recipe, Case], Outcome] = {}
    for _ in range(MOST_ROUNDS):
        started = time.time()
        asking: list[tuple[Pursuit, Steps[None], list[Candidate]]] = []
        for pursuit, steps, answer in active:
            try:
                asking.append((pursuit, steps, next(steps) if answer is None else steps.send(answer)))
            except StopIteration:
                continue
        if not asking or time.time() > deadline:
            break
        batches: dict[tuple[Lane, Recipe, bool], dict[Case, None]] = defaultdict(dict)
        for pursuit, _, candidates in asking:
            best = pursuit.reduction.best
            for recipe, case in candidates:
                if (best.outcome.lane, recipe, case) not in seen:
                    batches[best.outcome.lane, recipe, best.fault.stage in ("", "driver")][case] = None
        hasty = any(pursuit.reduction.best.fault.kind == "hang" for pursuit, _, _ in asking)
        for (lane, recipe, run), cases in batches.items():
            for outcome in bench.test(
                lane, recipe, list(cases), isolate=True, explains=True, run=run, hasty=hasty
            ):
                seen[lane, recipe, outcome.case] = outcome
        active = []
        for pursuit, steps, candidates in asking:
            lane = pursuit.reduction.best.outcome.lane
            active.append((pursuit, steps, [seen[lane, *candidate] for candidate in candidates]))
            pursuit.seconds += (time.time() - started) / len(asking)
    return [(pursuit.reduction.best, pursuit.seconds) for pursuit in pursuits]
