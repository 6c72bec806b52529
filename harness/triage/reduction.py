"""Shrinks one failing case: its passes, ops, launch, inputs, flags and types.

A reduction is a generator that yields candidates and is sent their outcomes, so that the candidates of many
reductions can share a batch (see rounds.py). `best` is a true failure at every point, so it can stop at any.
"""

from collections.abc import Generator, Iterable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ...backends.mlir_text import split_passes
from ...backends.model import Recipe
from ...generators.catalogue import ELEMENTWISE
from ...generators.catalogue.structure import CONSTANTS, PLUMBING
from ...generators.features import feature_of
from ...generators.ir import Op, Value
from ...generators.types import I1, Array
from ..bench import Bench
from ..cases import Case, computing_ops
from ..oracle.judge import NotJudged, examine, trace
from ..outcomes import Fault, Outcome
from .dataflow import Dataflow
from .failing import Failing
from .proposals import MOST_CANDIDATES, Proposer
from .slicing import Slice, Slicer
from .steering import links_of

T = TypeVar("T")
Candidate = tuple[Recipe, Case]
Steps = Generator[list[Candidate], list[Outcome], T]

MOST_ITEMS = 8


def same_fault(wanted: Fault, outcome: Outcome) -> Fault | None:
    """A wrong value may look different once the ops after it are gone, but must stay a wrong value."""
    return outcome.fault_like(wanted) or next(
        (fault for fault in outcome.faults if fault.is_value and wanted.is_value), None
    )


def is_well_typed(op: Op) -> bool:
    if op.name == "scf.if":
        return op.operands[0].type == I1
    if op.name not in ELEMENTWISE or "verbatim" in op.attrs:
        return True
    feature, form = feature_of(op), ELEMENTWISE[op.name].form
    signature = tuple(tuple(value.type.element for value in side) for side in (op.operands, op.results))
    return signature in form.signatures(feature.elements)


class Reduction:
    def __init__(self, bench: Bench, failing: Failing) -> None:
        self.bench = bench
        self.best = failing
        self.source = failing.outcome.case
        self.flow = Dataflow(self.source.kernel)
        self.recipe = failing.outcome.recipe
        self.part: Slice | None = None
        self.semantics = bench.semantics(failing.outcome.lane, self.recipe)
        self.outputs = failing.outcome.execution and failing.outcome.execution.outputs
        self.traces: dict[int | None, dict[Value, Array]] = {}
        mismatch = failing.outcome.mismatch(failing.fault)
        samples = mismatch.samples(MOST_ITEMS) if mismatch else []
        items = tuple(dict.fromkeys(sample.item for sample in samples if sample.item is not None))
        self.proposer = Proposer(self.flow, items or (0,))

    def steps(self) -> Steps[None]:
        if (yield from self.find_core()):
            yield from self.drop_ops()
            assert self.part
            if (yield from self.attempt(self.proposer.single_trips(self.part))):
                yield from self.drop_ops()
            yield from self.simplify_core()

    def values(self, trip: int | None) -> dict[Value, Array]:
        """Empty if the reference cannot run the kernel."""
        if trip not in self.traces:
            try:
                self.traces[trip] = trace(
                    self.source.kernel, self.source.inputs, self.semantics, trip, self.outputs
                )
            except NotJudged:
                self.traces[trip] = {}
        return self.traces[trip]

    def build(self, part: Slice) -> Case | None:
        case = Slicer(self.source, self.flow, self.values(part.trip), part).build()
        if part.retyped and not all(map(is_well_typed, case.kernel.walk())):
            return None
        try:
            if self.values(part.trip):
                examine(case.kernel, case.inputs, self.semantics)
        except NotJudged:
            return None
        return case

    def failing(self, parts: Iterable[Slice]) -> Steps[list[tuple[Slice, Outcome, Fault]]]:
        """Those of the parts that still fail, in order."""
        built = [
            (part, case) for part in dict.fromkeys(parts) if part != self.part and (case := self.build(part))
        ]
        outcomes = (yield [(self.recipe, case) for _, case in built]) if built else []
        faults = (same_fault(self.best.fault, outcome) for outcome in outcomes)
        return [(part, outcome, fault) for (part, _), outcome, fault in zip(built, outcomes, faults) if fault]

    def attempt(self, parts: Iterable[Slice]) -> Steps[bool]:
        """Adopt the first of the parts that still fails."""
        found = yield from self.failing(parts)
        if found:
            self.adopt(*found[0])
        return bool(found)

    def adopt(self, part: Slice, outcome: Outcome, fault: Fault) -> None:
        self.part = part
        kept = self.flow.removable(self.flow.closure(part.ops))
        core = [op for op in kept if op.name not in PLUMBING] or kept
        if part.copied:
            core = [op for op in computing_ops(outcome.case.kernel) if op.name in ELEMENTWISE]
        stand_ins = [
            replace(op, operands=part.values_like(op.operands), results=part.values_like(op.results))
            for op in core
        ]
        links = links_of(outcome.case.kernel)
        names = {op.name for op in core if op.name in ELEMENTWISE}
        special = {
            "constants": part.constants
            and any(source in CONSTANTS and user in names for source, user in links),
            "flags": part.flags and any("flags" in op.attrs for op in core),
        }
        self.best = Failing(
            outcome, fault, stand_ins, special=tuple(name for name in special if special[name])
        )

    def simplify_recipe(self) -> Steps[None]:
        """Prefer the default pipeline, no pre-passes, `canonicalize` alone, then the fewest passes."""
        passes = split_passes(self.recipe.pre_passes)
        if self.recipe.variant != "default":
            yield from self.attempt_recipes([replace(self.recipe, variant="default")])
        for lists in ([[]], [["canonicalize"]], [[name] for name in passes]) if passes else ():
            if lists == [passes] or (yield from self.attempt_passes(lists)):
                return
        while len(passes := split_passes(self.recipe.pre_passes)) > 2:
            if not (
                yield from self.attempt_passes([passes[:n] + passes[n + 1 :] for n in range(len(passes))])
            ):
                return

    def attempt_passes(self, lists: list[list[str]]) -> Steps[bool]:
        return self.attempt_recipes([replace(self.recipe, pre_passes=",".join(names)) for names in lists])

    def attempt_recipes(self, recipes: list[Recipe]) -> Steps[bool]:
        """One at a time, since recipes share no process."""
        for recipe in recipes:
            (outcome,) = yield [(recipe, self.source)]
            if fault := outcome.fault_like(self.best.fault):
                self.recipe, self.best = recipe, replace(self.best, outcome=outcome, fault=fault)
                self.semantics = self.bench.semantics(outcome.lane, recipe)
                return True
        return False

    def find_core(self) -> Steps[bool]:
        for parts in self.proposer.cores(self.best):
            if (yield from self.attempt(parts)):
                return True
        return False

    def drop_ops(self) -> Steps[None]:
        """Try leaving out each of several runs of ops, then as many of the needless ones as will go."""
        while self.part and len(ops := self.flow.removable(self.part.ops)) > 1:
            for pieces in dict.fromkeys(min(count, len(ops)) for count in (8, MOST_CANDIDATES)):
                part = self.part
                runs = [{ops[place] for place in run} for run in np.array_split(range(len(ops)), pieces)]
                found = yield from self.failing(replace(part, ops=part.ops - run) for run in runs)
                if found:
                    self.adopt(*found[0])
                    remains = [
                        frozenset.intersection(*(p.ops for p, *_ in found[:n])) for n in halves(len(found))
                    ]
                    yield from self.attempt(replace(part, ops=rest) for rest in remains if rest)
                    break
            else:
                return

    def simplify_core(self) -> Steps[None]:
        assert self.part
        while (yield from self.attempt(self.proposer.simpler(self.part, self.best))):
            pass
        part = self.part
        if (
            part.items
            and part.items[1:]
            and not self.proposer.needs_launch(part)
            and not self.best.is_lone_op
        ):
            yield from self.attempt(part.on_items((item,)) for item in part.items[:2])

    def simplify_types(self) -> Steps[None]:
        while self.part and (yield from self.attempt(self.proposer.plainer_types(self.part, self.best))):
            pass


def halves(count: int) -> list[int]:
    return [count >> shift for shift in range(count.bit_length()) if count >> shift > 1]
