"""Installs tools and drivers from conda-forge into the user's cache, once."""

import os
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from .model import CannotTest

# After a failed fetch, a part that has a stand-in is not tried again for this long.
RETRY_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Part:
    """Packages that share a prefix. Parts cannot: each brings an LLVM of its own."""

    name: str
    specs: tuple[str, ...]
    remedy: str  # what to do where conda-forge cannot supply it

    @property
    def prefix(self) -> Path:
        return cache_dir() / "parts" / self.name

    @property
    def stamp(self) -> Path:
        """Written last, so that a prefix without it is the remains of an interrupted fetch."""
        return self.prefix / ".complete"


def cache_dir() -> Path:
    if chosen := os.environ.get("GPUDIFF_CACHE"):
        return Path(chosen).absolute()
    import platformdirs

    return platformdirs.user_cache_path("gpudiff")


def fetch(part: Part) -> Path:
    """The part's prefix, installed if it is not there yet."""
    if not part.stamp.exists():
        try:
            _install_once(part)
        except OSError as error:
            raise CannotTest(
                f"cannot install {part.name}: {error}. Set GPUDIFF_CACHE to a writable folder with 4 GB free."
            ) from error
    return part.prefix


def fetch_unless_stand_in(part: Part, have_stand_in: bool) -> Path | None:
    """Like `fetch`, but None if that fails and the caller has something else to use."""
    if part.stamp.exists() or not have_stand_in:
        return fetch(part)
    failed = _failure_note(part)
    if failed.exists() and time.time() - failed.stat().st_mtime < RETRY_SECONDS:
        return None
    try:
        return fetch(part)
    except CannotTest:
        return None


def _failure_note(part: Part) -> Path:
    return part.prefix.with_name(f"{part.name}.failed")


def _install_once(part: Part) -> None:
    import filelock

    from .conda import DownloadError, install

    part.prefix.parent.mkdir(parents=True, exist_ok=True)
    downloads = part.prefix.with_name(f"{part.name}.downloads")
    with filelock.FileLock(part.prefix.with_name(f"{part.name}.lock")):
        if part.stamp.exists():
            return
        # Packages hold their own absolute path, so a prefix cannot be built aside and renamed.
        for remains in (part.prefix, downloads):
            shutil.rmtree(remains, ignore_errors=True)
        try:
            install(part.name, part.specs, part.prefix, downloads)
        except DownloadError as error:
            _failure_note(part).write_text(f"{error}\n")
            raise CannotTest(
                f"cannot fetch {part.name} from conda-forge ({error}). Check the network, or {part.remedy}."
            ) from error
        finally:
            shutil.rmtree(downloads, ignore_errors=True)
        _failure_note(part).unlink(missing_ok=True)
        part.stamp.touch()
