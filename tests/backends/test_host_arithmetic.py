"""The host runtime must do what LLVM IR means, also where a CPU's own instructions would not."""

import itertools
import math
import re
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from gpudiff.backends.model import Binary, Param, Program
from gpudiff.backends.nvvm.host import HostRuntime
from gpudiff.backends.runtime import Call, Refused

DTYPES = {
    "half": np.dtype(np.float16),
    "bfloat": np.dtype(ml_dtypes.bfloat16),
    "float": np.dtype(np.float32),
    "double": np.dtype(np.float64),
    "i16": np.dtype(np.int16),
    "i32": np.dtype(np.int32),
    "i64": np.dtype(np.int64),
}
SUFFIXES = {"half": "f16", "bfloat": "bf16", "float": "f32", "double": "f64"}
SHORT = ["half", "bfloat"]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.fixture(scope="module")
def host():
    return HostRuntime()


def apply(host, body, result, *operands, lanes=0, preamble=""):
    """Runs `body`, which makes %r from %a, %b and %c, on arrays. `$float` is a float, or a vector of them."""
    names = {dtype: name for name, dtype in DTYPES.items()}
    arrays = [np.zeros(len(operands[0]), DTYPES[result]), *operands]
    lines = ["%i = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()"]
    for name, array in zip("rabc", arrays):
        lines.append(f"%{name}.at = getelementptr ${names[array.dtype]}, ptr %{name}.base, i32 %i")
        if name != "r":
            lines.append(f"%{name} = load ${names[array.dtype]}, ptr %{name}.at, align 1")
    lines += [*body.split("; "), f"store ${result} %r, ptr %r.at, align 1", "ret void"]
    header = ", ".join(f"ptr %{name}.base" for name in "rabc"[: len(arrays)])
    text = "\n".join([preamble, f"define ptx_kernel void @k({header}) {{", *lines, "}"])
    text = re.sub(r"\$([a-z]\w+)", rf"<{lanes} x \1>" if lanes else r"\1", text)
    text = text.replace(".#", f".v{lanes}" if lanes else ".")

    grid = (len(arrays[0]) // (lanes or 1), 1, 1)
    program = Program("k", "", (Param("i8"),) * len(arrays), grid, (1, 1, 1), frozenset(), frozenset())
    starts = tuple(itertools.accumulate((array.nbytes for array in arrays[:-1]), initial=0))
    arena = np.concatenate([array.view(np.uint8) for array in arrays])
    host.run(Binary(b"", text, bare_pointers=True), [Call(program, starts)], arena)
    return arena[: arrays[0].nbytes].view(arrays[0].dtype)


def assert_same(actual, expected):
    """Equal in value and in the sign of zero. Any NaN matches any other."""
    actual, expected = (np.asarray(x).astype(np.float64) for x in (actual, expected))
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]))


def every(type_):
    return np.arange(2**16, dtype=np.uint16).view(DTYPES[type_])


def finite(type_, count, seed):
    values = every(type_)
    return np.random.default_rng(seed).choice(values[np.isfinite(values)], count)


def rounded(exact, type_, direction=round):
    info = ml_dtypes.finfo(DTYPES[type_])
    exponent = max(math.frexp(float(exact))[1] - 1, info.minexp)
    ulp = Fraction(2) ** (exponent - info.nmant)
    value = float(direction(Fraction(exact) / ulp) * ulp)
    return math.copysign(math.inf if abs(value) > float(info.max) else value, exact)


@pytest.mark.parametrize(
    ("constant", "lanes"),
    [
        ("bitcast (half 0xHBF80 to bfloat)", 0),
        ("splat (bfloat bitcast (half 0xHBF80 to bfloat))", 2),
        ("bitcast (<2 x half> splat (half 0xHBF80) to <2 x bfloat>)", 2),
    ],
)
def test_an_operand_may_be_a_constant_expression(host, constant, lanes):
    values = finite("bfloat", 64, 1)
    body = f"%x = fmul $bfloat {constant}, %a; %y = fpext $bfloat {constant} to $float"
    body += "; %z = fpext $bfloat %x to $float; %r = fmul $float %y, %z"
    assert_same(apply(host, body, "float", values, lanes=lanes), values)


@pytest.mark.parametrize("lanes", [0, 4])
@pytest.mark.parametrize("wide", ["float", "double"])
@pytest.mark.parametrize("short", SHORT)
def test_conversions_round_once_at_every_tie(host, short, wide, lanes):
    values = every(short)
    assert_same(apply(host, f"%r = fpext ${short} %a to ${wide}", wide, values, lanes=lanes), values)

    steps = values[: np.flatnonzero(np.isinf(values))[0] + 1].astype(np.float64)
    low, high = steps[:-1], steps[1:]
    ties = (low + np.append(high[:-1], 2 * low[-1] - low[-2])) / 2
    ties = ties.astype(DTYPES[wide])
    beyond = np.array([np.inf, np.nan, np.finfo(ties.dtype).max, 0], ties.dtype)
    inputs = np.concatenate([np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf), beyond])
    even = np.where(np.arange(len(ties)) % 2, high, low)
    expected = np.concatenate([low, even, high, [np.inf, np.nan, np.inf, 0]])
    for sign in (1, -1):
        actual = apply(host, f"%r = fptrunc ${wide} %a to ${short}", short, sign * inputs, lanes=lanes)
        assert_same(actual, sign * expected)


@pytest.mark.parametrize("lanes", [0, 4])
@pytest.mark.parametrize("short", SHORT)
def test_moves_and_sign_operations_keep_the_bits_of_a_nan(host, short, lanes):
    bits = every(short).view(np.int16)
    t, suffix = f"${short}", SUFFIXES[short]
    cases = {
        f"%y = fneg {t} %x": bits ^ -0x8000,
        f"%y = call {t} @llvm.fabs.#{suffix}({t} %x)": bits & 0x7FFF,
        f"%y = call {t} @llvm.copysign.#{suffix}({t} %x, {t} %x)": bits,
        f"%p = icmp sge i32 %i, 0; %y = select i1 %p, {t} %x, {t} zeroinitializer": bits,
    }
    for operation, expected in cases.items():
        body = f"%x = bitcast $i16 %a to {t}; {operation}; %r = bitcast {t} %y to $i16"
        np.testing.assert_array_equal(apply(host, body, "i16", bits, lanes=lanes), expected)


@pytest.mark.parametrize("lanes", [0, 8])
@pytest.mark.parametrize("short", SHORT)
def test_each_16_bit_operation_is_rounded_whatever_its_flags(host, short, lanes):
    a, b, c = (finite(short, 4096, seed) for seed in range(3))
    t = f"${short}"
    body = f"%x = fmul fast {t} %a, %b; %y = fadd fast {t} %x, %c; %z = fsub fast {t} %y, %c; "
    body += f"%r = fdiv fast {t} %z, %b"
    assert_same(apply(host, body, short, a, b, c, lanes=lanes), (a * b + c - c) / b)


@pytest.mark.parametrize("lanes", [0, 2])
@pytest.mark.parametrize("intrinsic", ["fma", "fmuladd"])
@pytest.mark.parametrize("short", SHORT)
def test_16_bit_fma_is_fused(host, short, intrinsic, lanes):
    a, b, c = (finite(short, 1000, seed) for seed in range(3))
    # Products that lie on a tie, which the smallest addend decides.
    info = ml_dtypes.finfo(DTYPES[short])
    a[:200], b[:200] = 3, 2**info.nmant * 3 // 4 + 1 + 2 * (np.arange(200) % 16)
    c[:100], c[100:200] = info.smallest_subnormal, -info.smallest_subnormal
    exact = [Fraction(float(x)) * Fraction(float(y)) + Fraction(float(z)) for x, y, z in zip(a, b, c)]
    t = f"${short}"
    body = f"%r = call {t} @llvm.{intrinsic}.#{SUFFIXES[short]}({t} %a, {t} %b, {t} %c)"
    assert_same(apply(host, body, short, a, b, c, lanes=lanes), [rounded(x, short) for x in exact])


@pytest.mark.parametrize("lanes", [0, 2])
@pytest.mark.parametrize("type_", [*SHORT, "float"])
@pytest.mark.parametrize("operation", ["sitofp", "uitofp"])
def test_integers_beside_a_tie_round_once(host, operation, type_, lanes):
    precision = ml_dtypes.finfo(DTYPES[type_]).nmant + 1
    numbers = [
        sign * (2**top + odd * 2 ** (top - precision) + nudge)
        for top in range(precision, 63)
        for odd, nudge, sign in itertools.product((1, 3), (-1, 0, 1), (1, -1))
    ] + [0, -(2**63)]
    meant = numbers if operation == "sitofp" else [number % 2**64 for number in numbers]
    actual = apply(host, f"%r = {operation} $i64 %a to ${type_}", type_, np.array(numbers), lanes=lanes)
    assert_same(actual, [rounded(number, type_) for number in meant])


@pytest.mark.parametrize("type_", SUFFIXES)
@pytest.mark.parametrize("operation", ["minimum", "maximum", "minnum", "maxnum"])
def test_extrema_order_zeros_and_treat_all_nans_alike(host, operation, type_):
    values = np.array([np.inf, np.nan, -np.inf, -1, -0.0, 0.0, 1, np.inf], DTYPES[type_])
    values.view(f"u{values.itemsize}")[0] += 1  # signalling
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))

    def expect(*pair):
        numbers = [float(x) for x in pair if x == x]
        if len(numbers) < (1 if operation.endswith("num") else 2):
            return math.nan
        return (min if operation.startswith("min") else max)(numbers, key=lambda x: (x, math.copysign(1, x)))

    t, suffix = f"${type_}", SUFFIXES[type_]
    expected = list(map(expect, a, b))
    for lanes in (0, 4):
        body = f"%r = call {t} @llvm.{operation}.#{suffix}({t} %a, {t} %b)"
        assert_same(apply(host, body, type_, a, b, lanes=lanes), expected)
    pair = f"<2 x {type_}>"
    body = f"%x = insertelement {pair} poison, {t} %a, i32 0; %y = insertelement {pair} %x, {t} %b, i32 1; "
    body += f"%r = call {t} @llvm.vector.reduce.f{operation.removesuffix('num')}.v2{suffix}({pair} %y)"
    assert_same(apply(host, body, type_, a, b), expected)


@pytest.mark.parametrize(("mode", "direction"), {"rz": math.trunc, "rm": math.floor, "rp": math.ceil}.items())
def test_directed_rounding_applies_to_one_instruction(host, mode, direction):
    a, b, c = np.random.default_rng(0).normal(size=(3, 200)).astype(np.float32)
    exact = [Fraction(float(x)) * Fraction(float(y)) + Fraction(float(z)) for x, y, z in zip(a, b, c)]
    fma = f"call float @llvm.nvvm.fma.{mode}.f(float %a, float %b, float %c)"
    assert_same(apply(host, f"%r = {fma}", "float", a, b, c), [rounded(x, "float", direction) for x in exact])
    assert_same(apply(host, f"%x = {fma}; %r = fmul float %a, %b", "float", a, b, c), a * b)


@pytest.mark.parametrize("type_", ["float", "double"])
@pytest.mark.parametrize("name", ["sin", "cos", "tan", "cbrt", "exp", "log1p", "atan", "sinh", "sqrt"])
def test_libdevice_is_accurate_at_every_magnitude(host, name, type_):
    dtype = DTYPES[type_]
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    exponents = np.append(rng.uniform(info.minexp - info.nmant, info.maxexp, 1000), rng.uniform(-4, 6, 1000))
    x = (np.exp2(exponents) * rng.choice([-1, 1], 2000)).astype(dtype)
    body = f"%r = call {type_} @__nv_{name}{'f' if type_ == 'float' else ''}({type_} %a)"
    expected = getattr(np, name.replace("atan", "arctan"))(x.astype(np.float64)).astype(dtype)
    np.testing.assert_allclose(
        apply(host, body, type_, x), expected, rtol=4 * info.eps, atol=info.smallest_subnormal
    )


def test_powi_needs_no_c_compiler(host):
    x, n = np.array([2, -3, 0.5], np.float32), np.array([10, 3, -2], np.int32)
    body = "%r = call float @llvm.powi.f32.i32(float %a, i32 %b)"
    assert_same(apply(host, body, "float", x, n), [1024, -27, 4])


def test_a_function_may_share_its_name_with_one_of_libm(host):
    own = "define double @floor(double %x) {\n  ret double 100.0\n}"
    body = "%x = call double @floor(double %a); %y = call double @llvm.floor.f64(double %a); "
    body += "%r = fadd double %x, %y"
    assert_same(apply(host, body, "double", np.array([2.5]), preamble=own), [102])


@pytest.mark.parametrize(
    ("callee", "named"),
    [
        ("@llvm.nvvm.wmma.m16n16k16.mma.row.row.f32.f32", "wmma.m16n16k16"),
        ("@__nv_no_such_function", "__nv_no_such_function"),
        ("@abs", "abs"),
        ('asm "brev.b32 $0, $1;", "=r,r"', "brev.b32"),
    ],
)
def test_what_the_host_lacks_is_refused_by_name(host, callee, named):
    numbers = np.array([1, 2], np.int32)
    with pytest.raises(Refused, match=named):
        apply(host, f"%r = call i32 {callee}(i32 %a)", "i32", numbers)
    assert_same(apply(host, "%r = add i32 %a, 1", "i32", numbers), [2, 3])


@pytest.mark.parametrize("short", SHORT)
def test_16_bit_constants_reductions_atomics_and_classes(host, short):
    a, b = (finite(short, 1024, seed) for seed in range(2))
    one, suffix, pair = DTYPES[short].type(1), SUFFIXES[short], f"<2 x {short}>"
    literal = f"{short} 0x{'H' if short == 'half' else 'R'}{one.view(np.uint16):04X}"
    body = f"%x = fadd {pair} %a, <{literal}, {literal}>; %r = fsub {pair} splat ({literal}), %x"
    assert_same(apply(host, body, short, a, lanes=2), one - (a + one))

    body = f"%x = insertelement {pair} poison, {short} %a, i32 0; "
    body += f"%y = insertelement {pair} %x, {short} %b, i32 1; "
    body += f"%r = call {short} @llvm.vector.reduce.fadd.v2{suffix}({literal}, {pair} %y)"
    assert_same(apply(host, body, short, a, b), one + a + b)

    body = f"%old = atomicrmw fadd ptr %a.at, {short} %b acq_rel, align 2; %r = load {short}, ptr %a.at"
    assert_same(apply(host, body, short, a, b), a + b)

    body = f"%p = call $i1 @llvm.is.fpclass.#{suffix}(${short} %a, i32 264); %r = zext $i1 %p to $i32"
    normal = np.abs(a) >= ml_dtypes.finfo(a.dtype).smallest_normal
    assert_same(apply(host, body, "i32", a, lanes=2), normal)
