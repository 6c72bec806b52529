"""Which passes a toolchain has."""

import re
from functools import cache

from .toolchain import Toolchain
from .tools import hang_seconds, run_tool


@cache
def has_pass(toolchain: Toolchain, name: str) -> bool:
    """`name` may come with options and nesting, as in a pipeline."""
    command = [*toolchain.command("mlir-opt"), f"--pass-pipeline=builtin.module({name})"]
    ran = run_tool(command, b"", 60 + hang_seconds())
    return not re.search(r"does not refer to a registered pass|no such option", ran.stderr)
