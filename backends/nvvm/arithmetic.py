"""Host definitions of PTX's arithmetic, and of the LLVM operations that CPU backends get subtly wrong."""

import re

from .snippets import Snippet, pair, resize

FLOATS = {"f16": "half", "bf16": "bfloat", "f32": "float", "f64": "double", "f": "float", "d": "double"}
BITS = {"half": "i16", "bfloat": "i16", "float": "i32", "double": "i64"}

# Arity and body for the float type {t}. An approximate instruction gives the rounded exact result.
INSTRUCTIONS = {
    "add": (2, "%r = fadd {t} %a, %b"),
    "sub": (2, "%r = fsub {t} %a, %b"),
    "mul": (2, "%r = fmul {t} %a, %b"),
    "div": (2, "%r = fdiv {t} %a, %b"),
    "fma": (3, "%r = call {t} @llvm.fma({t} %a, {t} %b, {t} %c)"),
    "rcp": (1, "%r = fdiv {t} 1.0, %a"),
    "fmin": (2, "%r = call {t} @exact.minnum.{suffix}({t} %a, {t} %b)"),
    "fmax": (2, "%r = call {t} @exact.maxnum.{suffix}({t} %a, {t} %b)"),
    "round": (1, "%r = call {t} @llvm.roundeven({t} %a)"),
    "saturate": (
        1,
        "%positive = fcmp ogt {t} %a, 0.0; %low = select i1 %positive, {t} %a, {t} 0.0; "
        "%over = fcmp ogt {t} %a, 1.0; %r = select i1 %over, {t} 1.0, {t} %low",
    ),
    # Multiplies by the reciprocal, which is flushed for divisors beyond 2^126.
    "div.approx": (
        2,
        "%inverse = fdiv {t} 1.0, %b; %flushed = call {t} @host.flush.{t}({t} %inverse); "
        "%huge = fcmp oeq {t} %flushed, 0.0; %product = fmul {t} %a, %flushed; %quotient = fdiv {t} %a, %b; "
        "%r = select i1 %huge, {t} %product, {t} %quotient",
    ),
    "rsqrt": (
        1,
        "%x = {widen} {t} %a to double; %root = call double @llvm.sqrt(double %x); "
        "%y = fdiv double 1.0, %root; %r = {narrow} double %y to {t}",
    ),
    **{
        name: (1, f"%r = call {{t}} @llvm.{name}({{t}} %a)")
        for name in ("sqrt", "floor", "ceil", "trunc", "fabs")
    },
    **{
        name: (
            1,
            f"%x = fpext {{t}} %a to double; %y = call double @llvm.{function}(double %x); "
            "%r = fptrunc double %y to {t}",
        )
        for name, function in {
            "ex2": "exp2",
            "lg2": "log2",
            "sin": "sin",
            "cos": "cos",
            "tanh": "tanh",
        }.items()
    },
}

ROUNDING_MODES = {"rz": 0, "rn": 1, "rp": 2, "rm": 3}  # as llvm.set.rounding numbers them
INTEGERS = {"i": ("s", "i32"), "ui": ("u", "i32"), "ll": ("s", "i64"), "ull": ("u", "i64")}


def _double_word(word: str, operands: int, body: str) -> Snippet:
    """Returns the low and high words of %w, which `body` computes from operands widened to %wa, %wb and on."""
    bits = int(word[1:])
    wide = f"i{2 * bits}"
    steps = [resize(f"%w{name}", f"%{name}", word, wide) for name in "abcd"[:operands]]
    steps += [body.format(w=wide), f"%upper = lshr {wide} %w, {bits}"]
    steps += [resize("%low", "%w", wide, word), resize("%high", "%upper", wide, word)]
    steps += [pair((word, "%low"), (word, "%high"))]
    return Snippet(f"{{ {word}, {word} }}", (word,) * operands, "; ".join(steps))


_MULTIPLY_ADD = "%product = mul {w} %wa, %wb; %w = add {w} %product, %wc"
_JOIN = "%xh = shl i128 %wb, 64; %x = or i128 %xh, %wa; %yh = shl i128 %wd, 64; %y = or i128 %yh, %wc; "

# libdevice's inline PTX of more than one instruction is named by its opcodes, moves aside.
FIXED = {
    "mad.madc": _double_word("i32", 3, _MULTIPLY_ADD),
    "mad.madc.madc.mad.madc.madc.mad.madc.addc": _double_word("i64", 3, _MULTIPLY_ADD),
    "mul.mul.mad.madc.mad.madc.madc.mad.addc": _double_word("i64", 2, "%w = mul {w} %wa, %wb"),
    "add.addc.addc.addc": _double_word("i64", 4, _JOIN + "%w = add {w} %x, %y"),
    "sub.subc.subc.subc": _double_word("i64", 4, _JOIN + "%w = sub {w} %x, %y"),
    "setp.selp": Snippet(
        "double", ("double",) * 4, "%p = fcmp ueq double %a, %b; %r = select i1 %p, double %c, double %d"
    ),
    "d2i.lo": Snippet("i32", ("double",), "%x = bitcast double %a to i64; %r = trunc i64 %x to i32"),
    "d2i.hi": Snippet(
        "i32", ("double",), "%x = bitcast double %a to i64; %y = lshr i64 %x, 32; %r = trunc i64 %y to i32"
    ),
    "lohi.i2d": Snippet(
        "double",
        ("i32", "i32"),
        "%low = zext i32 %a to i64; %high = zext i32 %b to i64; %x = shl i64 %high, 32; "
        "%y = or i64 %x, %low; %r = bitcast i64 %y to double",
    ),
}


def ptx_instruction(name: str) -> Snippet | None:
    """The definition of `llvm.nvvm.<name>`. A modifier wraps the instruction that lacks it."""
    if name in FIXED:
        return FIXED[name]
    stem, *modifiers = name.split(".")
    for modifier in ("ftz", *ROUNDING_MODES):
        if modifier in modifiers:
            plain = ".".join([stem, *(other for other in modifiers if other != modifier)])
            inner = ptx_instruction(plain)
            if inner is None or modifier == "rn":
                return inner
            return _flushing(plain, inner) if modifier == "ftz" else _directed(plain, inner, modifier)
    if not modifiers:
        return _conversion(stem)
    operation, _, suffix = name.rpartition(".")
    entry = INSTRUCTIONS.get(operation) or INSTRUCTIONS.get(operation.removesuffix(".approx"))
    type_ = FLOATS.get(suffix)
    if entry is None or type_ not in ("float", "double"):
        return None
    arity, body = entry
    widen, narrow = ("fpext", "fptrunc") if type_ == "float" else ("bitcast", "bitcast")
    body = body.format(t=type_, suffix=f"f{BITS[type_][1:]}", widen=widen, narrow=narrow)
    return Snippet(type_, (type_,) * arity, body)


def _flushing(name: str, inner: Snippet) -> Snippet:
    def flush(target: str, type_: str, value: str) -> str:
        if type_ in BITS:
            return f"{target} = call {type_} @host.flush.{type_}({type_} {value})"
        return resize(target, value, type_, type_)

    steps = [flush(f"%f{x}", type_, f"%{x}") for type_, x in zip(inner.operands, "abc")]
    steps += [
        f"%y = call {inner.result} @nvvm.{name}({inner.arguments('f')})",
        flush("%r", inner.result, "%y"),
    ]
    return inner._replace(body="; ".join(steps))


def _directed(name: str, inner: Snippet, mode: str) -> Snippet:
    """The call keeps the code generator from moving the arithmetic past a change of mode."""
    return inner._replace(
        body=f"call void @llvm.set.rounding(i32 {ROUNDING_MODES[mode]}); "
        f"%r = call {inner.result} @nvvm.{name}({inner.arguments()}); "
        f"call void @llvm.set.rounding(i32 {ROUNDING_MODES['rn']})"
    )


def _conversion(name: str) -> Snippet | None:
    """Such as f2i or ll2d, in the current rounding mode. PTX saturates, as llvm.fptosi.sat does."""
    source, _, goal = name.partition("2")
    if name == "d2f":
        return Snippet("float", ("double",), "%r = fptrunc double %a to float")
    if source in FLOATS and goal in INTEGERS:
        (sign, integer), t = INTEGERS[goal], FLOATS[source]
        body = f"%x = call {t} @llvm.rint({t} %a); %r = call {integer} @llvm.fpto{sign}i.sat({t} %x)"
        return Snippet(integer, (t,), body)
    if source in ("i", "ll") and goal in FLOATS:
        integer, t = INTEGERS[source][1], FLOATS[goal]
        return Snippet(t, (integer,), f"%r = sitofp {integer} %a to {t}")
    return None


# CPU backends round a 16-bit fma, and an integer on its way to bf16, twice. Their minimum and maximum differ
# from each other on zeros and signalling NaNs. fmuladd may be fused or not, and NVPTX fuses it.
EXTREMA = ("minimum", "maximum", "minnum", "maxnum")
REDUCTIONS = dict(zip(("fminimum", "fmaximum", "fmin", "fmax"), EXTREMA))
EXACT_INTRINSICS = ("fma", "fmuladd", *EXTREMA, *(f"vector.reduce.{name}" for name in REDUCTIONS))


def exact_operation(name: str) -> Snippet | None:
    """The definition of `llvm.<name>`, or of a conversion to bf16 such as `sitofp.v4i32`."""
    match = re.fullmatch(r"(vector\.reduce\.)?(\w+)\.(?:v(\d+))?(b?f16|f32|f64|i\d+)", name)
    if match is None:
        return None
    reduces, operation, lanes, element = match.groups()
    if reduces:
        return _reduction(f"{REDUCTIONS[operation]}.{element}", FLOATS[element], int(lanes))
    if operation in EXTREMA:
        scalar = _extremum(operation, FLOATS[element])
    elif element in FLOATS:
        scalar = _fma(FLOATS[element])
    else:
        scalar = _to_bfloat(operation, element)
    return _lanewise(f"{operation}.{element}", scalar, int(lanes)) if lanes else scalar


def _extremum(operation: str, t: str) -> Snippet:
    """Of two equal values only zeros differ, and then in the sign bit."""
    order, merge = ("olt", "or") if operation.startswith("min") else ("ogt", "and")
    decider = "%b" if operation.endswith("num") else "%a"  # whose being NaN makes %a the result
    i = BITS[t]
    return Snippet(
        t,
        (t, t),
        f"%x = bitcast {t} %a to {i}; %y = bitcast {t} %b to {i}; %wins = fcmp {order} {t} %a, %b; "
        f"%nan = fcmp uno {t} {decider}, {decider}; %first = or i1 %wins, %nan; "
        f"%chosen = select i1 %first, {i} %x, {i} %y; %tie = fcmp oeq {t} %a, %b; %both = {merge} {i} %x, %y; "
        f"%bits = select i1 %tie, {i} %both, {i} %chosen; %r = bitcast {i} %bits to {t}",
    )


def _fma(t: str) -> Snippet:
    if BITS[t] != "i16":
        return Snippet(t, (t,) * 3, INSTRUCTIONS["fma"][1].format(t=t))
    steps = [f"%w{x} = fpext {t} %{x} to double" for x in "abc"]
    steps += ["%y = call double @host.fma_to_odd(double %wa, double %wb, double %wc)"]
    return Snippet(t, (t,) * 3, "; ".join([*steps, f"%r = fptrunc double %y to {t}"]))


def _to_bfloat(operation: str, integer: str) -> Snippet:
    widen = resize("%x", "%a", integer, "i64", "sext" if operation == "sitofp" else "zext")
    body = f"{widen}; %y = call double @host.{operation}_to_odd(i64 %x); %r = fptrunc double %y to bfloat"
    return Snippet("bfloat", (integer,), body)


def _lanewise(name: str, scalar: Snippet, lanes: int) -> Snippet:
    result, *operands = (f"<{lanes} x {type_}>" for type_ in (scalar.result, *scalar.operands))
    steps: list[str] = []
    vector = "poison"
    for lane in range(lanes):
        steps += [
            f"%l{lane}{x} = extractelement {type_} %{x}, i32 {lane}" for type_, x in zip(operands, "abc")
        ]
        steps += [f"%y{lane} = call {scalar.result} @exact.{name}({scalar.arguments(f'l{lane}')})"]
        steps += [f"%v{lane} = insertelement {result} {vector}, {scalar.result} %y{lane}, i32 {lane}"]
        vector = f"%v{lane}"
    return Snippet(
        result, tuple(operands), "; ".join([*steps, f"%r = bitcast {result} {vector} to {result}"])
    )


def _reduction(name: str, t: str, lanes: int) -> Snippet:
    vector = f"<{lanes} x {t}>"
    steps = [f"%y0 = extractelement {vector} %a, i32 0"]
    for lane in range(1, lanes):
        steps += [f"%x{lane} = extractelement {vector} %a, i32 {lane}"]
        steps += [f"%y{lane} = call {t} @exact.{name}({t} %y{lane - 1}, {t} %x{lane})"]
    return Snippet(t, (vector,), "; ".join([*steps, f"%r = bitcast {t} %y{lanes - 1} to {t}"]))
