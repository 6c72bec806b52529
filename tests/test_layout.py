import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGES = {"generators", "backends", "reports", "harness"}


def imported_packages(file):
    depth = len(file.relative_to(ROOT).parts)
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level == depth:
            yield from [node.module.split(".")[0]] if node.module else (alias.name for alias in node.names)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            names = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
            yield from (name.split(".")[1] for name in names if name.startswith("gpudiff."))


@pytest.mark.parametrize("package", sorted(PACKAGES))
def test_only_the_harness_imports_the_other_packages(package):
    found = {name for file in (ROOT / package).rglob("*.py") for name in imported_packages(file)}
    assert found - {package} == (PACKAGES - {package} if package == "harness" else set())
