"""Loads users' kernels and inputs. Whatever is wrong with a file becomes a BadRequest that names it."""

import sys
from contextlib import nullcontext
from pathlib import Path

from ..backends.model import BadRequest, CannotTest
from ..backends.toolchain import Toolchain
from ..backends.tools import hang_seconds, run_tool
from ..generators import arrays
from ..generators.ir import Kernel, Triple
from ..generators.reading.files import ReadKernel, read_kernels
from ..generators.reading.source import Unreadable
from ..generators.types import Array

STANDARD_INPUT = "-"
MAX_FILE_BYTES = 16 * 2**20
MESSAGE_LINES = 30


def load_kernels(
    toolchain: Toolchain, path: str | Path, grid: Triple | None = None, block: Triple | None = None
) -> list[ReadKernel]:
    """The kernels of a file, or of standard input for "-". There is at least one."""
    content = _content(path, MAX_FILE_BYTES)
    if content.startswith(b"ML\xefR"):
        raise BadRequest(f"{_name(path)} is MLIR bytecode. Turn it into text with mlir-opt first.")
    return kernels_from_text(toolchain, _text(content, path), _name(path), grid, block)


def kernels_from_text(
    toolchain: Toolchain, text: str, name: str, grid: Triple | None = None, block: Triple | None = None
) -> list[ReadKernel]:
    def run_opt(flags: list[str], source: str) -> str:
        seconds = hang_seconds() * (1 + len(source) / 2**20)
        ran = run_tool([*toolchain.command("mlir-opt"), *flags], source.encode(), seconds)
        if ran.ok:
            return ran.text
        message = "\n".join(line[:300] for line in ran.stderr.strip().splitlines()[:MESSAGE_LINES])
        if ran.signal or ran.exceeded or "error: " not in ran.stderr:
            raise CannotTest(f"mlir-opt failed on merely reading {name}. Try another --mlir.\n{message}")
        raise Unreadable(message)

    try:
        return read_kernels(text, name, run_opt, grid, block)
    except Unreadable as error:
        raise BadRequest(str(error)) from error


def load_inputs(path: str | Path, kernel: Kernel) -> list[Array]:
    """One array for each of the kernel's arguments, from a .npz file or else from JSON."""
    content = _content(path, arrays.MAX_INPUT_BYTES)
    types = [arg.any_type for arg in kernel.args]
    try:
        if Path(path).suffix.lower() == ".npz":
            return arrays.from_npz(content, types)
        return arrays.from_json(_text(content, path), types)
    except arrays.BadInputs as error:
        raise BadRequest(f"{_name(path)}, as inputs of @{kernel.name}: {error}") from error


def _name(path: str | Path) -> str:
    return "<stdin>" if str(path) == STANDARD_INPUT else str(path)


def _content(path: str | Path, limit: int) -> bytes:
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == STANDARD_INPUT else Path(path).open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise BadRequest(f"cannot read {_name(path)}: {error.strerror}.") from error
    if len(content) > limit:
        raise BadRequest(
            f"{_name(path)} is over the limit of {limit >> 20} MiB. Split it, or shrink its data."
        )
    return content


def _text(content: bytes, path: str | Path) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadRequest(
            f"{_name(path)} is not UTF-8 text (byte {error.start}). Save it as UTF-8."
        ) from error
