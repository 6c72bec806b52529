"""The interpreter's values. A scalar is its bits as an int, and a composite is a list."""

import struct
from typing import Any, NamedTuple

import numpy as np

from ..runtime import Refused
from .instructions import Rule

JUNK_BYTE = 0x5A  # as a float or an integer, far from any likely answer

_FORMATS = {16: "<e", 32: "<f", 64: "<d"}
_KINDS = {"u": "int", "s": "int", "n": "int", "f": "float", "b": "bool"}


class Type(NamedTuple):
    kind: str  # "bool", "int", "float", "vector", "array", "struct" or "pointer"
    width: int = 0  # of a scalar, in bits
    parts: tuple["Type", ...] = ()  # a struct's members, or the one type of the elements or the pointee
    length: int = 0
    stride: int = 0
    offsets: tuple[int, ...] = ()
    size: int = 0

    def part(self, index: int) -> tuple["Type", int]:
        """A member or element, and its offset in bytes."""
        if self.kind == "struct":
            return self.parts[index], self.offsets[index]
        return self.parts[0], index * self.stride

    @property
    def lane(self) -> "Type":
        return self.parts[0] if self.kind == "vector" else self


class Pointer(NamedTuple):
    memory: memoryview
    offset: int


def load(type: Type, pointer: Pointer) -> Any:
    memory, offset = pointer
    if not type.width:
        parts = map(type.part, range(type.length))
        return [load(part, Pointer(memory, offset + within)) for part, within in parts]
    if not 0 <= offset <= len(memory) - type.size:
        return junk(type)
    return int.from_bytes(memory[offset : offset + type.size], "little") & ((1 << type.width) - 1)


def store(type: Type, pointer: Pointer, value: Any) -> None:
    memory, offset = pointer
    if not type.width:
        for index, element in enumerate(value):
            part, within = type.part(index)
            store(part, Pointer(memory, offset + within), element)
    elif 0 <= offset <= len(memory) - type.size:
        memory[offset : offset + type.size] = value.to_bytes(type.size, "little")


def allocate(type: Type, fill: int = JUNK_BYTE) -> Pointer:
    return Pointer(memoryview(bytearray([fill]) * type.size), 0)


def junk(type: Type) -> Any:
    return load(type, allocate(type))


def signed(bits: int, width: int) -> int:
    return bits - (bits >> (width - 1) << width)


def lanewise(rule: Rule, result: Type, types: list[Type], operands: list[Any]) -> Any:
    lanes = [type.lane for type in types]
    if [type.kind for type in (*lanes, result.lane)] != [
        _KINDS[kind] for kind in rule.operands + rule.result
    ]:
        raise Refused("an instruction has operands of the wrong type")
    if result.kind != "vector":
        return _apply(rule, result, lanes, operands)
    columns = [value if isinstance(value, list) else [value] * result.length for value in operands]
    return [_apply(rule, result.lane, lanes, list(row)) for row in zip(*columns)]


def _apply(rule: Rule, result: Type, types: list[Type], operands: list[int]) -> int:
    if rule.operands[-1] == "n" and operands[-1] >= result.width:
        return junk(result)
    value = rule.function(*map(_decode, rule.operands, types, operands))
    if value is None:
        return junk(result)
    if rule.result == "f":
        return int.from_bytes(np.array(value, _FORMATS[result.width]).tobytes(), "little")
    bits = int(value) & ((1 << result.width) - 1)
    out_of_range = rule.operands == "f" and _decode(rule.result, result, bits) != value
    return junk(result) if out_of_range else bits


def _decode(kind: str, type: Type, bits: int) -> Any:
    if kind == "f":
        return np.float64(struct.unpack(_FORMATS[type.width], bits.to_bytes(type.size, "little"))[0])
    return signed(bits, type.width) if kind == "s" else bits
