import pytest

from gpudiff.reports.folder import create_run_folder, save_finding, save_run
from gpudiff.reports.model import (
    Blame,
    Cell,
    Change,
    Comparison,
    Finding,
    Moment,
    PathStats,
    Recipe,
    Run,
    Sample,
    Toolchain,
    WrongMap,
)

KERNEL = """\
gpu.module @kernels {
  gpu.func @k(%a: memref<4xi32>, %n: i32) kernel {
    %i = gpu.block_id x
    %x = memref.load %a[%i] : memref<4xi32>
    %r = arith.remsi %x, %n : i32
    memref.store %r, %a[%i] : memref<4xi32>
    gpu.return
  }
}
"""

AWKWARD = (
    "\"'></script></title></details><!--<script><img src=x onerror='document.title=1'>]]> &amp; {{ 1 }} "
    "[bold]x[/] [a](javascript:0) | \x1b[2J\x00\x9b\u202e é\n````\n# heading\n'''"
)


@pytest.fixture
def make_finding():
    def make(id="remsi", **fields):
        usual = {
            "kind": "wrong-result",
            "path": "vulkan",
            "stage": "convert-gpu-to-spirv",
            "ops": ["arith.remsi"],
            "title": f"{id} is wrong",
            "recipe": Recipe(path="vulkan"),
            "kernel": KERNEL,
        }
        return Finding(id=id, **usual | fields)

    return make


@pytest.fixture
def make_run():
    def make(*findings, **fields):
        usual = {
            "command": "fuzz",
            "complete": True,
            "seed": 7,
            "seconds": 10,
            "kernels": 100,
            "toolchain": Toolchain(version="21.1.8", prefix="llvm"),
            "paths": {"vulkan": PathStats(device="lavapipe", executed=90, elements=10000, bounded=9999)},
        }
        return Run(findings=list(findings), **usual | fields)

    return make


@pytest.fixture
def saved(tmp_path):
    """Saves a run with its findings under a name, and gives its folder."""

    def save(name, run):
        folder = create_run_folder(tmp_path / name)
        for finding in run.findings:
            save_finding(folder, finding, {"kernel.mlir": finding.kernel, "inputs.json": f'["{name}"]\n'})
        save_run(folder, run)
        return folder

    return save


@pytest.fixture
def awkward():
    return AWKWARD


@pytest.fixture
def awkward_run():
    """A run with markup, quotes and control characters in every text field."""

    def filled(model, **given):
        texts = {str: AWKWARD, str | None: AWKWARD, list[str]: [AWKWARD], dict[str, str]: {"other": AWKWARD}}
        fields = model.model_fields.items()
        return model(**{name: texts[f.annotation] for name, f in fields if f.annotation in texts} | given)

    def finding(id, known):
        parts = {"recipe": filled(Recipe), "blame": filled(Blame), "samples": [filled(Sample)]}
        return filled(Finding, id=id, known=known, kind="crash", wrong_map=filled(WrongMap), **parts)

    return filled(
        Run,
        toolchain=filled(Toolchain),
        paths={AWKWARD: filled(PathStats)},
        findings=[finding(AWKWARD, known=False), finding(f"known {AWKWARD}", known=True)],
        matrix=[filled(Cell, status="crash", error_ulp=float("inf"), curve=[(float("nan"), 1), (0, 0)])],
        timeline=[Moment(seconds=0, kernels=0, findings=0, covered=0)] * 2,
        comparison=filled(Comparison, changes=[filled(Change, what="new", regression=True)]),
    )
