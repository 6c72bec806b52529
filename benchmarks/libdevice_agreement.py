"""How closely the host runtime agrees with a real GPU, for each libdevice function that MLIR calls.

python benchmarks/libdevice_agreement.py make cases.npz       where MLIR is: lower, and run on the host
python benchmarks/libdevice_agreement.py compare cases.npz    where the GPU is: run there, print a table
"""

import argparse
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpudiff.backends.model import Array, Binary, Param, Program, Recipe
from gpudiff.backends.runtime import Call, Runtime

FORMAT = 1
COUNT = 2**16
BLOCK = 256
DTYPES = {"f32": np.dtype(np.float32), "f64": np.dtype(np.float64), "i32": np.dtype(np.int32)}

UNARY = (
    *(
        "absf",
        "acos",
        "acosh",
        "asin",
        "asinh",
        "atan",
        "atanh",
        "cbrt",
        "ceil",
        "cos",
        "cosh",
        "erf",
        "erfc",
    ),
    *("exp", "exp2", "expm1", "floor", "log", "log10", "log1p", "log2", "round", "roundeven", "rsqrt", "sin"),
    *("sinh", "sqrt", "tan", "tanh"),
)
BINARY = (
    "math.atan2",
    "math.copysign",
    "math.powf",
    "arith.divf",
    "arith.remf",
    "arith.maxnumf",
    "arith.minnumf",
)

# Each makes %r, of the float type {t}, from the floats %a, %b and %c and the integer %n.
BODIES = [
    *(f"%r = math.{op} %a {{flags}} : {{t}}" for op in UNARY),
    *(f"%r = {op} %a, %b {{flags}} : {{t}}" for op in BINARY),
    *(
        f"%p = math.{op} %a : {{t}}\n%r = arith.uitofp %p : i1 to {{t}}"
        for op in ("isfinite", "isinf", "isnan")
    ),
    "%r = math.fma %a, %b, %c : {t}",
    "%r = math.fpowi %a, %n : {t}, i32",
    "%m = math.absi %n : i32\n%r = arith.sitofp %m : i32 to {t}",
    "%sin, %cos = math.sincos %a {flags} : {t}\n%odd = arith.trunci %n : i32 to i1\n"
    "%r = arith.select %odd, %sin, %cos : {t}",
]

# CUDA bounds the error of these only up to π.
BOUNDED_UP_TO_PI = ("__nv_fast_sinf", "__nv_fast_cosf", "__nv_fast_tanf", "__nv_fast_sincosf")


class Case(NamedTuple):
    function: str
    kernel: str
    element: str


def operands(element: str) -> list[Array]:
    """Edge values crossed with each other, then equal shares of any bits, of ±1, and of magnitudes near 1."""
    dtype, rng = DTYPES[element], np.random.default_rng(0)
    info = np.finfo(dtype)
    marks = [0, info.smallest_subnormal, info.smallest_normal, 0.5, 1, 1.5, 2, 3, np.pi / 2, np.pi, info.max]
    edges = np.array([*marks, np.inf], dtype)
    edges = np.concatenate([edges, np.nextafter(edges, dtype.type(0)), np.array([np.nan], dtype)])
    crossed = np.meshgrid(*[np.concatenate([edges, -edges])] * 2)

    def random() -> Array:
        bits = np.frombuffer(rng.bytes(COUNT * dtype.itemsize), dtype)
        unit = rng.uniform(-1, 1, COUNT).astype(dtype)
        moderate = (rng.choice([-1, 1], COUNT) * np.exp2(rng.uniform(-8, 10, COUNT))).astype(dtype)
        return np.choose(rng.integers(3, size=COUNT), [bits, unit, moderate])

    a, b = (np.concatenate([grid.ravel(), random()])[:COUNT] for grid in crossed)
    return [a, b, random(), rng.integers(-40, 41, COUNT, np.int32)]


def program(name: str, element: str, body: str = "") -> Program:
    elements = dict(zip("abcnr", (element, element, element, "i32", element)))
    memrefs = {value: f"memref<{COUNT}x{type_}>" for value, type_ in elements.items()}
    signature = ", ".join(f"%{value}s: {memref}" for value, memref in memrefs.items())
    known = f"known_block_size = array<i32: {BLOCK}, 1, 1>"
    lines = [
        f"gpu.func @{name}({signature}) kernel attributes {{{known}}} {{",
        "%block = gpu.block_id x\n%size = gpu.block_dim x\n%thread = gpu.thread_id x",
        "%first = arith.muli %block, %size : index\n%i = arith.addi %first, %thread : index",
        *(f"%{value} = memref.load %{value}s[%i] : {memrefs[value]}" for value in "abcn"),
        body,
        f"memref.store %r, %rs[%i] : {memrefs['r']}\ngpu.return\n}}",
    ]
    params = tuple(Param(type_, shape=(COUNT,), strides=(1,)) for type_ in elements.values())
    launch = (COUNT // BLOCK, 1, 1), (BLOCK, 1, 1)
    return Program(name, "\n".join(lines), params, *launch, frozenset(), frozenset(elements.values()))


def run(runtime: Runtime, binary: Binary, case: Case, inputs: list[Array]) -> Array:
    arrays = [*inputs, np.zeros_like(inputs[0])]
    starts = tuple(itertools.accumulate((array.nbytes for array in inputs), initial=0))
    arena = np.concatenate([array.view(np.uint8) for array in arrays])
    runtime.run(binary, [Call(program(case.kernel, case.element), starts)], arena)
    return arena[starts[-1] :].view(inputs[0].dtype)


def make(file: Path) -> None:
    from gpudiff.backends.nvvm.host import HostRuntime

    host = HostRuntime()
    inputs = {element: operands(element) for element in ("f32", "f64")}
    arrays = {f"{element}.{n}": array for element in inputs for n, array in enumerate(inputs[element])}
    cases: dict[str, Case] = {}
    for case, binary in libdevice_calls(host):
        if case.function not in cases:
            cases[case.function] = case
            arrays[f"{case.function}.ptx"] = np.frombuffer(binary.code, np.uint8)
            arrays[f"{case.function}.host"] = run(host, binary, case, inputs[case.element])
    manifest = json.dumps({"format": FORMAT, "cases": sorted(cases.values())})
    np.savez_compressed(file, allow_pickle=False, manifest=manifest, **arrays)
    print(f"{len(cases)} functions in {file}")


def libdevice_calls(host: Runtime) -> Iterator[tuple[Case, Binary]]:
    """Releases differ in the ops that they give to libdevice, so all are asked."""
    from gpudiff.backends.lowering import lower
    from gpudiff.backends.mlir_opt import MalformedProgram
    from gpudiff.backends.toolchain import open_toolchain, releases_at_hand

    for toolchain, body in itertools.product(map(open_toolchain, releases_at_hand()), BODIES):
        variants = [("f32", ""), ("f64", ""), ("f32", "fastmath<afn>")]
        programs = [
            program(f"k{n}", t, body.format(t=t, flags=flags)) for n, (t, flags) in enumerate(variants)
        ]
        try:
            results = lower(toolchain, Recipe("nvvm"), host.target, programs, isolate=True)
        except MalformedProgram:  # an op that is newer than this release
            continue
        for kernel, (element, _), lowered in zip(programs, variants, results):
            became = [name for conversion in lowered.conversions for name in conversion.became]
            for function in (name for name in became if name.startswith("__nv_")):
                if lowered.binary and not lowered.failures:
                    yield Case(function, kernel.name, element), lowered.binary


def compare(file: Path) -> None:
    from gpudiff.backends.nvvm.cuda import CudaRuntime

    stored = np.load(file)
    manifest = json.loads(stored["manifest"].item())
    if manifest["format"] != FORMAT:
        raise SystemExit(f"{file} has another format. Run `make` again.")
    gpu = CudaRuntime(0)
    print(f"{gpu.target.description}\n")
    print("| Function | Bit-equal | Largest difference, ULP | The same below 1, absolute | NaN on one side |")
    print("|---|---|---|---|---|")
    for case in itertools.starmap(Case, manifest["cases"]):
        inputs = [stored[f"{case.element}.{n}"] for n in range(4)]
        ours = stored[f"{case.function}.host"]
        theirs = run(gpu, Binary(stored[f"{case.function}.ptx"].tobytes()), case, inputs)
        judged = np.abs(inputs[0]) <= np.pi if case.function in BOUNDED_UP_TO_PI else slice(None)
        print(f"| `{case.function}` | {' | '.join(agreement(ours[judged], theirs[judged]))} |")


def agreement(ours: Array, theirs: Array) -> list[str]:
    """Any NaN equals any other."""
    nans = np.isnan(ours), np.isnan(theirs)
    numbers = ~(nans[0] | nans[1])
    steps = np.abs(rank(ours) - rank(theirs))[numbers]
    equal = np.count_nonzero(nans[0] & nans[1]) + np.count_nonzero(steps == 0)
    small = numbers & (np.abs(ours) < 1)
    return [
        "all" if equal == len(ours) else f"{equal / len(ours):.3%}",
        str(steps.max()),
        f"{np.abs(ours[small] - theirs[small]).max(initial=0):.2g}",
        str(np.count_nonzero(nans[0] ^ nans[1])),
    ]


def rank(values: Array) -> Array:
    """Each float's place among all floats, -0 just below +0, as Python integers, which cannot overflow."""
    bits = values.view(f"i{values.itemsize}")
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits).astype(object)


if __name__ == "__main__":
    steps = {"make": make, "compare": compare}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("step", choices=steps)
    parser.add_argument("file", type=Path)
    options = parser.parse_args()
    steps[options.step](options.file)
