"""Runs one tool on standard input, under limits of CPU time and memory."""

import contextlib
import os
import resource
import signal
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, Literal

import psutil

from . import effort
from .model import BadRequest, CannotTest

HANG_SECONDS_VARIABLE = "GPUDIFF_HANG_SECONDS"
MEMORY_LIMIT = 4 << 30
POLL_SECONDS = 0.25
SLEEP_FACTOR = 3  # a tool may sleep this many times as long as it may compute

_QUIET = {"LLVM_DISABLE_SYMBOLIZATION": "1", "LLVM_DISABLE_CRASH_REPORT": "1"}
_MACHINE_FAULTS = ("No space left on device", "Disk quota exceeded", "error while loading shared libraries")
_SENT_FROM_OUTSIDE = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)

Limit = Literal["time", "memory"]


@dataclass(frozen=True)
class Ran:
    stdout: bytes
    stderr: str
    status: int
    exceeded: Limit | None = None

    @property
    def ok(self) -> bool:
        return self.status == 0 and not self.exceeded

    @property
    def text(self) -> str:
        return self.stdout.decode(errors="replace")

    @property
    def signal(self) -> int | None:
        """A shell wrapper reports a signal as 128 + n, and one that hands on Python's status as 256 - n."""
        numbers = (-self.status, self.status - 128, 256 - self.status)
        return next((number for number in numbers if 1 < number < 32), None)


def hang_seconds() -> float:
    """The CPU time after which a tool counts as hung on one small kernel."""
    given = os.environ.get(HANG_SECONDS_VARIABLE, "10")
    with contextlib.suppress(ValueError):
        if float(given) > 0:
            return float(given)
    raise BadRequest(f"{HANG_SECONDS_VARIABLE} is {given!r}. Set it to a positive number of seconds.")


def run_tool(command: list[str], source: bytes, seconds: float, folder: str | None = None) -> Ran:
    """`seconds` is CPU time, that of a wrapper's children included, so a busy machine makes no hang."""
    # Children inherit this. Setting it between fork and exec would rule out the much cheaper vfork.
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    try:
        with _memory_file() as stdin, _memory_file() as stdout, _doomed_group() as group:
            stdin.write(source)
            stdin.seek(0)
            process = subprocess.Popen(
                command,
                stdin=stdin,
                stdout=stdout,
                stderr=subprocess.PIPE,
                cwd=folder,
                env=os.environ | _QUIET,
                process_group=group,
            )
            with process:
                try:
                    ran = _watch(process, stdout, seconds)
                finally:
                    os.killpg(group, signal.SIGKILL)
    except OSError as error:
        raise CannotTest(
            f"cannot run {command[0]}: {error}. Check the tool and the free disk space."
        ) from error
    if not ran.ok and not ran.exceeded:
        _blame_machine(command[0], ran)
    effort.spend(effort.TIME_OUT if ran.exceeded else effort.TOOL_RUN)
    return ran


def _memory_file() -> BinaryIO:
    """A pipe would wake this process for every few lines."""
    return os.fdopen(os.memfd_create("gpudiff"), "w+b")


@contextlib.contextmanager
def _doomed_group() -> Iterator[int]:
    """A process group whose leader kills it once our end of a pipe closes, as it does even on SIGKILL."""
    with subprocess.Popen(
        ["/bin/sh", "-c", "read _; kill -9 0"], stdin=subprocess.PIPE, process_group=0
    ) as leader:
        yield leader.pid


def _watch(process: subprocess.Popen[bytes], stdout: BinaryIO, seconds: float) -> Ran:
    asleep = spent = 0.0
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            _, stderr = process.communicate(timeout=POLL_SECONDS)
            stdout.seek(0)
            return Ran(stdout.read(), stderr.decode(errors="replace"), process.returncode)
        before = spent
        spent, memory, busy = _usage(process.pid)
        memory += os.fstat(stdout.fileno()).st_size
        if spent == before and not busy:
            asleep += POLL_SECONDS
        if memory > MEMORY_LIMIT:
            return Ran(b"", f"stopped at {memory >> 20} MiB of memory", 1, "memory")
        if spent > seconds or asleep > SLEEP_FACTOR * seconds:
            return Ran(b"", f"stopped after {spent:.1f} s of CPU time and {asleep:.1f} s asleep", 1, "time")


def family_of(root: psutil.Process) -> list[psutil.Process]:
    """Looking for children reads all of /proc, and a process that has any sleeps while they run."""
    return [root] if root.status() == psutil.STATUS_RUNNING else [root, *root.children(recursive=True)]


def _usage(pid: int) -> tuple[float, int, bool]:
    """CPU seconds and resident bytes of a process tree, and whether any of it waits for a core or a disk."""
    spent, memory, busy = 0.0, 0, False
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in family_of(psutil.Process(pid)):
            spent += sum(member.cpu_times()[:4])
            memory += member.memory_info().rss
            busy |= member.status() not in (psutil.STATUS_SLEEPING, psutil.STATUS_ZOMBIE)
    return spent, memory, busy


def _blame_machine(tool: str, ran: Ran) -> None:
    if ran.signal in _SENT_FROM_OUTSIDE:
        raise CannotTest(
            f"{tool} was killed from outside by signal {ran.signal}. "
            "If the machine ran out of memory, lower --jobs."
        )
    if ran.status in (126, 127) or any(fault in ran.stderr for fault in _MACHINE_FAULTS):
        raise CannotTest(f"cannot run {tool}: {ran.stderr.strip()[:300]}. Check it and the free disk space.")
