"""Host definitions of PTX's arithmetic, as NVVM's intrinsics and libdevice's inline assembly name it."""

from .exact import extremum
from .snippets import BITS, Snippet, pair, resize

FLOATS = {"f": "float", "f32": "float", "d": "double", "f64": "double"}
TRANSCENDENTALS = {"ex2": "exp2", "lg2": "log2", "sin": "sin", "cos": "cos", "tanh": "tanh"}

# Arity and body for the float type {t}. An approximate instruction gives the rounded exact result.
INSTRUCTIONS = {
    "add": (2, "%r = fadd {t} %a, %b"),
    "sub": (2, "%r = fsub {t} %a, %b"),
    "mul": (2, "%r = fmul {t} %a, %b"),
    "div": (2, "%r = fdiv {t} %a, %b"),
    "fma": (3, "%r = call {t} @llvm.fma({t} %a, {t} %b, {t} %c)"),
    "rcp": (1, "%r = fdiv {t} 1.0, %a"),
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
        for name, function in TRANSCENDENTALS.items()
    },
}

ROUNDING_MODES = {"rz": 0, "rn": 1, "rp": 2, "rm": 3}  # as llvm.set.rounding numbers them
INTEGERS = {"i": ("s", "i32"), "ui": ("u", "i32"), "ll": ("s", "i64"), "ull": ("u", "i64")}


def _double_word(word: str, operands: int, body: str) -> Snippet:
    """Returns the low and high words of %w, which `body` computes from the widened operands %wa, %wb…."""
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
    **{f"f{end}.{x}": extremum(f"{end}num", FLOATS[x]) for end in ("min", "max") for x in "fd"},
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
    if entry is None or type_ is None:
        return None
    arity, body = entry
    widen, narrow = ("fpext", "fptrunc") if type_ == "float" else ("bitcast", "bitcast")
    body = body.format(t=type_, widen=widen, narrow=narrow)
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
