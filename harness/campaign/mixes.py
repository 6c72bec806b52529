"""Draws the part of the language that one batch uses: types, ops and a launch.

Each batch leaves most of the language out (swarm testing), so that what it keeps meets itself often.
"""

from math import prod
from random import Random

from ...generators.catalogue import ELEMENTWISE
from ...generators.emitting import Launch
from ...generators.features import LANES, Feature
from ...generators.strategies.language import CONSTRUCTS, features_on
from .selection import Selection

ELEMENT_WEIGHTS = {"i32": 8, "f32": 8, "i64": 5, "f64": 4, "index": 5, "i8": 3, "i16": 3, "f16": 2, "i1": 3}
LAUNCHES = {
    Launch((1, 1, 1), (256, 1, 1)): 8,
    Launch((256, 1, 1), (1, 1, 1)): 2,
    Launch((4, 1, 1), (64, 1, 1)): 2,
    Launch((32, 8, 1), (1, 1, 1)): 1,
    Launch((1, 1, 1), (16, 16, 1)): 1,
    Launch((1, 3, 1), (96, 1, 1)): 1,
    Launch((1, 1, 1), (32, 4, 2)): 1,
    Launch((2, 3, 2), (4, 2, 4)): 1,
}
VECTOR_SHARE = 0.35
# The chance that a batch has a dialect's ops at all. Most need a helper pass, which splits the batch.
DIALECT_SHARES = {"arith": 1.0, "math": 0.8, "index": 0.6, "vector": 1.0, "scf": 0.4, "func": 0.15}
OTHER_DIALECT_SHARE = 0.3
MOST_PER_OP = 6  # features, or casts and comparisons would crowd out the rest
SUBGROUP_OPS = ("gpu.shuffle", "gpu.subgroup_", "gpu.all_reduce", "gpu.lane_id", "gpu.num_subgroups")


def draw_launch(rng: Random) -> Launch:
    return rng.choices(list(LAUNCHES), list(LAUNCHES.values()))[0]


def draw_elements(rng: Random, pool: tuple[str, ...], draws: int) -> tuple[str, ...]:
    drawn = rng.choices(pool, [ELEMENT_WEIGHTS.get(element, 1) for element in pool], k=draws)
    return tuple(element for element in pool if element in drawn)


def draw_types(rng: Random, selection: Selection) -> list[Feature]:
    """Every feature on a few element types, as scalars and perhaps as vectors of one length."""
    lengths = [lanes for lanes in LANES if selection.elements_at(lanes)]
    vectors = lengths and (not selection.elements_at(0) or rng.random() < VECTOR_SHARE)
    lanes = rng.choice([*lengths, lengths[0]]) if vectors else 0
    elements = draw_elements(rng, selection.elements_at(lanes), rng.randint(2, 5))
    return [*features_on(elements, 0), *(features_on(elements, lanes) if lanes else ())]


def draw_scalar_arithmetic(rng: Random, selection: Selection) -> list[Feature]:
    """The elementwise features on more types, since many rewrites are about going from one to another."""
    pool = selection.elements_at(0)
    features = features_on(draw_elements(rng, pool, rng.randint(6, 10)), 0) if pool else ()
    return [feature for feature in features if feature.op in ELEMENTWISE]


def suits_subgroups(feature: Feature, launch: Launch, sizes: set[int]) -> bool:
    """Subgroups must be full, and a shuffle names their size."""
    if not feature.op.startswith(SUBGROUP_OPS):
        return True
    return prod(launch.block) % max(sizes) == 0 and (feature.op != "gpu.shuffle" or len(sizes) == 1)


def draw_ops(rng: Random, features: list[Feature]) -> tuple[Feature, ...]:
    by_op: dict[str, list[Feature]] = {}
    for feature in features:
        by_op.setdefault(feature.op, []).append(feature)
    dialects = sorted({op.partition(".")[0] for op in by_op})
    present = {name for name in dialects if rng.random() < DIALECT_SHARES.get(name, OTHER_DIALECT_SHARE)}
    share = rng.uniform(0.25, 0.7)
    ops = [
        op
        for op in by_op
        if op.partition(".")[0] in present and rng.random() < (0.7 if op in CONSTRUCTS else share)
    ]
    chosen: list[Feature] = []
    for op in ops or by_op:
        options = by_op[op]
        most = MOST_PER_OP // 2 if op not in ELEMENTWISE and not op.startswith("scf.") else MOST_PER_OP
        chosen += rng.sample(options, min(len(options), most))
    return tuple(chosen)
