"""Shrinks one failing case: its passes, ops, launch, inputs, flags and types.

A reduction is a generator that yields candidates and is sent their outcomes, so that the candidates of many
reductions can share a batch (see rounds.py). `best` is a true failure at every point, so it can stop at any.
"""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from ...backends.mlir_text import split_passes
from ...backends.model import Recipe
from ...generators.catalogue import ELEMENTWISE
from ...generators.catalogue.structure import CONSTANTS, PLUMBING
from ...generators.emitting import STORABLE, Launch
from ...generators.features import feature_of
from ...generators.ir import Op, Value
from ...generators.types import I1, MemRef, Type
from ..bench import Bench
from ..cases import Case, computing_ops
from ..oracle.judge import NotJudged, examine, trace
from ..outcomes import Fault, Outcome
from .dataflow import Dataflow
from .identity import Failing
from .slicing import Slice, Slicer
from .steering import links_of

T = TypeVar("T")
Candidate = tuple[Recipe, Case]
Steps = Generator[list[Candidate], list[Outcome], T]

MOST_ITEMS = 8
MOST_CANDIDATES = 48
CONE_DEPTHS = (1, 2, 3, 5)
# The simpler types that stand in for each, in the order of preference.
SIMPLER = {"i32": (), "f32": (), "i1": ("i32",), "index": ("i32",), "i64": ("i32",), "i8": ("i32", "i64")}
SIMPLER |= {"f64": ("f32",), "f16": ("f32", "f64"), "bf16": ("f32", "f64", "f16"), "i4": ("i32", "i64", "i8")}


def simpler_elements(element: str) -> tuple[str, ...]:
    return SIMPLER.get(element, ("i32", "i64", "i8", "i4"))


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
        self.whole = Launch(self.source.kernel.grid, self.source.kernel.block)
        self.part: Slice | None = None
        self.semantics = bench.semantics(failing.outcome.lane, self.recipe)
        try:
            self.values = trace(self.source.kernel, self.source.inputs, self.semantics)
        except NotJudged:
            self.values = {}
        self.mismatch = failing.outcome.mismatch(failing.fault)
        samples = self.mismatch.samples(MOST_ITEMS) if self.mismatch else []
        self.items = tuple(dict.fromkeys(s.item for s in samples if s.item is not None)) or (0,)

    def steps(self) -> Steps[None]:
        if (yield from self.find_core()):
            yield from self.drop_ops()
            yield from self.simplify_core()

    def build(self, part: Slice) -> Case | None:
        case = Slicer(self.source, self.flow, self.values, part).build()
        if part.retyped and not all(map(is_well_typed, case.kernel.walk())):
            return None
        try:
            if self.values:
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

    def slice_of(self, ops: Iterable[Op]) -> Slice:
        """On the failing work-items alone, unless an op depends on the launch."""
        part = Slice(frozenset(ops), self.whole)
        return part if self.needs_launch(part) else part.on_items(self.items)

    def needs_launch(self, part: Slice) -> bool:
        return any(op.name.startswith("gpu.") or "unknown" in op.attrs for op in self.flow.closure(part.ops))

    def find_core(self) -> Steps[bool]:
        """Most faults take one op or a short chain, so grow candidates from each op before cutting."""
        store = self.mismatch.store if self.mismatch else None
        suspects = self.flow.removable(self.flow.cone(store) if store in self.flow.order else self.flow.ops)
        named = [op for op in suspects if op.name == self.best.fault.op and op.name not in PLUMBING]
        first = [self.mismatch.op] if self.mismatch and self.mismatch.op in named else named
        hints = [op for op in self.best.core if len(self.best.core) == 1 and op in self.flow.order]
        singles = (self.slice_of([op]) for op in self.flow.sorted({*first[:MOST_CANDIDATES], *hints}))
        if (yield from self.attempt([*self.copies(store, suspects), *singles])):
            return True
        computing = set(computing_ops(self.source.kernel)) & set(suspects)
        cones = {op: {op} for op in self.distinct(suspects, computing)}
        for depth in range(1, CONE_DEPTHS[-1] + 1):
            if depth in CONE_DEPTHS and (
                yield from self.attempt(map(self.slice_of, sorted(cones.values(), key=len)))
            ):
                return True
            grown = {
                root: cone
                | {source for op in cone for source in self.flow.sources(op) if source in computing}
                for root, cone in (
                    cones if depth > 1 else {op: {op} for op in self.flow.sorted(computing)}
                ).items()
            }
            cones = {root: cone for root, cone in grown.items() if len(cone) > depth}
            cones = dict(list(cones.items())[-MOST_CANDIDATES:])
        everything = self.flow.removable(self.flow.ops)
        return (yield from self.attempt(Slice(frozenset(ops), self.whole) for ops in (suspects, everything)))

    def copies(self, store: Op | None, suspects: list[Op]) -> list[Slice]:
        """If merely loading and storing fails, no other op is to blame. Some types take casts for that."""
        stores = [op for op in ([store] if store else self.flow.ops) if op.name == "memref.store"]
        values = [op.operands[0] for op in stores[:1] if isinstance(op.operands[0].any_type, Type)]
        parts = [Slice(frozenset(), self.whole, copied=value) for value in values]
        computed = set(computing_ops(self.source.kernel)).intersection(suspects)
        results = (value for op in self.flow.sorted(computed) for value in op.results)
        cast = {v.type: v for v in results if isinstance(v.any_type, Type) and v.type.element not in STORABLE}
        narrow = [Slice(frozenset(), self.whole, copied=value) for value in cast.values()]
        return [part.on_items(self.items) for part in parts + narrow] + parts

    def distinct(self, ops: Sequence[Op], computing: set[Op]) -> list[Op]:
        """Where only the tools' verdict counts, values make no difference: one op of each kind will do."""

        def kind(op: Op) -> object:
            if op in computing and self.best.fault.is_value:
                return op
            return feature_of(op), *(v.any_type for v in op.operands if isinstance(v.any_type, MemRef))

        firsts = list({kind(op): op for op in reversed(ops)}.values())
        return sorted(firsts[:MOST_CANDIDATES], key=lambda op: (op.name in PLUMBING, self.flow.order[op]))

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
        while (yield from self.attempt(self.simpler_parts(self.part))):
            pass
        if (
            self.part.items
            and self.part.items[1:]
            and not self.needs_launch(self.part)
            and not self.best.is_lone_op
        ):
            yield from self.attempt(self.part.on_items((item,)) for item in self.part.items[:2])

    def simpler_parts(self, part: Slice) -> list[Slice]:
        parts = [replace(part, **{name: False}) for name in self.best.special]
        parts += self.shortcuts(part) if len(self.best.core) > 1 else []
        if part.items is None:
            size = self.whole.items // int(np.prod(self.whole.grid))
            start = self.items[0] // size * size
            if not self.needs_launch(part):
                parts.append(part.on_items(self.items))
            if size < self.whole.items:
                parts.append(
                    replace(
                        part,
                        launch=Launch((1, 1, 1), self.whole.block),
                        items=tuple(range(start, start + size)),
                    )
                )
        kept = self.flow.closure(part.ops)
        if (
            part.items
            and kept
            and not self.best.is_lone_op
            and all(op.name in ELEMENTWISE or op.name in ("scf.if", "scf.for") for op in kept)
        ):
            lanes = max(feature.type.lanes for feature in self.best.features)
            parts += [replace(part, lane=lane) for lane in range(min(lanes, 4))]
            parts += self.retyped_parts(part)
        return parts

    def shortcuts(self, part: Slice) -> list[Slice]:
        """Without an op that a folder may remove anyway: a constant takes its place, or an earlier value."""
        parts: list[Slice] = []
        for op in self.flow.sorted(part.ops):
            if op.name in ELEMENTWISE and len(op.results) == 1:
                rest = replace(part, ops=part.ops - {op})
                parts.append(replace(rest, frozen=part.frozen | {op.result}))
                for link in (op, *(source for source in self.flow.sources(op) if source in part.ops)):
                    parts += [
                        replace(rest, ops=rest.ops - {link}, aliases=(*part.aliases, (op.result, value)))
                        for value in link.operands
                        if value.any_type == op.result.any_type and self.is_computed(value)
                    ]
        return [one for one in parts if one.ops][:MOST_CANDIDATES]

    def is_computed(self, value: Value) -> bool:
        producer = self.flow.producer.get(value)
        return producer is not None and producer.name not in PLUMBING

    def retyped_parts(self, part: Slice) -> list[Slice]:
        originals = {e: None for op in self.flow.sorted(part.ops) for e in feature_of(op).elements}
        current = {element: dict(part.retyped).get(element, element) for element in originals}
        return [
            replace(part, retyped=tuple((current | {element: simpler}).items()))
            for element in originals
            for simpler in simpler_elements(current[element])
        ]


def halves(count: int) -> list[int]:
    return [count >> shift for shift in range(count.bit_length()) if count >> shift > 1]
