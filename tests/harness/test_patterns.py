import pytest

from gpudiff.backends.model import Conversion
from gpudiff.harness.patterns import wrong_patterns


@pytest.mark.parametrize(
    ("op", "types", "flags", "became", "expected"),
    [
        ("math.exp", "f32", (), ("__nv_expf",), None),
        ("math.exp", "f32", (), ("llvm.intr.exp",), "__nv_expf"),
        ("math.exp", "f64", (), ("llvm.fptrunc", "__nv_expf", "llvm.fpext"), "__nv_exp"),
        ("math.exp", "f32", (), ("__nv_fast_expf",), "__nv_expf"),
        ("math.exp", "f32", ("afn",), ("__nv_fast_expf",), None),
        ("math.exp", "vector<2xf16>", (), ("llvm.extractelement", "llvm.fpext", "__nv_expf"), None),
        ("math.ceil", "f16", (), ("llvm.mlir.constant", "llvm.fpext"), None),
        ("math.ceil", "f32", (), ("math.ceil",), None),
        ("math.fpowi", "f32, i32", (), ("llvm.intr.powi",), "__nv_powif"),
        ("arith.addf", "f32", (), ("llvm.fadd",), None),
    ],
)
def test_an_op_must_become_its_own_libdevice_call(op, types, flags, became, expected):
    found = [call for _, call, _ in wrong_patterns([Conversion(op, types, frozenset(flags), became)])]
    assert found == ([expected] if expected else [])
