"""Which ops of a kernel depend on which."""

from collections.abc import Iterable

from ...generators.catalogue.structure import CONSTANTS, TERMINATORS
from ...generators.ir import Kernel, Op, Value
from ...generators.types import MemRef, Type


class Dataflow:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.ops = list(kernel.body.walk())
        self.order = {op: place for place, op in enumerate(self.ops)}
        self.producer = {result: op for op in self.ops for result in op.results}
        self.parent = {inner: op for op in self.ops for region in op.regions for inner in region.ops}
        self.owner = {arg: op for op in self.ops for region in op.regions for arg in region.args}
        self.writers: dict[Value, list[Op]] = {}
        for op in self.ops:
            if not op.results or "atomic" in op.name:
                for operand in op.operands:
                    self.writers.setdefault(self.storage(operand), []).append(op)

    def storage(self, value: Value) -> Value:
        """The buffer behind a view."""
        while isinstance(value.any_type, MemRef) and (view := self.producer.get(value)) and view.operands:
            value = view.operands[0]
        return value

    def sorted(self, ops: Iterable[Op]) -> list[Op]:
        return sorted(ops, key=self.order.__getitem__)

    def removable(self, ops: Iterable[Op]) -> list[Op]:
        """Constants and terminators go with their users and their regions."""
        return self.sorted(op for op in ops if op.name not in CONSTANTS and op.name not in TERMINATORS)

    def sources(self, op: Op) -> list[Op]:
        """The ops whose effects or results `op` takes directly."""
        found = [source for v in op.operands if (source := self.producer.get(v) or self.owner.get(v))]
        for terminator in (region.ops[-1] for region in op.regions if region.ops):
            found += self.sources(terminator)
        return found

    def cone(self, root: Op) -> set[Op]:
        """All that can influence `root`, through values, control flow and memory."""
        found, queue = {root}, [root]
        while queue:
            op = queue.pop()
            more = self.sources(op) + ([self.parent[op]] if op in self.parent else [])
            for operand in op.operands:
                if isinstance(operand.any_type, MemRef) and (writers := self.writers_before(op, operand)):
                    more += writers
                    if op.results:
                        more += [other for other in self.ops if other.name == "gpu.barrier"]
            queue += [other for other in more if other not in found]
            found.update(more)
        return found

    def writers_before(self, op: Op, memref: Value) -> list[Op]:
        """Those that a load may see, in this trip of a loop or in the next. All, for any other op."""
        writers = self.writers.get(self.storage(memref), [])
        if op.name != "memref.load":
            return writers
        return [writer for writer in writers if self.outer_place(writer) <= self.outer_place(op)]

    def outer_place(self, op: Op) -> int:
        return self.outer_place(self.parent[op]) if op in self.parent else self.order[op]

    def links_into(self, store: Op) -> set[tuple[Op, Op]]:
        """Each op on the way to a store, with its user. The way starts at values that are stored too."""
        stored = {self.producer.get(op.operands[0]) for op in self.ops if op.name == "memref.store"}
        queue = [op for op in [self.producer.get(store.operands[0])] if op]
        links: set[tuple[Op, Op]] = set()
        while queue:
            user = queue.pop()
            fresh = {(source, user) for source in self.sources(user)} - links
            queue += [source for source, _ in fresh if source not in stored]
            links |= fresh
        return links

    def closure(self, ops: Iterable[Op]) -> set[Op]:
        """`ops` with those that no input can replace: makers of memrefs and matrices, and loop conditions."""
        found, queue = set(ops), list(ops)
        while queue:
            op = queue.pop()
            operands = op.operands + [
                v for region in op.regions if region.ops for v in region.ops[-1].operands
            ]
            opaque = (v for v in operands if not isinstance(v.any_type, Type) or len(v.type.shape) > 1)
            more = [source for v in opaque if (source := self.producer.get(v) or self.owner.get(v))]
            if op.name == "scf.while":
                more += self.loop_control(op)
            queue += [other for other in more if other not in found]
            found.update(more)
        return found

    def loop_control(self, loop: Op) -> list[Op]:
        """The ops inside a `scf.while` that decide when it ends."""
        before, after = loop.regions
        fed = dict(zip(before.args, after.ops[-1].operands)) | dict(
            zip(after.args, before.ops[-1].operands[1:])
        )
        inside = {op for region in loop.regions for op in region.walk()}
        seen: set[Value] = set()
        queue = [before.ops[-1].operands[0]]
        while queue:
            value = queue.pop()
            if value not in seen:
                seen.add(value)
                op = self.producer.get(value)
                queue += [fed[value]] if value in fed else op.operands if op in inside and op else []
        return [op for value in seen if (op := self.producer.get(value)) and op in inside]
