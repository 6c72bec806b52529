"""Whole kernels: random ones through Hypothesis, and the one-feature kernels that probe a path."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from ..emitting import Launch
from ..features import Feature
from ..inputs import Fill, fill_arrays
from ..ir import Kernel
from ..types import Array
from .builder import Builder, Profile
from .idioms import idiom
from .language import CONSTRUCTS, draw_feature
from .matrices import MATRIX_OPS, draw_matmul, matrix_launch

MAX_DEPTH = 2
TAP_PERCENT = {True: 50, False: 15}  # by whether the value is a float: only float sets widen along a chain
PROBE_LAUNCH = Launch((16, 1, 1), (64, 1, 1))  # room for every pair of edge values
ENTROPY_BYTES = 8192
KERNELS_PER_EXAMPLE = 4  # Hypothesis takes nearly as long to start an example as we take to draw a kernel
BULK_SPAN = 2**256


@dataclass(frozen=True, eq=False)
class Drawn:
    """A kernel, with what it takes to make its inputs again."""

    kernel: Kernel
    fills: list[Fill]
    seed: int
    crossed: bool = False
    coverage: tuple[int, ...] = ()

    def inputs(self) -> list[Array]:
        return fill_arrays(self.fills, self.seed, self.crossed)


def fits(b: Builder, feature: Feature) -> bool:
    construct = CONSTRUCTS.get(feature.op)
    return not construct or not (
        (construct.uniform and b.depth) or (construct.nests and b.depth >= MAX_DEPTH)
    )


def step(b: Builder) -> None:
    """One more feature or idiom, mostly on a recent value."""
    if b.subject is None and b.pool and not b.chance(20):
        b.subject = b.pool[~b.below(min(len(b.pool), 3))]
    options = b.profile.consumers.get(b.subject.type) if b.subject else None
    feature = b.pick(options or b.profile.features)
    if options and b.subject and b.is_covered(feature, b.subject):
        feature = b.pick(options)
    if not (b.chance(b.profile.idiom_percent) and idiom(b, feature.type)) and fits(b, feature):
        draw_feature(b, feature)
    b.subject = None
    latest = b.pool[-1] if b.pool else None
    if latest and latest in b.unused and not b.depth and b.chance(TAP_PERCENT[latest.type.is_float]):
        b.store(latest)


def grow(b: Builder) -> None:
    fewest, most = b.profile.sizes
    for _ in range(3 * most):  # loads and ids do not count toward the size
        step(b)
        if b.size >= most or (b.size >= fewest and not b.chance(80)):
            break
    b.store_unused()


def build(below: Callable[[int], int], profile: Profile) -> Drawn:
    b = Builder(below, profile, step)
    if profile.features[0].op in MATRIX_OPS:
        draw_matmul(b, b.pick(profile.features))
    else:
        grow(b)
    return Drawn(b.finish(), b.fills, below(2**32), coverage=tuple(b.coverage))


@cache
def below_strategy(limit: int) -> st.SearchStrategy[int]:
    return st.integers(0, limit - 1)


def singly(draw: st.DrawFn, profile: Profile) -> Drawn:
    return build(lambda limit: draw(below_strategy(limit)), profile)


kernels = st.composite(singly)


def in_bulk(draw: st.DrawFn, profile: Profile) -> Drawn:
    """The same kernels, several times as fast, but they do not shrink: one draw serves many choices."""
    digits, span = 0, 1

    def below(limit: int) -> int:
        nonlocal digits, span
        if span < limit << 16:  # the spare bits keep the choice uniform
            digits, span = draw(below_strategy(BULK_SPAN)), BULK_SPAN
        digits, choice = divmod(digits, limit)
        span //= limit
        return choice

    return build(below, profile)


def draw_batch(
    profile: Profile, seed: str, count: int, way: Callable[[st.DrawFn, Profile], Drawn] = in_bulk
) -> list[Drawn]:
    """`count` draws, as a function of `seed` alone.

    Hypothesis's own loop mixes in constants from whichever modules are imported, which differ from process to
    process, and repeats parts of earlier examples. Its entry point for external fuzzers does neither.
    """
    batch: list[Drawn] = []

    # The profile is no argument of a strategy, since Hypothesis would cache a thousand of those.
    @st.composite
    def some(draw: st.DrawFn) -> list[Drawn]:
        return [way(draw, profile) for _ in range(KERNELS_PER_EXAMPLE)]

    @settings(database=None, deadline=None)
    @given(some())
    def collect(drawn: list[Drawn]) -> None:
        batch.extend(drawn)

    rng = Random(seed)
    while len(batch) < count:
        collect.hypothesis.fuzz_one_input(rng.randbytes(ENTROPY_BYTES))  # pyright: ignore
    wanted = batch[:count]
    batch.clear()  # Hypothesis leaves `collect` in a cycle, which would keep the kernels alive
    return wanted


def probe(feature: Feature, subgroup_size: int, launch: Launch = PROBE_LAUNCH) -> Drawn:
    """The feature alone, on inputs of its own. It is the same kernel in every run."""
    is_matrix = feature.op in MATRIX_OPS
    launch = matrix_launch(subgroup_size) if is_matrix else launch
    b = Builder(
        Random(str(feature)).randrange, Profile(launch, (), frozenset(), frozenset(), subgroup_size), step
    )
    (draw_matmul if is_matrix else draw_feature)(b, feature)
    b.store_unused()
    return Drawn(b.finish(), b.fills, 0, crossed=True)
