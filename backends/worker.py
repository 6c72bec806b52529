"""The program that hosts one driver. `supervisor.py` starts it and is the other end of its socket.

The first request names a function and its arguments. If that returns a runtime, the worker says when it
has warmed up, and each later request is a binary with its calls, followed by the arena's bytes. The
names that the runtime announces go down a pipe of their own, so that they wake nobody.
"""

import ctypes
import gc
import mmap
import os
import pkgutil
import resource
import shutil
import signal
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection

import numpy as np

from .model import Array, Binary, CannotTest
from .runtime import (
    Call,
    Fault,
    Refused,
    Rejected,
    Runtime,
    SlowStarter,
    announcer,
    receive_arena,
    send_arena,
)

_ANSWERED = 100  # an exit status that no driver uses
_STACK_BYTES = 120 << 20  # Linux leaves a running process 128 MB to grow into


def _serve(connection: Connection) -> None:
    name, arguments = connection.recv()
    opened = pkgutil.resolve_name(f"{__package__}.{name}")(*arguments)
    if isinstance(opened, list):
        connection.send(opened)
        return
    runtime: Runtime = opened
    connection.send(runtime.target)
    if isinstance(runtime, SlowStarter):
        runtime.warm_up()
    gc.freeze()
    gc.set_threshold(200_000)  # a parsed binary is very many objects and no cycles
    connection.send(None)
    while True:
        binary, calls, size, in_copy = connection.recv()
        # Pages of its own: aligned for any driver, and away from the heap that a wild store would corrupt.
        arena = np.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), np.uint8)
        receive_arena(connection, arena)
        if not in_copy:
            _run(connection, runtime, binary, calls, arena)
        elif not (copy := os.fork()):
            _run(connection, runtime, binary, calls, arena)
            os._exit(_ANSWERED)
        elif (status := os.waitstatus_to_exitcode(os.waitpid(copy, 0)[1])) != _ANSWERED:
            connection.send(status)
        del binary, calls, arena
        ctypes.CDLL(None).malloc_trim(0)  # or the process stays as large as its largest request


def _run(connection: Connection, runtime: Runtime, binary: Binary, calls: list[Call], arena: Array) -> None:
    try:
        runtime.run(binary, calls, arena)
    except (Refused, Rejected) as refusal:
        connection.send(refusal)
    else:
        connection.send(None)
        send_arena(connection, arena)


def _leave_with(parent: int, scratch: str) -> None:
    # Linux's parent-death signal would come when the starting thread ends, and would clean nothing up.
    while os.getppid() == parent:
        time.sleep(0.2)
    _leave(scratch)


def _leave(scratch: str) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)  # the group is this process and the tools that its driver started


def main(socket: int, names: int, parent: int, scratch: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Unoptimised, PoCL keeps every value of every work-item on the stack.
    most = resource.getrlimit(resource.RLIMIT_STACK)[1]
    resource.setrlimit(resource.RLIMIT_STACK, (_STACK_BYTES if most < 0 else min(most, _STACK_BYTES), most))
    os.set_inheritable(socket, False)
    os.set_inheritable(names, False)
    announcer.set(lambda name: os.write(names, f"{name}\n".encode()))
    threading.Thread(target=_leave_with, args=(parent, scratch), daemon=True).start()
    connection = Connection(socket)
    try:
        try:
            _serve(connection)
        except (CannotTest, Fault) as error:
            connection.send(error)
        except ModuleNotFoundError as error:
            connection.send(
                CannotTest(f"the Python package {error.name} is missing. Install gpudiff with pip.")
            )
        except Exception:
            connection.send(RuntimeError(f"in a driver's worker:\n{traceback.format_exc()}"))
        connection.recv()  # until the supervisor ends this process or its own
    finally:
        _leave(scratch)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
