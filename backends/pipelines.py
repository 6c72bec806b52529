"""The ways to lower: each path's variants, which of them a toolchain has, and checks of the user's own."""

import contextlib
import hashlib
import json
import tempfile
from dataclasses import replace
from pathlib import Path

from .fetch import cache_dir
from .lowering import LOWERINGS, after_pre_passes, lower, lowering_class
from .mlir_text import op_names, split_passes
from .model import BadRequest, Param, Program, Recipe, Target
from .stages import INDEX_CASTS, Lowering, index_width_of
from .toolchain import Toolchain

__all__ = ["VARIANTS", "check_recipe", "index_width", "passes", "variants"]

VARIANTS = {
    path: {name: variant.description for name, variant in lowering.variants.items()}
    for path, lowering in LOWERINGS.items()
}
CACHE_FORMAT = 1

_PROBE_TEXT = """\
gpu.func @probe(%data: memref<4xi32>) kernel attributes {known_block_size = array<i32: 4, 1, 1>} {
  %id = gpu.thread_id x
  %old = memref.load %data[%id] : memref<4xi32>
  %new = arith.muli %old, %old : i32
  memref.store %new, %data[%id] : memref<4xi32>
  gpu.return
}
"""
# The least that any lowering must handle.
_PROBE = Program(
    "probe",
    _PROBE_TEXT,
    (Param("i32", shape=(4,), strides=(1,)),),
    (1, 1, 1),
    (4, 1, 1),
    op_names(_PROBE_TEXT),
    frozenset({"i32"}),
)


def variants(toolchain: Toolchain, path: str) -> dict[str, str | None]:
    """For each of the path's variants, None if the toolchain has it, and otherwise why not."""
    key = repr((CACHE_FORMAT, toolchain.fingerprint, LOWERINGS[path].variants, _plain_target(path)))
    file = cache_dir() / "variants" / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
    with contextlib.suppress(OSError, ValueError):
        return json.loads(file.read_text())
    found = {
        name: _why_unusable(toolchain, Recipe(path, name), _plain_target(path)) for name in VARIANTS[path]
    }
    with contextlib.suppress(OSError):  # a read-only cache costs only time
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=file.parent, delete=False) as partial:
            json.dump(found, partial)
        Path(partial.name).replace(file)
    return found


def index_width(recipe: Recipe) -> int:
    return index_width_of(recipe, lowering_class(recipe).variants[recipe.variant])


def passes(toolchain: Toolchain, recipe: Recipe, program: Program) -> list[str]:
    """What runs on `program` after the pre-passes, helpers included, one pass to an entry.

    Any of these joined by commas can stand as the recipe's `pipeline`.
    """
    target = _plain_target(recipe.path)
    (source,) = after_pre_passes(toolchain, recipe, target, [program])
    return lowering_class(recipe)(toolchain, recipe, target).passes(source or program.text)


def check_recipe(toolchain: Toolchain, recipe: Recipe, target: Target) -> None:
    """Raise `BadRequest` if a part of the recipe does not parse, or if the whole converts nothing."""
    lowering = lowering_class(recipe)(toolchain, recipe, target)
    for option, text in (("--pre-passes", recipe.pre_passes), ("--pipeline", recipe.pipeline)):
        if text:
            names = [name for name in split_passes(text) if name != INDEX_CASTS]
            pipeline = f"--pass-pipeline=builtin.module({','.join(names)})"
            _must_parse(lowering, option, [pipeline, "--dump-pass-pipeline"], "", "Pass Manager with")
    if recipe.transform:
        _must_parse(lowering, "--transform", [], recipe.transform, None)
    users_own = lowering.own_passes is not None
    if not users_own and (why := variants(toolchain, recipe.path)[recipe.variant]):
        raise BadRequest(
            f"MLIR {toolchain.version} lacks the {recipe.path} pipeline {recipe.variant!r}: {why}\n"
            "Choose another --pipeline, --path or --mlir."
        )
    if (users_own or recipe.pre_passes) and (why := _why_unusable(toolchain, recipe, target)):
        raise BadRequest(
            f"these passes cannot lower even a load, a multiplication and a store for {recipe.path}: {why}\n"
            "Correct them; `gpudiff doctor` lists the built-in pipelines."
        )


def _must_parse(
    lowering: Lowering, option: str, arguments: list[str], source: str, proof: str | None
) -> None:
    """`proof` is what mlir-opt prints once it has parsed, for when the run that follows may fail."""
    ran = lowering.run("mlir-opt", arguments, source.encode(), [])
    if not ran.ok and not (proof and proof in ran.stderr):
        raise BadRequest(f"{option} does not parse. Correct it; MLIR says:\n{ran.stderr.strip()}")


def _why_unusable(toolchain: Toolchain, recipe: Recipe, target: Target) -> str | None:
    """A crash, a hang or invalid code is no reason: that is for a run to report."""
    lowering = lowering_class(recipe)(toolchain, recipe, target)
    if lowering.own_passes is None and (why := lowering.missing()):
        return why
    (lowered,) = lower(toolchain, recipe, replace(target, elements=frozenset()), [_PROBE])
    refusals = (failure for failure in lowered.failures if failure.kind == "unsupported")
    return next((failure.message for failure in refusals), None)


def _plain_target(path: str) -> Target:
    return Target(
        path,
        "any",
        "the least that a device offers",
        frozenset(),
        32,
        capabilities=("Shader", "Int64"),
        extensions=("SPV_KHR_storage_buffer_storage_class",),
        architecture="sm_80" if path == "nvvm" else "1.3",
    )
