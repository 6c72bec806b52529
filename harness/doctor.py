"""Tells what this machine has, and tries it out."""

import numpy as np
from rich.console import Console

from ..backends.devices import list_devices
from ..backends.model import PATHS, CannotTest, Recipe
from ..backends.pipelines import VARIANTS, variants
from ..backends.toolchain import cache_dir, libdevice, open_toolchain, releases_at_hand
from ..generators.ir import Block, Kernel, Op, Value
from ..generators.types import F32, INDEX, MemRef
from .bench import Bench
from .campaign.setup import Choices, lanes_of
from .cases import Case
from .outcomes import Lane

TOOLS = ("mlir-opt", "mlir-translate", "opt", "llvm-link", "llc", "spirv-val")


def two_times_three() -> Case:
    """A 4×4 product, element by element, indexed by block id."""
    left, right, product = buffers = [Value(MemRef(F32, (4, 4))) for _ in range(3)]
    x, y, a, b, c = map(Value, (INDEX, INDEX, F32, F32, F32))
    ops = [
        Op("gpu.block_id", [], [x], {"dimension": "x"}),
        Op("gpu.block_id", [], [y], {"dimension": "y"}),
        Op("memref.load", [left, x, y], [a]),
        Op("memref.load", [right, x, y], [b]),
        Op("arith.mulf", [a, b], [c]),
        Op("memref.store", [c, product, x, y]),
        Op("gpu.return"),
    ]
    inputs = [np.full((4, 4), value, np.float32) for value in (2, 3, 0)]
    return Case(Kernel(Block(buffers, ops), (4, 4, 1), (1, 1, 1)), inputs)


def try_lane(bench: Bench, lane: Lane) -> tuple[bool, str]:
    (outcome,) = bench.test(lane, Recipe(lane.path), [two_times_three()])
    if outcome.verdict and not outcome.faults and outcome.execution and outcome.execution.outputs:
        return True, f"2.0 × 3.0 on 4×4 gives {', '.join(map(str, np.unique(outcome.execution.outputs[2])))}"
    problem = outcome.faults[0] if outcome.faults else outcome.refusal
    return False, f"FAILS on a 4×4 product: {problem and problem.message}"


def doctor(choices: Choices) -> bool:
    """Whether all that this toolchain can be expected to do works."""
    say = Console(markup=False, highlight=False, soft_wrap=True).print
    named = lanes_of(choices)
    toolchain = open_toolchain(*choices.tools)
    say(f"MLIR {toolchain.version} in {toolchain.prefix} {toolchain.note}".rstrip(), style="bold")
    for tool in TOOLS:
        say(f"  {tool:<15} {toolchain.command(tool)[0]}")
    say(f"  {'libdevice':<15} {libdevice()}\n  {'cache':<15} {cache_dir()}")
    say(f"  {'releases here':<15} {', '.join(releases_at_hand())}")
    results: list[bool] = []
    with Bench(toolchain) as bench:
        for path in (path for path in PATHS if any(lane.path == path for lane in named)):
            say(f"\n{path}", style="bold")
            lacking = variants(toolchain, path)
            for name, description in VARIANTS[path].items():
                why = (lacking[name] or "").partition("\n")[0]
                say(f"  --pipeline {name:<18} {f'not in this toolchain: {why}' if why else description}")
            try:
                asked = [bench.target(lane) for lane in named if lane.path == path and lane.device]
                for target in {target.device: target for target in [*list_devices(path), *asked]}.values():
                    say(f"  --device   {target.device:<18} {target.description}")
                    if not lacking["default"]:
                        works, text = try_lane(bench, Lane(path, target.device))
                        results.append(works)
                        say(f"{'':<32}{text}", style="green" if works else "red")
            except CannotTest as error:
                results.append(False)
                say(f"  {error}", style="red")
            if lacking["default"] and choices.paths is not None:
                results.append(False)
    return bool(results) and all(results)
