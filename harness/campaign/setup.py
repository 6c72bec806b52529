"""From the testing commands' options to a toolchain, lanes and recipes that are known to work."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, datetime

from ...backends.devices import paths_of
from ...backends.model import PATHS, BadRequest, CannotTest, Recipe, Target
from ...backends.pipelines import VARIANTS, check_recipe, variants
from ...backends.toolchain import Toolchain, open_toolchain
from ...reports import model
from ..bench import Bench
from ..outcomes import Lane
from ..triage.dossier import stored_recipe
from .selection import items_of
from .workers import Tools


@dataclass(frozen=True)
class Choices:
    """None stands for an option that was not given."""

    tools: Tools = field(default_factory=Tools)
    paths: str | None = None
    devices: tuple[str, ...] = ()
    pre_passes: str | None = None
    pipeline: str | None = None
    transform: str | None = None  # the script's text


@dataclass
class Setup:
    choices: Choices
    bench: Bench  # with the lanes' devices open
    recipes: dict[Lane, Recipe]
    targets: dict[Lane, Target]
    notes: list[str]

    @property
    def toolchain(self) -> Toolchain:
        return self.bench.toolchain

    @property
    def lanes(self) -> tuple[Lane, ...]:
        return tuple(self.recipes)

    def new_run(self, command: str, seed: int | None = None) -> model.Run:
        tools = self.choices.tools
        return model.Run(
            command=command,
            started=datetime.now(UTC).isoformat(timespec="seconds"),
            seed=seed,
            toolchain=model.Toolchain(
                version=self.toolchain.version,
                prefix=str(self.toolchain.prefix),
                spec=tools.spec,
                opt_tool=tools.opt_tool,
                plugins=list(tools.plugins),
                fingerprint=self.toolchain.fingerprint,
                note=self.toolchain.note,
            ),
            recipes=list(map(stored_recipe, dict.fromkeys(self.recipes.values()))),
            paths={
                lane.label(self.lanes): model.PathStats(device=t.description)
                for lane, t in self.targets.items()
            },
            notes=self.notes,
        )


def parse_paths(text: str) -> list[str]:
    paths = list(dict.fromkeys(items_of(text.lower())))
    if not paths or not set(paths) <= set(PATHS):
        raise BadRequest(f"--path {text!r} is unknown. Choose from {', '.join(PATHS)}.")
    return paths


def lanes_of(choices: Choices) -> list[Lane]:
    """`--device` replaces its path's default device. Without `--path`, only those paths run."""
    chosen: list[Lane] = []
    for device in dict.fromkeys(device.strip() for text in choices.devices for device in text.split(",")):
        if not (serves := paths_of(device)):
            raise CannotTest(f"no device matches --device {device!r}. `gpudiff doctor` lists this machine's.")
        chosen += [Lane(path, device) for path in serves]
    if choices.paths is not None:
        paths = parse_paths(choices.paths)
    elif choices.transform is not None:
        paths = ["nvvm"]
    else:
        named = [path for path in PATHS if choices.pipeline in VARIANTS[path]]
        paths = [path for path in named or PATHS if not chosen or any(lane.path == path for lane in chosen)]
    for device in {lane.device for lane in chosen} - {lane.device for lane in chosen if lane.path in paths}:
        raise BadRequest(
            f"--device {device} serves none of the paths {', '.join(paths)}. Change --path or --device."
        )
    return [lane for path in paths for lane in [one for one in chosen if one.path == path] or [Lane(path)]]


def recipe_of(choices: Choices, path: str, path_count: int) -> Recipe:
    pipeline, pre_passes = choices.pipeline, choices.pre_passes or ""
    if pipeline is not None and choices.transform is not None:
        raise BadRequest("--pipeline and --transform each replace the lowering. Give one of them.")
    if choices.transform is None and (pipeline is None or pipeline in VARIANTS[path]):
        return Recipe(path, pipeline or "default", pre_passes)
    if any(pipeline in names for names in VARIANTS.values()):
        raise BadRequest(f"{path} has no pipeline {pipeline!r}. Choose from {', '.join(VARIANTS[path])}.")
    if path_count > 1:
        raise BadRequest(
            "a lowering of your own is for one path. Name it with --path; `gpudiff doctor` lists ours."
        )
    return Recipe(path, pre_passes=pre_passes, pipeline=pipeline, transform=choices.transform)


def set_up(choices: Choices) -> Setup:
    """A path that cannot run is an error if it was asked for by name, and else is left out with a note."""
    lanes = lanes_of(choices)
    recipes = {lane: recipe_of(choices, lane.path, len({one.path for one in lanes})) for lane in lanes}
    toolchain = open_toolchain(*choices.tools)
    bench = Bench(toolchain)
    by_name = choices.paths is not None or bool(choices.devices) or len(lanes) == 1

    def open_lane(lane: Lane) -> Target | str:
        ours = recipes[lane].pipeline is None and recipes[lane].transform is None
        if ours and (why := variants(toolchain, lane.path)["default"]):
            return f"MLIR {toolchain.version} has no {lane.path} path: {why.splitlines()[0]}"
        if recipes[lane] != Recipe(lane.path):
            check_recipe(toolchain, recipes[lane], bench.target(lane))
        return bench.target(lane)

    setup = Setup(choices, bench, {}, {}, [])
    with ThreadPoolExecutor() as threads:
        for lane, target in zip(lanes, threads.map(open_lane, lanes)):
            if isinstance(target, str):
                if by_name:
                    raise CannotTest(f"{target} Choose another --mlir or --path.")
                setup.notes.append(f"Not tested: {target}")
            else:
                opened = Lane(lane.path, target.device)
                bench.devices[opened] = bench.devices.pop(lane)
                setup.recipes[opened], setup.targets[opened] = recipes[lane], target
    if not setup.recipes:
        raise CannotTest(" ".join(["no path can run.", *setup.notes, "Choose another --mlir."]))
    return setup
