"""`bundle make`: an ordinary campaign, on devices that keep what they are given instead of running it."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ...backends.devices import Device
from ...backends.model import BadRequest, CannotTest, Execution, Launch, Recipe, Target
from ...backends.pipelines import check_recipe, variants
from ...backends.toolchain import Toolchain, open_toolchain
from ...reports.model import Run
from ..bench import Bench
from ..campaign.ledger import Ledger
from ..campaign.loop import run_campaign
from ..campaign.memory import Memory
from ..campaign.planner import Budget, Planner
from ..campaign.selection import Selection
from ..campaign.setup import Choices, Setup, parse_paths, recipe_of, set_up
from ..campaign.tasks import Batch, Result, Survey
from ..campaign.workers import Task
from ..cases import Case
from ..oracle.judge import Verdict
from ..outcomes import Lane, Outcome, is_invalid
from .archive import Purpose, Writer
from .parts import Packer
from .targets import stated_targets

Place = tuple[str, str, str]  # a cell of the matrix: op, type and path


class Workplace(NamedTuple):
    ledger: Ledger
    writer: Writer
    executor: Executor
    slots: int


class Absent(Device):
    """Stands for a device of another machine."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.launches: dict[int, Launch] = {}  # the latest, by the identity of their inputs

    def close(self) -> None:
        self.launches = {}

    def run(self, launches: list[Launch], hasty: bool = False) -> list[Execution]:
        self.launches = {id(launch.inputs): launch for launch in launches}
        return [Execution() for _ in launches]


class LoweringBench(Bench):
    """Takes each kernel that could run to be right, so that a campaign goes on to use its ops."""

    def __init__(self, toolchain: Toolchain, targets: Sequence[Target]) -> None:
        super().__init__(toolchain)
        self.absent = {Lane(target.path, target.device): Absent(target) for target in targets}
        self.devices.update(self.absent)
        self.tested: list[Case] = []
        self.runnable: list[tuple[Outcome, Launch]] = []

    def test(self, lane: Lane, recipe: Recipe, cases: Sequence[Case], **options: Any) -> list[Outcome]:
        outcomes = super().test(lane, recipe, cases, **options)
        self.tested += cases
        for outcome in outcomes:
            explained = is_invalid(outcome.lowered) or any(f.kind != "invalid-output" for f in outcome.faults)
            if outcome.execution and not explained:
                outcome.verdict = Verdict()
                self.runnable.append((outcome, self.absent[lane].launches[id(outcome.case.inputs)]))
        return outcomes

    def pack(self, packer: Packer, outcome: Outcome, launch: Launch, **labels: Any) -> None:
        invalid = next((failure.symptom for failure in outcome.lowered.failures), "")
        packer.add(outcome.case, launch, outcome.recipe, self.target(outcome.lane), invalid=invalid, **labels)


@dataclass
class Packed(Result):
    purpose: Purpose = "kernels"
    part: bytes = b""


@dataclass
class Packing:
    """A task of the campaign, with what it lowered as a part of the bundle."""

    task: Task
    targets: list[Target]
    avoided: frozenset[Place]

    def perform(self, bench: Bench) -> Result:
        task, packer = self.task, Packer()
        lowering = LoweringBench(bench.toolchain, self.targets)
        if isinstance(task, Survey):  # the device has yet to run them, so no earlier answer will do
            result = Packed(**vars(task._replace(settled={}).perform(lowering)), purpose="probes")
            probes = dict(zip(lowering.tested, result.probed.items()))
            for outcome, launch in lowering.runnable:
                feature, probed = probes[outcome.case]
                lowering.pack(packer, outcome, launch, probe=feature, lowering=probed.cell.lowering)
                probed.usable &= (probed.cell.op, probed.cell.type, probed.cell.path) not in self.avoided
        else:
            result = Packed(**vars(task.perform(lowering)))
            for outcome, launch in lowering.runnable if isinstance(task, Batch) else []:
                lowering.pack(packer, outcome, launch)
        return replace(result, part=packer.part()) if packer.blobs else result


class PackingExecutor(Executor):
    def __init__(self, workers: Executor, targets: list[Target], avoided: frozenset[Place]) -> None:
        self.workers, self.targets, self.avoided = workers, targets, avoided

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        *toolchain, task = args
        return self.workers.submit(fn, *toolchain, Packing(task, self.targets, self.avoided), **kwargs)


class PackingPlanner(Planner):
    writer: Writer

    def absorb(self, task: Task, result: Result) -> None:
        super().absorb(task, result)
        if isinstance(result, Packed) and result.part:
            self.writer.add(result.purpose, result.part)


def failed_probes(runs: Sequence[Run]) -> frozenset[Place]:
    """Invalid code is left out: lowering shows it again, and knows whether it is harmless."""
    return frozenset(
        (cell.op, cell.type, cell.path)
        for run in runs
        for cell in run.matrix
        if cell.status in ("wrong-result", "inaccurate", "crash", "hang")
    )


def set_up_for(choices: Choices, names: Sequence[str]) -> Setup:
    """With no target named, the CPU runtimes are the targets."""
    if not names:
        setup = set_up(choices)
        setup.bench.close()
        return setup
    targets = [target for name in dict.fromkeys(names) for target in stated_targets(name)]
    paths = [target.path for target in targets] if choices.paths is None else parse_paths(choices.paths)
    targets = [target for target in targets if target.path in paths]
    if not targets or sorted(target.path for target in targets) != sorted(set(paths)):
        raise BadRequest("a bundle takes one --target for each path. Change --target or --path.")
    toolchain = open_toolchain(*choices.tools)
    setup = Setup(choices, Bench(toolchain), {}, {}, [])
    for target in targets:
        lane, recipe = Lane(target.path, target.device), recipe_of(choices, target.path, len(targets))
        if recipe != Recipe(target.path):
            check_recipe(toolchain, recipe, target)
        elif why := variants(toolchain, target.path)["default"]:
            raise CannotTest(f"MLIR {toolchain.version} has no {target.path} path: {why.splitlines()[0]}")
        setup.recipes[lane], setup.targets[lane] = recipe, target
    return setup


def pack_campaign(
    setup: Setup, selection: Selection, budget: Budget, avoided: frozenset[Place], work: Workplace
) -> None:
    """Leaves in the ledger's run what lowering alone could show."""
    run, targets = work.ledger.run, list(setup.targets.values())
    # Probes are cached by the device's description, and these must not pass for ones that ran.
    absent = {
        lane: replace(one, description=f"absent {one.description}") for lane, one in setup.targets.items()
    }
    planner = PackingPlanner(
        replace(setup, targets=absent),
        selection,
        work.ledger,
        Memory(),
        budget,
        f"{run.seed}/",
    )
    planner.writer = work.writer
    run_campaign(planner, PackingExecutor(work.executor, targets, avoided), work.slots)
    run.matrix = [cell for cell in run.matrix if cell.status != "ok"]
    for stats in run.paths.values():
        stats.executed = 0
