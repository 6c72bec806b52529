"""SPIR-V binaries as lists of instructions, and back."""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

MAGIC = 0x07230203


class Malformed(Exception):
    """The bytes are not a SPIR-V module."""


class Op:
    """Opcodes. Loops over every instruction read them, which takes five times as long from an enum."""

    Undef = 1
    Name = 5
    MemberName = 6
    Extension = 10
    ExtInstImport = 11
    ExtInst = 12
    MemoryModel = 14
    EntryPoint = 15
    ExecutionMode = 16
    Capability = 17
    TypeVoid = 19
    TypeBool = 20
    TypeInt = 21
    TypeFloat = 22
    TypeVector = 23
    TypeArray = 28
    TypeRuntimeArray = 29
    TypeStruct = 30
    TypePointer = 32
    TypeFunction = 33
    TypeForwardPointer = 39
    ConstantTrue = 41
    ConstantFalse = 42
    Constant = 43
    ConstantComposite = 44
    ConstantNull = 46
    Function = 54
    FunctionParameter = 55
    FunctionEnd = 56
    FunctionCall = 57
    Variable = 59
    Load = 61
    Store = 62
    AccessChain = 65
    InBoundsAccessChain = 66
    PtrAccessChain = 67
    Decorate = 71
    MemberDecorate = 72
    VectorExtractDynamic = 77
    VectorInsertDynamic = 78
    VectorShuffle = 79
    CompositeConstruct = 80
    CompositeExtract = 81
    CompositeInsert = 82
    CopyObject = 83
    ConvertUToF = 112
    FConvert = 115
    Bitcast = 124
    FNegate = 127
    FAdd = 129
    FSub = 131
    FMul = 133
    UDiv = 134
    FDiv = 136
    UMod = 137
    FRem = 140
    FMod = 141
    VectorTimesScalar = 142
    Dot = 148
    Any = 154
    All = 155
    Select = 169
    INotEqual = 171
    ControlBarrier = 224
    Phi = 245
    LoopMerge = 246
    SelectionMerge = 247
    Label = 248
    Branch = 249
    BranchConditional = 250
    Switch = 251
    Return = 253
    ReturnValue = 254
    ExecutionModeId = 331
    TypeCooperativeMatrixKHR = 4456


class StorageClass(IntEnum):
    UniformConstant = 0
    Input = 1
    Uniform = 2
    Output = 3
    Workgroup = 4
    CrossWorkgroup = 5
    Private = 6
    Function = 7
    Generic = 8
    PushConstant = 9
    StorageBuffer = 12


class Decoration(IntEnum):
    Block = 2
    ArrayStride = 6
    BuiltIn = 11
    Binding = 33
    DescriptorSet = 34
    Offset = 35
    LinkageAttributes = 41
    NoContraction = 42


class BuiltIn(IntEnum):
    NumWorkgroups = 24
    WorkgroupSize = 25
    WorkgroupId = 26
    LocalInvocationId = 27
    GlobalInvocationId = 28
    LocalInvocationIndex = 29


class ExecutionMode(IntEnum):
    LocalSize = 17
    SubgroupSize = 35
    SignedZeroInfNanPreserve = 4461


class Instruction(NamedTuple):
    op: int
    operands: tuple[int, ...]  # every word after the first, result type and result id included


@dataclass
class Module:
    version: int  # as in the header: 0x00010400 is 1.4
    bound: int  # every id is below it
    instructions: list[Instruction]

    def all(self, op: int) -> Iterator[tuple[int, ...]]:
        """The operands of each `op`."""
        return (operands for code, operands in self.instructions if code == op)

    def entry_points(self) -> dict[str, int]:
        """The function id of each entry point, by name."""
        return {decode_string(operands[2:])[0]: operands[1] for operands in self.all(Op.EntryPoint)}

    def new_id(self) -> int:
        self.bound += 1
        return self.bound - 1


def parse(code: bytes) -> Module:
    words = struct.unpack_from(f"<{len(code) // 4}I", code)
    if len(code) % 4 or len(words) < 5 or words[0] != MAGIC:
        raise Malformed("no SPIR-V header")
    instructions = []
    at, end = 5, len(words)
    make = tuple.__new__  # half the time of the class's own constructor
    while at < end:
        first = words[at]
        after = at + (first >> 16)
        if not at < after <= end:
            raise Malformed("an instruction has an impossible length")
        instructions.append(make(Instruction, (first & 0xFFFF, words[at + 1 : after])))
        at = after
    return Module(words[1], words[3], instructions)


def assemble(module: Module) -> bytes:
    words = [MAGIC, module.version, 0, module.bound, 0]
    for op, operands in module.instructions:
        words.append((len(operands) + 1) << 16 | op)
        words += operands
    return struct.pack(f"<{len(words)}I", *words)


def encode_string(text: str) -> tuple[int, ...]:
    data = text.encode()
    count = len(data) // 4 + 1
    return struct.unpack(f"<{count}I", data.ljust(4 * count, b"\0"))


def decode_string(words: Iterable[int]) -> tuple[str, int]:
    """The string that `words` start with, and how many words it takes."""
    data = b""
    for word in words:
        data += word.to_bytes(4, "little")
        if word < 1 << 24:
            break
    return data.partition(b"\0")[0].decode(errors="replace"), len(data) // 4
