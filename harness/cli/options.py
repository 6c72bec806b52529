"""Options that several commands share."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from ..campaign.setup import Choices

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
PATH = click.Path(path_type=Path)
UNITS = {"s": 1, "": 1, "m": 60, "h": 3600}


def duration(text: str) -> float:
    part = r"(\d+(?:\.\d+)?) ?([hms]?)"
    text = str(text).strip().lower()
    seconds = sum(float(number) * UNITS[unit] for number, unit in re.findall(part, text))
    if not re.fullmatch(f"(?:{part} ?){{1,3}}", text) or seconds <= 0:
        raise ValueError(f"{text!r} is no duration. Write it like 90s, 10m or 8h.")
    return seconds


def sizes(text: str) -> tuple[int, int, int]:
    parts = re.split(r"\s*[,x]\s*", text.strip())
    if len(parts) > 3 or not all(part.isdecimal() and int(part) > 0 for part in parts):
        raise ValueError(f"{text!r} is not one to three positive sizes, such as 8,4,1.")
    x, y, z, *_ = *map(int, parts), 1, 1
    return x, y, z


def shard(text: str) -> str:
    found = re.fullmatch(r"(\d+)/(\d+)", text)
    if not found or not 0 <= int(found[1]) <= int(found[2]) > 0:
        raise ValueError(f"{text!r} is not I/N with I at most N, such as 2/4.")
    return f"{int(found[1])}/{int(found[2])}"


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


opt_tool = together(
    click.option(
        "--opt-tool",
        default="mlir-opt",
        metavar="NAME",
        help="The build's name for mlir-opt, or a path to it.",
    ),
    click.option(
        "--plugin", "plugins", multiple=True, metavar="FILE", help="A pass or dialect plugin to load."
    ),
)
toolchain = together(
    click.option(
        "--mlir",
        metavar="19|20|21|22|PREFIX",
        help="A release, or a folder whose bin/ holds the tools.  [default: 21]",
    ),
    opt_tool,
)
paths = click.option("--path", "paths", metavar="LIST", help="Of vulkan, opencl and nvvm.  [default: all]")
devices = click.option(
    "--device",
    "devices",
    multiple=True,
    metavar="ID",
    help="One of those that `doctor` lists; may be repeated.",
)
lowering = together(
    click.option(
        "--pre-passes", metavar="TEXT", help="Passes to run inside builtin.module before the path's own."
    ),
    click.option(
        "--pipeline",
        metavar="NAME|TEXT",
        help="A variant that `doctor` lists, or your own passes for one --path.",
    ),
    click.option("--transform", type=FILE, help="A transform script to lower with, for one --path."),
)
selection = together(
    click.option("--ops", metavar="LIST", help="Only these ops compute, such as 'math.*,arith.addf'."),
    click.option("--types", metavar="LIST", help="Only these types, such as 'f32,i7,vector<4xf32>'."),
)
seed = click.option("--seed", type=int, help="[default: a fresh one, printed]")
jobs = click.option(
    "--jobs", type=click.IntRange(min=1), metavar="N", help="Worker processes.  [default: all cores]"
)
out = click.option(
    "--out", type=PATH, metavar="DIR", help="A new or empty folder.  [default: one under gpudiff-runs/]"
)
baseline = click.option(
    "--baseline", type=PATH, metavar="FILE", help="Known findings, which do not fail the run."
)
testing = together(toolchain, paths, devices, lowering)
output = together(out, baseline)


def choices_of(options: dict[str, Any]) -> "Choices":
    from ..campaign.setup import Choices
    from ..campaign.workers import Tools

    transform: Path | None = options.get("transform")
    return Choices(
        Tools(options.get("mlir"), options["opt_tool"], tuple(options["plugins"])),
        options.get("paths"),
        tuple(options.get("devices", ())),
        options.get("pre_passes"),
        options.get("pipeline"),
        transform and transform.read_text(encoding="utf-8-sig", errors="replace"),
    )
