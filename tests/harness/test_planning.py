"""The order of a campaign's work, and its bench."""

from random import Random

import pytest

from gpudiff.backends.model import LARGEST_BATCH, Failure, Launch, Recipe
from gpudiff.backends.toolchain import open_toolchain
from gpudiff.generators.features import Feature
from gpudiff.generators.types import Type
from gpudiff.harness.bench import ALONE, Bench
from gpudiff.harness.campaign.ledger import Ledger
from gpudiff.harness.campaign.memory import Memory
from gpudiff.harness.campaign.planner import Budget, Planner
from gpudiff.harness.campaign.selection import Selection
from gpudiff.harness.campaign.setup import Choices, set_up
from gpudiff.harness.campaign.surveying import Surveyor
from gpudiff.harness.campaign.swarm import SMALL_BATCH_SIZE
from gpudiff.harness.campaign.tasks import Survey
from gpudiff.harness.outcomes import Fault, Lane
from gpudiff.harness.triage.canonical import probe_case
from gpudiff.reports.baseline import Baseline
from gpudiff.reports.terminal import Progress


@pytest.fixture(scope="module")
def setup():
    setup = set_up(Choices(paths="vulkan"))
    with setup.bench:
        yield setup


def test_rewriting_recipes_are_probed_once_the_common_types_are(setup):
    queue = list(Surveyor(setup, Selection.parse(None, None), ["arith-expand"], None).queue)
    own = [recipe == Recipe("vulkan") for _, recipe, _ in queue]
    first = own.index(False)
    assert {recipe.pre_passes or recipe.variant for _, recipe, _ in queue[first : first + 2]} == {
        "arith-expand",
        "canonicalize",
    }
    later = [probe for _, recipe, probes in queue[first:] if recipe == Recipe("vulkan") for probe in probes]
    assert later and all(probe.type.shape or set(probe.elements) - {"i32", "f32", "index"} for probe in later)


def test_each_class_of_types_is_probed_before_a_second_type_of_any():
    types = [str(probe.type) for probe in Selection.parse("arith.subi,arith.subf", None).probes]
    firsts, seconds = ("i1", "i8", "i4", "f16", "vector<4xi32>"), ("i16", "i7", "bf16", "vector<8xi32>")
    assert max(map(types.index, firsts)) < min(map(types.index, seconds))


def test_a_selection_of_vectors_alone_starts_with_its_own_recipe(setup):
    queue = Surveyor(setup, Selection.parse(None, "vector<4xi32>"), [], None).queue
    assert queue[0][1].variant == "default"


@pytest.fixture
def planner(setup, tmp_path):
    """For a few integer ops, once they have been probed."""

    def probed(budget):
        ledger = Ledger(setup.new_run("fuzz"), tmp_path, setup.lanes, Baseline(), Progress())
        selection = Selection.parse("arith.addi,arith.muli,arith.trunci,arith.extsi", "i32,i64")
        planner = Planner(setup, selection, ledger, Memory(batches=8), budget, "1")
        while survey := planner.next_survey():
            planner.absorb(survey, survey.perform(setup.bench))
        return planner

    return probed


def test_most_batches_hunt_rewrites_while_probes_test_the_plain_conversions(planner):
    swarm, hunts = planner(Budget(kernels=1)).swarm, {}
    for probing in (True, False):
        plans = [swarm.plan(Random(seed), [], False, probing) for seed in range(60)]
        hunts[probing] = [plan for plan in plans if plan.profile.idiom_percent > 50]
    assert len(hunts[True]) > 40 and 0 < len(hunts[False]) < 20
    recipes = [recipe for plan in hunts[True] for recipe in plan.recipes.values()]
    assert {(recipe.variant, bool(recipe.pre_passes)) for recipe in recipes} == {
        ("default", True),
        ("canonicalize", False),
    }


def test_the_last_batches_of_a_run_are_small(planner):
    sizes = [batch.size for batch in iter(planner(Budget(kernels=9000)).next_task, None)]
    assert sum(sizes) == 9000 and max(sizes) == LARGEST_BATCH and max(sizes[-3:]) <= SMALL_BATCH_SIZE


def test_a_fault_of_our_own_is_recorded_with_its_cause(setup, tmp_path):
    ledger = Ledger(setup.new_run("fuzz"), tmp_path, setup.lanes, Baseline(), Progress())
    ledger.own_fault(RuntimeError("a frame\n" * 200 + "the cause"))
    (error,) = ledger.run.errors
    assert "RuntimeError" in error and error.endswith("the cause") and len(error) < 600


def test_what_llc_declines_is_judged_in_its_probe_but_not_drawn(planted):
    prefix = planted("llc", before='if " xor " in text: sys.exit("LLVM ERROR: Cannot select: xor")')
    features = [Feature(op, "", Type("i32")) for op in ("arith.addi", "arith.xori")]
    with Bench(open_toolchain(str(prefix))) as bench:
        probed = Survey(Lane("nvvm"), Recipe("nvvm"), features, {}).perform(bench).probed
    assert [(one.cell.status, one.usable) for one in probed.values()] == [("ok", True), ("ok", False)]


def test_the_host_is_doubted_on_a_kernel_whose_batch_failed_too():
    lane, case = Lane("nvvm"), probe_case(Feature("arith.addi", "", Type("i7")))
    with Bench(open_toolchain(None)) as bench:
        (outcome,) = bench.test(lane, Recipe("nvvm"), [case], alone=True)
        outcome.lowered.failures.append(Failure("crash", "llc", "planted", "planted", company=("k1_",)))
        outcome.faults = [Fault("crash", "llc", "planted"), Fault("wrong-result", "", "value")]
        launch = Launch(outcome.lowered.binary, case.program(ALONE), case.inputs)
        bench.doubt_host(lane, [(outcome, launch)], bench.target(lane))
    assert [fault.kind for fault in outcome.faults] == ["crash"]
