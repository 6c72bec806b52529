import functools
import hashlib
import http.server
import io
import json
import pickle
import signal
import socket
import subprocess
import sys
import tarfile
import threading

import pytest

from gpudiff.backends import toolchain
from gpudiff.backends.fetch import Part, fetch, fetch_unless_stand_in
from gpudiff.backends.model import BadRequest, CannotTest
from gpudiff.backends.toolchain import libdevice, open_toolchain

PART = Part("sample", ("sample",), "install it by hand")
FETCH = f"from gpudiff.backends.fetch import *; print((fetch({PART!r}) / 'bin/sample').read_text())"


def build(prefix, version="23.0.0git"):
    """A prefix whose only tool is a script."""
    tool = prefix / "bin" / "mlir-opt"
    tool.parent.mkdir(parents=True, exist_ok=True)
    tool.write_text(f"#!/bin/sh\necho '  LLVM version {version}'\n")
    tool.chmod(0o755)
    return str(prefix)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPUDIFF_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def offline(cache, monkeypatch):
    with socket.socket() as deaf:  # bound and not listening, so that connections are refused
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("GPUDIFF_CHANNEL", f"http://127.0.0.1:{deaf.getsockname()[1]}/channel")
        yield


def write_channel(folder):
    index = {"name": "sample", "version": "1", "build": "0", "build_number": 0, "subdir": "noarch"}
    index |= {"noarch": "generic", "depends": []}
    paths = {"paths_version": 1, "paths": [{"_path": "bin/sample", "path_type": "hardlink"}]}
    files = {
        "info/index.json": json.dumps(index),
        "info/paths.json": json.dumps(paths),
        "bin/sample": "whole",
    }
    package = folder / "noarch" / "sample-1-0.tar.bz2"
    package.parent.mkdir(parents=True)
    with tarfile.open(package, "w:bz2") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    record = index | {
        "size": package.stat().st_size,
        "sha256": hashlib.sha256(package.read_bytes()).hexdigest(),
    }
    listing = {"info": {"subdir": "noarch"}, "packages": {package.name: record}}
    package.with_name("repodata.json").write_text(json.dumps(listing))


class Channel(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.path.endswith(".tar.bz2"):
            self.server.downloads += 1
            self.server.asked.set()
            self.server.flowing.wait()
        super().do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def channel(tmp_path, cache, monkeypatch):
    """A channel of one package, whose download stalls until `flowing` is set."""
    write_channel(tmp_path / "served" / "channel")
    handler = functools.partial(Channel, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.downloads, server.asked, server.flowing = 0, threading.Event(), threading.Event()
        monkeypatch.setenv("GPUDIFF_CHANNEL", f"http://127.0.0.1:{server.server_port}/channel")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.flowing.set()
        server.shutdown()


def start_fetch():
    # A shell's background job inherits an ignored SIGINT.
    script = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n{FETCH}"
    return subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True)


def test_two_runs_that_start_together_fetch_once(channel):
    with start_fetch() as first, start_fetch() as second:
        assert channel.asked.wait(120)
        channel.flowing.set()
        assert [run.communicate()[0] for run in (first, second)] == ["whole\n"] * 2
    assert (first.returncode, second.returncode, channel.downloads) == (0, 0, 1)


@pytest.mark.parametrize("interruption", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_fetch_is_done_again(channel, interruption):
    with start_fetch() as run:
        assert channel.asked.wait(120)
        run.send_signal(interruption)
    assert run.returncode == -interruption
    assert not PART.stamp.exists()
    channel.flowing.set()
    assert (fetch(PART) / "bin/sample").read_text() == "whole"
    fetch(PART)
    assert channel.downloads == 2


def test_a_package_that_the_channel_lacks_gives_the_remedy(channel):
    with pytest.raises(CannotTest, match="install it by hand"):
        fetch(Part("absent", ("absent",), "install it by hand"))


def test_without_a_network_the_error_gives_the_remedy(offline):
    with pytest.raises(CannotTest, match="Check the network, or install it by hand"):
        fetch(PART)
    assert fetch_unless_stand_in(PART, have_stand_in=True) is None


def test_without_the_default_release_the_newest_installed_is_used(offline, tmp_path, monkeypatch):
    monkeypatch.setattr(toolchain, "SYSTEM_ROOT", tmp_path)
    with pytest.raises(CannotTest, match="mlir-21-tools"):
        open_toolchain(None)
    build(tmp_path / "llvm-19", "19.1.7")
    build(tmp_path / "llvm-22", "22.1.8")
    chosen = open_toolchain(None)
    assert chosen.version == "22.1.8"
    assert "uses 22" in chosen.note
    assert (open_toolchain("19").version, open_toolchain("19").note) == ("19.1.7", "")
    assert toolchain.obtainable_releases() == toolchain.releases_at_hand() == ["19", "22"]


def test_an_unwritable_cache_gives_the_remedy(cache):
    cache.write_text("a file where the folder should be")
    with pytest.raises(CannotTest, match="GPUDIFF_CACHE"):
        fetch(PART)


def test_the_default_toolchain_has_every_tool():
    tools = pickle.loads(pickle.dumps(open_toolchain(None)))
    for tool in ("mlir-opt", "mlir-translate", "opt", "llc", "llvm-link", "spirv-val", "spirv-dis"):
        said = subprocess.run([*tools.command(tool), "--version"], capture_output=True, text=True, check=True)
        assert ("SPIRV-Tools" if tool.startswith("spirv") else tools.version) in said.stdout
    assert libdevice().read_bytes().startswith(b"BC")


def test_a_rebuilt_tool_changes_the_fingerprint_and_version(cache, tmp_path):
    before = open_toolchain(build(tmp_path))
    assert open_toolchain(str(tmp_path)) == before
    after = open_toolchain(build(tmp_path, "24.0.0"))
    assert (before.version, after.version) == ("23.0.0git", "24.0.0")
    assert before.fingerprint != after.fingerprint
    with pytest.raises(CannotTest, match="llc is missing"):
        after.command("llc")


def test_another_opt_tool_loads_plugins_by_their_kind(cache, tmp_path):
    build(tmp_path)
    tool = (tmp_path / "bin/mlir-opt").rename(tmp_path / "bin/my-opt")
    plugin = tmp_path / "passes.so"
    plugin.write_bytes(b"\0mlirGetPassPluginInfo\0")
    command = open_toolchain(str(tmp_path), "my-opt", (str(plugin),)).command("mlir-opt")
    assert command == [str(tool), f"--load-pass-plugin={plugin}"]
    with pytest.raises(BadRequest, match="not an MLIR plugin"):
        open_toolchain(str(tmp_path), "my-opt", (str(tool),))


@pytest.mark.parametrize("spec", ["7", "", "no/such/folder", "."])
def test_a_wrong_release_or_prefix_is_a_bad_request(spec, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(BadRequest, match="bin/"):
        open_toolchain(spec)
