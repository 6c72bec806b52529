"""A user's file, made fit for mlir-opt without losing track of its lines."""

import re
from collections.abc import Callable

RunOpt = Callable[[list[str], str], str]  # flags and input to output; raises Unreadable with MLIR's message

SPLIT = "// -----"
STRING = r'"(?:\\.|[^"\\\n])*+"'


class Unreadable(ValueError):
    """Something is wrong with a user's file. The message says where, and what to do."""


def _parenthesized(depth: int) -> str:
    inner = f"|{_parenthesized(depth - 1)}" if depth else ""
    return rf'\((?:[^"()]++|{STRING}{inner})*+\)'


# A `loc(…)` after `=`, `,` or an opening bracket is a value, and stays.
_IGNORED = re.compile(
    rf"(?P<kept>{STRING}|[=,\[(<]\s*loc\()|//[^\n]*|(?<![\w.@%$#!^-])loc{_parenthesized(16)}",
)
_SPLIT_LINE = re.compile(rf"^[ \t]*{SPLIT}[ \t]*(?:\n|\Z)", re.MULTILINE)
_MEMBER = re.compile(r'\s*"?(?:gpu\.func|func\.func|memref\.global|llvm\.func|llvm\.mlir\.global)\b')
_ALIAS = re.compile(r"\s*[#!][\w.$]+\s*=")
_PLACE = re.compile(r'(?:within split at <stdin>:(\d+) offset |<stdin>)"?:(\d+)')

Line = tuple[int, str]


def without_locations(text: str) -> str:
    """Drops comments and trailing locations, and keeps every line break."""
    return _IGNORED.sub(lambda found: found["kept"] or "\n" * found[0].count("\n"), text)


class Source:
    """`text` has no locations of its own, so MLIR gives each op the place where it stands in the file."""

    def __init__(self, text: str, name: str) -> None:
        self.name = name
        lines: list[Line] = []
        start = 1
        for chunk in _SPLIT_LINE.split(re.sub("\r\n?", "\n", text)):
            own = list(enumerate(without_locations(chunk).split("\n"), start))
            start += len(own)
            lines += [*_in_gpu_module(own), (start - 1, SPLIT)]
        self.text = "\n".join([line for _, line in lines[:-1]]) + "\n"
        self._numbers = [number for number, _ in lines]

    def line(self, location: str) -> int:
        """The user's line for a location in MLIR's output, or 0 for an op that a pass made from nothing."""
        found = _PLACE.search(location)
        return self._line(found) if found else 0

    def relocated(self, message: str) -> str:
        return _PLACE.sub(lambda found: f"{self.name}:{self._line(found)}", message)

    def error(self, line: int, problem: str) -> Unreadable:
        return Unreadable(f"{self.name}:{line}: {problem}")

    def _line(self, found: re.Match[str]) -> int:
        line = int(found[1] or 1) + int(found[2]) - 1
        return self._numbers[min(max(line, 1), len(self._numbers)) - 1]


def _in_gpu_module(lines: list[Line]) -> list[Line]:
    """MLIR accepts a `gpu.func` only inside a `gpu.module`, and aliases only outside."""
    text = "\n".join([line for _, line in lines])
    first = next((index for index, (_, line) in enumerate(lines) if _MEMBER.match(line)), None)
    if first is None or "gpu.func" not in text or "gpu.module" in text:
        return lines
    aliases = [line for line in lines[first:] if _ALIAS.match(line[1])]
    members = [line for line in lines[first:] if not _ALIAS.match(line[1])]
    return [
        *lines[:first],
        *aliases,
        (lines[first][0], "gpu.module @kernels {"),
        *members,
        (lines[-1][0], "}"),
    ]
