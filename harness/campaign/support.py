"""What each path can do with each feature, as probes showed. Their results are cached."""

import contextlib
import hashlib
from functools import cache
from pathlib import Path

from pydantic import BaseModel, ValidationError

from ...backends.fetch import cache_dir
from ...backends.model import Recipe, Target
from ...backends.toolchain import Toolchain
from ...generators.features import Feature
from ...reports.folder import BadFolder, write_atomically
from ...reports.model import Cell

SOURCE_ROOT = Path(__file__).parents[2]


class Probed(BaseModel):
    cell: Cell
    usable: bool  # it ran right, though it may have broken a harmless rule


class Stored(BaseModel):
    """A cache: it is keyed by the code that wrote it, so its form is free to change."""

    probes: dict[str, Probed] = {}


@cache
def source_digest() -> str:
    files = (
        file
        for folder in ("backends", "generators", "harness/oracle")
        for file in (SOURCE_ROOT / folder).rglob("*.py")
    )
    return hashlib.sha256(b"".join(file.read_bytes() for file in sorted(files))).hexdigest()


class Support:
    """The probes of one recipe on one device.

    `known` holds only what this run has come to, in its own order, so that a warm cache changes the run's
    speed and nothing else.
    """

    def __init__(self, toolchain: Toolchain, target: Target, recipe: Recipe) -> None:
        key = (toolchain.fingerprint, target.description, recipe, source_digest())
        self.file = cache_dir() / "support" / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:20]}.json"
        self.known: dict[Feature, Probed] = {}
        self.stored = Stored()
        with contextlib.suppress(OSError, ValidationError):
            self.stored = Stored.model_validate_json(self.file.read_bytes())

    def settled(self, features: list[Feature]) -> dict[Feature, Probed]:
        """Those that need not run again. One that failed does, since a finding must be seen in the run."""
        found = ((feature, self.stored.probes.get(str(feature))) for feature in features)
        return {feature: one for feature, one in found if one and one.cell.status in ("ok", "unsupported")}

    def learn(self, results: dict[Feature, Probed]) -> None:
        self.known |= results
        news = {
            str(feature): one
            for feature, one in results.items()
            if self.stored.probes.get(str(feature)) != one
        }
        if news:
            self.stored.probes |= news
            with contextlib.suppress(OSError, BadFolder):  # a read-only cache costs only time
                self.file.parent.mkdir(parents=True, exist_ok=True)
                write_atomically(self.file, self.stored.model_dump_json(exclude_defaults=True))

    def may_allow(self, probe: Feature) -> bool:
        return probe not in self.known or self.known[probe].usable

    def allows(self, probes: tuple[Feature, ...], faulty: bool = False) -> bool:
        """Whether all have run right or, with `faulty`, at least were not refused."""
        for probe in probes:
            one = self.known.get(probe)
            if one is None or not (one.usable or (faulty and one.cell.status != "unsupported")):
                return False
        return True
