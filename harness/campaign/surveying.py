"""Which probes to run next, and what they have shown."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace
from itertools import filterfalse, zip_longest

from ...backends.model import Recipe
from ...backends.narrowing import runs
from ...backends.pipelines import variants
from ...generators.catalogue import ELEMENTWISE
from ...generators.features import Feature
from ...generators.probes import carrier
from ...generators.strategies.matrices import matrix_features
from ..outcomes import Lane
from .selection import Selection
from .setup import Setup
from .support import Support
from .swarm import REWRITING_VARIANTS
from .tasks import Survey

SURVEY_SIZE = 180
COMMON_SURVEYS = 3  # of each lane, which hold the probes of the common types
EXPANDING_PASSES = ("arith-expand", "math-expand-ops")  # they rewrite lone ops, so probes can test them

Pending = tuple[Lane, Recipe, list[Feature]]


def in_turn(queues: Sequence[Sequence[Pending]]) -> Iterator[Pending]:
    return (pending for row in zip_longest(*queues) for pending in row if pending)


def rewrites(pending: Pending) -> bool:
    _, recipe, _ = pending
    return recipe.variant in REWRITING_VARIANTS or recipe.pre_passes in EXPANDING_PASSES


class Surveyor:
    """Each lane's own recipe comes first, and other variants last.

    The recipes that rewrite code come as soon as the common types are done, since batches wait for them.
    """

    def __init__(
        self, setup: Setup, selection: Selection, passes: Sequence[str], sweep_seed: int | None
    ) -> None:
        """`passes` are those that the run draws. A sweep has a seed, and does without cache and variants."""
        self.setup, self.selection, self.sweep_seed = setup, selection, sweep_seed
        self.lacking: dict[Lane, list[str]] = {lane: [] for lane in setup.lanes}  # variants
        own = list(in_turn([self.own_surveys(lane) for lane in setup.lanes]))
        self.unheard = {lane for lane, _, _ in own}  # no survey of these is in yet
        others = list(in_turn([*map(self.variant_surveys, setup.lanes), self.pass_surveys(passes)]))
        early = COMMON_SURVEYS * len(setup.lanes)
        self.queue = deque(
            [*own[:early], *filter(rewrites, others), *own[early:], *filterfalse(rewrites, others)]
        )
        self.put_off: deque[Pending] = deque()
        recipes = [*setup.recipes.items(), *((lane, recipe) for lane, recipe, _ in self.queue)]
        self.supports = {
            key: Support(setup.toolchain, setup.targets[key[0]], key[1]) for key in dict.fromkeys(recipes)
        }

    def own_surveys(self, lane: Lane) -> list[Pending]:
        shapes = list(map(astuple, self.setup.targets[lane].matrices))
        probes = [
            *self.selection.probes,
            *(f for op in self.selection.matrix_ops for f in matrix_features(op, shapes)),
        ]
        return (
            [(lane, self.setup.recipes[lane], list(part)) for part in runs(probes, SURVEY_SIZE)]
            if probes
            else []
        )

    def variant_surveys(self, lane: Lane) -> list[Pending]:
        recipe, choices = self.setup.recipes[lane], self.setup.choices
        if self.sweep_seed is not None or choices.pipeline is not None or choices.transform is not None:
            return []
        reasons = variants(self.setup.toolchain, lane.path)
        self.lacking[lane] = [name for name, why in reasons.items() if why]
        usable = (name for name, why in reasons.items() if not why and name != recipe.variant)
        return [(lane, replace(recipe, variant=name), list(self.selection.variant_probes)) for name in usable]

    def pass_surveys(self, passes: Sequence[str]) -> list[Pending]:
        """On one lane, since a pass comes before the paths. NVVM, the last, has the most ops."""
        lane = self.setup.lanes[-1]
        scalars = [f for f in self.selection.variant_probes if f.op in ELEMENTWISE and not f.type.shape]
        recipes = (
            replace(self.setup.recipes[lane], pre_passes=name) for name in EXPANDING_PASSES if name in passes
        )
        return [(lane, recipe, scalars) for recipe in recipes]

    def base(self, lane: Lane) -> Support:
        return self.supports[lane, self.setup.recipes[lane]]

    @property
    def pending(self) -> list[Pending]:
        return [*self.queue, *self.put_off]

    def next_survey(self) -> Survey | None:
        while self.pending:
            last = not self.queue
            lane, recipe, features = (self.queue or self.put_off).popleft()
            base, support = self.base(lane), self.supports[lane, recipe]
            if self.sweep_seed is not None:
                return Survey(lane, recipe, features, {}, True, self.sweep_seed)
            if support is not base:  # what fails already has nothing more to show
                features = list(filter(base.may_allow, features))
            elif not last:  # no kernel will use a type that the path cannot carry, so its probes can wait
                futile = [
                    f for f in features if not all(base.may_allow(carrier(f.type.of(e))) for e in f.elements)
                ]
                self.put_off += [(lane, recipe, futile)] if futile else []
                features = [feature for feature in features if feature not in futile]
            if features:
                return Survey(lane, recipe, features, support.settled(features))
        return None
