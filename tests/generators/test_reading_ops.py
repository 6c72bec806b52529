"""Each op is read with its exact meaning, or else marked unknown and printed back as it was."""

import subprocess

import pytest

from gpudiff.backends.toolchain import obtainable_releases, open_toolchain
from gpudiff.generators.catalogue import ELEMENTWISE
from gpudiff.generators.catalogue.spec import FASTMATH
from gpudiff.generators.catalogue.structure import ATOMIC_KINDS
from gpudiff.generators.printing import print_module
from gpudiff.harness.loading import kernels_from_text

HEAD = (
    "gpu.func @k(%i: i32, %f: f32, %n: index, %b: i1, %v: vector<4xf32>, %mask: vector<4xi1>, "
    "%m: vector<2x2xf32>, %fs: memref<8xf32>, %is: memref<8xi32>, %grid: memref<8x8xf32>) kernel attributes "
    "{known_block_size = array<i32: 1, 1, 1>, known_grid_size = array<i32: 1, 1, 1>} {"
)
READ = "vector.transfer_read %grid[%n, %n], %f"
COLUMN = "permutation_map = affine_map<(i, j) -> (i)>"
SWAPPED = "permutation_map = affine_map<(i, j) -> (j, i)>"


def contraction(left):
    maps = ", ".join(f"affine_map<(m, n, k) -> ({dims})>" for dims in (left, "k, n", "m, n"))
    return (
        f'vector.contract {{indexing_maps = [{maps}], iterator_types = ["parallel", "parallel", '
        '"reduction"]}'
        " %m, %m, %m : vector<2x2xf32>, vector<2x2xf32> into vector<2x2xf32>"
    )


def atomic(kind):
    value, buffer, type_ = ("%f", "%fs", "f32") if kind.endswith("f") else ("%i", "%is", "i32")
    return f"memref.atomic_rmw {kind} {value}, {buffer}[%n] : ({type_}, memref<8x{type_}>) -> {type_}"


KNOWN = {
    "arith.constant -0.0 : f32": {"value": (0x80000000,)},
    "arith.constant 0x7F800001 : f32": {"value": (0x7F800001,)},
    "arith.constant 4.9406564584124654e-324 : f64": {"value": (1,)},
    "arith.constant 0.1 : bf16": {"value": (0x3DCD,)},
    "arith.constant dense<[0xFC00, 0x7E01, 1.0]> : vector<3xf16>": {"value": (0xFC00, 0x7E01, 0x3C00)},
    "arith.constant dense<255> : vector<4xi8>": {"value": (-1,)},
    f"arith.constant dense<{list(range(128))}> : vector<128xi16>": {"value": tuple(range(128))},
    "arith.constant dense<[true, false]> : vector<2xi1>": {"value": (-1, 0)},
    "arith.constant 7 : i3": {"value": (-1,)},
    "index.constant -9223372036854775808": {"value": (-(2**63),)},
    "arith.addi %i, %i overflow<nuw, nsw> : i32": {"flags": ("nsw", "nuw")},
    "arith.addf %f, %f fastmath<fast> : f32": {"flags": FASTMATH},
    "math.sqrt %f fastmath<reassoc, nnan> : f32": {"flags": ("nnan", "reassoc")},
    "arith.mulf %f, %f : f32": {},
    "vector.extract %v[%n] : f32 from vector<4xf32>": {"position": (None,)},
    "vector.shuffle %v, %v [7, 0] : vector<4xf32>, vector<4xf32>": {"mask": (7, 0)},
    "vector.extract %m[1, %n] : f32 from vector<2x2xf32>": {"position": (1, None)},
    "vector.constant_mask [3] : vector<4xi1>": {"sizes": (3,)},
    "gpu.subgroup_reduce maxsi %i uniform : (i32) -> i32": {"kind": "maxsi", "uniform": True},
    "gpu.all_reduce mul %f {} : (f32) -> f32": {"kind": "mul"},
    "memref.subview %fs[%n] [2] [3] : memref<8xf32> to memref<2xf32, strided<[3], offset: ?>>": {
        "offsets": (None,),
        "sizes": (2,),
        "strides": (3,),
    },
    f"{READ} {{in_bounds = [true]}} : memref<8x8xf32>, vector<4xf32>": {},
    f"{READ} {{in_bounds = [true, true], {SWAPPED}}} : memref<8x8xf32>, vector<2x2xf32>": {"transpose": True},
    contraction("m, k"): {},
    **{atomic(kind): {"kind": kind} for kind in ATOMIC_KINDS},
    **{f"arith.cmpi {p}, %i, %i : i32": {"predicate": p} for p in ELEMENTWISE["arith.cmpi"].predicates},
    **{f"arith.cmpf {p}, %f, %f : f32": {"predicate": p} for p in ELEMENTWISE["arith.cmpf"].predicates},
    **{f"index.cmp {p}(%n, %n)": {"predicate": p} for p in ELEMENTWISE["index.cmp"].predicates},
    **{
        f"arith.truncf %f {mode} : f32 to f16": {"rounding": mode}
        for mode in ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")
    },
}
HINTED = {
    "memref.load %fs[%n] {nontemporal = true} : memref<8xf32>": {},
    "memref.alloca() {alignment = 64} : memref<2xf32>": {},
    "gpu.thread_id y upper_bound 32": {"dimension": "y"},
    'arith.subi %i, %i overflow<nsw> {"odd key" = "a } // loc(x)"} : i32': {"flags": ("nsw",)},
    "scf.if %b { gpu.barrier } {my.hint}": {},
}
UNKNOWN = [
    "affine.apply affine_map<(i) -> (i floordiv 2)>(%n)",
    "gpu.all_reduce %i { ^bb0(%x: i32, %y: i32): gpu.yield %x : i32 } : (i32) -> i32",
    "arith.constant 1 : i128",
    "arith.constant dense<1.0> : vector<[4]xf32>",
    "arith.truncf %f : f32 to f8E5M2",
    "vector.broadcast %f : f32 to vector<f32>",
    "vector.create_mask %n, %n : vector<2x2xi1>",
    "memref.alloca(%n) : memref<?xf32>",
    "memref.alloca() : memref<4xf32, affine_map<(i) -> (i * 2)>>",
    "memref.alloca()[%n] : memref<4xf32, affine_map<(i)[stride] -> (i * stride)>>",
    "builtin.unrealized_conversion_cast %i : i32 to (memref<?xf32, 1>, !llvm.ptr<3>) -> (i1, f32)",
    atomic("assign"),
    f"{READ} : memref<8x8xf32>, vector<4xf32>",
    f"{READ}, %mask {{in_bounds = [true]}} : memref<8x8xf32>, vector<4xf32>",
    f"{READ} {{in_bounds = [true], {COLUMN}}} : memref<8x8xf32>, vector<4xf32>",
    contraction("k, m"),
]
UNKNOWN_SINCE = {
    "affine.if affine_set<(i) : (i - 2 >= 0)>(%n) { gpu.barrier }": 20,
    "gpu.subgroup_reduce add %i cluster(size = 4) : (i32) -> i32": 20,
    "arith.divsi %i, %i exact : i32": 22,
    "scf.for unsigned %k = %i to %i step %i : i32 { }": 22,
}


def normal_form(toolchain, text):
    return subprocess.run(
        toolchain.command("mlir-opt"), input=text, capture_output=True, text=True, check=True
    ).stdout


@pytest.mark.parametrize("release", obtainable_releases())
def test_ops_are_read_exactly_and_print_back_unchanged(release):
    toolchain = open_toolchain(release)
    unknown = UNKNOWN + [line for line, since in UNKNOWN_SINCE.items() if since <= int(release)]
    lines = [*KNOWN, *HINTED, *unknown]
    text = "\n".join(["gpu.module @kernels {", HEAD, *lines, "gpu.return } }"])
    kernel = kernels_from_text(toolchain, text, "ops.mlir")[0].kernel
    attrs = {line: dict(op.attrs) for line, op in zip(lines, kernel.body.ops)}

    assert {line: attrs[line] for line in KNOWN} == KNOWN
    assert all(attrs[line].pop("verbatim") for line in [*HINTED, *unknown])
    assert {line: attrs[line] for line in HINTED} == HINTED
    assert {line: attrs[line] for line in unknown} == {line: {"unknown": True} for line in unknown}
    assert normal_form(toolchain, print_module(kernel)) == normal_form(toolchain, text)
