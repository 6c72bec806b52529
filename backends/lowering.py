"""Lowers programs to binaries: pre-passes, the path's passes, then the path's own later stages."""

import re
import shlex
from collections.abc import Iterable, Sequence

from .failures import unsupported
from .mlir_opt import PassRun
from .mlir_text import extraction_command, split_passes
from .model import BadRequest, Lowered, Program, Recipe, Target
from .narrowing import build_all, grouped
from .nvvm.lowering import NvvmLowering
from .opencl.lowering import OpenCLLowering
from .stages import INDEX_CASTS, Item, Lowering
from .toolchain import Toolchain
from .vulkan.lowering import VulkanLowering

LOWERINGS: dict[str, type[Lowering]] = {
    "vulkan": VulkanLowering,
    "opencl": OpenCLLowering,
    "nvvm": NvvmLowering,
}
OPTIONAL_ELEMENTS = frozenset({"f16", "bf16", "f64", "i8", "i16", "i64"})

_INDEX_CAST = r"builtin\.unrealized_conversion_cast( [^ ]+ : (index to i(32|64)|i(32|64) to index))$"


def lower(
    toolchain: Toolchain,
    recipe: Recipe,
    target: Target,
    programs: Sequence[Program],
    *,
    isolate: bool = False,
    explains: bool = False,
    trace: bool = False,
    tolerated: frozenset[str] = frozenset(),
) -> list[Lowered]:
    """One result for each program, whose names must differ. A compiler's failure is a result, not an error.

    `isolate` gives each program a module of its own, and suits batches with many failures. `explains`
    records what became of each op, as NVVM always does. `trace` does too, gives each program its own
    processes, and records the steps. `tolerated` holds the symptoms of harmless validation failures to pass
    over.
    """
    lowering = lowering_class(recipe)(toolchain, recipe, target, isolate, trace, tolerated, explains or trace)
    items = _items(lowering, programs)
    for batch in [[item] for item in items] if trace else [items]:
        _build(lowering, _convert(lowering, _run_pre_passes(lowering, batch)))
    return [item.result for item in items]


def converted(toolchain: Toolchain, recipe: Recipe, target: Target, program: Program) -> Lowered:
    """The trace of one program as far as mlir-opt takes it."""
    lowering = lowering_class(recipe)(toolchain, recipe, target, trace=True, explains=True)
    items = _items(lowering, [program])
    _convert(lowering, _run_pre_passes(lowering, items))
    return items[0].result


def after_pre_passes(
    toolchain: Toolchain, recipe: Recipe, target: Target, programs: Sequence[Program]
) -> list[str | None]:
    """The inside of each program's `gpu.module` as the path's passes get it, or None if a pre-pass fails."""
    lowering = lowering_class(recipe)(toolchain, recipe, target)
    items = _items(lowering, programs)
    _run_pre_passes(lowering, items)
    return [None if item.result.failures else item.source for item in items]


def lowering_class(recipe: Recipe) -> type[Lowering]:
    lowering = LOWERINGS[recipe.path]
    if recipe.variant not in lowering.variants:
        raise BadRequest(
            f"{recipe.path} has no pipeline {recipe.variant!r}. Choose from {', '.join(lowering.variants)}."
        )
    return lowering


def _items(lowering: Lowering, programs: Sequence[Program]) -> list[Item]:
    items = [Item(program, lowering.prepare(program).rstrip("\n") + "\n") for program in programs]
    for item in items:
        item.result.failures += filter(None, [lowering.refusal(item.program)])
    return items


def _alive(items: Iterable[Item]) -> list[Item]:
    return [item for item in items if not item.result.failures]


def _apply(run: PassRun) -> None:
    """Record what the passes make of each item. One that is lost here gets a failure and no module."""
    for item, outcome in run.apply().items():
        item.result.conversions += outcome.conversions
        item.result.failures += [outcome.failure] if outcome.failure else []
        if outcome.module and run.converts:
            item.converted = outcome.module
        elif outcome.module:
            item.source = outcome.module.body


def _run_pre_passes(lowering: Lowering, items: list[Item]) -> list[Item]:
    if passes := tuple(split_passes(lowering.recipe.pre_passes)):
        _apply(PassRun(lowering, "pre-passes", dict.fromkeys(_alive(items), passes), converts=False))
    return _alive(items)


def _convert(lowering: Lowering, items: list[Item]) -> list[Item]:
    passes = {item: tuple(lowering.passes(item.source)) for item in items}
    early: dict[Item, tuple[str, ...]] = {}
    for item, names in passes.items():
        if INDEX_CASTS in names:
            at = names.index(INDEX_CASTS)
            early[item], passes[item] = names[:at], names[at + 1 :]
    _apply(PassRun(lowering, "mlir-opt", early, converts=False))
    for item in _alive(early):
        _name_index_casts(lowering, item)
    _apply(PassRun(lowering, "mlir-opt", {item: passes[item] for item in _alive(items)}, converts=True))
    return [item for item in items if item.converted.members]


def _name_index_casts(lowering: Lowering, item: Item) -> None:
    """Spell the casts that a partial conversion leaves around an index as `arith.index_cast`.

    `convert-gpu-to-spirv` knows neither the index dialect nor such placeholders, and no pass bridges the two.
    The integer has the index's width, so that the cast lowers to nothing.
    """
    replacement = r"arith.index_cast\1"
    item.source = re.sub(_INDEX_CAST, replacement, item.source, flags=re.MULTILINE)
    if lowering.trace:
        text = re.sub(_INDEX_CAST, replacement, item.result.steps[-1].text, flags=re.MULTILINE)
        command = f"sed -E {shlex.quote(f's/{_INDEX_CAST}/{replacement}/')}"
        lowering.record(item, INDEX_CASTS, command, "bridged.mlir", text)


def _build(lowering: Lowering, items: list[Item]) -> None:
    def lacking(item: Item) -> frozenset[str]:
        return (item.program.elements & OPTIONAL_ELEMENTS) - lowering.target.elements - lowering.emulated

    def key(item: Item) -> object:
        if item.result.failures or not item.program.shareable:
            return item
        return lacking(item), lowering.binary_key(item)

    if lowering.trace and items:
        _record_extraction(lowering, items[0])
    # A program that is already invalid would need every later tool to itself, which only a close look merits.
    if not (lowering.trace or lowering.isolate):
        items = [item for item in items if all(one.stage != "interface" for one in item.result.failures)]
    batches = grouped(items, key, lowering.binary_size())
    lowering.look_ahead(batches)
    for batch in batches:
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
