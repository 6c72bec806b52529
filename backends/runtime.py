"""What a driver offers to the worker process that hosts it."""

import io
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Protocol, runtime_checkable

from .model import Array, Binary, Program, Target


class Refused(Exception):
    """The driver cleanly declined a binary, as for a feature that the device lacks."""

    suspects: tuple[str, ...] = ()  # the programs that are the likely reason, where the driver's words tell


class Rejected(Exception):
    """The driver's compiler found the binary malformed. The message is its log."""


class Fault(Exception):
    """The device failed (an illegal address, a lost device). Its worker must be restarted."""


@dataclass(frozen=True)
class Call:
    """One kernel of a binary, and where each of its arguments starts in the arena.

    A start is the byte at which a memref's storage begins (its `offset` counts from there), or at which a
    scalar's value lies. Starts are multiples of 256. An index takes the binary's index width.
    """

    program: Program
    starts: tuple[int, ...]


# A runtime that can tell calls this with each program's name as it starts, and with "" before it compiles.
# The supervisor then knows which kernel of a batch crashed or hangs.
announcer: ContextVar[Callable[[str], object]] = ContextVar("announcer", default=lambda _: None)


class Runtime(Protocol):
    target: Target

    def run(self, binary: Binary, calls: list[Call], arena: Array) -> None:
        """Run each call once on `arena`, a flat uint8 array, in place. Calls touch separate parts of it."""


@runtime_checkable
class SlowStarter(Protocol):
    def warm_up(self) -> None:
        """Do now what the first run would otherwise have to."""


def send_arena(connection: Connection, arena: Array) -> None:
    with open(connection.fileno(), "wb", closefd=False) as stream:
        stream.write(arena.data)


def receive_arena(connection: Connection, arena: Array) -> None:
    """Without the copies that the connection's own methods make. A buffer would eat into the next message."""
    stream = io.BufferedReader(io.FileIO(connection.fileno(), closefd=False), buffer_size=1)
    if stream.readinto(arena.data) < arena.size:
        raise EOFError


def extents(calls: list[Call], arena: Array) -> dict[int, int]:
    """The bytes from each start to the next. A buffer this long lets a store past its end be seen."""
    starts = sorted(start for call in calls for start in call.starts)
    return {start: end - start for start, end in zip(starts, [*starts[1:], arena.size])}
