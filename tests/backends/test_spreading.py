"""On lavapipe, work-items get a workgroup each unless that could change or hide anything."""

import subprocess

import numpy as np
import pytest

from gpudiff.backends.joining import open_library
from gpudiff.backends.model import Recipe
from gpudiff.backends.runtime import Call
from gpudiff.backends.toolchain import open_toolchain
from gpudiff.backends.vulkan.shader import Limits, shaders
from gpudiff.harness.bench import Bench
from gpudiff.harness.cases import Case
from gpudiff.harness.loading import kernels_from_text
from gpudiff.harness.outcomes import Lane

GRID, BLOCK = (2, 3, 5), (4, 7, 3)
LIMITS = Limits(32, 1024, (1024,) * 3, 1024, (65535,) * 3, 16, spreads=True)
KERNEL = """
gpu.module @kernels {{
  gpu.func @kernel(%out: {memref}{spares}) kernel {{
    %x = gpu.global_id x
    %y = gpu.global_id y
    %z = gpu.global_id z
    {body}
    gpu.return
  }}
}}
"""
STORE = "%v = arith.index_cast %id : index to T; memref.store %v, %out[%x, %y, %z] : M"
COUNT = """%n = arith.constant 0 : index; %one = arith.constant 1 : T
    %old = memref.atomic_rmw addi %one, %out[%n, %n, %n] : (T, M) -> T"""
LOST_UPDATE = r"""
plain = r"\1 = memref.load \3 : \4\n%new = arith.addi \1, \2 : i32\nmemref.store %new, \3 : \4"
if "convert-gpu-to-spirv" in arguments:
    text = re.sub(r"(%\w+) = memref.atomic_rmw addi (%\w+), (.*) : \(i32, (.*)\) -> i32", plain, text)
"""
PLAIN_STORE = r"""
update = r"(%\w+) = spirv.Atomic(And|Or) <\w+> <\w+> (%\w+), (%\w+) : .*"
plain = r'\1 = spirv.Load "StorageBuffer" \3 : i32 %new\2 = spirv.Bitwise\2 \1, \4 : i32 '
text = re.sub(update, plain + r'spirv.Store "StorageBuffer" \3, %new\2 : i32', text)
"""


@pytest.fixture(scope="module")
def bench():
    with Bench(open_toolchain(None)) as bench:
        yield bench


def outcome_of(bench, body, type="i32", variant="default", grid=GRID, spares=5):
    shape = [groups * items for groups, items in zip(grid, BLOCK)]
    memref = f"memref<{'x'.join(map(str, shape))}x{type}>"
    text = KERNEL.format(
        memref=memref,
        spares="".join(f", %spare{n}: {memref}" for n in range(spares)),
        body=body.replace("T", type).replace("M", memref).replace(";", "\n"),
    )
    (read,) = kernels_from_text(open_toolchain(None), text, "the kernel", grid, BLOCK)
    case = Case(read.kernel, [np.zeros(shape, f"int{type[1:]}")] * (1 + spares))
    return bench.test(Lane("vulkan"), Recipe("vulkan", variant), [case], alone=True)[0]


def shader_of(outcome):
    call = Call(outcome.case.program("kernel"), (256,) * len(outcome.case.inputs))
    (shader,) = shaders(open_library(outcome.lowered.binary.code), [call], LIMITS, [])
    return shader


def is_spread(outcome):
    return {(1, 1, 1): True, BLOCK: False}[shader_of(outcome).block]


def test_a_spread_module_is_valid(bench):
    shader = shader_of(outcome_of(bench, f"%id = gpu.grid_dim y; {STORE}"))
    command = [*bench.toolchain.command("spirv-val"), "--target-env", "vulkan1.3", "-"]
    validated = subprocess.run(command, input=shader.code, capture_output=True, check=False)
    assert (shader.block, validated.returncode) == ((1, 1, 1), 0), validated.stderr


@pytest.mark.parametrize("op", ["thread_id", "block_id", "global_id", "grid_dim", "block_dim"])
@pytest.mark.parametrize("axis", "xyz")
def test_a_spread_kernel_sees_the_ids_of_its_own_launch(bench, op, axis):
    outcome = outcome_of(bench, f"%id = gpu.{op} {axis}; {STORE}")
    assert is_spread(outcome) and outcome.verdict.bounded == np.prod(GRID + BLOCK) and not outcome.faults


@pytest.mark.parametrize(
    "body, options, spread",
    [
        ("", {"type": "i8"}, True),
        ("", {"type": "i8", "variant": "emulate-narrow"}, True),
        (COUNT, {}, True),
        ("", {"grid": (4, 4, 4)}, False),
        ("", {"spares": 3}, False),
        (";".join(f"%c{n} = arith.constant {n} : T" for n in range(20)), {"spares": 0}, True),
        ("gpu.barrier", {}, False),
    ],
)
def test_only_small_launches_of_larger_kernels_that_can_lose_no_update_are_spread(
    bench, body, options, spread
):
    assert is_spread(outcome_of(bench, f"{body}; %id = gpu.thread_id x; {STORE}", **options)) == spread


def test_an_update_that_is_no_longer_atomic_is_caught(bench, planted):
    assert not outcome_of(bench, COUNT).has_wrong_value
    with Bench(open_toolchain(str(planted(before=LOST_UPDATE)))) as faulty:
        assert outcome_of(faulty, COUNT).has_wrong_value


def test_a_plain_store_to_a_packed_word_is_caught(planted):
    body = "%n = arith.constant 0 : index; %v = arith.constant 7 : T; memref.store %v, %out[%n, %n, %x] : M"
    with Bench(open_toolchain(str(planted(after=PLAIN_STORE)))) as faulty:
        outcome = outcome_of(faulty, body, "i8", "emulate-narrow")
    assert outcome.has_wrong_value and not is_spread(outcome)
