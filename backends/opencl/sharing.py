"""Lets joined kernels share one copy of each built-in function.

PoCL would compile one for each use. With the widest vectors it still does, so those are joined sparingly.
"""

from ..joining import DONT_INLINE, Extract
from ..spirv import Instruction, Op, decode_string

# OpenCL.std's math functions, less those with an operand that is not of the result's type.
_UNIFORM = set(range(67)) - {30, 31, 33, 34, 36, 45, 46, 49, 52, 54, 58}


def share_built_ins(module: Extract) -> None:
    """Each use becomes a call of a function that holds nothing but the same instruction."""
    imports = (operands for op, operands in module.header if op == Op.ExtInstImport)
    sets = {operands[0] for operands in imports if decode_string(operands[1:])[0] == "OpenCL.std"}
    decorated = {one.operands[0] for one in module.decorations}
    shared: dict[tuple[int, ...], int] = {}
    for at, (op, operands) in enumerate(list(module.code)):
        if op == Op.ExtInst and operands[2] in sets and operands[3] in _UNIFORM:
            type, result, instruction_set, number, *arguments = operands
            if result not in decorated:
                key = (type, instruction_set, number, len(arguments))
                shared[key] = shared.get(key) or _define(module, *key)
                module.code[at] = Instruction(Op.FunctionCall, (type, result, shared[key], *arguments))


def _define(module: Extract, type: int, instruction_set: int, number: int, arity: int) -> int:
    signature = module.type(Op.TypeFunction, type, *[type] * arity)
    function = module.compute(Op.Function, type, DONT_INLINE, signature)
    parameters = [module.compute(Op.FunctionParameter, type) for _ in range(arity)]
    module.emit(Op.Label, module.new_id())
    module.emit(Op.ReturnValue, module.compute(Op.ExtInst, type, instruction_set, number, *parameters))
    module.emit(Op.FunctionEnd)
    return function
