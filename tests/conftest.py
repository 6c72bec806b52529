"""Fixtures that run the real command on the real tools."""

import json
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pytest

from gpudiff.backends.toolchain import open_toolchain

COMMAND = [str(Path(sys.executable).with_name("gpudiff"))]

WRAPPER = """\
#!{python} -IS
import os, re, signal, subprocess, sys
arguments = " ".join(sys.argv[1:])
data = sys.stdin.buffer.read() if "--version" not in arguments else b""
text = data.decode("latin-1")
{before}
done = subprocess.run([{real!r}, *sys.argv[1:]], input=text.encode("latin-1"), stdout=subprocess.PIPE)
text = done.stdout.decode("latin-1")
{after}
sys.stdout.buffer.write(text.encode("latin-1"))
sys.exit(done.returncode)
"""


@dataclass
class Ended:
    status: int
    output: str
    folder: Path

    @property
    def run(self):
        return json.loads((self.folder / "run.json").read_text())

    @property
    def findings(self):
        return self.run["findings"]


@pytest.fixture
def command():
    return COMMAND


@pytest.fixture
def gpudiff(tmp_path):
    """Runs a command in an empty folder. Those that take `--out` get a new one."""
    numbers = count()

    def run(*arguments, stdin=None):
        arguments = list(map(str, arguments))
        folder = tmp_path / f"run{next(numbers)}"
        if arguments[0] in ("fuzz", "check", "sweep", "diff", "report") and not {"--out", "--resume"} & {
            *arguments
        }:
            arguments += ["--out", str(folder)]
        done = subprocess.run(
            [*COMMAND, *arguments], cwd=tmp_path, input=stdin, text=True, capture_output=True, timeout=900
        )
        output = done.stdout + done.stderr
        assert "Traceback" not in output, output
        return Ended(done.returncode, output, folder)

    return run


@pytest.fixture
def planted(tmp_path):
    """A prefix whose `tool` runs Python on `text` and `arguments`, before and after the real one."""
    numbers = count()

    def plant(tool="mlir-opt", before="", after=""):
        real = open_toolchain(None).prefix / "bin"
        folder = tmp_path / f"planted{next(numbers)}" / "bin"
        folder.mkdir(parents=True)
        for name in {"mlir-opt", "mlir-translate", "opt", "llc", "llvm-link"} - {tool}:
            (folder / name).symlink_to(real / name)
        before, after = map(textwrap.dedent, (before, after))
        script = WRAPPER.format(python=sys.executable, real=str(real / tool), before=before, after=after)
        (folder / tool).write_text(script)
        (folder / tool).chmod(0o755)
        return folder.parent

    return plant
