"""Starts a worker process for a driver, talks to it, and notices when it crashes or hangs."""

import contextlib
import io
import math
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import weakref
from dataclasses import dataclass, field
from multiprocessing import Pipe
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

from .fetch import cache_dir
from .model import Array, Binary, CannotTest, Failure
from .runtime import Call, Fault, receive_arena, send_arena
from .tools import family_of

_TICK_SECONDS = 0.4
_START_SECONDS = 120
# Drivers leak as they compile. A worker is spent once it has gained this, and a quarter of its first size.
_GROWTH_BYTES = 30 << 20
_RUNAWAY_BYTES = 4 << 30


@dataclass(frozen=True)
class Driver:
    """What a worker is to load."""

    opener: str  # "module:name" under this package: a Runtime, or a function that lists Targets
    arguments: tuple[Any, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)
    forks: bool = False  # it has no threads and no hardware, so that a forked copy of it works
    ours: bool = False  # it is gpudiff's own, so what goes wrong outside a kernel is no finding


class Patience(NamedTuple):
    """Seconds since the request, or since the driver's last announcement."""

    silent: float
    running: float = math.inf  # in a kernel that it has announced, and so has compiled already


class WorkerLost(Exception):
    """The driver crashed or hung. Its worker is gone, unless the run was in a copy."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class WorkerKilled(CannotTest):
    """Something outside ended the worker, which says nothing of the kernel that it ran."""


class Worker:
    """`greeting` is the driver's Target, or its list of them. Any error but a refusal ends the worker."""

    def __init__(self, driver: Driver) -> None:
        scratch = tempfile.mkdtemp(prefix="gpudiff-driver-")
        self._log = Path(scratch, "log")
        self._connection, theirs = Pipe()
        self._names, their_names = Pipe(duplex=False)
        # Drivers put their temporary files and what caches cannot be turned off under these.
        folders = dict.fromkeys(("TMPDIR", "XDG_CACHE_HOME", "POCL_CACHE_DIR"), scratch)
        settings = {"OPENBLAS_NUM_THREADS": "1", "GPUDIFF_CACHE": str(cache_dir())}
        arguments = map(str, (theirs.fileno(), their_names.fileno(), os.getpid(), scratch))
        # Not multiprocessing: a daemonic process may not use it, and the driver needs its own environment.
        with theirs, their_names, self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.worker", *arguments],
                env=os.environ | folders | settings | driver.environment,
                cwd=scratch,  # PoCL drops debugging files where it runs
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno(), their_names.fileno()],
                start_new_session=True,
            )
        self.close = weakref.finalize(self, _end, self._process, scratch, os.getpid())
        os.set_blocking(self._names.fileno(), False)
        self._watched = psutil.Process(self._process.pid)
        self.runs = 0
        self.running = ""  # the program that the driver last announced
        self._opener = driver.opener
        self.greeting: Any = self._start((driver.opener, driver.arguments))

    @property
    def usable(self) -> bool:
        alive = self.close.alive and self._process.poll() is None
        return alive and not (self.runs and self._memory() > self._most_memory)

    def run(
        self, binary: Binary, calls: list[Call], arena: Array, patience: Patience, in_copy: bool
    ) -> Array:
        """The arena after the calls. Raises Refused, Rejected, WorkerLost, or an error of our own."""
        if not self.runs:
            self._start(None)
        self.runs += 1
        os.truncate(self._log, 0)
        answer = self._ask((binary, calls, arena.size, in_copy), arena, patience)
        if self.runs == 1:  # the first compilation loads the driver's libraries
            self._most_memory = self._memory() + max(_GROWTH_BYTES, self._memory() // 4)
        if isinstance(answer, int):
            raise self._death(answer)
        if isinstance(answer, Exception):
            raise answer
        return answer

    def _start(self, request: object) -> Any:
        """With no request, waits until the driver has warmed up."""
        try:
            return self._ask(request, None, Patience(_START_SECONDS))
        except WorkerLost as lost:
            raise CannotTest(f"a driver failed to start ({self._opener}): {lost}") from lost

    def _ask(self, request: object, arena: Array | None, patience: Patience) -> Any:
        try:
            try:
                if request:
                    self._connection.send(request)
                if arena is not None:
                    send_arena(self._connection, arena)
                answer = self._await(patience)
                if answer is None and arena is not None:
                    answer = np.empty_like(arena)
                    receive_arena(self._connection, answer)
            except (EOFError, OSError):
                raise self._death(self._process.wait()) from None
            if isinstance(answer, Fault):
                raise WorkerLost(Failure("crash", "driver", str(answer), "the device reported a fault"))
            if isinstance(answer, CannotTest | RuntimeError):
                raise answer
        except BaseException:  # Ctrl-C too: the answer would be taken for that of the next request
            self.close()
            raise
        return answer

    def _await(self, patience: Patience) -> Any:
        """Counts the CPU time used and the time spent asleep (on a GPU, in a deadlock), not that in line."""
        self.running = ""
        asleep, since = 0.0, None
        while True:
            answered = self._connection.poll(_TICK_SECONDS)
            if self._hear_names():
                since = None
            if answered:
                return self._connection.recv()
            with contextlib.suppress(psutil.NoSuchProcess):
                family = family_of(self._watched)
                threads = [psutil.Process(thread.id) for member in family for thread in member.threads()]
                if all(thread.status() == psutil.STATUS_SLEEPING for thread in threads):
                    asleep += _TICK_SECONDS
                clock = sum(sum(member.cpu_times()[:4]) for member in family) + asleep
                since = clock if since is None else since
                seconds = min(patience) if self.running else patience.silent
                if clock - since > seconds:
                    message = f"The driver gave no answer in {seconds:.3g} s."
                    raise WorkerLost(Failure("hang", "driver", message, "the driver does not finish"))
                if max(member.memory_info().rss for member in family) > _RUNAWAY_BYTES:
                    message = f"The driver took more than {_RUNAWAY_BYTES >> 30} GB of memory."
                    raise WorkerLost(Failure("hang", "driver", message, "the driver's memory runs away"))

    def _hear_names(self) -> bool:
        """Whether the driver has announced anything since the last call."""
        names = io.FileIO(self._names.fileno(), closefd=False).readall()
        if names:
            self.running = names.decode().splitlines()[-1]
        return bool(names)

    def _memory(self) -> int:
        memory = self._watched.memory_info()
        return memory.rss - memory.shared

    def _death(self, status: int) -> Exception:
        if status in (-signal.SIGKILL, -signal.SIGTERM):
            return WorkerKilled("a driver's worker was killed. If memory ran out, use fewer --jobs.")
        cause = f"died of {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        said = self._log.read_text(errors="replace")[-4000:]
        message = f"The driver {cause}.\n{said}".strip()
        return WorkerLost(Failure("crash", "driver", message, f"the driver {cause}"))


def _end(process: subprocess.Popen[bytes], scratch: str, owner: int) -> None:
    if os.getpid() != owner:  # a forked copy of the Worker
        return
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    shutil.rmtree(scratch, ignore_errors=True)
