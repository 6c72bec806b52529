"""Lowers programs to binaries: pre-passes, the path's passes, then the path's own later stages."""

from collections.abc import Sequence

from .failures import unsupported
from .mlir_opt import PassRun
from .mlir_text import extraction_command, split_passes
from .model import BadRequest, Lowered, Program, Recipe, Target
from .narrowing import build_all, grouped
from .nvvm.lowering import NvvmLowering
from .opencl.lowering import OpenCLLowering
from .stages import Item, Lowering
from .toolchain import Toolchain
from .vulkan.lowering import VulkanLowering

LOWERINGS: dict[str, type[Lowering]] = {
    "vulkan": VulkanLowering,
    "opencl": OpenCLLowering,
    "nvvm": NvvmLowering,
}
OPTIONAL_ELEMENTS = frozenset({"f16", "bf16", "f64", "i8", "i16", "i64"})


def lower(
    toolchain: Toolchain,
    recipe: Recipe,
    target: Target,
    programs: Sequence[Program],
    *,
    isolate: bool = False,
    trace: bool = False,
    tolerated: frozenset[str] = frozenset(),
) -> list[Lowered]:
    """One result for each program, whose names must differ. A compiler's failure is a result, not an error.

    `isolate` gives each program a module of its own, and suits batches with many failures. `trace` gives
    each its own processes, and records the steps. `tolerated` holds the symptoms of harmless validation
    failures to pass over.
    """
    lowering = lowering_class(recipe)(toolchain, recipe, target, isolate, trace, tolerated)
    items = [Item(program, lowering.prepare(program).rstrip("\n") + "\n") for program in programs]
    for batch in [[item] for item in items] if trace else [items]:
        _build(lowering, _convert(lowering, run_pre_passes(lowering, batch)))
    return [item.result for item in items]


def lowering_class(recipe: Recipe) -> type[Lowering]:
    lowering = LOWERINGS[recipe.path]
    if recipe.variant not in lowering.variants:
        raise BadRequest(
            f"{recipe.path} has no pipeline {recipe.variant!r}. Choose from {', '.join(lowering.variants)}."
        )
    return lowering


def run_pre_passes(lowering: Lowering, items: list[Item]) -> list[Item]:
    """The items that come through, each with its new source."""
    if not (passes := split_passes(lowering.recipe.pre_passes)):
        return items
    outcomes = PassRun(lowering, "pre-passes", passes).apply(items)
    for item, outcome in outcomes.items():
        item.result.failures += [outcome.failure] if outcome.failure else []
        item.source = outcome.module.body if outcome.module else item.source
    return [item for item in items if outcomes[item].module]


def _convert(lowering: Lowering, items: list[Item]) -> list[Item]:
    passes = {item: tuple(lowering.passes(item.source)) for item in items}
    converted = set()
    for batch in grouped(items, passes.get):
        for item, outcome in PassRun(lowering, "mlir-opt", passes[batch[0]]).apply(batch).items():
            item.result.conversions = lowering.own_conversions(outcome.conversions, passes[item])
            item.result.failures += [outcome.failure] if outcome.failure else []
            if outcome.module and not (outcome.failure and outcome.failure.kind == "unsupported"):
                item.converted = outcome.module
                converted.add(item)
    return [item for item in items if item in converted]


def _build(lowering: Lowering, items: list[Item]) -> None:
    def lacking(item: Item) -> frozenset[str]:
        return (item.program.elements & OPTIONAL_ELEMENTS) - lowering.target.elements - lowering.emulated

    def key(item: Item) -> object:
        if item.result.failures or not item.program.shareable:
            return item
        return bool(lacking(item)), lowering.binary_key(item)

    if lowering.trace and items:
        _record_extraction(lowering, items[0])
    for batch in grouped(items, key, lowering.binary_size):
        build_all(lowering, batch)
    for item in items:
        if item.result.binary and (elements := lacking(item)):
            item.result.binary = None
            why = f"{lowering.target.device} cannot run {', '.join(sorted(elements))}"
            item.result.failures.append(unsupported("driver", why))


def _record_extraction(lowering: Lowering, item: Item) -> None:
    module = item.converted
    whole = lowering.module_op == "spirv.module"
    command = extraction_command(lowering.module_op, module.header, with_header=whole)
    text = f"{module.header}\n{module.body}}}\n" if whole else module.body
    lowering.record(item, "extract", command, "module.mlir", text)
