"""The HTML report: one file that needs no server and no network."""

import base64
import hashlib
import zlib
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from . import wording
from .bug_report import bug_report
from .heatmap import heatmap, shade, short_type
from .highlighting import highlighted
from .model import Cell, Run
from .verdict import problems, verdict

SCRIPTS = ("page.js", "findings.js", "plots.js", "matrix.js")


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__name__.rpartition(".")[0]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    helpers: dict[str, Any] = {"wording": wording, "bug_report": bug_report, "shade": shade}
    environment.globals.update(helpers)
    environment.filters.update(
        highlighted=highlighted, packed=_packed, short_type=short_type, thousands="{:,}".format
    )
    return environment


def _packed(markup: str) -> str:
    return base64.b64encode(zlib.compress(wording.visible(markup).encode())).decode()


def _asset(name: str) -> str:
    return (files(__name__.rpartition(".")[0]) / "templates" / name).read_text(encoding="utf-8")


def _cell_data(cell: Cell) -> dict[str, Any]:
    """Numbers go as text, which is shorter and can say "inf"."""
    errors = {"error": cell.error_ulp, "allowed": cell.allowed_ulp}
    return {
        **cell.model_dump(include={"path", "status", "lowering", "finding"}, exclude_defaults=True),
        **{name: f"{ulps:.3g}" for name, ulps in errors.items() if ulps is not None},
        "curve": " ".join(f"{operand:.4g},{error:.3g}" for operand, error in cell.curve),
    }


def html_report(run: Run) -> str:
    script = "\n".join(map(_asset, SCRIPTS))
    grid = heatmap(run.matrix)
    cells = [
        [[_cell_data(cell) for cell in row.cells.get(column, {}).values()] for column in grid.columns]
        for row in grid.rows
    ]
    template = _environment().get_template("report.html")
    page = template.render(
        run=run,
        verdict=verdict(run),
        problems=problems(run),
        grid=grid,
        data={"cells": cells, "timeline": [moment.model_dump() for moment in run.timeline]},
        style=Markup(_asset("report.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    return wording.visible(page)
