"""Small LLVM functions, written as one line of text each."""

from typing import NamedTuple

BITS = {"float": "i32", "double": "i64"}


class Snippet(NamedTuple):
    """The operands are %a, %b, %c and so on; `; ` separates instructions, and %r is returned."""

    result: str
    operands: tuple[str, ...]
    body: str

    def arguments(self, prefix: str = "") -> str:
        return ", ".join(f"{type_} %{prefix}{name}" for type_, name in zip(self.operands, "abcdefgh"))

    def define(self, name: str) -> str:
        end = "ret void" if self.result == "void" else f"ret {self.result} %r"
        instructions = "\n  ".join([*self.body.split("; "), end])
        return f"define internal {self.result} @{name}({self.arguments()}) {{\n  {instructions}\n}}"


def pair(first: tuple[str, str], second: tuple[str, str]) -> str:
    """Instructions that put two (type, value) in the struct %r."""
    struct = f"{{ {first[0]}, {second[0]} }}"
    return (
        f"%part = insertvalue {struct} poison, {' '.join(first)}, 0; "
        f"%r = insertvalue {struct} %part, {' '.join(second)}, 1"
    )


def resize(target: str, value: str, source: str, goal: str, extend: str = "zext") -> str:
    """An instruction that converts between two integer types, which may be the same."""
    growth = int(goal[1:]) - int(source[1:])
    opcode = extend if growth > 0 else "trunc" if growth < 0 else "bitcast"
    return f"{target} = {opcode} {source} {value} to {goal}"
