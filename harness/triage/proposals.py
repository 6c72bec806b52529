"""The smaller kernels that are worth trying in place of a failing one, the likeliest first."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

from ...generators.catalogue import ELEMENTWISE
from ...generators.catalogue.structure import PLUMBING
from ...generators.emitting import STORABLE, Launch
from ...generators.features import feature_of
from ...generators.ir import Op, Value
from ...generators.types import MemRef, Type
from ..cases import computing_ops
from .dataflow import Dataflow
from .failing import Failing
from .slicing import Slice

MOST_CANDIDATES = 48
CONE_DEPTHS = (1, 2, 3, 5)
TRIPS = 4
MOST_LANES = 4
# The simpler types that stand in for each, in the order of preference.
SIMPLER = {"i32": (), "f32": (), "i1": ("i32",), "index": ("i32",), "i64": ("i32",), "i8": ("i32", "i64")}
SIMPLER |= {"f64": ("f32",), "f16": ("f32", "f64"), "bf16": ("f32", "f64", "f16"), "i4": ("i32", "i64", "i8")}


def simpler_elements(element: str) -> tuple[str, ...]:
    return SIMPLER.get(element, ("i32", "i64", "i8", "i4"))


@dataclass
class Proposer:
    flow: Dataflow
    items: tuple[int, ...]  # some work-items that fail

    @property
    def whole(self) -> Launch:
        return Launch(self.flow.kernel.grid, self.flow.kernel.block)

    def slice_of(self, ops: Iterable[Op]) -> Slice:
        """On the failing work-items alone, unless an op depends on the launch."""
        part = Slice(frozenset(ops), self.whole)
        return part if self.needs_launch(part) else part.on_items(self.items)

    def needs_launch(self, part: Slice) -> bool:
        return any(op.name.startswith("gpu.") or "unknown" in op.attrs for op in self.flow.closure(part.ops))

    def cores(self, failing: Failing) -> Iterator[list[Slice]]:
        """Rounds of growing size. Most faults take one op or a short chain, so the whole comes last."""
        flow, mismatch = self.flow, failing.outcome.mismatch(failing.fault)
        store = mismatch.store if mismatch else None
        suspects = flow.removable(flow.cone(store) if store in flow.order else flow.ops)
        named = [op for op in suspects if op.name == failing.fault.op and op.name not in PLUMBING]
        first = [mismatch.op] if mismatch and mismatch.op in named else named
        hints = [op for op in failing.core if len(failing.core) == 1 and op in flow.order]
        singles = (self.slice_of([op]) for op in flow.sorted({*first[:MOST_CANDIDATES], *hints}))
        yield [*self.copies(store, suspects), *singles]
        computing = set(computing_ops(flow.kernel)) & set(suspects)
        yield [self.slice_of([op]) for op in self.distinct(suspects, computing, failing.fault.is_value)]
        cones = [{op} for op in flow.sorted(computing)]
        for depth in range(2, CONE_DEPTHS[-1] + 1):
            grown = (cone.union(*(computing.intersection(flow.sources(op)) for op in cone)) for cone in cones)
            cones = [cone for cone in grown if len(cone) >= depth][-MOST_CANDIDATES:]
            if depth in CONE_DEPTHS:
                yield list(map(self.slice_of, sorted(cones, key=len)))
        yield [Slice(frozenset(ops), self.whole) for ops in (suspects, flow.removable(flow.ops))]

    def copies(self, store: Op | None, suspects: list[Op]) -> list[Slice]:
        """If merely loading and storing fails, no other op is to blame. Some types take casts for that."""
        stores = [op for op in ([store] if store else self.flow.ops) if op.name == "memref.store"]
        values = [op.operands[0] for op in stores[:1] if isinstance(op.operands[0].any_type, Type)]
        parts = [Slice(frozenset(), self.whole, copied=value) for value in values]
        computed = set(computing_ops(self.flow.kernel)).intersection(suspects)
        results = (value for op in self.flow.sorted(computed) for value in op.results)
        cast = {v.type: v for v in results if isinstance(v.any_type, Type) and v.type.element not in STORABLE}
        narrow = [Slice(frozenset(), self.whole, copied=value) for value in cast.values()]
        return [part.on_items(self.items) for part in parts + narrow] + parts

    def distinct(self, ops: Sequence[Op], computing: set[Op], by_value: bool) -> list[Op]:
        """Where only the tools' verdict counts, values make no difference: one op of each kind will do."""

        def kind(op: Op) -> object:
            if op in computing and by_value:
                return op
            return feature_of(op), *(v.any_type for v in op.operands if isinstance(v.any_type, MemRef))

        firsts = list({kind(op): op for op in reversed(ops)}.values())
        return sorted(firsts[:MOST_CANDIDATES], key=lambda op: (op.name in PLUMBING, self.flow.order[op]))

    def single_trips(self, part: Slice) -> list[Slice]:
        """The bodies of its loops, each time with the values of one trip."""
        rest = frozenset(op for op in part.ops if op.name not in ("scf.for", "scf.while"))
        return [replace(part, ops=rest, trip=trip) for trip in range(TRIPS) if rest and rest != part.ops]

    def simpler(self, part: Slice, failing: Failing) -> list[Slice]:
        parts = [replace(part, **{name: False}) for name in failing.special]
        parts += self.shortcuts(part) if len(failing.core) > 1 else []
        if part.items is None:
            return parts + self.smaller_launches(part)
        return parts + ([] if failing.is_lone_op else self.plainer_types(part, failing))

    def plainer_types(self, part: Slice, failing: Failing) -> list[Slice]:
        kept = self.flow.closure(part.ops)
        lanewise = all(op.name in ELEMENTWISE or op.name in ("scf.if", "scf.for") for op in kept)
        if not (kept and lanewise and part.items):
            return []
        lanes = max(feature.type.lanes for feature in failing.features)
        return [replace(part, lane=lane) for lane in range(min(lanes, MOST_LANES))] + self.retyped(part)

    def smaller_launches(self, part: Slice) -> list[Slice]:
        parts = [] if self.needs_launch(part) else [part.on_items(self.items)]
        size = prod(self.whole.block)
        if size < self.whole.items:
            start = self.items[0] // size * size
            group = tuple(range(start, start + size))
            parts.append(replace(part, launch=Launch((1, 1, 1), self.whole.block), items=group))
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

    def retyped(self, part: Slice) -> list[Slice]:
        originals = {e: None for op in self.flow.sorted(part.ops) for e in feature_of(op).elements}
        current = {element: dict(part.retyped).get(element, element) for element in originals}
        return [
            replace(part, retyped=tuple((current | {element: simpler}).items()))
            for element in originals
            for simpler in simpler_elements(current[element])
        ]
