"""Makes OpenCL kernels into functions that a joined kernel can call cheaply.

PoCL inlines whatever reads a built-in, and its time grows with the square of the function that results.
It also pays for each parameter, and most are fields of memref descriptors that nothing reads.
"""

from ..joining import DONT_INLINE, Extract, Library
from ..spirv import Instruction, Op, StorageClass
from .members import STORAGE, Member, aligned, size_of


class Subroutines:
    """Each takes its part of the arena, local memory, and a copy of each built-in of `ids`."""

    def __init__(self, module: Extract, library: Library, ids: list[int]) -> None:
        self.module, self.library, self.ids = module, library, ids
        self.byte = module.type(Op.TypeInt, 8, 0)
        self.bases = {kind: module.type(Op.TypePointer, space, self.byte) for kind, space in STORAGE.items()}
        self.id_types = [
            module.type(Op.TypePointer, StorageClass.Function, library.pointee(id)) for id in ids
        ]
        self.replaced: set[int] = set()  # the kernels' own parameters

    def define(self, member: Member) -> None:
        module, kernel = self.module, member.kernel
        (_, (void, function, control, _)), *rest = self.library.functions[kernel.function]
        parameters = [one.operands[1] for one in self.library.parameters(kernel)]
        body = rest[len(parameters) :]
        self.replaced.update(parameters)
        types = (*self.bases.values(), *self.id_types)
        signature = module.type(Op.TypeFunction, void, *types)
        module.emit(Op.Function, void, function, control if kernel.cooperative else DONT_INLINE, signature)
        arena, local, *copies = [module.compute(Op.FunctionParameter, type) for type in types]
        # A function's variables must come first.
        opening = next(at for at, one in enumerate(body) if one.op not in (Op.Label, Op.Variable))
        module.code += body[:opening]
        # A literal that happens to equal a parameter's id keeps it, which does no harm.
        unused, local_used = set(parameters).difference(*[one.operands for one in body]), 0
        for (kind, value, type), parameter in zip(member.arguments, parameters):
            if parameter in unused:
                continue
            match kind:
                case "pointer":
                    self.point(kind, arena, value - member.start, type, parameter)
                case "scalar":
                    module.emit(Op.CopyObject, type, parameter, self.load(arena, value - member.start, type))
                case "index":
                    number = module.constant(type, 8 * size_of(self.library, type), value)
                    module.emit(Op.CopyObject, type, parameter, number)
                case "local":
                    self.point(kind, local, local_used, type, parameter)
                    local_used += aligned(value)
        self.emit_with_ids(body[opening:], dict(zip(self.ids, copies)))

    def emit_with_ids(self, body: list[Instruction], copies: dict[int, int]) -> None:
        """Reads the copies of the built-ins, a lane at a time: LLVM's quick selector takes no 3 lanes."""
        module = self.module
        sources: dict[int, int] = {}
        for one in body:
            op, operands = one
            if op == Op.Load and operands[2] in copies:
                sources[operands[1]] = copies[operands[2]]
                module.emit(op, *operands[:2], copies[operands[2]])
            elif op == Op.CompositeExtract and operands[2] in sources:
                type, result, vector, lane = operands
                pointer = module.type(Op.TypePointer, StorageClass.Function, type)
                address = module.compute(
                    Op.InBoundsAccessChain, pointer, sources[vector], module.integer(lane)
                )
                module.emit(Op.Load, type, result, address)
            else:
                module.code.append(one)

    def offset(self, kind: str, base: int, distance: int) -> int:
        return self.module.compute(
            Op.PtrAccessChain, self.bases[kind], base, self.module.integer(distance, 64)
        )

    def point(self, kind: str, base: int, offset: int, type: int, result: int) -> int:
        cast = Op.CopyObject if type == self.bases[kind] else Op.Bitcast
        self.module.emit(cast, type, result, self.offset(kind, base, offset))
        return result

    def load(self, arena: int, offset: int, type: int) -> int:
        module = self.module
        if self.library.globals.get(type) == (Op.TypeBool, (type,)):
            return module.compute(
                Op.INotEqual, type, self.load(arena, offset, self.byte), module.integer(0, 8)
            )
        pointer = module.type(Op.TypePointer, StorageClass.CrossWorkgroup, type)
        return module.compute(Op.Load, type, self.point("pointer", arena, offset, pointer, module.new_id()))
