"""Kernels that are followed side by side get what each gets alone."""

from functools import partial

import numpy as np
import pytest

from gpudiff.generators.catalogue import ELEMENTWISE
from gpudiff.generators.emitting import Launch
from gpudiff.generators.strategies.builder import Profile
from gpudiff.generators.strategies.kernels import draw_batch
from gpudiff.generators.strategies.language import features_on
from gpudiff.generators.types import FLOAT_DTYPES
from gpudiff.harness.oracle import pooling
from gpudiff.harness.oracle.accuracy import Semantics
from gpudiff.harness.oracle.pooling import pooled, side_by_side
from gpudiff.harness.oracle.reference import evaluate
from gpudiff.harness.oracle.values import Values

FLOATS = frozenset(FLOAT_DTYPES)


def members(values):
    low, high, nan = (array[~values.poisoned] for array in (values.low, values.high, values.may_be_nan))
    return values.poisoned, low, high, nan, np.signbit(low[low == 0]), np.signbit(high[high == 0])


@pytest.mark.parametrize(
    "semantics", [Semantics("nvvm"), Semantics("opencl"), Semantics("vulkan", 32, 8, FLOATS, FLOATS)]
)
@pytest.mark.parametrize("lanes", [0, 2])
def test_sets_are_the_same_as_alone(semantics, lanes):
    features = tuple(
        feature
        for feature in features_on(("f32", "f64"), 0) + features_on(("f32", "f64"), lanes)
        if (feature.op in ELEMENTWISE or feature.op == "scf.for") and feature.op != "math.copysign"
    )
    usable = frozenset(features)
    flags = frozenset(name for name, spec in ELEMENTWISE.items() if spec.flags)
    drawn = draw_batch(Profile(Launch((1, 1, 1), (32, 1, 1)), features, usable, usable, flags=flags), "", 80)

    @np.errstate(all="ignore")
    def follow(found, one):
        buffers = evaluate(one.kernel, one.inputs(), semantics).buffers
        found[one] = [members(buffer.content) for buffer in buffers]

    alone, together = {}, {}
    for one in drawn:
        follow(alone, one)
    side_by_side([partial(follow, together, one) for one in drawn], elements=1)
    for one in drawn:
        np.testing.assert_equal(together[one], alone[one])


def doubling(count, size):
    """The jobs, the shapes that were computed, and the results."""
    shapes, results = [], {}

    def double(values):
        shapes.append(values.ideal.shape)
        return Values(2 * values.ideal, poison=values.ideal == 1)

    def job(number):
        results[number] = pooled("double", double, Values(np.full(size, number)))

    return [partial(job, number) for number in range(count)], shapes, results


def test_one_call_serves_many_and_each_gets_its_own_part():
    jobs, shapes, results = doubling(3, 4)
    side_by_side(jobs, elements=12)
    assert shapes == [(3, 4)]
    assert [results[number].ideal.tolist() for number in range(3)] == [[0] * 4, [2] * 4, [4] * 4]
    assert [results[number].poison is not None for number in range(3)] == [False, True, False]


def test_large_kernels_do_not_wait_in_memory():
    jobs, shapes, _ = doubling(3, 4)
    side_by_side(jobs, elements=4 * pooling.MOST_ELEMENTS)
    assert shapes == [(4,)] * 3


def test_an_error_in_a_job_reaches_the_caller():
    jobs, _, _ = doubling(3, 4)
    with pytest.raises(ZeroDivisionError):
        side_by_side([*jobs, lambda: 1 / 0], elements=1)
