import pytest
from hypothesis import given, settings
from hypothesis.errors import FailedHealthCheck, Unsatisfiable

from gpudiff.harness.api import BadRequest, Miscompiled, assert_correct, kernels

QUICK = settings(max_examples=20, deadline=None, derandomize=True, database=None)


def test_a_failure_shows_the_small_kernel():
    @QUICK
    @given(kernels(ops="arith.addi,arith.remsi,arith.xori", types="i32"))
    def lowers_right(kernel):
        assert_correct(kernel, path="vulkan")

    with pytest.raises(Miscompiled) as caught:
        lowers_right()
    message, shrunk = str(caught.value), "\n".join(caught.value.__notes__)
    assert message.count("= arith.") <= 3 and "arith.remsi %" in message and "-2147483648" in message
    assert "gpu.func" in shrunk and "arith.xori" not in shrunk


def test_kernels_that_cannot_run_do_not_pass():
    @settings(QUICK, max_examples=2)
    @given(kernels(ops="math.erf", types="f32", max_ops=1))
    def lowers_right(kernel):
        assert_correct(kernel, path="vulkan")

    with pytest.raises((FailedHealthCheck, Unsatisfiable)):
        lowers_right()


def test_an_unknown_op_is_refused():
    with pytest.raises(BadRequest, match=r"math\.exp"):
        kernels(ops="exp")
