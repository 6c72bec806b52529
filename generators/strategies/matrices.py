"""Tiled matrix multiplications, as tiling and vectorizing compilers write them.

Each workgroup is one subgroup, and computes one tile of C += A·B. The data are small whole numbers, so the
result is exact in any order of summation. A feature's type holds the operands' element and (m, n, k); its
mode names one departure from the plainest kernel, and a kernel combines several.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from ..emitting import Launch
from ..features import Feature
from ..inputs import Fill
from ..ir import Value
from ..types import INDEX, AnyType, Matrix, MemRef, Type
from .builder import Builder

COMPUTE, CONTRACT = "gpu.subgroup_mma_compute", "vector.contract"
LAYOUT_MODES = ("", "loop", "padded", "transposed A", "transposed B")
# Each of these follows the product, as the matrix op's kind and as the op that vectorized code has for it.
EPILOGUES = {"addf": "arith.addf", "subf": "arith.subf", "mulf": "arith.mulf", "negatef": "arith.negf"}
MODES = {
    COMPUTE: (*LAYOUT_MODES, "transposed C", "constant accumulator", *EPILOGUES),
    CONTRACT: (*LAYOUT_MODES, "accumulator in the loop", "constant accumulator", *EPILOGUES),
}
MATRIX_OPS = tuple(MODES)
TILES = (2, 3, 1)  # along N and M
# Every row of a tile starts at a multiple of this many elements. WMMA needs up to 32 bytes, Vulkan 16.
ALIGNMENT = 16
SMALL = Fill("whole", -2, 2)


def matrix_features(op: str, shapes: Iterable[tuple[int, int, int, str, str]]) -> list[Feature]:
    """`shapes` are (m, n, k, operand element, accumulator element)."""
    return [
        Feature(op, mode, Type(operand, (m, n, k)), accumulator)
        for m, n, k, operand, accumulator in shapes
        if operand == "f16"
        for mode in MODES[op]
    ]


def matrix_launch(subgroup_size: int) -> Launch:
    return Launch(TILES, (subgroup_size, 1, 1))


@dataclass
class Operand:
    """A matrix in memory, and the type of one tile of it."""

    b: Builder
    buffer: Value
    tile: AnyType
    transposed: bool

    def place(self, row: Value, column: Value) -> list[Value]:
        return [self.buffer, column, row] if self.transposed else [self.buffer, row, column]

    def load(self, row: Value, column: Value) -> Value:
        place = self.place(row, column)
        if isinstance(self.tile, Type):
            padding = self.b.number(self.tile.scalar, 0)
            return self.b.value(
                "vector.transfer_read", [*place, padding], self.tile, transpose=self.transposed
            )
        lead = self.buffer.memref.shape[-1]
        return self.b.value(
            "gpu.subgroup_mma_load_matrix", place, self.tile, lead=lead, transpose=self.transposed
        )

    def store(self, tile: Value, row: Value, column: Value) -> None:
        operands = [tile, *self.place(row, column)]
        if isinstance(self.tile, Type):
            self.b.emit("vector.transfer_write", operands, transpose=self.transposed)
        else:
            lead = self.buffer.memref.shape[-1]
            self.b.emit("gpu.subgroup_mma_store_matrix", operands, lead=lead, transpose=self.transposed)


def matmul(b: Builder, feature: Feature, modes: Collection[str]) -> None:
    m, n, k = feature.type.shape
    vectorized = feature.op == CONTRACT
    loops = "loop" in modes or "accumulator in the loop" in modes
    depth = k * (2 + b.below(3) if loops else 1)

    def operand(name: str, element: str, tile: tuple[int, int], shape: tuple[int, int]) -> Operand:
        transposed = f"transposed {name}" in modes
        rows, columns = shape[::-1] if transposed else shape
        shape = (rows, columns + (ALIGNMENT * (1 + b.below(3)) if "padded" in modes else 0))
        type_ = Type(element, tile) if vectorized else Matrix(*tile, element, f"{name}Op")
        return Operand(b, b.argument(MemRef(Type(element), shape), SMALL, shape), type_, transposed)

    down, across = max(m, ALIGNMENT), max(n, ALIGNMENT)  # from one tile to the next
    rows, columns = down * b.launch.grid[1], across * b.launch.grid[0]
    left = operand("A", feature.type.element, (m, k), (rows, depth))
    right = operand("B", feature.type.element, (k, n), (depth, columns))
    result = operand("C", feature.other, (m, n), (rows, columns))
    row = b.address("arith.muli", b.address("gpu.block_id", dimension="y"), b.index(down))
    column = b.address("arith.muli", b.address("gpu.block_id", dimension="x"), b.index(across))

    def product(accumulator: Value, at: Value) -> Value:
        return b.value(feature.op, [left.load(row, at), right.load(at, column), accumulator], result.tile)

    def constant() -> Value:
        number = b.below(5) - 2
        if isinstance(result.tile, Type):
            return b.number(result.tile, number)
        return b.value(
            "gpu.subgroup_mma_constant_matrix", [b.number(Type(feature.other), number)], result.tile
        )

    bounds = [b.index(0), b.index(depth), b.index(k)]
    if "accumulator in the loop" in modes:
        with b.region(INDEX) as body:
            result.store(product(result.load(row, column), body.args[0]), row, column)
            b.terminate("scf.yield", [])
        b.emit("scf.for", bounds).regions = [body]
        return
    tile = constant() if "constant accumulator" in modes else result.load(row, column)
    if loops:
        with b.region(INDEX) as body:
            body.args.append(Value(result.tile))
            b.terminate("scf.yield", [product(body.args[1], body.args[0])])
        loop = b.emit("scf.for", [*bounds, tile], result.tile)
        loop.regions, tile = [body], loop.result
    else:
        tile = product(tile, b.index(0))
    for kind in (kind for kind in EPILOGUES if kind in modes):
        others = (
            []
            if kind == "negatef"
            else [operand("C", feature.other, (m, n), (rows, columns)).load(row, column)]
        )
        if vectorized:
            tile = b.value(EPILOGUES[kind], [tile, *others], result.tile)
        else:
            tile = b.value("gpu.subgroup_mma_elementwise", [tile, *others], result.tile, kind=kind)
    result.store(tile, row, column)


def draw_matmul(b: Builder, feature: Feature) -> None:
    """With some of the other modes that the profile has for the same op and shape."""
    others = (f.mode for f in b.profile.features if f._replace(mode=feature.mode) == feature)
    matmul(b, feature, {feature.mode, *(mode for mode in others if b.chance(35))})
