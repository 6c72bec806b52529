"""Where tasks run: long-lived local processes, or the workers of a Dask cluster."""

import atexit
import contextlib
import ctypes
import gc
import importlib
import multiprocessing
import multiprocessing.connection
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from typing import TYPE_CHECKING, NamedTuple, Protocol, cast

from ...backends.model import BadRequest, CannotTest
from ...backends.toolchain import open_toolchain
from ..bench import Bench

if TYPE_CHECKING:  # `check` starts its drivers before it loads the tasks
    from .tasks import Result

RETIRE_SECONDS = 2


class Tools(NamedTuple):
    """A toolchain as the user named it, which each machine resolves for itself."""

    spec: str | None = None
    opt_tool: str = "mlir-opt"
    plugins: tuple[str, ...] = ()


class Task(Protocol):
    def perform(self, bench: Bench) -> "Result": ...


class Benches(threading.local):
    """A Dask worker may have several threads, and a device serves one task at a time."""

    def __init__(self) -> None:
        self.open: dict[Tools, Bench] = {}


BENCHES = Benches()


def perform(tools: Tools, version: str, task: Task) -> "Result":
    if tools not in BENCHES.open:
        BENCHES.open[tools] = Bench(open_toolchain(*tools))
        atexit.register(BENCHES.open[tools].close)
    bench = BENCHES.open[tools]
    if bench.toolchain.version != version:
        raise CannotTest(
            f"a worker has MLIR {bench.toolchain.version}, not {version}. Give all the same toolchain."
        )
    started = time.monotonic()
    result = task.perform(bench)
    release_memory()
    result.seconds = time.monotonic() - started
    return result


def release_memory() -> None:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or the process stays as large as its largest task


def tune_interpreter() -> None:
    """A task makes many objects and few cycles, which `perform` collects once the objects are gone."""
    gc.freeze()
    gc.set_threshold(2_000_000)


def preload() -> None:
    importlib.import_module(".tasks", __package__)
    tune_interpreter()


def retire() -> None:
    """Waits for the drivers to end, so that `time` counts their CPU time."""
    for bench in BENCHES.open.values():
        bench.close()
    os._exit(0)


def become_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the main process, which has the results
    signal.signal(signal.SIGTERM, lambda *_: retire())
    tune_interpreter()

    def follow_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)  # the drivers and tools follow in turn

    threading.Thread(target=follow_parent, daemon=True).start()


@contextlib.contextmanager
def scratch_folder() -> Iterator[None]:
    """Sends our and our children's temporary files to one folder, which goes even on SIGKILL."""
    folder, before = tempfile.mkdtemp(prefix="gpudiff-"), os.environ.get("TMPDIR")
    # After a kill the workers need a moment to follow, and may write until then.
    script = 'read word; [ "$word" ] || sleep 1; rm -rf "$0"'
    janitor = subprocess.Popen(
        ["/bin/sh", "-c", script, folder], stdin=subprocess.PIPE, start_new_session=True
    )
    os.environ["TMPDIR"] = tempfile.tempdir = folder
    try:
        yield
    finally:
        tempfile.tempdir = None
        os.environ.pop("TMPDIR")
        os.environ.update({"TMPDIR": before} if before else {})
        janitor.communicate(b"done\n")


@contextlib.contextmanager
def local_workers(jobs: int) -> Iterator[tuple[Executor, int]]:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), become_worker)
    try:
        for _ in range(jobs):  # the workers load their code while the main process opens the toolchain
            pool.submit(preload)
        yield pool, jobs
    finally:
        workers = multiprocessing.active_children()
        for worker in workers:  # whatever still runs is past its time
            worker.terminate()
        deadline = time.monotonic() + RETIRE_SECONDS
        for worker in workers:  # a driver that is stuck on its GPU cannot be waited for
            multiprocessing.connection.wait([worker.sentinel], max(0, deadline - time.monotonic()))
            worker.kill()
        pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def cluster_workers(address: str) -> Iterator[tuple[Executor, int]]:
    """Dask runs a lost worker's tasks again elsewhere, and a result depends on nothing but its task."""
    try:
        from distributed import Client
    except ImportError as error:
        raise BadRequest("--scheduler needs Dask. Install gpudiff with its `dask` extra.") from error
    try:
        client = Client(address, timeout="10s")
        client.wait_for_workers(1, timeout=60)
    except (OSError, ValueError) as error:
        raise CannotTest(
            f"no Dask scheduler with workers answers at {address}: {error}. Start them first."
        ) from error
    with client:
        yield client.get_executor(pure=False), sum(cast(dict[str, int], client.nthreads()).values())
