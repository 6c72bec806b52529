"""MLIR's generic form, parsed by xdsl with no dialect loaded.

Attribute values and types stay the text that MLIR printed. So they print back unchanged on any release, and
floats keep their bits, which xdsl's own attributes do not for NaN and infinity.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

from xdsl import ir as xir
from xdsl.context import Context
from xdsl.dialects import builtin
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError

from ..ir import Value
from ..types import WIDTHS, AnyType, Matrix, MemRef, Opaque, Type
from .source import STRING, Source, Unreadable, without_locations

PRINT_FLAGS = [
    "--split-input-file",
    "--mlir-print-op-generic",
    "--mlir-print-op-on-diagnostic=false",
    "--mlir-print-debuginfo",
    "--mlir-print-local-scope",
    "--mlir-print-elementsattrs-with-hex-if-larger=-1",
]
DYNAMIC = -(2**63)

_DELIMITER = re.compile(rf"{STRING}|->|>=|<=|[][(){{}}<>,]")
_SYMBOL = re.compile(rf"{STRING}|@({STRING}|[\w$.-]+)")
_TYPE_NAME = re.compile(r"!?[\w.$]+")
_MATRIX = re.compile(r'!gpu\.mma_matrix<(\d+)x(\d+)x(\w+), "(\w+)">')


@dataclass(eq=False, slots=True)
class Body:
    args: list[Value]
    ops: list["Node"]


@dataclass(eq=False, slots=True)
class Node:
    """An op of any dialect. A unit attribute's text is ""."""

    name: str
    line: int
    properties: dict[str, str]
    attributes: dict[str, str]
    operands: list[Value]
    results: list[Value]
    regions: list[list[Body]]
    text: str = field(repr=False)  # only of an op that defines a symbol

    def get(self, key: str, default: str = "") -> str:
        """Releases differ in which attributes they hold as properties."""
        return self.properties.get(key, self.attributes.get(key, default))

    def has(self, key: str) -> bool:
        return key in self.properties or key in self.attributes

    @property
    def symbol(self) -> str:
        return self.get("sym_name").removeprefix('"').removesuffix('"')

    def children(self) -> list["Node"]:
        return [op for region in self.regions for body in region for op in body.ops]

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children():
            yield from child.walk()

    def references(self) -> list[str]:
        texts = [*self.properties.values(), *self.attributes.values()]
        return [symbol for text in texts for symbol in symbols(text)]

    def definition(self) -> str:
        return without_locations(self.text).rstrip()


def symbols(text: str) -> list[str]:
    return [name.removeprefix('"').removesuffix('"') for name in _SYMBOL.findall(text) if name]


def integers(text: str) -> tuple[int, ...]:
    """The numbers in `3 : i32`, `[1, 2]` or `array<i64: 1, 2>`."""
    return tuple(map(int, re.findall(r"(?<![\w-])-?\d+", text)))


def keywords(text: str) -> list[str]:
    """The cases in `#arith.fastmath<nnan,ninf>` or `#gpu<dim x>`."""
    return re.findall(r"(\w+)[,>]", text)


def value_end(text: str, start: int) -> int:
    """Where the attribute that begins at `start` ends: at the first comma or bracket that is not its own."""
    depth = 0
    for found in _DELIMITER.finditer(text, start):
        if found[0] in ("(", "[", "{", "<"):
            depth += 1
        elif found[0] in (")", "]", "}", ">", ","):
            if depth == 0:
                return found.start()
            depth -= found[0] != ","
    return len(text)


def parse(text: str, source: Source) -> Node:
    """The outermost module of one chunk that was printed with PRINT_FLAGS."""
    parser = _Parser(text, source)
    try:
        return parser.node(parser.parse_operation())
    except ParseError as error:
        line = source.line(text[error.span.start :])
        raise Unreadable(
            f"{source.name}:{line}: MLIR accepts this, but gpudiff cannot read it ({error.msg}). "
            "Move the kernels to a file without it."
        ) from error


@irdl_attr_definition
class _TypeText(xir.ParametrizedAttribute, xir.TypeAttribute):
    name = "gpudiff.type"
    text: builtin.StringAttr


class _Parser(Parser):
    def __init__(self, text: str, source: Source) -> None:
        super().__init__(Context(allow_unregistered=True), text)
        self.text = text
        self.source = source
        self.spans: dict[xir.Operation, tuple[int, int]] = {}
        self.values: dict[xir.SSAValue, Value] = {}

    def parse_operation(self) -> xir.Operation:
        start = self.pos
        op = super().parse_operation()
        self.spans[op] = (start, self.pos)
        return op

    def skip_value(self, start: int) -> str:
        end = value_end(self.text, start)
        self._resume_from(end)
        return self.text[start:end]

    def _parse_attribute_entry(self) -> tuple[str, xir.Attribute]:
        key = self._consume_token().text
        valued = self.parse_optional_punctuation("=")
        return key, builtin.StringAttr(self.skip_value(self.pos) if valued else "")

    def parse_optional_type(self) -> xir.TypeAttribute:
        start = self.pos
        if name := _TYPE_NAME.match(self.text, start):
            end = name.end()
            if self.text[end] == "<":
                while self.text[end] != ">":
                    end = value_end(self.text, end + 1)
                end += 1
            self._resume_from(end)
        else:
            self.parse_function_type()
        return _TypeText(builtin.StringAttr(self.text[start : self.pos].rstrip()))

    def parse_attribute(self) -> xir.Attribute:
        """xdsl asks for one only where a block argument's type stands."""
        return self.parse_type()

    def parse_optional_location(self) -> builtin.LocationAttr | None:
        if not self.text.startswith("loc(", self.pos):
            return None
        place = self.skip_value(self.pos + len("loc("))
        self.parse_punctuation(")")
        line = builtin.IntAttr(self.source.line(place))
        return builtin.FileLineColLoc(builtin.StringAttr(""), line, line)

    def node(self, op: xir.Operation) -> Node:
        assert isinstance(op, builtin.UnregisteredOp) and isinstance(op.location, builtin.FileLineColLoc)
        properties, attributes = (
            {key: text.data for key, text in entries.items() if isinstance(text, builtin.StringAttr)}
            for entries in (op.properties, op.attributes)
        )
        del attributes["op_name__"]
        start, end = self.spans[op]
        return Node(
            op.op_name.data,
            op.location.line.data,
            properties,
            attributes,
            [self.value(value) for value in op.operands],
            [self.value(value) for value in op.results],
            [[self.body(block) for block in region.blocks] for region in op.regions],
            self.text[start:end] if "sym_name" in properties | attributes else "",
        )

    def body(self, block: xir.Block) -> Body:
        return Body([self.value(arg) for arg in block.args], [self.node(op) for op in block.ops])

    def value(self, value: xir.SSAValue) -> Value:
        assert isinstance(value.type, _TypeText)
        if value not in self.values:
            self.values[value] = Value(_type(value.type.text.data))
        return self.values[value]


@cache
def _type(text: str) -> AnyType:
    if text in WIDTHS:
        return Type(text)
    if (matrix := _MATRIX.fullmatch(text)) and matrix[3] in WIDTHS:
        return Matrix(int(matrix[1]), int(matrix[2]), matrix[3], matrix[4])
    try:
        type_ = Parser(Context(allow_unregistered=True), text).parse_type()
    except (ParseError, NotImplementedError):  # xdsl lacks some of MLIR's types and affine maps
        return Opaque(text)
    if isinstance(type_, builtin.VectorType):
        element = str(type_.element_type)
        if element in WIDTHS and type_.get_shape() and not type_.get_num_scalable_dims():
            return Type(element, type_.get_shape())
    if isinstance(type_, builtin.MemRefType):
        element, layout = _type(str(type_.element_type)), type_.layout
        shape = tuple(None if size < 0 else size for size in type_.get_shape())
        unplaced = isinstance(type_.memory_space, builtin.NoneAttr)
        space = "" if unplaced else str(type_.memory_space).removesuffix(" : i64")
        if isinstance(element, Type) and isinstance(layout, builtin.NoneAttr):
            return MemRef(element, shape, space=space)
        if isinstance(element, Type) and isinstance(layout, builtin.StridedLayoutAttr):
            return MemRef(element, shape, tuple(layout.get_strides()), layout.get_offset(), space)
    return Opaque(text)
