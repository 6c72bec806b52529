"""The op × type × path matrix, laid out as rows and columns."""

import re
from collections import defaultdict
from typing import NamedTuple

from .model import Cell

SHADES = 3


class Row(NamedTuple):
    op: str
    source: str  # "i8 to" or "f32,": only an op's last type makes a column, which keeps the columns few
    cells: dict[str, dict[str, Cell]]  # by column, then path


class Heatmap(NamedTuple):
    paths: list[str]
    columns: list[str]
    rows: list[Row]


def heatmap(matrix: list[Cell]) -> Heatmap:
    grid: dict[tuple[str, str], dict[str, dict[str, Cell]]] = defaultdict(lambda: defaultdict(dict))
    for cell in matrix:
        *leading, last = re.split(r"(?:(?<= to)|(?<=,)) ", cell.type)
        grid[cell.op, " ".join(leading)][last][cell.path] = cell
    rows = [Row(op, source, dict(cells)) for (op, source), cells in grid.items()]
    return Heatmap(
        paths=list(dict.fromkeys(cell.path for cell in matrix)),
        columns=sorted({column for row in rows for column in row.cells}, key=_type_order),
        rows=sorted(rows, key=lambda row: (row.op, _type_order(row.source))),
    )


def _type_order(name: str) -> tuple[bool, bool, bool, list[int], str]:
    """Scalars before vectors, integers before floats, narrow before wide."""
    numbers = [int(digits) for digits in re.findall(r"\d+", name)]
    return "<" in name, bool(re.search(r"f\d", name)), "index" in name, numbers[::-1], name


def short_type(name: str) -> str:
    return re.sub(r"vector<(\d+)x(\w+)>", r"\1×\2", name)


def shade(cell: Cell | None) -> str:
    """A style class. A cell that is ok is the darker, the more of its allowed error it uses."""
    if cell is None:
        return "absent"
    if cell.status != "ok":
        return "unsupported" if cell.status == "unsupported" else "fault"
    used = cell.error_ulp / cell.allowed_ulp if cell.error_ulp and cell.allowed_ulp else 0
    return f"ok{sum(used > step / SHADES for step in range(SHADES))}"
