import json
import subprocess
import sys

import pytest

from gpudiff.generators.codec import decode_kernel, encode_kernel
from gpudiff.generators.ir import Block, Kernel, Op, Value
from gpudiff.generators.printing import print_module
from gpudiff.generators.types import F32, I1, Matrix, MemRef, Opaque, Type


def sample():
    condition, shared, argument = Value(I1), Value(MemRef(F32, (4,), space="3")), Value(F32)
    rows = Value(MemRef(Type("i8", (4,)), (None, 2), (None, 1), None))
    one, pointer, matrix = Value(F32), Value(Opaque("!llvm.ptr")), Value(Matrix(8, 8, "f32", "COp"))
    inner = [Op("func.call", [one], [Value(F32)], {"callee": "same"}), Op("scf.yield")]
    ops = [
        Op("arith.constant", [], [one], {"value": (0x3F800000,)}, line=7),
        Op("my.op", [rows, shared], [pointer], {"verbatim": ("", "{a = 1}"), "unknown": True}),
        Op("gpu.subgroup_mma_constant_matrix", [one], [matrix]),
        Op("scf.if", [condition], regions=[Block([], inner)]),
        Op("gpu.return"),
    ]
    functions = {"same": Block([argument], [Op("func.return", [argument])])}
    body = Block([condition, rows], ops)
    return Kernel(body, (2, 3, 4), (5, 6, 7), [shared], [], functions, "k", "#env", "// preamble")


def test_a_kernel_survives_json():
    kernel = sample()
    back = decode_kernel(json.loads(json.dumps(encode_kernel(kernel), sort_keys=True)))
    assert print_module(back) == print_module(kernel)
    assert [(op.attrs, op.line) for op in back.walk()] == [(op.attrs, op.line) for op in kernel.walk()]
    assert [arg.any_type for arg in back.args] == [arg.any_type for arg in kernel.args]
    assert (back.grid, back.block) == (kernel.grid, kernel.block)


@pytest.mark.parametrize("data", [None, [], "text", {}, {"format": 1}])
def test_other_data_is_refused(data):
    with pytest.raises(ValueError, match="damaged"):
        decode_kernel(data)


def test_a_changed_value_or_a_later_format_is_refused():
    data = encode_kernel(sample())
    with pytest.raises(ValueError, match="has format 2"):
        decode_kernel(data | {"format": 2})
    data["kernel"]["grid"][0] = 9
    with pytest.raises(ValueError, match="damaged"):
        decode_kernel(data)


def test_stored_kernels_and_inputs_load_without_the_mlir_reader():
    script = (
        "import sys, gpudiff.generators.codec, gpudiff.generators.arrays; sys.exit('xdsl' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
