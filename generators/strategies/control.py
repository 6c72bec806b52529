"""Branches, loops and calls. Conditions and trip counts come from exact values only."""

from ..catalogue import ELEMENTWISE
from ..features import Feature
from ..inputs import Fill
from ..ir import Block, Value
from ..types import I1, I32, INDEX, Type
from .builder import Builder
from .elementwise import apply
from .idioms import is_binary, is_unary


def carried(b: Builder, type_: Type) -> list[Value]:
    values = [b.operand(type_)]
    if b.chance(35):
        values.append(b.operand(b.pick(b.pool).type if b.pool and b.chance(50) else type_))
    return values


def body(b: Builder, types: list[Type], subject: Value | None = None) -> list[Value]:
    """A few ops, and values of `types` to yield. A probe yields new inputs."""
    b.subject = subject
    if not b.probing:
        b.step(b)
        while b.chance(40):
            b.step(b)
    made = list(b.unused)[::-1]
    b.subject = None
    return [next((v for v in made if v.type == type_), None) or b.operand(type_) for type_ in types]


def conclude(b: Builder, name: str, operands: list[Value], types: list[Type], regions: list[Block]) -> None:
    op = b.emit(name, operands, *types)
    op.regions = regions
    b.loose.update(op.results)
    b.offer(*op.results)


def branch(b: Builder, feature: Feature) -> None:
    condition = b.operand(I1, exact=True)
    types = [] if feature.mode == "without results" else [feature.type] * (2 if b.chance(30) else 1)
    regions: list[Block] = []
    for _ in range(2 if types else 1):
        with b.region() as block:
            if not types:
                b.store(body(b, [feature.type])[0])
            b.terminate("scf.yield", body(b, types) if types else [])
        regions.append(block)
    conclude(b, "scf.if", [condition], types, regions)


def loop_bounds(b: Builder, mode: str) -> list[Value]:
    counter = I32 if mode == "on i32" else INDEX
    low, step = b.pick((0, 1, -2)), b.pick((1, 2, 3))
    if mode == "constant bounds":
        high = b.number(counter, low + 1 + b.below(4))
    elif mode == "zero trips":
        high = (
            b.number(counter, low - b.below(2))
            if b.chance(20)
            else b.fresh(counter, Fill("within", low - 2, low + 3))
        )
    else:
        high = b.fresh(counter, Fill("within", low + 1, low + 4))
    return [b.number(counter, low), high, b.number(counter, step)]


def counted_loop(b: Builder, feature: Feature) -> None:
    initial = carried(b, feature.type)
    types = [value.type for value in initial]
    bounds = loop_bounds(b, feature.mode)
    with b.region(bounds[0].type, *types) as block:
        b.loose.update(block.args[1:])
        b.terminate("scf.yield", body(b, types, block.args[1]))
    conclude(b, "scf.for", bounds + initial, types, [block])


def while_loop(b: Builder, feature: Feature) -> None:
    """Counts down, so that it ends whatever the body does."""
    initial = [b.fresh(I32, Fill("within", -1, 3)), *carried(b, feature.type)]
    types = [value.type for value in initial]
    with b.region(*types) as before:
        going = b.value("arith.cmpi", [before.args[0], b.number(I32, 0)], I1, predicate="sgt")
        b.terminate("scf.condition", [going, *before.args])
    with b.region(*types) as after:
        b.loose.update(after.args[1:])
        values = body(b, types[1:], after.args[1])
        b.terminate("scf.yield", [b.value("arith.subi", [after.args[0], b.number(I32, 1)], I32), *values])
    conclude(b, "scf.while", initial, types, [before, after])


def call(b: Builder, feature: Feature) -> None:
    operands = [b.operand(feature.type), b.operand(feature.type)]
    inner = [f for f in b.profile.joiners.get(feature.type, ()) if is_binary(f) or is_unary(f)]
    with b.region(feature.type, feature.type, isolated=True) as block:
        value = block.args[1]
        for _ in range(1 + b.below(2) if inner else 0):
            chosen = b.pick(inner)
            value = apply(b, chosen, [value, block.args[0]][: len(ELEMENTWISE[chosen.op].form.operands)])[0]
            b.size += 1
        b.terminate("func.return", [value])
    callee = f"callee{len(b.kernel.functions)}"
    b.kernel.functions[callee] = block
    b.offer(b.value("func.call", operands, feature.type, callee=callee))
