"""Takes the float operations that CPU backends get subtly wrong out of a kernel, into small scalar functions.

They round a 16-bit fma, and an integer on its way to bf16, twice. Their minimum and maximum vary on zeros and
signalling NaNs. Vectors and chains of 16-bit floats meet outright bugs, so a kernel carries those as i16.
"""

import re

from .snippets import BITS, Snippet, resize

EXTREMA = ("minimum", "maximum", "minnum", "maxnum")
FUSED = ("fma", "fmuladd")  # fmuladd leaves the choice to the target, and NVPTX fuses it

# The step of a vector reduction or an atomic update.
STEPS = {"fmin": "minnum", "fmax": "maxnum", "fminimum": "minimum", "fmaximum": "maximum"}
STEPS |= {step: step for step in ("fadd", "fsub", "fmul")}

SIGN_OPERATIONS = {
    "fneg": "%r = xor i16 %a, u0x8000",
    "fabs": "%r = and i16 %a, u0x7FFF",
    "copysign": "%rest = and i16 %a, u0x7FFF; %sign = and i16 %b, u0x8000; %r = or i16 %rest, %sign",
}

SHORT = re.compile(r"(?<=[ (<\[])(?:half|bfloat)\b")
TYPE = r"<\d+ x \w+>|\w+"
VALUE = r"<[^>]*>|splat \([^)]*\)|[^ ,\n]+"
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
        return "= " + self._lanewise(opcode, goal, [(source, value)], f" to {_element(goal)}")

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
        """A call that applies the operation to each lane. An operand that is no vector serves all lanes."""
        scalar = _scalar(operation, _element(result), tuple(_element(type_) for type_, _ in operands), tail)
        carrier, *types = map(_carrier, (result, *(type_ for type_, _ in operands)))
        lines: list[str] = []
        whole = "poison"
        for lane in range(_lanes(result) or 1):
            for type_, native, x in zip(types, scalar.operands, "abc"):
                if _lanes(type_):
                    lines.append(f"%{x}{lane} = extractelement {type_} %{x}, i32 {lane}")
                part = f"%{x}{lane}" if _lanes(type_) else f"%{x}"
                lines.append(f"%{x}{lane}.native = bitcast {_element(type_)} {part} to {native}")
            natives = [f"%{x}{lane}.native" for x in "abc"]
            lines.append(f"%y{lane} = {self._call(scalar, natives)}")
            lines.append(f"%z{lane} = bitcast {scalar.result} %y{lane} to {_element(carrier)}")
            if _lanes(result):
                lines.append(
                    f"%v{lane} = insertelement {carrier} {whole}, {_element(carrier)} %z{lane}, i32 {lane}"
                )
            whole = f"%v{lane}" if _lanes(result) else f"%z{lane}"
        lines.append(f"%r = bitcast {carrier} {whole} to {carrier}")
        return self._call(Snippet(carrier, tuple(types), "; ".join(lines)), [value for _, value in operands])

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


def _scalar(operation: str, result: str, operands: tuple[str, ...], tail: str) -> Snippet:
    """`tail` is the text that follows the operands."""
    name, t = operation.removeprefix("llvm."), operands[0]
    plain = Snippet(result, operands, "")
    if name in EXTREMA:
        return extremum(name, t)
    if name in SIGN_OPERATIONS:
        return Snippet("i16", ("i16",) * len(operands), SIGN_OPERATIONS[name])
    if name in FUSED and BITS[t] == "i16":
        widen = "; ".join(f"%w{x} = fpext {t} %{x} to double" for x in "abc")
        return _rounded(
            plain, f"{widen}; %y = call double @host.fma_to_odd(double %wa, double %wb, double %wc)"
        )
    if name in ("sitofp", "uitofp"):
        widen = resize("%x", "%a", t, "i64", "sext" if name == "sitofp" else "zext")
        return _rounded(plain, f"{widen}; %y = call double @host.{name}_to_odd(i64 %x)")
    if name == operation:
        return plain._replace(body=f"%r = {name} {t} {', '.join(['%a', '%b'][: len(operands)])}{tail}")
    callee = "fma" if name in FUSED else name
    return plain._replace(body=f"%r = call {result} @llvm.{callee}({plain.arguments()}{tail})")


def _rounded(signature: Snippet, body: str) -> Snippet:
    return signature._replace(body=f"{body}; %r = fptrunc double %y to {signature.result}")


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
