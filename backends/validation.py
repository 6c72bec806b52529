"""Checks a SPIR-V binary with spirv-val."""

import re
from collections.abc import Sequence

from . import spirv
from .failures import validation_failure
from .model import Binary
from .stages import Built, Item, Lowering


def validated(lowering: Lowering, items: Sequence[Item], binary: Binary, environment: str) -> Built:
    arguments = ["--target-env", environment, "-"]
    ran = lowering.run("spirv-val", arguments, binary.code, items)
    if lowering.trace:
        command = lowering.shell_command("spirv-val", arguments)
        lowering.record(items[0], "spirv-val", command, "validation.txt", "")
    if ran.ok:
        return Built(binary)
    position = re.search(r"error: line (\d+)", ran.stderr)
    suspect = _function_at(binary.code, int(position[1])) if position and len(items) > 1 else None
    return Built(binary, validation_failure(ran), suspect)


def _function_at(code: bytes, position: int) -> str | None:
    """spirv-val's "line" counts instructions."""
    try:
        module = spirv.parse(code)
    except spirv.Malformed:
        return None
    functions = [operands[1] for op, operands in module.instructions[:position] if op == spirv.Op.Function]
    names = (operands[1:] for operands in module.all(spirv.Op.Name) if [operands[0]] == functions[-1:])
    return next((spirv.decode_string(name)[0] for name in names), None)
