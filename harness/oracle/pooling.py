"""Follows many kernels side by side, so that one numpy call serves the same step of several.

On a few hundred lanes, starting a call takes several times as long as its work. So each kernel runs in a
greenlet and waits at a costly step, and the step that has been waited for longest is done next.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
from greenlet import getcurrent, greenlet

from .values import Values, rearrange, some

MOST_WAITING = 256
# Of the waiting kernels' inputs together. Their values take about 80 bytes for each.
MOST_ELEMENTS = 2**19
POOL_LANES = 2**12  # more would leave the processor's cache


class Follower(greenlet):
    """Tells ours from the greenlets of a program that calls the oracle."""


class Step(NamedTuple):
    follower: Follower
    compute: Callable[..., Values]
    operands: tuple[Values, ...]


def pooled(key: Hashable, compute: Callable[..., Values], *operands: Values) -> Values:
    """`compute(*operands)`, which must treat each lane by itself. Equal keys promise equal functions.

    The sets are the same as alone, but may be held as intervals where each has one member.
    """
    follower, lanes = getcurrent(), operands[0].ideal
    if type(follower) is not Follower or 2 * lanes.size > POOL_LANES:
        return compute(*operands)
    assert follower.parent is not None
    return follower.parent.switch((key, lanes.shape), Step(follower, compute, operands))


@np.errstate(all="ignore")
def side_by_side(jobs: Sequence[Callable[[], object]], elements: int) -> None:
    """Does jobs that each follow one kernel. `elements` counts the inputs of them all."""
    queue = iter(jobs)
    waiting: dict[Hashable, list[Step]] = {}

    def work() -> None:
        for job in queue:
            job()

    def resume(follower: Follower, *result: Values) -> None:
        if request := follower.switch(*result):
            waiting.setdefault(request[0], []).append(request[1])

    for _ in range(min(len(jobs), MOST_WAITING, 1 + len(jobs) * MOST_ELEMENTS // max(elements, 1))):
        resume(Follower(work))
    while waiting:
        steps = waiting.pop(next(iter(waiting)))
        most = POOL_LANES // steps[0].operands[0].ideal.size
        for at in range(0, len(steps), most):
            pool = steps[at : at + most]
            for step, result in zip(pool, _compute(pool)):
                resume(step.follower, result)


def _compute(pool: list[Step]) -> list[Values]:
    if len(pool) == 1:
        return [pool[0].compute(*pool[0].operands)]
    columns = zip(*[step.operands for step in pool])
    whole = pool[0].compute(*[rearrange(lambda *rows: np.array(rows), *column) for column in columns])
    arrays = (whole.ideal,) if whole.nan is None else (whole.ideal, whole.low, whole.high, whole.nan)
    results = list(map(Values, *arrays))
    for result, poison in zip(results, () if whole.poison is None else whole.poison):
        result.poison = poison if some(poison) else None
    return results
