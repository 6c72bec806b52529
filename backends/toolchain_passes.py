"""Which passes a toolchain has."""

import re
from collections.abc import Sequence
from functools import cache

from .toolchain import Toolchain
from .tools import hang_seconds, run_tool


@cache
def has_pass(toolchain: Toolchain, name: str) -> bool:
    """`name` may come with options and nesting, as in a pipeline."""
    command = [*toolchain.command("mlir-opt"), f"--pass-pipeline=builtin.module({name})"]
    ran = run_tool(command, b"", 60 + hang_seconds())
    return not re.search(r"does not refer to a registered pass|no such option", ran.stderr)


def known_passes(toolchain: Toolchain, passes: Sequence[str]) -> list[str]:
    """Those that the toolchain has. Each question costs a process, so it is put for many at once."""
    if not passes or has_pass(toolchain, ",".join(passes)):
        return list(passes)
    half = len(passes) // 2
    return known_passes(toolchain, passes[:half]) + known_passes(toolchain, passes[half:]) if half else []
