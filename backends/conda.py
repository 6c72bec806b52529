"""Solves and installs conda packages with py-rattler. Slow to import, so only a fetch does."""

import asyncio
import os
import sys
import urllib.error
import urllib.request
from pathlib import Path

import rattler
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn

# Dependencies that serve only to compile against a package. They would be a third of the download.
_NOT_NEEDED = ("llvmdev", "sysroot_", "kernel-headers_")

_CONNECT_SECONDS = 10


class DownloadError(Exception):
    pass


class _Reporter(rattler.InstallerReporter):
    """Adds up the downloads in one bar, or prints a line for each quarter where there is no terminal."""

    def __init__(self, name: str, progress: Progress, total: int) -> None:
        self._name, self._progress, self._total = name, progress, total
        self._task = progress.add_task(name, total=total)
        self._received: dict[int, int] = {}
        self._quarters = 0

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._received[download_idx] = progress
        received = sum(self._received.values())
        self._progress.update(self._task, completed=received)
        quarters = 4 * received // self._total
        if self._progress.disable and quarters > self._quarters:
            self._quarters = quarters
            print(f"  {self._name}: {received / 1e6:.0f} of {self._total / 1e6:.0f} MB", file=sys.stderr)


def install(name: str, specs: tuple[str, ...], prefix: Path, downloads: Path) -> None:
    try:
        asyncio.run(_install(name, specs, prefix, downloads))
    except Exception as error:
        # Rattler's errors have no base class of their own.
        if not type(error).__module__.startswith("rattler"):
            raise
        raise DownloadError(" ".join(str(error).split())[:300]) from error


async def _install(name: str, specs: tuple[str, ...], prefix: Path, downloads: Path) -> None:
    channels = [os.environ.get("GPUDIFF_CHANNEL", "conda-forge")]
    gateway = rattler.Gateway(cache_dir=downloads / "index")
    _reach(channels[0])
    solution = await rattler.solve(
        channels, specs, gateway=gateway, virtual_packages=rattler.VirtualPackage.detect()
    )
    records = [record for record in solution if not record.name.normalized.startswith(_NOT_NEEDED)]
    total = sum(record.size or 1 for record in records)
    print(f"Fetching {name} ({total / 1e6:.0f} MB, once) into {prefix}", file=sys.stderr)
    console = Console(stderr=True)
    columns = TextColumn("  {task.description}"), BarColumn(), DownloadColumn()
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    reporter = _Reporter(name, progress, total)
    if not progress.disable:
        progress.start()
    try:
        await rattler.install(
            records, prefix, cache_dir=downloads / "packages", execute_link_scripts=False, reporter=reporter
        )
    finally:
        progress.live.stop()


def _reach(channel: str) -> None:
    """Fails fast without a network, where rattler would retry for minutes. Any answer will do."""
    request = urllib.request.Request(
        rattler.Channel(channel).base_url + "noarch/repodata.json", method="HEAD"
    )
    try:
        urllib.request.urlopen(request, timeout=_CONNECT_SECONDS).close()
    except urllib.error.HTTPError:
        pass
    except OSError as error:
        raise DownloadError(str(error)) from error
