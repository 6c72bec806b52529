"""The little that lowering must read of MLIR's printed form, which has one op to a line and even indents."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache

from .model import Conversion

SPLIT_MARKER = "// -----"

# MLIR before 22 counts lines from the start of a chunk, and says in the file name where that is.
POSITION = r'(?:within split at <stdin>:(\d+) offset |<stdin>)"?:(\d+):\d+'

# It starts at a line break, which the engine finds far sooner than a `^`.
_BEFORE_OP, _NAME = r'\n *+(?:%[^=\n]*+= )?+"?', r"([a-z_]\w*+\.[\w.]+)"
_OP = re.compile(_BEFORE_OP + _NAME)
SYMBOL = re.compile(r'@([\w.$-]+|"[^"\n]*")')
# The first form, a plain position, is by far the commonest and the quickest to match.
_LOCATION = re.compile(r' loc\((?:"[^"]*+"[:\d]++|(?:[^()\n]++|\((?:[^()\n]++|\([^()\n]*+\))*+\))*+)\)')
_NO_COMPUTATION = (
    r"llvm\.mlir\.(?:constant|poison|undef)|llvm\.(?:load|store|getelementptr)"
    r"|spirv\.(?:Constant|Undef)|arith\.constant|builtin\.unrealized_conversion_cast|\w+\.func"
)
_LOCATED_OP = re.compile(
    rf'{_BEFORE_OP}(?!(?:{_NO_COMPUTATION})\b){_NAME}(?: \w+)?(?: @([\w.$]+))?.* loc\([^"\n]*"{POSITION}'
)
_JUDGED_OP = re.compile(r" *%[^=]*= ((?:arith|math|index)\.\w+)(?:.* : (.*))?")
_FASTMATH = re.compile(r"fastmath<([\w, ]*)>")


@dataclass(frozen=True)
class Module:
    """A module op: its first line, and the text of each op directly inside it."""

    header: str
    members: tuple[str, ...]

    @cached_property
    def body(self) -> str:
        return "".join(self.members)

    def parts(self, names: Iterable[str]) -> dict[str, "Module"]:
        """For each symbol that is there, the members that it needs or that describe it."""
        reach = reachable([SYMBOL.findall(member) for member in self.members])
        return {
            name: Module(self.header, tuple(self.members[index] for index in sorted(indices)))
            for name in names
            if (indices := reach([name]))
        }


def reachable(mentions: list[list[str]]) -> Callable[[Iterable[str]], set[int]]:
    """Given the symbols in each member of a module, a function from symbols to the members that they need.

    A member is about the first symbol in it, whether it defines that or only describes it.
    """
    about: dict[str, list[int]] = defaultdict(list)
    for index, symbols in enumerate(mentions):
        if symbols:
            about[symbols[0]].append(index)

    def reach(names: Iterable[str]) -> set[int]:
        indices: set[int] = set()
        pending = list(names)
        seen = set(pending)
        for name in pending:
            for index in about.get(name, ()):
                indices.add(index)
                for symbol in mentions[index]:
                    if symbol not in seen:
                        seen.add(symbol)
                        pending.append(symbol)
        return indices

    return reach


def find_module(text: str, op: str) -> Module | None:
    """The last module of the kind `op`, such as "gpu.module"."""
    start = text.rfind(f" {op} ")
    if start < 0:
        return None
    indent = text[text.rfind("\n", 0, start) + 1 : start + 1]
    header_end = text.index("\n", start)
    body = text[header_end + 1 : text.find(f"\n{indent}}}", header_end) + 1]
    members = re.split(rf"\n(?={indent}  [^ }}^])", body.removesuffix("\n"))
    return Module(text[start + 1 : header_end], tuple(f"{member}\n" for member in members if member))


def extraction_command(op: str, header: str, with_header: bool) -> str:
    """Shell text that cuts the same module out of a file as `find_module`."""
    symbol = SYMBOL.search(header)
    name = f" {symbol[0]} " if symbol else " "
    first, last = ("print; ", "print; ") if with_header else ("", "")
    return (
        f'awk \'!end && index($0, " {op}{name}") {{ {first}match($0, /^ */); '
        f'end = substr($0, 1, RLENGTH) "}}"; next }} end && $0 == end {{ {last}exit }} end\''
    )


@lru_cache(maxsize=1024)  # each program's text is asked about several times
def op_names(text: str) -> frozenset[str]:
    return frozenset(_OP.findall(f"\n{text}"))


def ops_outside(dialects: Iterable[str], text: str) -> list[str]:
    return sorted({*re.findall(rf"{_BEFORE_OP}(?!(?:{'|'.join(dialects)})\.){_NAME}", f"\n{text}")})


def without_locations(text: str) -> str:
    return _LOCATION.sub("", text)


def line_of(offset: str | None, line: str) -> int:
    """The line of the whole input that a match of `POSITION` names, counted from 1."""
    return int(line) + int(offset or 1) - 1


def ops_by_line(located: str) -> dict[int, list[str]]:
    """The computing ops that came of each line of the input: their names, but for a call its callee."""
    became: dict[int, list[str]] = defaultdict(list)
    for op, symbol, offset, line in _LOCATED_OP.findall(f"\n{located}"):
        became[line_of(offset, line)].append(symbol if op == "llvm.call" and symbol else op)
    return became


def rejected_by_line(diagnostics: str) -> dict[int, list[str]]:
    """LLVM ops that one pass made of a line and a later one rejected, so that no output shows them."""
    rejections = re.findall(rf"{POSITION}: error: failed to legalize operation '(llvm\.[\w.]+)'", diagnostics)
    return {line_of(offset, line): [op] for offset, line, op in rejections}


def conversions(source: str, first_line: int, became: dict[int, list[str]]) -> list[Conversion]:
    found = []
    for number, line in enumerate(source.split("\n") if became else (), first_line):
        if number in became and (op := _JUDGED_OP.match(line)):
            computing = tuple(became[number])
            if computing != (op[1],) and not op[1].endswith(".constant"):
                flags = _FASTMATH.search(line)
                found.append(_conversion(op[1], op[2] or "index", flags[1] if flags else "", computing))
    return found


@lru_cache(maxsize=1024)
def _conversion(op: str, types: str, fastmath: str, became: tuple[str, ...]) -> Conversion:
    return Conversion(op, types, frozenset(re.findall(r"\w+", fastmath)) - {"none"}, became)


def split_passes(pipeline: str) -> list[str]:
    """One entry for each pass of a pipeline, each inside the nesting that it had."""
    pipeline = pipeline.strip()
    nested = re.compile(r"([\w.]+)\s*\((.*)\)", re.DOTALL)
    entries = _split_commas(pipeline)
    if len(entries) == 1 and (outer := nested.fullmatch(pipeline)) and outer[1] == "builtin.module":
        entries = _split_commas(outer[2])

    def flatten(entry: str) -> list[str]:
        if not (nest := nested.fullmatch(entry)):
            return [entry]
        return [f"{nest[1]}({leaf})" for inner in _split_commas(nest[2]) for leaf in flatten(inner)]

    return [leaf for entry in entries for leaf in flatten(entry)]


def _split_commas(text: str) -> list[str]:
    entries, depth, start = [], 0, 0
    for token in re.finditer(r"""'[^']*'|"[^"]*"|[(){},]""", text):
        depth += (token[0] in "({") - (token[0] in ")}")
        if token[0] == "," and depth == 0:
            entries.append(text[start : token.start()])
            start = token.end()
    return [entry.strip() for entry in (*entries, text[start:]) if entry.strip()]
