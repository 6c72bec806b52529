"""Takes the float operations that CPU backends get subtly wrong out of a kernel, into small scalar functions.

Their minimum and maximum vary on zeros and signalling NaNs. With 16-bit floats they round twice, miscompile
and crash, so the host never sees those types: a kernel carries them as i16 and computes in double.
"""

import re

from .snippets import BITS, Snippet, resize

EXTREMA = ("minimum", "maximum", "minnum", "maxnum")
SHORTS = ("half", "bfloat")
FUSED = ("fma", "fmuladd")  # fmuladd leaves the choice to the target, and NVPTX fuses it

# The step of a vector reduction or an atomic update.
STEPS = {"fmin": "minnum", "fmax": "maxnum", "fminimum": "minimum", "fmaximum": "maximum"}
STEPS |= {step: step for step in ("fadd", "fsub", "fmul")}

SIGN_OPERATIONS = {
    "fneg": "%r = xor i16 %a, u0x8000",
    "fabs": "%r = and i16 %a, u0x7FFF",
    "copysign": "%rest = and i16 %a, u0x7FFF; %sign = and i16 %b, u0x8000; %r = or i16 %rest, %sign",
}

# What takes a type's smallest normal number to that of double.
CLASS_SCALES = {"half": 2.0**-1008, "bfloat": 2.0**-896}

# Each word stands before its look-behind, since the engine finds a literal far sooner.
SHORT = re.compile(r"half(?<=[ (<\[]half)\b|bfloat(?<=[ (<\[]bfloat)\b")
TYPE = r"<\d+ x \w+>|\w+"
# A splat, or what LLVM leaves unfolded, such as a bitcast of a half to a bfloat.
EXPRESSION = r"\w+ \((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
VALUE = rf"<[^>]*>|{EXPRESSION}|[^ ,\n]+"
CAST = re.compile(rf"= (fpext|fptrunc|[su]itofp|fpto[su]i) (?:nneg )?({TYPE}) ({VALUE}) to ({TYPE})")
ARITHMETIC = re.compile(rf"= (f(?:add|sub|mul|div|rem|neg|cmp \w+)) ({TYPE}) ({VALUE})(?:, ({VALUE}))?")
INTRINSIC = re.compile(rf"= call ({TYPE}) @llvm\.(?!masked|nvvm)([\w.]+?)\.(?:v\d+)?b?f\d\d[\w.]*\((.*)\)")
ATOMIC = re.compile(rf"= atomicrmw (f\w+) ptr (.*?), ({TYPE}) ({VALUE}).*")

Operand = tuple[str, str]  # a type and a value


def outline_floats(text: str) -> str:
    """The same IR with the new functions added. It must be free of fast-math flags."""
    outliner = _Outliner()
    text = CAST.sub(outliner.cast, text)
    text = ARITHMETIC.sub(outliner.arithmetic, text)
    text = INTRINSIC.sub(outliner.intrinsic, text)
    text = ATOMIC.sub(outliner.atomic, text)
    text = re.sub(r"0x[HR](?=[0-9A-F]{4}\b)", "u0x", SHORT.sub("i16", text))
    return "\n".join([text, *(snippet.define(name) for snippet, name in outliner.names.items())])


class _Outliner:
    """Each public method gives the replacement for one match."""

    def __init__(self) -> None:
        self.names: dict[Snippet, str] = {}

    def cast(self, match: re.Match[str]) -> str:
        opcode, source, value, goal = match.groups()
        if not SHORT.search(match[0]):
            return match[0]
        return "= " + self._lanewise(opcode, goal, [(source, value)])

    def arithmetic(self, match: re.Match[str]) -> str:
        opcode, type_, *values = match.groups()
        if not SHORT.search(match[0]):
            return match[0]
        result = type_.replace(_element(type_), "i1") if opcode.startswith("fcmp") else type_
        return "= " + self._lanewise(opcode, result, [(type_, value) for value in values if value])

    def intrinsic(self, match: re.Match[str]) -> str:
        result, name, arguments = match.groups()
        step = STEPS.get(name.removeprefix("vector.reduce."))
        if not (SHORT.search(match[0]) or name in FUSED or (step or name) in EXTREMA):
            return match[0]
        # A mask of classes or a rounding mode must stay a constant.
        variables = re.sub(r"(, i32 \d+|, metadata .*)$", "", arguments)
        operands = re.findall(f"({TYPE}) ({VALUE})", variables)
        if step:
            return "= " + self._reduction(step, result, operands)
        return "= " + self._lanewise(f"llvm.{name}", result, operands, arguments.removeprefix(variables))

    def atomic(self, match: re.Match[str]) -> str:
        """Only one work-item runs at a time."""
        step, pointer, type_, value = match.groups()
        update = self._lanewise(STEPS[step], type_, [(type_, "%r"), (type_, "%b")])
        t = _carrier(type_)
        body = f"%r = load {t}, ptr %a, align 1; %new = {update}; store {t} %new, ptr %a, align 1"
        return "= " + self._call(Snippet(t, ("ptr", t), body), [pointer, value])

    def _reduction(self, step: str, t: str, operands: list[Operand]) -> str:
        """The operands are a vector, after a start value if the step is a sum or a product."""
        types = tuple(_carrier(type_) for type_, _ in operands)
        *start, vector = ["%a", "%b"][: len(operands)]
        lanes = range(_lanes(types[-1]))
        lines = [f"%x{lane} = extractelement {types[-1]} {vector}, i32 {lane}" for lane in lanes]
        total, *terms = [*start, *(f"%x{lane}" for lane in lanes)]
        for term in terms:
            lines.append(f"{term}.total = {self._lanewise(step, t, [(t, total), (t, term)])}")
            total = f"{term}.total"
        lines.append(f"%r = bitcast {_carrier(t)} {total} to {_carrier(t)}")
        return self._call(Snippet(_carrier(t), types, "; ".join(lines)), [value for _, value in operands])

    def _lanewise(self, operation: str, result: str, operands: list[Operand], tail: str = "") -> str:
        """A call that applies the operation to each lane. Last operands may be scalars, for all lanes."""
        elements = tuple(_element(type_) for type_, _ in operands)
        scalar = self._scalar(operation, _element(result), elements, tail)
        values = [value for _, value in operands]
        if not _lanes(result):
            return self._call(scalar, values)
        vector, *types = map(_carrier, (result, *(type_ for type_, _ in operands)))
        lines: list[str] = []
        whole = "poison"
        for lane in range(_lanes(result)):
            parts = {f"%{x}": f"%{x}{lane}" for type_, x in zip(types, "abc") if _lanes(type_)}
            for type_, (x, part) in zip(types, parts.items()):
                lines.append(f"{part} = extractelement {type_} {x}, i32 {lane}")
            lines.append(f"%y{lane} = {self._call(scalar, [parts.get(x, x) for x in ('%a', '%b', '%c')])}")
            lines.append(f"%v{lane} = insertelement {vector} {whole}, {scalar.result} %y{lane}, i32 {lane}")
            whole = f"%v{lane}"
        lines.append(f"%r = bitcast {vector} {whole} to {vector}")
        return self._call(Snippet(vector, tuple(types), "; ".join(lines)), values)

    def _scalar(self, operation: str, result: str, operands: tuple[str, ...], tail: str) -> Snippet:
        """`tail` is the text that follows an intrinsic's operands."""
        carriers = tuple(map(_carrier, operands))
        if body := SIGN_OPERATIONS.get(operation.removeprefix("llvm.")):
            return Snippet("i16", carriers, body)
        lines = [
            f"%w{x} = call double @host.from.{t}(i16 %{x})"
            if t in SHORTS
            else f"%w{x} = bitcast {t} %{x} to {t}"
            for t, x in zip(operands, "abc")
        ]
        call = self._call(_in_double(operation, result, operands, tail), ["%wa", "%wb", "%wc"])
        if result in SHORTS:
            lines += [f"%y = {call}", f"%r = call i16 @host.to.{result}(double %y)"]
        else:
            lines += [f"%r = {call}"]
        return Snippet(_carrier(result), carriers, "; ".join(lines))

    def _call(self, snippet: Snippet, values: list[str]) -> str:
        name = self.names.setdefault(snippet, f"exact.{len(self.names)}")
        arguments = ", ".join(f"{type_} {value}" for type_, value in zip(snippet.operands, values))
        return f"call {snippet.result} @{name}({arguments})"


def _element(type_: str) -> str:
    return type_.rpartition(" ")[2].removesuffix(">")


def _lanes(type_: str) -> int:
    return int(type_[1:].partition(" ")[0]) if type_.startswith("<") else 0


def _carrier(type_: str) -> str:
    return type_.replace("half", "i16").replace("bfloat", "i16")


def _in_double(operation: str, result: str, operands: tuple[str, ...], tail: str) -> Snippet:
    """The operation with double for each 16-bit type, such that rounding its result is like rounding once."""
    name, given = operation.removeprefix("llvm."), operands[0]
    r, *types = ("double" if type_ in SHORTS else type_ for type_ in (result, *operands))
    t, signature = types[0], Snippet(r, tuple(types), "")
    if name in EXTREMA:
        return extremum(name, t)
    if name in FUSED:
        body = (
            f"%r = call {t} @{'host.fma_to_odd' if given in SHORTS else 'llvm.fma'}({signature.arguments()})"
        )
    elif name in ("sitofp", "uitofp"):
        widen = resize("%x", "%a", t, "i64", "sext" if name == "sitofp" else "zext")
        body = f"{widen}; %r = call double @host.{name}_to_odd(i64 %x)"
    elif name in ("fptosi", "fptoui"):
        body = f"%r = {name} {t} %a to {r}"
    elif name.endswith(("fpext", "fptrunc")):  # a constrained one only assumes its rounding mode
        body = f"%r = {'bitcast' if t == r else 'fpext' if t == 'float' else 'fptrunc'} {t} %a to {r}"
    elif name == "is.fpclass":
        body = f"%x = fmul double %a, {CLASS_SCALES[given]}; %r = call i1 @{operation}(double %x{tail})"
    elif name == operation:
        body = f"%r = {name} {t} %a, %b"
    else:
        body = f"%r = call {r} @{operation}({signature.arguments()}{tail})"
    return signature._replace(body=body)


def extremum(operation: str, t: str) -> Snippet:
    """Of two equal values only zeros differ, and then in the sign bit."""
    order, merge = ("olt", "or") if operation.startswith("min") else ("ogt", "and")
    decider = "%b" if operation.endswith("num") else "%a"  # whose being NaN makes %a the result
    i = BITS[t]
    return Snippet(
        t,
        (t, t),
        f"%x = bitcast {t} %a to {i}; %y = bitcast {t} %b to {i}; %wins = fcmp {order} {t} %a, %b; "
        f"%nan = fcmp uno {t} {decider}, {decider}; %first = or i1 %wins, %nan; "
        f"%chosen = select i1 %first, {i} %x, {i} %y; %tie = fcmp oeq {t} %a, %b; "
        f"%both = {merge} {i} %x, %y; %bits = select i1 %tie, {i} %both, {i} %chosen; "
        f"%r = bitcast {i} %bits to {t}",
    )
