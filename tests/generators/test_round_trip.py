"""Printing a kernel and reading it back gives the same kernel."""

import json
from random import Random

import pytest

from gpudiff.backends.toolchain import obtainable_releases, open_toolchain
from gpudiff.generators.catalogue import ELEMENTWISE
from gpudiff.generators.codec import decode_kernel, encode_kernel
from gpudiff.generators.emitting import Launch
from gpudiff.generators.features import ELEMENTS
from gpudiff.generators.printing import print_module
from gpudiff.generators.strategies.builder import Profile
from gpudiff.generators.strategies.kernels import draw_batch, probe, singly
from gpudiff.generators.strategies.language import features_on
from gpudiff.harness.loading import kernels_from_text

# The ops that some release lacks, with the first and the last release that has each.
RELEASES_OF = {
    **dict.fromkeys(("math.erfc", "math.isnan", "math.isinf", "math.isfinite", "math.isnormal"), (21, 99)),
    **dict.fromkeys(("math.sincos", "math.clampf"), (22, 99)),
    "vector.splat": (0, 21),
}


def exists(op, release):
    first, last = RELEASES_OF.get(op, (0, 99))
    return first <= int(release) <= last


def generated(release):
    """Each op alone, and random kernels."""
    rng = Random(release)
    features = [
        feature
        for feature in features_on(ELEMENTS, 0) + features_on(ELEMENTS, 4)
        if exists(feature.op, release)
        and (int(release) > 19 or feature.op != "gpu.shuffle" or str(feature.type) in ("i32", "f32"))
    ]
    one_of_each = {feature.op: feature for feature in rng.sample(features, len(features))}
    usable = frozenset(features)
    flagged = frozenset(name for name, spec in ELEMENTWISE.items() if spec.flags)
    flagged -= {"arith.trunci"} if int(release) < 21 else set()
    profile = Profile(Launch((4, 2, 1), (32, 1, 1)), tuple(features), usable, usable, flags=flagged)
    drawn = [probe(feature, 32) for feature in one_of_each.values()] + draw_batch(
        profile, release, 25, singly
    )
    return [one.kernel for one in drawn]


def comparable(kernel):
    """MLIR prints a constant with equal lanes as a splat, and only a kernel that was read has lines."""
    for op in kernel.walk():
        op.line = 0
        if len(set(op.attrs.get("value", ()))) == 1:
            op.attrs["value"] = op.attrs["value"][:1]
    return print_module(kernel), encode_kernel(kernel)


@pytest.mark.parametrize("release", obtainable_releases())
def test_printing_then_reading_gives_the_same_kernel(release):
    originals = generated(release)
    text = "// -----\n".join(map(print_module, originals))
    for original, read in zip(
        originals, kernels_from_text(open_toolchain(release), text, "all"), strict=True
    ):
        assert read.notes == []
        assert comparable(read.kernel) == comparable(original)


def test_storing_then_loading_gives_the_same_kernel():
    for kernel in generated("22"):
        loaded = decode_kernel(json.loads(json.dumps(encode_kernel(kernel))))
        assert comparable(loaded) == comparable(kernel)
