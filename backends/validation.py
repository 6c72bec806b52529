"""Checks a SPIR-V binary with spirv-val."""

import re
from collections.abc import Sequence

from . import spirv
from .failures import NO_SUBGROUP_CAPABILITY, NO_WRAP_EXTENSION, validation_failure
from .model import Binary
from .spirv import Instruction, Op
from .stages import Built, Item, Lowering

_GROUP_NON_UNIFORM = 61
# spirv-val stops at its first objection. Past these it is helped on, with a copy that has what was missing.
_DECLARATIONS = {
    NO_WRAP_EXTENSION: Instruction(Op.Extension, spirv.encode_string("SPV_KHR_no_integer_wrap_decoration")),
    NO_SUBGROUP_CAPABILITY: Instruction(Op.Capability, (_GROUP_NON_UNIFORM,)),
}
_MADE_OF_CONSTANTS = (Op.ConstantComposite, 51, 52)  # and OpSpecConstantComposite, OpSpecConstantOp
_SUBGROUPS_VERSION = 0x00010300


def validated(lowering: Lowering, items: Sequence[Item], binary: Binary, environment: str) -> Built:
    """The binary with its gravest failure that is not tolerated."""
    arguments = ["--target-env", environment, "-"]
    if lowering.trace:
        command = lowering.shell_command("spirv-val", arguments)
        lowering.record(items[0], "spirv-val", command, "validation.txt", "")
    built, code, missing = Built(binary), binary.code, dict(_DECLARATIONS)
    while not (ran := lowering.run("spirv-val", arguments, code, items)).ok:
        failure = validation_failure(ran)
        if not (failure.harmless and (built.failure or failure.symptom in lowering.tolerated)):
            position = re.search(r"error: line (\d+)", ran.stderr)
            suspect = _function_at(code, int(position[1])) if position and len(items) > 1 else None
            built = Built(binary, failure, suspect)
        if failure.symptom not in missing:
            break
        code = _declaring(code, missing.pop(failure.symptom))
    return built


def _declaring(code: bytes, declaration: Instruction) -> bytes:
    module = spirv.parse(code)
    module.instructions.insert(len(list(module.all(Op.Capability))), declaration)
    module.version = max(module.version, _SUBGROUPS_VERSION)
    return spirv.assemble(module)


def _function_at(code: bytes, position: int) -> str | None:
    """spirv-val's "line" counts instructions."""
    try:
        module = spirv.parse(code)
    except spirv.Malformed:
        return None
    if all(op != Op.Function for op, _ in module.instructions[:position]):
        position = _first_user(module.instructions, position) or position
    functions = [operands[1] for op, operands in module.instructions[:position] if op == Op.Function]
    names = (operands[1:] for operands in module.all(Op.Name) if [operands[0]] == functions[-1:])
    return next((spirv.decode_string(name)[0] for name in names), None)


def _first_user(instructions: list[Instruction], position: int) -> int | None:
    """Where a function seems to use the constant at `position`, or one that is made of it."""
    constants, in_function = set(instructions[position - 1].operands[1:2]), False
    for at, (op, operands) in enumerate(instructions[position:], position + 1):
        in_function |= op == Op.Function
        if in_function and constants.intersection(operands):
            return at
        if op in _MADE_OF_CONSTANTS and constants.intersection(operands[2:]):
            constants.add(operands[1])
    return None
