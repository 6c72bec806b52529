"""Decides the next task from the results so far."""

import math
from collections import deque
from dataclasses import dataclass, replace
from random import Random

import numpy as np

from ...backends.model import LARGEST_BATCH
from ...backends.narrowing import runs
from ...backends.toolchain_passes import known_passes
from ..outcomes import VALUE_KINDS
from ..triage.dossier import Record
from .backlog import Backlog
from .ledger import Ledger
from .memory import Memory
from .replays import Replay, Reproducer
from .selection import Selection
from .setup import Setup
from .surveying import Surveyor
from .swarm import PASSES, SMALL_BATCH_SIZE, Swarm
from .tasks import Batch, Result, Survey, Triage
from .workers import Task

FIRST_BATCH_SIZE = 64  # doubles with each batch, so that a short run has results too
SURVEYS_PER_BATCH = 3
TRIAGE_SHARE = 0.5  # of a timed run's worker time, at the most
REDUCE_SECONDS = 90  # for one task of a timed run
TRIAGE_SIZE = 16
SIGHTING_SECONDS = 0.8  # what the triage of one takes, roughly
LAST_SECONDS, LAST_SHARE = 20, 0.04  # for what the tests still under way will find
REPLAY_SIZE = 50


@dataclass(frozen=True)
class Budget:
    """A run ends at the first of its limits. Under `kernels` alone, nothing depends on the clock."""

    seconds: float | None = None
    kernels: int | None = None


class Planner:
    def __init__(
        self, setup: Setup, selection: Selection, ledger: Ledger, memory: Memory, budget: Budget, stream: str
    ) -> None:
        """`stream` seeds the batches. Without a budget of kernels, the run is a sweep."""
        self.setup, self.selection, self.ledger, self.memory = setup, selection, ledger, memory
        self.budget, self.stream = budget, stream
        self.sweeps = budget.kernels == 0
        self.backlog = Backlog()
        self.covered = memory.covered()
        self.tolerated: frozenset[str] = frozenset()
        self.kept: dict[str, Record] = {}  # a corpus's findings, until their replay
        self.replays: deque[Replay] = deque()
        own_passes = setup.choices.pre_passes is not None or any(
            recipe.pipeline or recipe.transform for recipe in setup.recipes.values()
        )
        passes = known_passes(setup.toolchain, () if own_passes or self.sweeps else PASSES)
        self.surveyor = Surveyor(setup, selection, passes, (ledger.run.seed or 0) if self.sweeps else None)
        self.swarm = Swarm(selection, setup.targets, setup.recipes, self.surveyor.supports, passes)
        self.planned = ledger.run.kernels
        self.surveys_due = len(setup.lanes)
        self.triage_seconds = 0.0
        self.kernel_seconds = 0.04  # a running estimate
        self.slots = 1

    def queue_replays(self, reproducers: list[Reproducer]) -> None:
        ours = [reproducer for reproducer in reproducers if reproducer.lane in self.setup.lanes]
        self.replays += map(Replay, map(list, runs(ours, REPLAY_SIZE) if ours else []))

    @property
    def remaining(self) -> float:
        return math.inf if self.budget.seconds is None else self.budget.seconds - self.ledger.seconds

    @property
    def packed_coverage(self) -> bytes:
        return np.packbits(self.covered, bitorder="little").tobytes()

    def next_task(self) -> Task | None:
        """None if there is nothing to do until another result is in."""
        if self.replays:
            return self.replays.popleft()
        return self.next_triage(due=True) or self.next_test() or self.next_triage()

    def next_test(self) -> Task | None:
        # The end of a timed run is kept for the triage of what the tests found.
        reserve = min(
            self.backlog.distinct * SIGHTING_SECONDS / self.slots, self.triage_allowance() / self.slots
        )
        reserve += min(LAST_SECONDS, LAST_SHARE * (self.budget.seconds or 0))
        seconds = self.remaining - reserve if self.ledger.run.kernels else max(self.remaining, 1)
        wanted = math.inf if self.budget.kernels is None else self.budget.kernels - self.planned
        if seconds <= 0 or (wanted <= 0 and not self.sweeps):
            return None
        probes_first = self.surveyor.unheard or (self.surveyor.pending and self.surveys_due)
        # Batches shrink toward either limit, so that the workers finish together.
        by_count = min(wanted, max(SMALL_BATCH_SIZE, wanted / 3))
        size = int(min(by_count, max(8, seconds / self.kernel_seconds / 2), LARGEST_BATCH))
        return (None if self.sweeps or probes_first else self.next_batch(size)) or self.next_survey()

    def triage_allowance(self, so_far: bool = False) -> float:
        if self.budget.seconds is None:
            return math.inf
        return (
            TRIAGE_SHARE * (self.ledger.seconds if so_far else self.budget.seconds) * self.slots
            - self.triage_seconds
        )

    def next_triage(self, due: bool = False) -> Triage | None:
        """Triage is `due` while it has had less than its share of the time so far."""
        if self.triage_allowance(due) <= 0 or (due and not self.sweeps and not self.memory.batches):
            return None
        seconds = math.inf if self.budget.seconds is None else min(REDUCE_SECONDS, self.remaining / 2)
        sightings = self.backlog.take(int(min(TRIAGE_SIZE, self.remaining / SIGHTING_SECONDS + 1)))
        return (
            Triage(sightings, self.setup.lanes, frozenset(self.ledger.findings), seconds)
            if sightings
            else None
        )

    def next_survey(self) -> Survey | None:
        self.surveys_due = max(0, self.surveys_due - 1)
        return self.surveyor.next_survey()

    def next_batch(self, most: int) -> Batch | None:
        seed = f"{self.stream}/{self.memory.batches}"
        lessons = [
            lesson
            for name, some in self.memory.lessons.items()
            if name in self.ledger.findings and self.ledger.findings[name].symptom not in self.tolerated
            for lesson in some
        ]
        first, probing = not self.memory.batches, bool(self.surveyor.queue)
        plan = self.swarm.plan(Random(seed), lessons, first, probing)
        if plan is None:
            return None
        size = min(most, FIRST_BATCH_SIZE << min(self.memory.batches, 8), plan.most_kernels)
        self.memory.batches += 1
        self.planned += size
        self.surveys_due = SURVEYS_PER_BATCH if self.surveyor.queue else 1
        plan = replace(plan, profile=replace(plan.profile, covered=self.packed_coverage))
        withholding = [lesson for lesson in lessons if not lesson.bans_a_feature and not plan.repeats_faults]
        return Batch(plan, seed, size, self.setup.lanes, withholding, self.tolerated)

    def absorb(self, task: Task, result: Result) -> None:
        self.ledger.add(result)
        self.backlog.waiting += result.sightings
        self.tolerated |= result.harmless
        self.covered[result.coverage] = True
        if isinstance(task, Survey):
            self.surveyor.supports[task.lane, task.recipe].learn({f: result.probed[f] for f in task.features})
            self.surveyor.unheard.discard(task.lane)
        elif isinstance(task, Batch):
            self.planned -= task.size - result.kernels if result.kernels > task.size // 2 else 0
            self.kernel_seconds += (result.seconds / max(task.size, 64) - self.kernel_seconds) / 4
        elif isinstance(task, Triage):
            self.triage_seconds += result.seconds
            self.backlog.finish(task.sightings, result.conclusions)
        for conclusion in result.conclusions:
            if conclusion.lesson:
                lessons = [*self.memory.lessons.get(conclusion.id, ()), conclusion.lesson]
                self.memory.lessons[conclusion.id] = list(dict.fromkeys(lessons))
        for name, fails in result.replayed.items():
            if fails and name in self.kept and name not in self.ledger.findings:
                self.ledger.file(self.kept.pop(name))
            elif not fails and any(entry.id == name for entry in self.ledger.baseline.entries):
                self.ledger.run.stale.append(name)
        findings = self.ledger.findings
        wrong_values = {
            name: lessons
            for name, lessons in self.memory.lessons.items()
            if name in findings and findings[name].kind in VALUE_KINDS
        }
        for conclusion in self.backlog.settle(findings) + self.backlog.settle_chains(wrong_values):
            self.ledger.conclude(conclusion)
