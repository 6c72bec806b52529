"""Which sightings get triage, in which order, and what is blamed where pre-passes and planted faults meet."""

import math
from dataclasses import replace

import numpy as np
import pytest

from gpudiff.backends.model import Recipe
from gpudiff.backends.toolchain import open_toolchain
from gpudiff.generators.features import Feature
from gpudiff.generators.types import I32
from gpudiff.harness.bench import Bench
from gpudiff.harness.campaign.backlog import Backlog
from gpudiff.harness.cases import Case
from gpudiff.harness.loading import kernels_from_text
from gpudiff.harness.outcomes import Lane
from gpudiff.harness.triage.dataflow import Dataflow
from gpudiff.harness.triage.sightings import sighting_of, triage

LANE, RECIPE = Lane("nvvm"), Recipe("nvvm", pre_passes="sccp")
# A subtraction becomes an addition if it takes the result of a multiplication or of an xor.
FAULT = r"""
if "sccp" in arguments:
    text = re.sub(r"((%\w+) = arith.(?:muli|xori) .*\n.* = arith.)subi( \2,)", r"\1addi\3", text)
"""
KERNEL = """
gpu.module @kernels {{
  gpu.func @kernel(%in: memref<2x{type}>, %out: memref<2x{type}>) kernel {{
    %i = gpu.thread_id x
    %x = memref.load %in[%i] : memref<2x{type}>
    {body}
    memref.store %r, %in[%i] : memref<2x{type}>
    gpu.return
  }}
}}
"""


def case_of(body, type="i32"):
    text = KERNEL.format(body=body.replace("T", type).replace(";", "\n"), type=type)
    (read,) = kernels_from_text(open_toolchain(None), text, "the kernel", (1, 1, 1), (2, 1, 1))
    return Case(read.kernel, [np.array([5, 9], f"int{type[1:]}")] * 2)


PRODUCT = "%p = arith.muli %x, %x : T; %r = arith.subi %p, %x : T"
RIGHT_PRODUCT_THEN_XOR = """%p = arith.muli %x, %x : T; %q = arith.subi %x, %p : T
    memref.store %q, %out[%i] : memref<2xT>; %s = arith.xori %q, %x : T; %r = arith.subi %s, %x : T"""


@pytest.fixture
def bench(planted):
    with Bench(open_toolchain(str(planted(before=FAULT)))) as bench:
        yield bench


def sighting(bench, case):
    (outcome,) = bench.test(LANE, RECIPE, [case])
    return sighting_of(bench, outcome, outcome.faults[0])


def test_a_chain_on_file_answers_for_itself_at_another_type_and_for_no_other_chain(bench):
    (first,) = triage(bench, [sighting(bench, case_of(PRODUCT))], [LANE], (), math.inf)
    wider, other = sighting(bench, case_of(PRODUCT, "i64")), sighting(bench, case_of(RIGHT_PRODUCT_THEN_XOR))
    without_the_pass = replace(wider, recipe=Recipe("nvvm"))
    backlog = Backlog()
    backlog.waiting = [wider, other, without_the_pass]
    assert [one.id for one in backlog.settle_chains({first.id: [first.lesson]})] == [first.id]
    assert backlog.waiting == [other, without_the_pass]


def test_probes_go_first_and_like_chains_one_at_a_time(bench):
    chain = sighting(bench, case_of(PRODUCT))
    like, probe = replace(chain), replace(chain, feature=Feature("arith.subi", "", I32), chain=frozenset())
    backlog = Backlog()
    backlog.waiting = [chain, like, probe]
    assert [backlog.take(16) for _ in range(3)] == [[probe], [chain], []]


def test_a_reduction_that_is_cut_short_blames_nothing_that_a_pre_pass_may_have_done(bench):
    seen = sighting(bench, case_of(PRODUCT))
    blames = [
        triage(bench, [seen], [LANE], (), deadline)[0].record.finding.stage for deadline in (0, math.inf)
    ]
    assert blames == ["undetermined", "sccp"]


def test_a_load_does_not_depend_on_a_later_store():
    flow = Dataflow(case_of(RIGHT_PRODUCT_THEN_XOR).kernel)
    first, last = (op for op in flow.ops if op.name == "memref.store")
    assert "arith.xori" not in {op.name for op in flow.cone(first)}
    assert "arith.muli" in {op.name for op in flow.cone(last)}


def test_a_helper_is_blamed_though_it_took_a_pre_pass_to_bring_in_its_op(planted):
    fault = """
    if "sccp" in arguments: text = text.replace("arith.divsi", "arith.ceildivsi")
    if "arith-expand" in arguments: text = text.replace("arith.ceildivsi", "arith.addi")
    """
    exact_division = "%p = arith.muli %x, %x : T; %r = arith.divsi %p, %x : T"
    with Bench(open_toolchain(str(planted(before=fault)))) as bench:
        (conclusion,) = triage(bench, [sighting(bench, case_of(exact_division))], [LANE], (), math.inf)
    assert conclusion.id.startswith("pass-ceildiv") and conclusion.record.finding.stage == "arith-expand"


def test_a_pre_pass_is_not_blamed_because_its_output_is_beyond_the_reference(planted):
    fault = r"""
    if "convert-gpu-to-nvvm" in arguments:
        text = re.sub(r"(?s)(reassoc(?:(?!gpu.return).)*?cmpf )uno", r"\1false", text)
    """
    body = """%y = arith.sitofp %x : T to f32; %zero = arith.subf %y, %y : f32
        %infinite = arith.divf %y, %zero : f32
        %freed = arith.subf %infinite, %infinite fastmath<reassoc> : f32
        %most = arith.maxnumf %freed, %y : f32; %r = arith.bitcast %most : f32 to T"""
    with Bench(open_toolchain(str(planted(before=fault)))) as bench:
        (outcome,) = bench.test(LANE, Recipe("nvvm", pre_passes="arith-expand"), [case_of(body)])
        (conclusion,) = triage(bench, [sighting_of(bench, outcome, outcome.faults[0])], [LANE], (), math.inf)
    assert (conclusion.record.finding.blame.culprit, conclusion.record.finding.stage) == (
        "mlir",
        "undetermined",
    )
