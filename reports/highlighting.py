"""MLIR as HTML, coloured a line at a time."""

from functools import lru_cache
from typing import ClassVar

from markupsafe import Markup
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexer import RegexLexer
from pygments.token import Comment, Keyword, Name, Number, String, Text

from .wording import visible

MOST_LINES = 400


class MlirLexer(RegexLexer):
    tokens: ClassVar = {  # pyright: ignore[reportIncompatibleVariableOverride]
        "root": [
            (r"//.*", Comment),
            (r'"(?:\\.|[^"\\\n])*"', String),
            (r"%[\w.$#]+", Name.Variable),
            (r"[@^#][\w.$]+", Name.Label),
            (r"[A-Za-z_]\w*(?:\.\w+)+|module\b", Keyword),
            (r"![\w.]+|(?:[\d?]+x)*(?:[su]?i\d+|b?f\d+|index|memref|vector)\b", Keyword.Type),
            (r"-?(?:0x[\dA-Fa-f]+|\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)|(?:true|false)\b", Number),
            (r"\w+|\s+|.", Text),
        ]
    }


_LEXER, _FORMATTER = MlirLexer(), HtmlFormatter(nowrap=True)


@lru_cache(maxsize=4096)  # lowered kernels share most of their lines
def _line(line: str) -> str:
    return highlight(line, _LEXER, _FORMATTER).rstrip("\n")


def highlighted(text: str, ops: list[str]) -> Markup:
    """An element for each line. Lines that hold one of `ops` are marked."""
    names = {op.partition(" ")[0] for op in ops}
    lines = visible(text).splitlines()
    if len(lines) > MOST_LINES:
        lines[MOST_LINES:] = [f"// {len(lines) - MOST_LINES:,} more lines in the finding's folder"]
    tags = ("mark" if names.intersection(line.split()) else "div" for line in lines)
    return Markup("".join(f"<{tag}>{_line(line)}</{tag}>" for tag, line in zip(tags, lines)))
