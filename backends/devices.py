"""Runs lowered kernels on a device, so that a driver's crash or hang costs one kernel and no more."""

import contextlib
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Self

from . import effort
from .arena import Arena, room_for
from .drivers import DRIVERS
from .model import Binary, CannotTest, Execution, Failure, Launch, Target
from .runtime import Refused, Rejected
from .supervisor import Driver, Patience, Worker, WorkerKilled, WorkerLost
from .tools import hang_seconds

_ARENA_BYTES = 32 << 20  # of a batch; one launch may take more
_LARGEST_LAUNCH_BYTES = 1 << 30
# A crash is followed by more, while it is narrowed and reduced. These runs are made in forked copies of a new
# worker, which cost far less than starting the driver again.
_RUNS_IN_COPIES = 64
_LARGE_BATCH = 32  # runs in a copy too, which takes with it the memory that compiling leaks
# Shares of the time limit. Compiling takes nearly all of a healthy run, so a stall shows much sooner.
_HASTY_SHARE, _RUNNING_SHARE = 0.15, 0.03


def list_devices(path: str) -> list[Target]:
    """The path's default device, which may have to be fetched, and then the machine's own."""
    own = _working_devices(path)
    try:
        with Device(path) as default:
            return [default.target, *(one for one in own if one.description != default.target.description)]
    except CannotTest:
        if not own:
            raise
        return own


def paths_of(device_id: str) -> list[str]:
    """The paths that a `--device` can serve. Fetches nothing."""
    by_id = [
        path
        for path, drivers in DRIVERS.items()
        if device_id in drivers.named.keys() - {drivers.witness} or _numbered(path, device_id)
    ]
    return by_id or [path for path in DRIVERS if _matching(_working_devices(path), device_id)]


class Device:
    """One driver in a process of its own. `device_id` is an id, a part of a name, or None for the default."""

    def __init__(self, path: str, device_id: str | None = None) -> None:
        self._path = path
        self._patience = hang_seconds()
        self._driver = _find_driver(path, device_id)
        self._worker = Worker(self._driver)
        self._copies_due = 0
        self._hasty = False
        self._suspects: tuple[str, ...] = ()  # of the latest attempt
        self.target: Target = replace(self._worker.greeting, path=path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Frees the driver's memory. Another run would start it again."""
        self._worker.close()

    def run(self, launches: list[Launch], hasty: bool = False) -> list[Execution]:
        """One execution for each launch, in order. A `hasty` run's hangs are yet to be confirmed.

        Under a limit of effort, the launches that are left when it is spent get an empty execution.
        """
        self._hasty = hasty
        executions = {launch: Execution() for launch in launches}
        by_binary: dict[Binary, list[tuple[Launch, int]]] = {}
        for launch in executions:
            try:
                room = room_for(launch, self._path)
                if room > _LARGEST_LAUNCH_BYTES:
                    raise Refused(f"the arguments span more than {_LARGEST_LAUNCH_BYTES >> 30} GB")
                by_binary.setdefault(launch.binary, []).append((launch, room))
            except Refused as refusal:
                executions[launch] = Execution(failure=_unsupported(refusal))
        with contextlib.suppress(effort.Exhausted):
            for sized in by_binary.values():
                for batch in _batches(sized):
                    self._narrow(batch, executions)
        if not self._worker.usable:
            self.close()
        return [executions[launch] for launch in launches]

    def _narrow(self, batch: list[Launch], executions: dict[Launch, Execution]) -> None:
        """Splits a batch that fails until each failure is one launch's."""
        outcome = self._attempt(batch)
        if not isinstance(outcome, Failure):
            return executions.update(zip(batch, outcome))
        hangs = outcome.kind == "hang"
        if len(batch) == 1:
            executions[batch[0]] = self._failed(outcome)
            return effort.spend(effort.ALL if hangs else effort.DRIVER_RUN)
        effort.spend(effort.TIME_OUT if hangs and not self._suspects else effort.DRIVER_RUN)
        # A crash or hang costs a new worker, so those are narrowed in fewer steps.
        size = math.ceil(len(batch) / (2 if outcome.kind == "unsupported" else 4))
        parts = [batch[at : at + size] for at in range(0, len(batch), size)]
        if suspects := [[one] for one in batch if one.program.name in self._suspects]:
            parts = [*suspects, [one for one in batch if [one] not in suspects]]
        if hangs and self._hasty and len(suspects) == 1:
            executions[parts.pop(0)[0]] = Execution(failure=outcome)
        for part in filter(None, parts):
            self._narrow(part, executions)
        failures = filter(None, (executions[launch].failure for launch in batch))
        if outcome.kind == "crash" and all(one.kind == "unsupported" for one in failures):
            # The joining is ours, not the compiler's.
            remark = f"{self.target.device} failed on kernels joined in one, each of which runs alone."
            if not any(executions[launch].remark for launch in batch):
                executions[batch[0]].remark = remark

    def _failed(self, failure: Failure) -> Execution:
        if self._driver.ours and failure.kind in ("crash", "hang") and not self._suspects:
            remark = (
                f"gpudiff's {self.target.device} runtime failed in compiling a kernel, which was not run."
            )
            return Execution(failure=_unsupported(Refused(failure.message)), remark=remark)
        return Execution(failure=failure)

    def _attempt(self, batch: list[Launch]) -> list[Execution] | Failure:
        if not self._worker.usable:
            self._worker.close()
            self._worker = Worker(self._driver)
        after_crash = self._driver.forks and self._copies_due > 0
        self._copies_due -= after_crash
        in_copy = after_crash or (self._driver.forks and len(batch) >= _LARGE_BATCH)
        self._suspects = ()
        fresh = after_crash or self._worker.runs == 0
        arena, patience = Arena(batch, self._path), self._patience_with(batch)
        try:
            return arena.unpack(self._worker.run(batch[0].binary, arena.calls, arena.data, patience, in_copy))
        except Refused as refusal:
            self._suspects = refusal.suspects
            return _unsupported(refusal)
        except Rejected as rejection:
            return Failure(
                "invalid-output", "driver", str(rejection), "the driver's compiler rejects the binary"
            )
        except WorkerKilled:
            self.close()
            if fresh:
                raise
        except WorkerLost as lost:
            self._copies_due = _RUNS_IN_COPIES
            self._suspects = (self._worker.running,) if self._worker.running else ()
            # An earlier kernel may have damaged the process, so only a new one can convict a launch.
            if fresh or len(batch) > 1 or lost.failure.kind == "hang":
                return lost.failure
        return self._attempt(batch)

    def _patience_with(self, batch: list[Launch]) -> Patience:
        weights = [_weight(launch) for launch in batch]
        silent = self._patience * ((_HASTY_SHARE if self._hasty else 1) + sum(weights))
        if len(batch) == 1 and not self._hasty:  # only here does a stall convict for good
            return Patience(silent)
        return Patience(silent, running=self._patience * (_RUNNING_SHARE + max(weights)))


def _weight(launch: Launch) -> float:
    """The share of the time limit that a launch adds to it, for its compilation and its work."""
    ops = launch.program.text.count("\n")
    work_items = math.prod(launch.program.grid) * math.prod(launch.program.block)
    return ops / 10_000 + (ops / 1000) ** 2 + ops * work_items / 50_000_000


def _batches(sized: list[tuple[Launch, int]]) -> Iterator[list[Launch]]:
    batch: list[Launch] = []
    total = 0
    for launch, room in sized:
        if batch and total + room > _ARENA_BYTES:
            yield batch
            batch, total = [], 0
        batch.append(launch)
        total += room
    yield batch


def _unsupported(refusal: Refused) -> Failure:
    return Failure("unsupported", "driver", str(refusal), "the driver declines the kernel")


def _machine_devices(path: str) -> list[Target]:
    worker = Worker(Driver(DRIVERS[path].lister, (), DRIVERS[path].settings))
    worker.close()
    return worker.greeting


def _working_devices(path: str) -> list[Target]:
    """A machine need not have a loader or driver of its own for every path."""
    try:
        return _machine_devices(path)
    except CannotTest:
        return []


def _matching(targets: list[Target], name: str) -> list[Target]:
    return [one for one in targets if name.lower() in one.description.lower()]


def _find_driver(path: str, device_id: str | None) -> Driver:
    drivers = DRIVERS[path]
    default = next(iter(drivers.named))
    device_id = device_id or default
    if device_id in drivers.named:
        return drivers.named[device_id]()
    if not (numbered := _numbered(path, device_id)):
        own = _machine_devices(path)
        matching = _matching(own, device_id)
        if not matching:
            known = [default, *(f"{one.device} ({one.description})" for one in own)]
            raise CannotTest(
                f"no {path} device matches {device_id!r}. "
                f"Install its driver, or choose from: {', '.join(known)}."
            )
        return _find_driver(path, matching[0].device)
    return Driver(drivers.opener, (int(numbered[1] or 0),), drivers.settings)


def _numbered(path: str, device_id: str) -> re.Match[str] | None:
    """Matches an id such as "cuda:1", or "cuda" for the first."""
    return re.fullmatch(rf"{DRIVERS[path].family}(?::([0-9]{{1,4}}))?", device_id)
