"""Checks a lowering of your own with pytest. Run it with `pytest examples/test_own_pipeline.py`."""

from hypothesis import given, settings

from gpudiff.harness.api import assert_correct, kernels

MY_PIPELINE = "gpu.module(canonicalize,convert-gpu-to-nvvm,convert-to-llvm,reconcile-unrealized-casts)"


@settings(max_examples=10, deadline=None, derandomize=True)
@given(kernels(ops="arith.addf,arith.mulf,math.exp,math.sqrt", types="f32,f64"))
def test_my_pipeline_keeps_the_meaning(kernel):
    assert_correct(kernel, path="nvvm", pipeline=MY_PIPELINE)
