import gc
import subprocess
import weakref
from collections import Counter
from random import Random

import numpy as np
import pytest
from hypothesis import find, settings

from gpudiff.backends.model import Target
from gpudiff.backends.toolchain import obtainable_releases, open_toolchain
from gpudiff.generators.catalogue import ELEMENTWISE, OP_NAMES
from gpudiff.generators.emitting import Launch
from gpudiff.generators.features import ELEMENTS, LANES, Feature
from gpudiff.generators.inputs import edges
from gpudiff.generators.printing import print_module
from gpudiff.generators.strategies.builder import Profile
from gpudiff.generators.strategies.kernels import draw_batch, in_bulk, kernels, probe, singly
from gpudiff.generators.strategies.language import features_on
from gpudiff.generators.strategies.matrices import MATRIX_OPS, matrix_features, matrix_launch
from gpudiff.generators.types import I32, Type
from gpudiff.harness.oracle.judge import examine, semantics_of

LAUNCH = Launch((2, 1, 1), (16, 2, 1))
FLAGGED = frozenset(name for name, spec in ELEMENTWISE.items() if spec.flags)
# Users write these, and the generator has another way to say the same.
ONLY_READ = {"vector.extractelement", "vector.insertelement", "ub.poison", "memref.dealloc"}


def profile_of(features, launch=LAUNCH, **more):
    return Profile(launch, tuple(features), frozenset(features), frozenset(features), flags=FLAGGED, **more)


@pytest.fixture(scope="module")
def drawn():
    rng, found = Random(0), []
    for number in range(28):
        elements = tuple(dict.fromkeys([ELEMENTS[number % len(ELEMENTS)], *rng.sample(ELEMENTS, 3)]))
        features = features_on(elements, 0) + (
            features_on(elements, LANES[number // 2 % 6]) if number % 2 else ()
        )
        by_op = {feature.op: feature for feature in rng.sample(features, len(features))}
        found += draw_batch(profile_of([*by_op.values(), *rng.sample(features, 40)]), str(number), 14, singly)
    matrices = [f for op in MATRIX_OPS for f in matrix_features(op, [(16, 16, 16, "f16", "f32")])]
    return found + draw_batch(profile_of(matrices, matrix_launch(32)), "matrices", 30, singly)


def test_every_op_is_reached(drawn):
    assert set(OP_NAMES) - ONLY_READ - {op.name for one in drawn for op in one.kernel.walk()} == set()


def test_the_constructs_that_rewrites_look_for_are_reached(drawn):
    seen = Counter()
    for one in drawn:
        producers = one.kernel.producers()
        for op in one.kernel.walk():
            sources = [producers[value] for value in op.operands if value in producers]
            names = {source.name for source in sources}
            seen["nested regions"] += any(inner.regions for region in op.regions for inner in region.ops)
            seen["a value twice"] += op.name in ELEMENTWISE and len(set(op.operands)) < len(op.operands)
            seen["a constant operand"] += op.name in ELEMENTWISE and "arith.constant" in names
            seen["a repeated op"] += op.name in names and op.name in ELEMENTWISE
            seen["an inverse"] += op.name in ELEMENTWISE and ELEMENTWISE[op.name].inverse in names
            seen["a compared difference"] += op.name == "arith.cmpi" and "arith.subi" in names
            seen["a narrowed shift"] += op.name == "arith.trunci" and "arith.shrui" in names
            seen["flags"] += "flags" in op.attrs
            seen["a cast and back"] += "cast" in op.name and any(
                source.operands and source.operands[0].any_type == op.result.any_type for source in sources
            )
    assert [name for name, times in seen.items() if not times] == []


def test_every_kernel_verifies(drawn):
    """On the newest release, which has every op but `vector.splat`."""
    texts = [text for one in drawn if "vector.splat" not in (text := print_module(one.kernel))]
    command = [*open_toolchain(obtainable_releases()[-1]).command("mlir-opt"), "--split-input-file"]
    done = subprocess.run(command, input="// -----\n".join(texts), text=True, capture_output=True)
    assert done.stderr == "" and done.stdout.count("gpu.func") == len(texts) > 300


@pytest.mark.parametrize(("path", "index_width"), [("vulkan", 32), ("nvvm", 64)])
def test_no_kernel_has_undefined_behaviour(drawn, path, index_width):
    target = Target(path, "any", "", frozenset(), 32, flushes=frozenset({"f32"} if path == "vulkan" else ()))
    for one in drawn:
        assert examine(one.kernel, one.inputs(), semantics_of(target, index_width)) is None


@pytest.mark.parametrize("way", [singly, in_bulk])
def test_a_seed_fixes_the_kernels_and_their_inputs(way):
    profile = profile_of(features_on(("i32", "f32"), 0))

    def texts(seed):
        batch = draw_batch(profile, seed, 5, way)
        return [(print_module(one.kernel), b"".join(a.tobytes() for a in one.inputs())) for one in batch]

    assert texts("a") == texts("a") != texts("b")


def test_spent_inputs_are_overwritten_once_but_never_by_the_first_store():
    overwritten = 0
    for one in draw_batch(
        profile_of([f for f in features_on(("i32", "f32"), 0) if f.op in ELEMENTWISE]), "a", 40
    ):
        loads, stores = (
            [op for op in one.kernel.walk() if op.name == name] for name in ("memref.load", "memref.store")
        )
        read, written = {op.operands[0] for op in loads}, [op.operands[1] for op in stores]
        assert written[0] not in read and len(set(written)) == len(written)
        overwritten += len(read.intersection(written))
    assert overwritten > 40


def test_drawing_does_not_keep_earlier_profiles_alive():
    references = []
    for element in ("i8", "i16", "i32", "i64"):
        profile = profile_of(features_on((element,), 0))
        draw_batch(profile, "a", 1)
        references.append(weakref.ref(profile))
    gc.collect()
    assert [reference() for reference in references[:-1]] == [None] * 3


@pytest.mark.parametrize("element", ELEMENTS)
def test_a_probe_has_every_pair_of_edge_values(element):
    type_ = Type(element)
    left, right, _ = probe(Feature("arith.addf" if type_.is_float else "arith.addi", "", type_), 32).inputs()
    bits = [
        a.ravel().view(f"u{a.itemsize}").astype(np.uint64) & np.uint64(2**type_.width - 1)
        for a in (left, right)
    ]
    pool = edges(element).astype(left.dtype).view(f"u{left.itemsize}").astype(np.uint64) & np.uint64(
        2**type_.width - 1
    )
    assert {(a, b) for a in pool.tolist() for b in pool.tolist()} <= set(
        zip(*(side.tolist() for side in bits))
    )


def test_shrinking_ends_at_the_one_op():
    features = [Feature(f"arith.{name}", "", I32) for name in ("addi", "xori", "maxsi", "muli")]

    def names(one):
        return [op.name for op in one.kernel.walk() if op.name in ELEMENTWISE]

    strategy = kernels(profile_of(features, Launch((1, 1, 1), (8, 1, 1)), sizes=(1, 8)))
    smallest = find(
        strategy, lambda one: "arith.maxsi" in names(one), settings=settings(database=None), random=Random(0)
    )
    assert names(smallest) == ["arith.maxsi"]
