"""The order of a campaign's work, and its bench."""

from dataclasses import replace
from random import Random

import psutil
import pytest

from gpudiff.backends.model import Failure, Launch, Recipe
from gpudiff.backends.toolchain import open_toolchain
from gpudiff.generators.features import Feature
from gpudiff.generators.types import Type
from gpudiff.harness.bench import ALONE, Bench
from gpudiff.harness.campaign.selection import Selection
from gpudiff.harness.campaign.setup import Choices, set_up
from gpudiff.harness.campaign.surveying import Surveyor
from gpudiff.harness.campaign.swarm import PASSES, Swarm
from gpudiff.harness.outcomes import Fault, Lane
from gpudiff.harness.triage.canonical import probe_case


@pytest.fixture(scope="module")
def setup():
    setup = set_up(Choices(paths="vulkan"))
    with setup.bench:
        yield setup


def test_rewriting_recipes_are_probed_between_scalars_and_vectors(setup):
    queue = Surveyor(setup, Selection.parse(None, None), ["arith-expand"], None).queue
    kinds = [
        recipe.pre_passes or (recipe.variant, recipe.variant == "default" and bool(features[0].type.shape))
        for _, recipe, features in queue
    ]
    first, *rewriting, vectors = list(dict.fromkeys(kinds))[:4]
    assert (first, vectors) == (("default", False), ("default", True))
    assert set(rewriting) == {"arith-expand", ("canonicalize", False)}


def test_a_selection_of_vectors_alone_starts_with_its_own_recipe(setup):
    queue = Surveyor(setup, Selection.parse(None, "vector<4xi32>"), [], None).queue
    assert queue[0][1].variant == "default"


def test_batches_have_passes_while_probes_test_the_plain_conversions():
    swarm = Swarm(Selection.parse("arith.addi", "i32"), {}, {}, {}, PASSES)
    assert not all(swarm.draw_passes(Random(seed)) for seed in range(50))
    assert all(replace(swarm, probing=True).draw_passes(Random(seed)) for seed in range(50))


@pytest.mark.parametrize(("lanes", "drivers"), [(4, 2), (16, 1)])
def test_idle_drivers_make_room_for_wide_vectors(lanes, drivers):
    case = probe_case(Feature("arith.addi", "", Type("i32", (lanes,))))
    before = set(psutil.Process().children())
    with Bench(open_toolchain(None), frugal=True) as bench:
        for path in ("nvvm", "opencl"):
            assert bench.test(Lane(path), Recipe(path), [case])[0].verdict
        assert len(set(psutil.Process().children()) - before) == drivers
        assert bench.test(Lane("nvvm"), Recipe("nvvm"), [case])[0].verdict


def test_the_host_is_doubted_on_a_kernel_whose_batch_failed_too():
    lane, case = Lane("nvvm"), probe_case(Feature("arith.addi", "", Type("i7")))
    with Bench(open_toolchain(None)) as bench:
        (outcome,) = bench.test(lane, Recipe("nvvm"), [case], alone=True)
        outcome.lowered.failures.append(Failure("crash", "llc", "planted", "planted", company=("k1_",)))
        outcome.faults = [Fault("crash", "llc", "planted"), Fault("wrong-result", "", "value")]
        launch = Launch(outcome.lowered.binary, case.program(ALONE), case.inputs)
        bench.doubt_host(lane, [(outcome, launch)], bench.target(lane))
    assert [fault.kind for fault in outcome.faults] == ["crash"]
