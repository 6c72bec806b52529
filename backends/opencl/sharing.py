"""Keeps PoCL from compiling a math built-in again for each use.

It inlines all that leads to an argument passed in memory, at up to seconds and 250 MB for a use. Built-ins on
wide vectors have such arguments, and so has `pow` on any vector.
"""

from collections.abc import Iterator

from ..joining import DONT_INLINE, Extract, Library
from ..spirv import Instruction, Op, decode_string

# OpenCL.std's math functions, less those with an operand that is not of the result's type.
_UNIFORM = set(range(67)) - {30, 31, 33, 34, 36, 45, 46, 49, 52, 54, 58}
_POW = 48
_REGISTER_BITS = 256


def _standard_sets(header: list[Instruction]) -> set[int]:
    imports = (operands for op, operands in header if op == Op.ExtInstImport)
    return {operands[0] for operands in imports if decode_string(operands[1:])[0] == "OpenCL.std"}


def _uses(sets: set[int], code: list[Instruction]) -> list[int]:
    """The positions in `code` of the uniform built-ins."""
    return [
        at
        for at, (op, operands) in enumerate(code)
        if op == Op.ExtInst and operands[2] in sets and operands[3] in _UNIFORM
    ]


def split_costly_built_ins(library: Library) -> None:
    """Those that PoCL would inline are computed lane by lane."""
    sets = _standard_sets(library.header)
    for code in library.functions.values():
        for at in reversed(_uses(sets, code)):
            type, result, _, number, *_ = code[at].operands
            if library.globals[type].op == Op.TypeVector:
                _, element, lanes = library.globals[type].operands
                if number == _POW or lanes * library.globals[element].operands[1] > _REGISTER_BITS:
                    code[at : at + 1] = _by_lane(library, code[at], element, lanes)
                    library.decorations.pop(result, None)  # fast-math flags, which only give freedom


def _by_lane(library: Library, use: Instruction, element: int, lanes: int) -> Iterator[Instruction]:
    type, result, instruction_set, number, *vectors = use.operands
    results = [library.new_id() for _ in range(lanes)]
    for lane, part in enumerate(results):
        scalars = [library.new_id() for _ in vectors]
        for scalar, vector in zip(scalars, vectors):
            yield Instruction(Op.CompositeExtract, (element, scalar, vector, lane))
        yield Instruction(Op.ExtInst, (element, part, instruction_set, number, *scalars))
    yield Instruction(Op.CompositeConstruct, (type, result, *results))


def share_built_ins(module: Extract) -> None:
    """Each use becomes a call of a function that holds nothing but the same instruction."""
    decorated = {one.operands[0] for one in module.decorations}
    shared: dict[tuple[int, ...], int] = {}
    for at in _uses(_standard_sets(module.header), module.code):
        type, result, instruction_set, number, *arguments = module.code[at].operands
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
