"""tox runs all other tests on a wheel. These run the main job on the other kinds of install."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SOURCES = ("backends", "generators", "harness", "reports", "pyproject.toml", "README.md", "LICENSE")


@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_an_install_fuzzes_from_another_folder(kind, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    source.mkdir()
    for name in SOURCES:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    pip = [sys.executable, "-m", "pip", "-q"]
    if kind == "git":
        git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "test"]):
            subprocess.run([*git, *step], check=True)
        requirement = f"git+{source.as_uri()}"
    else:
        subprocess.run([*pip, "wheel", "--no-deps", "-w", tmp_path, source], check=True)
        (requirement,) = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--target", site, requirement], check=True)
    shutil.rmtree(source)

    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.run(
            arguments, cwd=tmp_path, env=environment, check=True, capture_output=True, text=True
        )

    assert str(site) in run(sys.executable, "-c", "import gpudiff.harness as h; print(h.__file__)").stdout
    run(
        site / "bin/gpudiff",
        "fuzz",
        "--seed",
        "1",
        "--kernels",
        "8",
        "--ops",
        "arith.addi",
        "--types",
        "i32",
        "--out",
        "run",
    )
    paths = json.loads((tmp_path / "run/run.json").read_text())["paths"]
    assert len(paths) == 3 and all(stats["executed"] for stats in paths.values())
    assert "<style" in (tmp_path / "run/index.html").read_text()
