"""Finds the MLIR and LLVM tools under test: a release, fetched or installed, or the user's own build."""

import contextlib
import functools
import hashlib
import importlib.util
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from .fetch import Part, cache_dir, fetch, fetch_unless_stand_in
from .model import BadRequest, CannotTest

DEFAULT_RELEASE = "21"
RELEASES = {"19": "19.1.7", "20": "20.1.8", "21": "21.1.8", "22": "22.1.8"}
SYSTEM_ROOT = Path("/usr/lib")  # Debian and Ubuntu install each release in llvm-N under it

_LLVM_TOOLS = ("mlir-translate", "opt", "llc", "llvm-link")
_SPIRV_TOOLS = Part("spirv-tools", ("spirv-tools",), "install the system's spirv-tools package")
_PLUGIN_FLAGS = {
    b"mlirGetDialectPluginInfo": "--load-dialect-plugin",
    b"mlirGetPassPluginInfo": "--load-pass-plugin",
}


@dataclass(frozen=True)
class Toolchain:
    version: str
    prefix: Path
    fingerprint: str  # changes whenever a tool, library or plugin is rebuilt
    opt_command: tuple[str, ...]
    note: str = ""  # why this is not the toolchain that the user would expect

    @functools.cached_property
    def has_wrapper(self) -> bool:
        """Whether a script stands in for mlir-opt."""
        with Path(self.opt_command[0]).open("rb") as executable:
            return executable.read(2) == b"#!"

    def command(self, tool: str) -> list[str]:
        """The start of a command line that runs `tool`."""
        if tool == "mlir-opt":
            return list(self.opt_command)
        own = self.prefix / "bin" / tool
        if os.access(own, os.X_OK):
            return [str(own)]
        if tool.startswith("spirv-"):
            return [_spirv_tool(tool)]
        raise CannotTest(
            f"{own} is missing. Build it (`ninja {tool}`), link to one of the same version, "
            f"or install the system's llvm-{self.version.partition('.')[0]} package."
        )


def open_toolchain(spec: str | None, opt_tool: str = "mlir-opt", plugins: tuple[str, ...] = ()) -> Toolchain:
    """The toolchain that `--mlir` names: a release, a folder, or None for the default."""
    prefix, note = _default_prefix() if spec is None else (_named_prefix(spec), "")
    opt = Path(opt_tool).absolute() if os.sep in opt_tool else prefix / "bin" / opt_tool
    if not (opt.is_file() and os.access(opt, os.X_OK)):
        raise BadRequest(
            f"there is no program {opt}. Give --mlir a folder whose bin/ holds the MLIR tools, "
            "such as an LLVM build folder."
        )
    libraries = [Path(plugin).absolute() for plugin in plugins]
    flags = [flag for library in libraries for flag in _plugin_flags(library)]
    fingerprint = _fingerprint(prefix, [opt, *libraries])
    return Toolchain(_version(opt, fingerprint), prefix, fingerprint, (str(opt), *flags), note)


def releases_at_hand() -> list[str]:
    """The releases that open without a network, oldest first."""
    fetched = {release for release in RELEASES if _release_part(release).stamp.exists()}
    return sorted(fetched | _system_releases().keys(), key=int)


def obtainable_releases() -> list[str]:
    """The known releases that can be had on this machine, after fetching those that are missing."""
    at_hand = releases_at_hand()
    return [
        release
        for release in RELEASES
        if release in at_hand or fetch_unless_stand_in(_release_part(release), have_stand_in=True)
    ]


@functools.cache
def libdevice() -> Path:
    """NVIDIA's math library as bitcode, from the nvidia-nvvm package or an installed CUDA."""
    package = importlib.util.find_spec("nvidia")
    roots = [*(package.submodule_search_locations or ())] if package else []
    roots += [os.environ.get("CUDA_HOME", "/usr/local/cuda")]
    for root in roots:
        for pattern in ("*/nvvm/libdevice/libdevice.10.bc", "nvvm/libdevice/libdevice.10.bc"):
            if found := sorted(Path(root).glob(pattern)):
                return found[-1]
    raise CannotTest("libdevice is missing. Run `pip install nvidia-nvvm`, or set CUDA_HOME.")


def _release_part(release: str) -> Part:
    return Part(
        f"mlir-{release}",
        (f"mlir =={RELEASES[release]}",),
        f"install the system's mlir-{release}-tools and llvm-{release} packages, or use --mlir PREFIX",
    )


def _system_releases() -> dict[str, Path]:
    prefixes = (tool.parent.parent for tool in SYSTEM_ROOT.glob("llvm-[0-9][0-9]/bin/mlir-opt"))
    return {prefix.name.removeprefix("llvm-"): prefix for prefix in prefixes}


def _default_prefix() -> tuple[Path, str]:
    at_hand = releases_at_hand()
    if DEFAULT_RELEASE in at_hand or fetch_unless_stand_in(_release_part(DEFAULT_RELEASE), bool(at_hand)):
        return _named_prefix(DEFAULT_RELEASE), ""
    newest = at_hand[-1]
    note = f"MLIR {DEFAULT_RELEASE} could not be fetched, so this run uses {newest}, the newest installed."
    return _named_prefix(newest), note


def _named_prefix(spec: str) -> Path:
    release = next((release for release, version in RELEASES.items() if spec == version), spec)
    installed = _system_releases().get(release)
    if release in RELEASES and (_release_part(release).stamp.exists() or not installed):
        return fetch(_release_part(release))
    if installed:
        return installed
    folder = Path(spec).expanduser()
    if spec and folder.is_dir():
        return folder.absolute()
    raise BadRequest(
        f"--mlir {spec!r} is neither a release nor a folder. Give one of {', '.join(RELEASES)}, "
        "or a folder whose bin/ holds mlir-opt."
    )


@functools.cache
def _spirv_tool(tool: str) -> str:
    installed = shutil.which(tool)
    prefix = fetch_unless_stand_in(_SPIRV_TOOLS, installed is not None)
    return str(prefix / "bin" / tool if prefix else installed)


def _plugin_flags(library: Path) -> list[str]:
    """mlir-opt only warns of a plugin that it cannot use, so see first which kinds this one is."""
    content = library.read_bytes() if library.is_file() else b""
    flags = [f"{flag}={library}" for symbol, flag in _PLUGIN_FLAGS.items() if symbol in content]
    if not flags:
        raise BadRequest(f"{library} is not an MLIR plugin. Name a shared library of passes or dialects.")
    return flags


def _fingerprint(prefix: Path, chosen: list[Path]) -> str:
    tools = [prefix / "bin" / tool for tool in _LLVM_TOOLS]
    libraries = sorted(file for name in ("MLIR", "LLVM") for file in prefix.glob(f"lib/lib{name}*.so*"))
    states = [(str(file), file.stat()) for file in (*chosen, *tools, *libraries) if file.exists()]
    described = [(name, state.st_size, state.st_mtime_ns) for name, state in states]
    return hashlib.sha256(repr(described).encode()).hexdigest()[:16]


def _version(opt: Path, fingerprint: str) -> str:
    remembered = cache_dir() / "versions" / fingerprint
    if remembered.exists() and (version := remembered.read_text()):
        return version
    try:
        answer = subprocess.run(
            [opt, "--version"], input="", capture_output=True, errors="replace", timeout=120, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise CannotTest(f"cannot run {opt}: {error}. Rebuild it, or choose another --mlir.") from error
    found = re.search(r"LLVM version (\S+)", answer.stdout)
    if not found:
        raise CannotTest(
            f"`{opt} --version` names no LLVM version: {(answer.stderr or answer.stdout).strip()[:300]!r}. "
            "Rebuild it, or choose another --mlir."
        )
    with contextlib.suppress(OSError):  # a read-only cache costs only time
        remembered.parent.mkdir(parents=True, exist_ok=True)
        remembered.write_text(found[1])
    return found[1]
