"""Allowed sets against mpmath, which shares no code with the reference."""

import math
import zlib
from fractions import Fraction

import mpmath as mp
import numpy as np
import pytest

from gpudiff.generators.catalogue import ELEMENTWISE
from gpudiff.generators.inputs import Fill, fill_arrays
from gpudiff.generators.types import FLOAT_DTYPES
from gpudiff.harness.oracle.accuracy import CUDA, OPENCL, VULKAN, Semantics, Within
from gpudiff.harness.oracle.floats import Arithmetic
from gpudiff.harness.oracle.formats import FORMATS, MODES
from gpudiff.harness.oracle.values import Values, decode, ends, identical, unbounded

FLOATS = frozenset(FLOAT_DTYPES)
NVVM, CL = Semantics("nvvm"), Semantics("opencl")
VK = Semantics("vulkan", 32, 8, flushes=FLOATS, preserves=FLOATS)
TARGETS = (NVVM, CL, VK)
SPECIAL = (0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan)
SHAPES = {"f16": (11, -14, 15), "bf16": (8, -126, 127), "f32": (24, -126, 127), "f64": (53, -1022, 1023)}


def truncated(x):
    return mp.floor(x) if x > 0 else mp.ceil(x)


EXACTLY = {
    **{name: getattr(mp, name) for name in ("sqrt", "exp", "expm1", "log", "log10", "log1p", "erf", "erfc")},
    **{name + h: getattr(mp, name + h) for name in ("sin", "cos", "tan") for h in ("", "h")},
    **{name + h: getattr(mp, name + h) for name in ("asin", "acos", "atan") for h in ("", "h")},
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "exp2": lambda x: mp.power(2, x),
    "log2": lambda x: mp.log(x, 2),
    "floor": mp.floor,
    "ceil": mp.ceil,
    "trunc": truncated,
    "roundeven": mp.nint,
    "round": lambda x: truncated(mp.fadd(x, mp.sign(x) / 2, exact=True)),
    "absf": abs,
    "negf": lambda x: -x,
    "addf": lambda a, b: mp.fadd(a, b, exact=True),
    "subf": lambda a, b: mp.fsub(a, b, exact=True),
    "mulf": lambda a, b: a * b,
    "divf": lambda a, b: a / b,
    "remf": lambda a, b: mp.mpf(float(fraction(abs(a)) % fraction(abs(b)))) * mp.sign(a),
    "fma": lambda a, b, c: mp.fadd(a * b, c, exact=True),
    "powf": mp.power,
    "atan2": mp.atan2,
    "copysign": lambda a, b: abs(a) * mp.sign(b),
    **dict.fromkeys(("maximumf", "maxnumf"), max),
    **dict.fromkeys(("minimumf", "minnumf"), min),
}
SPECS = {name.partition(".")[2]: spec for name, spec in ELEMENTWISE.items()}


@pytest.fixture(autouse=True)
def precise_and_quiet():
    with mp.workprec(200), np.errstate(all="ignore"):
        yield


def fraction(x):
    return Fraction(*mp.libmp.to_rational(x._mpf_))


def gap_at(x, element):
    precision, least, _ = SHAPES[element]
    return mp.ldexp(1, max(mp.frexp(x)[1] - 1 if x else least, least) + 1 - precision)


def to_format(x, element, to_integer=round):
    """Rounds with rational arithmetic. What lies past the largest float comes out infinite."""
    _, least, greatest = SHAPES[element]
    if abs(x) >= mp.ldexp(1, greatest + 1):
        return math.copysign(math.inf, mp.sign(x))
    if abs(x) < mp.ldexp(1, least - 100):
        x = mp.sign(x) * mp.ldexp(1, least - 100)
    gap = fraction(gap_at(x, element))
    rounded = to_integer(fraction(x) / gap) * gap
    size = math.inf if abs(rounded) >= 2 ** (greatest + 1) else float(abs(rounded))
    return math.copysign(size, mp.sign(x))


def draw(name, element, count, salt=0):
    spec = SPECS[name]
    fill = Fill("any", *(spec.domain or (0, 0)), element, element, (count,))
    arrays = fill_arrays([fill] * len(spec.form.operands), zlib.crc32(name.encode()) + salt)
    return [decode(array, 0) for array in arrays]


def ordinary_cases(name, element, count):
    """Operands that are finite and not zero, with the exact results that are so too."""
    cases = []
    for operands in zip(*draw(name, element, count)):
        explodes = (
            name in ("exp", "exp2", "expm1", "sinh", "cosh", "erfc", "powf") and abs(operands[-1]) > 1e4
        )
        if all(0 < abs(x) < math.inf for x in operands) and not explodes:
            exact = EXACTLY[name](*map(mp.mpf, operands))
            if not isinstance(exact, mp.mpc) and 0 < abs(exact) < mp.inf:
                cases.append((operands, exact))
    assert len(cases) > count / 5
    return [Values(np.array(column)) for column in zip(*(o for o, _ in cases))], [e for _, e in cases]


@pytest.mark.parametrize("element", SHAPES)
@pytest.mark.parametrize("name", EXACTLY)
def test_each_set_holds_the_correctly_rounded_result(name, element):
    operands, exact = ordinary_cases(name, element, 100)
    nearest = np.array([to_format(x, element) for x in exact])
    for semantics in TARGETS:
        for afn in (False, True):
            assert Arithmetic(semantics).apply(name, element, operands, afn).contains(nearest).all()


@pytest.mark.parametrize("element", ["f16", "f32", "f64"])
@pytest.mark.parametrize("name", EXACTLY)
def test_sets_reach_as_far_as_the_table_says_and_no_further(name, element):
    operands, exact = ordinary_cases(name, element, 60)
    allowed = Arithmetic(CL).apply(name, element, operands)
    rule = CL.row(name, element).rule
    if not isinstance(rule, Within):
        nearest = np.array([to_format(x, element) for x in exact])
        assert identical(allowed.low, nearest).all() and identical(allowed.high, nearest).all()
        return
    spare = {"erf": 2, "erfc": 10}.get(name, 0) * (element == "f64") + 0.02
    for x, low, high in zip(exact, allowed.low, allowed.high):
        reach, widest = (
            rule.ulps * gap_at(x, element),
            (rule.ulps + spare) * gap_at(x * (1 + mp.ldexp(1, -52)), element),
        )
        if math.isfinite(low) and math.isfinite(high) and low < high:
            assert x - widest <= low <= to_format(x - reach, element, math.ceil)
            assert x + widest >= high >= to_format(x + reach, element, math.floor)


@pytest.mark.parametrize("element", SHAPES)
@pytest.mark.parametrize("name", ["addf", "subf", "mulf"])
def test_vulkan_rounds_to_either_neighbour(name, element):
    operands, exact = ordinary_cases(name, element, 300)
    allowed = Arithmetic(Semantics("vulkan", preserves=FLOATS)).apply(name, element, operands)
    largest = FORMATS[element].largest
    assert allowed.low.tolist() == [min(to_format(x, element, math.floor), largest) for x in exact]
    assert allowed.high.tolist() == [max(to_format(x, element, math.ceil), -largest) for x in exact]


def intervals_with_members(name, element, count):
    """Operand sets, both narrow and wild, and rows of values from them."""
    rng = np.random.default_rng(1)
    draws = np.array([draw(name, element, count, salt) for salt in range(3)]).swapaxes(0, 1)
    sets, members = [], []
    for three in draws:
        nearby = three[0] * (1 + rng.normal(size=three.shape) * 10.0 ** rng.integers(-7, 0, count))
        three = np.where(rng.random(count) < 0.5, FORMATS[element].round(nearby), three)
        three = np.where(rng.random(three.shape) < 0.15, rng.choice(SPECIAL, three.shape), three)
        three = np.where(rng.random(count) < 0.35, three[0], three)
        three = np.where(rng.random(count) < 0.1, rng.choice(SPECIAL[:2], three.shape), three)
        low, high = ends(three)
        sets.append(Values(three[0], low, high, np.isnan(three).any(axis=0)))
        inside = [FORMATS[element].round(low + (high - low) * rng.random(count)) for _ in range(3)]
        inside += [np.full(count, x) for x in (0.0, -0.0, 1.0, -1.0, 2.0, 0.5)]
        members.append(np.array([*three, *(np.where(sets[-1].contains(x), x, three[0]) for x in inside)]))
    for _ in range(12):
        yield sets, [rows[rng.integers(0, len(rows), count), np.arange(count)] for rows in members]


@pytest.mark.parametrize("element", ["f16", "f32", "f64"])
@pytest.mark.parametrize("name", EXACTLY)
def test_the_set_of_an_interval_holds_the_results_of_its_members(name, element):
    allowed = None
    for sets, members in intervals_with_members(name, element, 600):
        allowed = allowed or [Arithmetic(semantics).apply(name, element, sets) for semantics in TARGETS]
        result = Arithmetic(NVVM).apply(name, element, [Values(x) for x in members]).ideal
        for semantics, found in zip(TARGETS, allowed):
            lanes = np.flatnonzero(~found.contains(result))[:1]
            assert not len(lanes), (semantics.path, [(x.low[lanes], x.high[lanes]) for x in (*sets, found)])


@pytest.mark.parametrize("element", ["f16", "bf16", "f32"])
def test_each_rounding_mode(element):
    to_integer = {
        "to_nearest_even": round, "downward": math.floor, "upward": math.ceil, "toward_zero": math.trunc,
        "to_nearest_away": lambda x: math.trunc(x + Fraction(1 if x > 0 else -1, 2)),
    }  # fmt: skip
    (x,) = draw("absf", element, 200)
    x = x[(abs(x) < FORMATS[element].largest) & (x != 0)]
    half = FORMATS[element].ulp(x) / 2
    x = np.concatenate([x, x + half, x + half * (1 + 2**-28), x + half * (1 - 2**-28)])
    for mode in MODES:
        wanted = [to_format(mp.mpf(value), element, to_integer[mode]) for value in x]
        for working in (np.float64, np.longdouble):
            assert identical(FORMATS[element].round(x.astype(working), mode), np.array(wanted)).all(), mode


@pytest.mark.parametrize("element", ["f32", "f64"])
def test_a_cube_root_that_is_a_power_of_two_has_the_ulp_above_it(element):
    roots, form = 2.0 ** np.arange(-40, 40), FORMATS[element]
    allowed = Arithmetic(CL).apply("cbrt", element, [Values(roots**3)])
    assert (allowed.high == roots + 2 * form.ulp(roots)).all()


def allowed_for(semantics, name, *operands, element="f32"):
    return Arithmetic(semantics).apply(name, element, [Values(np.array([float(x)])) for x in operands])


@pytest.mark.parametrize("semantics", [NVVM, CL])
@pytest.mark.parametrize(
    ("name", "operands", "result"),
    [
        ("sin", [-0.0], -0.0), ("cos", [0], 1.0), ("log", [1], 0.0), ("log", [0], -math.inf),
        ("log", [-1], math.nan), ("exp", [-math.inf], 0.0), ("tanh", [math.inf], 1.0), ("ceil", [-0.5], -0.0),
        ("powf", [math.nan, 0], 1.0), ("powf", [1, math.nan], 1.0), ("powf", [-0.0, -3], -math.inf),
        ("powf", [-math.inf, 0.5], math.inf), ("powf", [-0.0, 0.5], 0.0), ("atan2", [-0.0, 1], -0.0),
        ("maximumf", [-0.0, 0.0], 0.0), ("minimumf", [0.0, -0.0], -0.0),
        ("maximumf", [1, math.nan], math.nan),
        ("maxnumf", [1, math.nan], 1.0), ("divf", [-0.0, 3], -0.0), ("remf", [-4, 2], -0.0),
    ],
)  # fmt: skip
def test_special_cases_have_one_result(semantics, name, operands, result):
    allowed = allowed_for(semantics, name, *operands)
    assert identical(allowed.low, np.array([result])) and identical(allowed.high, np.array([result]))
    assert allowed.may_be_nan == math.isnan(result)


def test_fma_rounds_once():
    allowed = allowed_for(NVVM, "fma", 3, 683, 2**-24, element="f16")
    assert allowed.low == allowed.high == 2050


def test_vulkan_s_exceptions():
    for name, *operands in [("sin", 4), ("sqrt", -1), ("floor", math.inf), ("tanh", 100), ("divf", 1, 2e38)]:
        assert unbounded(allowed_for(VK, name, *operands), 32), name
    assert allowed_for(VK, "mulf", 1e-40, 1e30).contains(np.array([0.0]))
    assert not allowed_for(NVVM, "mulf", 2.0**-140, 2.0**100).contains(np.array([0.0]))
    assert not allowed_for(VK, "addf", math.inf, 1).contains(np.array([0.0]))
    assert unbounded(allowed_for(Semantics("vulkan"), "addf", math.inf, 1), 32)
    assert allowed_for(VK, "powf", 0, 0).low == allowed_for(VK, "powf", 0, 0).high == 1


def test_opencl_has_the_loosest_bound_wherever_vulkan_has_no_instruction():
    for name in CUDA.keys() - VULKAN.keys() - {"fpowi"}:
        assert all(theirs >= ours for theirs, ours in zip(OPENCL[name][1:], CUDA[name][1:])), name


def test_powers_of_zero_and_infinity_are_the_same_in_extended_precision():
    exponents = np.array([sign * 2.0**power for power in range(-2, 70) for sign in (1, -1)])
    for base in (0.0, -0.0, np.inf, -np.inf):
        with np.errstate(all="ignore"):
            wide = ELEMENTWISE["math.powf"].meaning(np.longdouble(base), exponents.astype(np.longdouble))
            assert wide.astype(np.float64).tobytes() == np.power(base, exponents).tobytes()
