"""Judges kernels that users wrote."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import prod

import numpy as np

from ..backends.model import BadRequest
from ..generators.features import value_type
from ..generators.inputs import Fill, fill_arrays
from ..generators.reading.files import ReadKernel
from ..generators.types import Array, MemRef
from .campaign.ledger import Ledger
from .campaign.setup import Setup
from .campaign.tasks import Result
from .cases import Case, computing_ops
from .oracle.judge import LimitExceeded, NotJudged, Semantics, UndefinedBehaviour, examine
from .oracle.limits import MAX_ELEMENTS
from .outcomes import Lane
from .triage.sightings import sighting_of, triage

REDUCE_SECONDS = 60
# Ever tamer ways to fill (integers, floats), for kernels that divide by, loop to or index with their inputs.
INPUT_STYLES = {
    "": (Fill(), Fill()),
    "no integer is 0 or -1": (Fill("plain divisor"), Fill()),
    "integers are 1 to 7, and floats small": (Fill("within", 1, 7), Fill("convertible", 0, 100)),
    "integers are 0 or 1, and floats small": (Fill("within", 0, 1), Fill("convertible", 0, 100)),
}


@dataclass
class Subject:
    """A user's kernel with its inputs, and for each lane why it cannot be judged there, if it cannot."""

    read: ReadKernel
    case: Case
    problems: dict[Lane, NotJudged]

    @property
    def is_bad(self) -> bool:
        return any(isinstance(one, UndefinedBehaviour | LimitExceeded) for one in self.problems.values())

    def explanations(self) -> list[str]:
        file = self.read.origin.rpartition(":")[0]
        texts: list[str] = []
        for problem in self.problems.values():
            where = f"{file}:{problem.op.line}" if problem.op and problem.op.line else self.read.origin
            verdict = {UndefinedBehaviour: "has undefined behaviour", LimitExceeded: "is past a limit"}.get(
                type(problem), "is lowered and validated, but not run"
            )
            texts.append(f"{where}: @{self.read.kernel.name} {verdict}: {problem}")
        return list(dict.fromkeys(texts))


def drawn_inputs(read: ReadKernel, seed: int, style: tuple[Fill, Fill]) -> list[Array]:
    kernel = read.kernel
    fills: list[Fill] = []
    for number, argument in enumerate(kernel.args):
        type_, held = argument.any_type, value_type(argument.any_type)
        shape: tuple[int, ...] = ()
        if isinstance(type_, MemRef):
            shape = read.shapes.get(number) or default_shape(
                type_, [g * b for g, b in zip(kernel.grid, kernel.block)]
            )
        if prod(shape) > MAX_ELEMENTS:
            raise BadRequest(
                f"{read.origin}: argument {number} is past the limit of {MAX_ELEMENTS:,} elements. Shrink it."
            )
        element = held.element if held else "i8"  # a kernel with an argument of another kind is never run
        fill = style[bool(held and held.is_float)]
        fills.append(
            fill._replace(element=element, stored=element, shape=shape + (held.shape if held else ()))
        )
    arrays = fill_arrays(fills, seed, crossed=True)
    return [np.asarray(read.scalars.get(number, array)) for number, array in enumerate(arrays)]


def default_shape(memref: MemRef, extents: list[int]) -> tuple[int, ...]:
    """Dynamic sizes with room for any id as an index; a single one, for any work-item's number."""
    room = prod(extents) if memref.shape.count(None) == 1 else max(extents)
    return tuple(max(room, 8) if size is None else size for size in memref.shape)


def problems_of(case: Case, semantics: dict[Lane, Semantics]) -> dict[Lane, NotJudged]:
    problems: dict[Lane, NotJudged] = {}
    for lane, rules in semantics.items():
        try:
            examine(case.kernel, case.inputs, rules)
        except LimitExceeded as problem:
            return dict.fromkeys(semantics, problem)
        except NotJudged as problem:
            problems[lane] = problem
    return problems


def prepare(setup: Setup, read: ReadKernel, inputs: list[Array] | None, seed: int) -> Subject:
    semantics = {lane: setup.bench.semantics(lane, recipe) for lane, recipe in setup.recipes.items()}

    def candidates() -> Iterator[tuple[str, Case]]:
        if inputs is not None:
            yield "", Case(read.kernel, inputs)
            return
        for name, style in INPUT_STYLES.items():
            yield name, Case(read.kernel, drawn_inputs(read, seed, style))

    first: Subject | None = None
    for name, case in candidates():
        subject = Subject(read, case, problems_of(case, semantics))
        first = first or subject
        if not subject.is_bad:
            if name:
                read.notes.append(f"{read.origin}: to avoid undefined behaviour, in the drawn inputs {name}.")
            return subject
        if not read.kernel.args or (
            all(isinstance(one, LimitExceeded) for one in subject.problems.values()) and name
        ):
            break
    assert first
    return first


def check(setup: Setup, subjects: Sequence[Subject], ledger: Ledger, jobs: int | None) -> None:
    """A kernel with undefined behaviour is not even lowered: whatever became of it would be no finding."""
    bench = setup.bench
    sound = [subject for subject in subjects if not subject.is_bad]
    result = Result(len(sound), sum(len(computing_ops(subject.case.kernel)) for subject in sound))
    result.notes = [text for subject in sound for text in subject.read.notes + subject.explanations()]

    def check_on(lane: Lane) -> Result:
        own = Result()
        for run in (True, False):
            chosen = [subject for subject in sound if (lane not in subject.problems) == run]
            cases = [subject.case for subject in chosen]
            for subject, outcome in zip(
                chosen, bench.test(lane, setup.recipes[lane], cases, isolate=True, run=run)
            ):
                own.take(outcome)
                if outcome.refusal and not outcome.faults:
                    why = outcome.refusal.message.strip().partition("\n")[0][:200]
                    own.notes.append(f"{subject.read.origin}: unsupported on {lane.path}: {why}")
                for fault in outcome.faults:
                    own.sightings.append(sighting_of(bench, outcome, fault))
                    own.sightings[-1].draft.origin = subject.read.origin
                    own.sightings[-1].batch = lambda case=subject.case, cases=cases: [
                        c for c in cases if c is not case
                    ]
        return own

    ledger.add(result)
    with ThreadPoolExecutor(jobs) as threads:
        results = list(threads.map(check_on, setup.lanes))
    sightings = [sighting for own in results for sighting in own.sightings]
    for own in results:
        ledger.add(own)
    try:
        ledger.add(
            Result(conclusions=triage(bench, sightings, setup.lanes, (), time.time() + REDUCE_SECONDS))
        )
    except BaseException:
        ledger.file_untriaged(sightings)
        raise
