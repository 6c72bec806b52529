"""Generated kernels against MLIR's CPU lowering and numpy, with no GPU path or driver involved."""

import ctypes
import re
import subprocess
from random import Random

import llvmlite.binding as llvm
import numpy as np
import pytest

from gpudiff.backends.toolchain import open_toolchain
from gpudiff.generators.catalogue import ELEMENTWISE
from gpudiff.generators.emitting import Launch
from gpudiff.generators.printing import print_kernel
from gpudiff.generators.strategies.builder import Profile
from gpudiff.generators.strategies.kernels import draw_batch, probe, singly
from gpudiff.generators.strategies.language import features_on
from gpudiff.generators.strategies.matrices import MATRIX_OPS, matrix_features
from gpudiff.harness.oracle.judge import Semantics, examine, judge

ITEMS = 96
CPU = Semantics("opencl")  # the C library is well within OpenCL's bounds
PIPELINE = (
    "builtin.module(arith-expand,convert-math-to-llvm,convert-math-to-funcs,convert-math-to-libm,"
    "convert-scf-to-cf,convert-vector-to-llvm,convert-func-to-llvm{use-bare-ptr-memref-call-conv=true},"
    "convert-to-llvm,reconcile-unrealized-casts)"
)
CONSTRUCTS = {"scf.if", "scf.for", "scf.while", "func.call"} | {
    f"vector.{name}" for name in ("broadcast", "extract", "insert", "shuffle", "reduction")
}
CASTS = {"arith.trunci", "arith.extf", "arith.truncf"}  # not every release lowers their flags
# What some release lacks, or what it or the C library gets wrong on the CPU too.
LEFT_OUT = re.compile(
    r"sincos|clampf|fpowi|math.is|erfc|expm1|log1p|cbrt|ceildiv|floordiv|truncf \w|m..(imum|num)f"
    r"|math.*: index"
)


def on_the_cpu(drawn):
    """Runs each kernel as a function that takes the work-item first."""
    toolchain = open_toolchain(None)
    text = "\n".join(print_kernel(d.kernel, f"k{number}") for number, d in enumerate(drawn))
    text = re.sub(
        r"gpu.func (@\w+\()(.*) kernel attributes \{.*\} \{", r"func.func \1%item: index, \2 {", text
    )
    text = text.replace("gpu.block_id x", "arith.maxui %item, %item : index").replace("gpu.return", "return")
    for tool, flag in (("mlir-opt", f"--pass-pipeline={PIPELINE}"), ("mlir-translate", "--mlir-to-llvmir")):
        ran = subprocess.run([*toolchain.command(tool), flag], input=text, text=True, capture_output=True)
        assert ran.returncode == 0, ran.stderr
        text = ran.stdout
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(opt=1)
    with llvm.create_mcjit_compiler(llvm.parse_assembly(text), machine) as engine:
        engine.finalize_object()
        for number, d in enumerate(drawn):
            arrays = d.inputs()
            signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * (1 + len(arrays)))
            function = signature(engine.get_function_address(f"k{number}"))
            pointers = [array.ctypes.data for array in arrays]
            for item in range(ITEMS):
                function(item, *pointers)
            yield arrays


@pytest.mark.parametrize(
    ("elements", "lanes"),
    [
        (("f32", "f64", "i32", "i1"), 0),
        (("i8", "i64", "i33", "index", "i1"), 0),
        (("f32", "i16", "i64", "i1"), 3),
    ],
)
def test_generated_kernels_agree_with_the_cpu_lowering(elements, lanes):
    features = [
        feature
        for feature in features_on(elements, 0) + features_on(elements, lanes)
        if (feature.op in ELEMENTWISE or feature.op in CONSTRUCTS) and not LEFT_OUT.search(str(feature))
    ]
    plain = [feature for feature in features if not feature.mode or Random(str(feature)).random() < 0.3]
    flags = frozenset(name for name, spec in ELEMENTWISE.items() if spec.flags) - CASTS
    usable = frozenset(features)
    profile = Profile(Launch((ITEMS, 1, 1), (1, 1, 1)), tuple(plain), usable, usable, flags=flags)
    drawn = draw_batch(profile, "cpu", 40, singly)
    judged = bounded = 0
    for d, outputs in zip(drawn, on_the_cpu(drawn), strict=True):
        examine(d.kernel, d.inputs(), CPU)
        verdict = judge(d.kernel, d.inputs(), outputs, CPU)
        assert not verdict.mismatches, (verdict.mismatches[0].samples(1), print_kernel(d.kernel))
        judged, bounded = judged + verdict.elements, bounded + verdict.bounded
    assert bounded > 0.9 * judged


@pytest.mark.parametrize("op", MATRIX_OPS)
@pytest.mark.parametrize("mode", ["", "loop", "padded", "transposed A", "transposed B"])
def test_tiled_products_agree_with_numpy(op, mode):
    features = matrix_features(op, [(16, 16, 8, "f16", "f32")])
    drawn = probe(next(f for f in features if f.mode == mode), 8)
    inputs, semantics = drawn.inputs(), Semantics("nvvm", subgroup_size=8)
    a, b, c = (x.T if mode == f"transposed {name}" else x for name, x in zip("ABC", inputs))
    columns = 16 * drawn.kernel.grid[0]
    result = c.copy()
    result[:, :columns] += a[:, : len(b)].astype(np.float32) @ b[:, :columns]
    examine(drawn.kernel, inputs, semantics)
    verdict = judge(drawn.kernel, inputs, [*inputs[:2], result], semantics)
    assert not verdict.mismatches and verdict.bounded == len(c) * columns
    result[3, 5] = np.nextafter(result[3, 5], 100)
    assert judge(drawn.kernel, inputs, [*inputs[:2], result], semantics).mismatches
