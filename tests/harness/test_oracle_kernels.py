"""Whole kernels: what they must store, what is undefined, and how a wrong output is reported."""

from functools import cache

import numpy as np
import pytest

from gpudiff.backends.toolchain import open_toolchain
from gpudiff.harness.loading import kernels_from_text
from gpudiff.harness.oracle.judge import (
    LimitExceeded,
    Semantics,
    Undecidable,
    UndefinedBehaviour,
    UnknownOp,
    examine,
    expected,
    judge,
    trace,
)

TARGET = Semantics("opencl", subgroup_size=4)
INTS, FLOATS = "memref<8xi32>", "memref<8xf32>"
N = np.array([3, 0, -2, 7, 1, 4, -5, 2], np.int32)
X = np.array([0.5, 1.25, -3, 7, 0.1, 2, -0.75, 4], np.float32)
SENTINEL = 77
# In a body, %i is the work-item, %n and %x are its inputs, and `put` and `putf` store its results.
PRELUDE = f"""
%i = gpu.thread_id x
%n = memref.load %ns[%i] : {INTS}
%x = memref.load %xs[%i] : {FLOATS}
%at = arith.index_cast %n : i32 to index
%0 = arith.constant 0 : i32
%1 = arith.constant 1 : i32
%4 = arith.constant 4 : i32
%c0 = arith.constant 0 : index
%c1 = arith.constant 1 : index
%c7 = arith.constant 7 : index
%positive = arith.cmpi sgt, %n, %0 : i32
"""
STORES = {"put": f"%out[%i] : {INTS}", "putf": f"%outf[%i] : {FLOATS}", "tap": f"%tap[%i] : {FLOATS}"}
toolchain = cache(lambda: open_toolchain(None))


def kernel(body, groups=1):
    lines = []
    for statement in body.replace(";", "\n").splitlines():
        word, _, value = statement.strip().partition(" ")
        lines.append(f"memref.store {value}, {STORES[word]}" if word in STORES else statement)
    head = f"(%ns: {INTS}, %xs: {FLOATS}, %out: {INTS}, %outf: {FLOATS}, %tap: {FLOATS})"
    text = f"gpu.func @k{head} workgroup(%shared: memref<8xi32, 3>) kernel {{{PRELUDE}"
    text += "\n".join(lines) + "\ngpu.return\n}"
    return kernels_from_text(toolchain(), text, "k.mlir", (groups, 1, 1), (8, 1, 1))[0].kernel


def arrays(out=SENTINEL, outf=SENTINEL, tap=SENTINEL, x=X):
    return [N, x, np.full(8, out, np.int32), np.full(8, outf, np.float32), np.full(8, tap, np.float32)]


def shared_memory(between):
    return f"""memref.store %n, %shared[%i] : memref<8xi32, 3>; {between}
        %j = arith.subi %c7, %i : index; %r = memref.load %shared[%j] : memref<8xi32, 3>; put %r"""


def counted_loop(stop, step):
    return f"""%r = scf.for %k = %c0 to {stop} step {step} iter_args(%a = %1) -> i32 {{
        %b = arith.addi %a, %a : i32; scf.yield %b : i32 }}; put %r"""


def conditional_loop(predicate):
    return f"""%r:2 = scf.while (%a = %n, %s = %0) : (i32, i32) -> (i32, i32) {{
        %go = arith.cmpi {predicate}, %a, %0 : i32; scf.condition(%go) %a, %s : i32, i32
        }} do {{ ^bb0(%b: i32, %t: i32):
        %less = arith.subi %b, %1 : i32; %more = arith.addi %t, %b : i32; scf.yield %less, %more : i32, i32 }}
        put %r#1"""


UNCERTAIN = "%e = math.exp %x : f32; %l = math.log %e : f32; %same = arith.cmpf oeq, %l, %x : f32"
INTEGER_KERNELS = {
    "loop": (counted_loop("%at", "%c1"), 2 ** np.maximum(N, 0)),
    "while": (conditional_loop("sgt"), np.maximum(N, 0) * (N + 1) // 2),
    "guarded division": (
        "scf.if %positive { %q = arith.divsi %4, %n : i32; put %q; }",
        [1, SENTINEL, SENTINEL, 0, 4, 1, SENTINEL, 2],
    ),
    "barrier": (shared_memory("gpu.barrier"), N[::-1]),
    "shuffle": (
        "%v, %ok = gpu.shuffle down %n, %1, %4 : i32; %r = arith.select %ok, %v, %0 : i32; put %r",
        [0, -2, 7, 0, 4, -5, 2, 0],
    ),
    "subgroup": ("%r = gpu.subgroup_reduce add %n : (i32) -> i32; put %r", [8] * 4 + [2] * 4),
    "workgroup, stored by all": (
        f"%r = gpu.all_reduce maxui %n {{}} : (i32) -> i32; memref.store %r, %out[%c0] : {INTS}",
        [-2] + [SENTINEL] * 7,
    ),
    "atomic": (
        f"%r = memref.atomic_rmw addi %n, %out[%c1] : (i32, {INTS}) -> i32",
        [SENTINEL, SENTINEL + N.sum()] + [SENTINEL] * 6,
    ),
    "masked tail": (
        f"""%left = arith.subi %c7, %i : index; %m = vector.create_mask %left : vector<2xi1>
        %z = arith.constant dense<10> : vector<2xi32>
        %v = vector.maskedload %ns[%i], %m, %z : {INTS}, vector<2xi1>, vector<2xi32> into vector<2xi32>
        %r = vector.reduction <add>, %v : vector<2xi32> into i32; put %r""",
        [3, -2, 5, 8, 5, -1, 5, 20],
    ),
    "subview": (
        f"""%v = memref.subview %ns[1] [4] [2] : {INTS} to memref<4xi32, strided<[2], offset: 1>>
        %j = arith.shrui %i, %c1 : index; %r = memref.load %v[%j] : memref<4xi32, strided<[2], offset: 1>>
        put %r""",
        np.repeat(N[1::2], 2),
    ),
    "bits": (
        """%v = vector.broadcast %n : i32 to vector<1xi32>
        %b = vector.bitcast %v : vector<1xi32> to vector<4xi8>
        %s = vector.shuffle %b, %b [3, 2, 5, 4] : vector<4xi8>, vector<4xi8>
        %w = vector.bitcast %s : vector<4xi8> to vector<1xi32>
        %r = vector.extract %w[0] : i32 from vector<1xi32>; put %r""",
        N.byteswap(),
    ),
    "updated in a loop": (
        f"""%c40 = arith.constant 40 : index; scf.for %k = %c0 to %c40 step %c1 {{
        %a = memref.load %out[%i] : {INTS}; %b = arith.addi %a, %1 : i32
        scf.if %positive {{; put %b; }} }}""",
        SENTINEL + 40 * (N > 0),
    ),
    "overwritten": ("put %n; %r = arith.addi %n, %n : i32; put %r", 2 * N),
}


@pytest.mark.parametrize("name", INTEGER_KERNELS)
def test_the_right_output_passes_and_any_other_fails(name, monkeypatch):
    monkeypatch.setattr("gpudiff.harness.oracle.machine.LARGE_LAUNCH", 1)  # dead values are dropped as well
    body, result = INTEGER_KERNELS[name]
    subject = kernel(body)
    examine(subject, arrays(), TARGET)
    verdict = judge(subject, arrays(), arrays(result), TARGET)
    assert not verdict.mismatches
    assert verdict.bounded == verdict.elements == np.count_nonzero(np.array(result) != SENTINEL)
    for wrong in np.eye(8, dtype=np.int32):
        (mismatch,) = judge(subject, arrays(), arrays(result + wrong), TARGET).mismatches
        assert mismatch.argument == 2 and mismatch.wrong.tolist() == wrong.astype(bool).tolist()


REFUSED = {
    "index -2 is out of bounds for dimension 0, of size 8, in work-item .2, 0, 0.": (
        UndefinedBehaviour, f"%r = memref.load %ns[%at] : {INTS}"),
    "division by zero, in work-item .1, 0, 0.": (UndefinedBehaviour, "%r = arith.remui %4, %n : i32"),
    "minimum is divided": (UndefinedBehaviour, """%min = arith.constant -2147483648 : i32
        %m = arith.constant -1 : i32; %r = arith.remsi %min, %m : i32"""),
    "cannot hold": (UndefinedBehaviour, "%r = arith.fptoui %x : f32 to i32"),
    "different values to one element": (UndefinedBehaviour, f"memref.store %n, %out[%c0] : {INTS}"),
    "reads an element that another work-item writes": (UndefinedBehaviour, shared_memory("")),
    "writes an element that another work-item reads": (
        UndefinedBehaviour, f"%r = memref.load %out[%c0] : {INTS}; put %r"),
    "updates by maxs an element": (UndefinedBehaviour, f"""
        %r = memref.atomic_rmw addi %n, %out[%c1] : (i32, {INTS}) -> i32
        %s = memref.atomic_rmw maxs %n, %out[%c1] : (i32, {INTS}) -> i32"""),
    "only part of the workgroup": (UndefinedBehaviour, "scf.if %positive { gpu.barrier; }"),
    "step is not positive": (UndefinedBehaviour, counted_loop("%c7", "%at")),
    "divisor is poison": (UndefinedBehaviour, "%s = arith.shli %1, %n : i32; %r = arith.divui %4, %s : i32"),
    "condition is poison or uninitialised": (UndefinedBehaviour, """
        %u = memref.load %shared[%i] : memref<8xi32, 3>
        %c = arith.cmpi eq, %u, %0 : i32; scf.if %c {; put %1; }"""),
    "index depends on": (Undecidable, f"""{UNCERTAIN}; %j = arith.select %same, %c0, %c1 : index
        %r = memref.load %ns[%j] : {INTS}"""),
    "may or may not take": (Undecidable, f"{UNCERTAIN}; scf.if %same {{ %r = arith.divui %4, %0 : i32; }}"),
    "scf.for at line .*trips": (
        LimitExceeded, "%far = arith.constant 1000000000000 : index; " + counted_loop("%far", "%c1")),
    "llvm.add at line 13": (UnknownOp, "%r = llvm.add %n, %n : i32"),
}  # fmt: skip


@pytest.mark.parametrize("message", REFUSED)
def test_refusals_say_what_and_where(message):
    error, body = REFUSED[message]
    with pytest.raises(error, match=message):
        examine(kernel(body), arrays(), TARGET)


def test_an_endless_loop_is_refused(monkeypatch):
    monkeypatch.setattr("gpudiff.harness.oracle.control.MAX_TRIPS", 100)
    with pytest.raises(LimitExceeded, match="while at line"):
        examine(kernel(conditional_loop("ne")), arrays(), TARGET)


def test_a_barrier_orders_only_its_own_workgroup():
    body = f"put %n; gpu.barrier; %r = memref.load %out[%c0] : {INTS}"
    examine(kernel(body), arrays(), TARGET)
    with pytest.raises(UndefinedBehaviour, match="race"):
        examine(kernel(body, groups=2), arrays(), TARGET)


def test_an_uncertain_branch_may_go_either_way():
    subject = kernel(f"""{UNCERTAIN}
        %r = scf.if %same -> i32 {{ scf.yield %0 : i32 }} else {{ scf.yield %1 : i32 }}; put %r""")
    assert set(expected(subject, arrays(), TARGET)[2]) == {"[0, 1]"}
    assert not judge(subject, arrays(), arrays(N & 1), TARGET).mismatches


def symptoms(subject, outputs, x=X):
    found = judge(subject, arrays(x=x), outputs, TARGET).mismatches
    return [(mismatch.op and mismatch.op.name, mismatch.kind, mismatch.symptom) for mismatch in found]


def test_a_tap_narrows_the_set_and_each_op_answers_for_itself():
    subject = kernel("%e = math.exp %x : f32; tap %e; %r = arith.mulf %e, %e : f32; putf %r")
    exp = np.exp(X.astype(float)).astype(np.float32)
    near, far = np.nextafter(exp, 0), exp * np.float32(1.001)
    inaccurate, wrong = ("math.exp", "inaccurate", "value"), ("arith.mulf", "wrong-result", "value")
    assert symptoms(subject, arrays(tap=near, outf=near * near)) == []
    assert symptoms(subject, arrays(tap=near, outf=exp * exp)) == [wrong]
    assert symptoms(subject, arrays(tap=far, outf=far * far)) == [inaccurate]
    assert symptoms(subject, arrays(tap=far, outf=exp * exp)) == [inaccurate]
    assert symptoms(subject, arrays(tap=far, outf=-exp)) == [inaccurate, wrong]
    verdict = judge(subject, arrays(), arrays(tap=near, outf=near * near), TARGET, measure=True)
    assert (verdict.elements, verdict.bounded, verdict.allowed) == (16, 16, 8)
    assert 0.5 < verdict.accuracy.largest < 1.5 < verdict.accuracy.allowed < 3.1


def test_a_store_that_is_overwritten_is_no_tap():
    subject = kernel("%e = math.exp %x : f32; tap %e; putf %e; %r = math.exp %x : f32; tap %r")
    exp = np.exp(X.astype(float)).astype(np.float32)
    assert symptoms(subject, arrays(tap=np.nextafter(exp, 0), outf=exp)) == []


def test_a_wrong_value_from_the_device_is_not_the_kernel_s_undefined_behaviour():
    subject = kernel("""%d = arith.ori %n, %1 : i32; put %d
        %q = arith.divui %4, %d : i32; %r = arith.uitofp %q : i32 to f32; putf %r""")
    assert symptoms(subject, arrays(0, outf=-1)) == [("arith.ori", "wrong-result", "value")]


def test_symptoms():
    x = np.array([-0.5, np.nan, np.inf, 1.5, 2, 2, 2, 2], np.float32)
    subject, right = kernel("%r = math.ceil %x : f32; putf %r"), np.ceil(x)
    for lane, symptom in enumerate(["zero-sign", "nan", "infinity", "value"]):
        outputs = arrays(outf=np.where(np.arange(8) == lane, 0, right), x=x)
        assert symptoms(subject, outputs, x) == [("math.ceil", "wrong-result", symptom)]
    (sample,) = judge(subject, arrays(x=x), outputs, TARGET).mismatches[0].samples(5)
    assert (sample.index, sample.operands, sample.allowed, sample.actual) == ((3,), ("1.5",), "2.0", "0.0")
    assert symptoms(subject, arrays(x=x), x) == [("memref.store", "wrong-result", "unwritten")]
    assert symptoms(subject, arrays(0, right, x=x), x) == [(None, "wrong-result", "stray")]


@pytest.mark.parametrize(("flags", "fuses"), [("none", False), ("contract", True)])
def test_a_stored_product_may_still_be_fused(flags, fuses):
    subject = kernel(f"""%p = arith.mulf %x, %x fastmath<{flags}> : f32; tap %p
        %one = arith.constant 1.0 : f32; %r = arith.subf %p, %one fastmath<{flags}> : f32; putf %r""")
    x = np.full(8, 1 + 2**-12, np.float32)
    assert not symptoms(subject, arrays(tap=x * x, outf=x * x - 1, x=x), x)
    assert (not symptoms(subject, arrays(tap=x * x, outf=x.astype(float) ** 2 - 1, x=x), x)) == fuses


@pytest.mark.parametrize(("place", "fuses"), [("before", True), ("after", False)])
def test_a_load_hides_a_product_only_if_that_was_stored_before_it(place, fuses):
    store, load = "tap %p", f"%old = memref.load %tap[%i] : {FLOATS}"
    subject = kernel(f"""%p = arith.mulf %x, %x fastmath<contract> : f32
        {f"{store}; {load}" if place == "before" else f"{load}; {store}"}
        %one = arith.constant 1.0 : f32; %r = arith.subf %old, %one fastmath<contract> : f32; putf %r""")
    x = np.full(8, 1 + 2**-12, np.float32)
    fused = arrays(tap=x * x, outf=x.astype(float) ** 2 - 1, x=x)
    assert (not judge(subject, arrays(tap=x * x, x=x), fused, TARGET).mismatches) == fuses


def test_a_select_flushes_only_as_part_of_a_comparison():
    flushing, inputs = (
        Semantics("opencl", flushes=frozenset({"f32"})),
        arrays(x=np.full(8, 1e-45, np.float32)),
    )
    subject = kernel("""%low = arith.constant -8.0 : f32; %above = arith.cmpf oge, %x, %low : f32
        %r = arith.select %above, %x, %low : f32; putf %r
        %s = arith.select %positive, %x, %low : f32; tap %s""")
    *_, compared, moved = expected(subject, inputs, flushing)
    assert (compared[0], moved[0]) == ("[-0.0, 1e-45]", "1e-45")


def test_poison_is_not_counted_as_bounded():
    subject = kernel("%r = math.sqrt %x fastmath<nnan> : f32; putf %r")
    verdict = judge(subject, arrays(), arrays(outf=np.sqrt(abs(X))), TARGET)
    assert (verdict.elements, verdict.bounded, verdict.mismatches) == (8, 6, [])


@pytest.mark.parametrize(("kind", "combine"), [("add", np.add), ("mul", np.multiply)])
def test_a_float_reduction_may_take_any_order(kind, combine):
    subject = kernel(f"%r = gpu.all_reduce {kind} %x {{}} : (f32) -> f32; putf %r")
    rng = np.random.default_rng(0)
    for x in (rng.normal(size=(5, 8)) * 10.0 ** rng.integers(-3, 3, (5, 8))).astype(np.float32):
        results = [combine.accumulate(rng.permutation(x))[-1] for _ in range(8)]
        assert not symptoms(subject, arrays(outf=results, x=x), x)
        assert symptoms(subject, arrays(outf=results[0] * 1.01, x=x), x)


def test_a_sum_that_is_exact_in_any_order_has_one_result():
    subject = kernel(f"%r = memref.atomic_rmw addf %x, %outf[%c0] : (f32, {FLOATS}) -> f32")
    assert expected(subject, arrays(x=N.astype(np.float32)), TARGET)[3][0] == "87.0"


def test_trace_gives_each_work_item_s_values():
    subject = kernel(counted_loop("%at", "%c1"))
    loop = next(op for op in subject.walk() if op.name == "scf.for")
    assert trace(subject, arrays(), TARGET)[loop.result].tolist() == (2 ** np.maximum(N, 0)).tolist()
