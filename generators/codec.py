"""A kernel as plain data for JSON, and back. It needs no toolchain.

A type is its place in the table `types`, and a value its place in the order of definition. A block is
[argument types, ops], and an op [name, operands, result types, attrs, regions, line].
"""

import json
import zlib
from typing import Any

from .ir import Block, Kernel, Op, Value
from .types import AnyType, Matrix, MemRef, Opaque, Type

FORMAT = 1
KINDS = {"type": Type, "memref": MemRef, "matrix": Matrix, "opaque": Opaque}
TAGS = {kind: tag for tag, kind in KINDS.items()}


def encode_kernel(kernel: Kernel) -> dict[str, Any]:
    types: dict[AnyType, int] = {}
    numbers: dict[Value, int] = {}

    def define(values: list[Value]) -> list[int]:
        for value in values:
            numbers[value] = len(numbers)
        return [types.setdefault(value.any_type, len(types)) for value in values]

    def op(op: Op) -> list[Any]:
        operands = [numbers[value] for value in op.operands]
        attrs = {key: _listed(value) for key, value in op.attrs.items()}
        return [
            op.name,
            operands,
            define(op.results),
            attrs,
            [block(region) for region in op.regions],
            op.line,
        ]

    def block(block: Block) -> list[Any]:
        return [define(block.args), [op(inner) for inner in block.ops]]

    content = {
        "name": kernel.name,
        "grid": list(kernel.grid),
        "block": list(kernel.block),
        "target_env": kernel.target_env,
        "preamble": kernel.preamble,
        "workgroup": define(kernel.workgroup),
        "private": define(kernel.private),
        "body": block(kernel.body),
        "functions": [[name, block(body)] for name, body in kernel.functions.items()],
        "types": [[TAGS[type(type_)], *_listed(type_)] for type_ in types],
    }
    return {"format": FORMAT, "checksum": _checksum(content), "kernel": content}


def decode_kernel(data: Any) -> Kernel:
    """Raises ValueError unless `data` is what encode_kernel made."""
    try:
        if data["format"] != FORMAT:
            raise ValueError(
                f"the stored kernel has format {data['format']!r}, and this gpudiff reads {FORMAT}"
            )
        if data["checksum"] != _checksum(data["kernel"]):
            raise ValueError("the stored kernel is damaged: its checksum does not match")
        return _kernel(data["kernel"])
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"the stored kernel is damaged: {error!r}") from error


def _kernel(content: dict[str, Any]) -> Kernel:
    types = [_type(*_tupled(entry)) for entry in content["types"]]
    values: list[Value] = []

    def define(numbers: list[int]) -> list[Value]:
        defined = [Value(types[number]) for number in numbers]
        values.extend(defined)
        return defined

    def op(name: str, uses: list[int], results: list[int], attrs: Any, regions: Any, line: int) -> Op:
        operands = [values[number] for number in uses]
        attrs = {key: _tupled(value) for key, value in attrs.items()}
        return Op(name, operands, define(results), attrs, [block(*region) for region in regions], line)

    def block(args: list[int], ops: list[Any]) -> Block:
        return Block(define(args), [op(*fields) for fields in ops])

    return Kernel(
        workgroup=define(content["workgroup"]),
        private=define(content["private"]),
        body=block(*content["body"]),
        functions={name: block(*body) for name, body in content["functions"]},
        **{key: _tupled(content[key]) for key in ("name", "grid", "block", "target_env", "preamble")},
    )


def _type(tag: str, *fields: Any) -> AnyType:
    return MemRef(Type(*fields[0]), *fields[1:]) if tag == "memref" else KINDS[tag](*fields)


def _listed(value: Any) -> Any:
    return [_listed(item) for item in value] if isinstance(value, tuple) else value


def _tupled(value: Any) -> Any:
    return tuple([_tupled(item) for item in value]) if isinstance(value, list) else value


def _checksum(content: Any) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())
