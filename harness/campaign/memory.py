"""What a campaign has learned, kept in a run folder for `--resume` and in a corpus for the next night."""

import base64
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from ...generators.features import COVERAGE_BITS
from ...reports.folder import (
    BadFolder,
    finding_files,
    load_finding,
    load_model,
    save_finding,
    write_atomically,
)
from ...reports.model import FORMAT, Run
from ..triage.dossier import Record
from ..triage.steering import Lesson

FILE = "campaign.json"


class Memory(BaseModel):
    format: int = FORMAT
    options: dict[str, Any] = {}  # those of `gpudiff fuzz` that decide what is drawn
    batches: int = 0  # handed out so far; each draws from a seed of its own
    lessons: dict[str, list[Lesson]] = {}  # by finding id
    coverage: str = ""  # features.coverage_bit's map: packed, deflated and in base 64

    def covered(self) -> np.ndarray[Any, np.dtype[np.bool_]]:
        if not self.coverage:
            return np.zeros(COVERAGE_BITS, bool)
        try:
            packed = np.frombuffer(zlib.decompress(base64.b64decode(self.coverage)), np.uint8)
        except (ValueError, zlib.error) as error:
            raise BadFolder(f"the coverage in {FILE} is damaged. Restore or delete that file.") from error
        return np.unpackbits(packed, count=COVERAGE_BITS, bitorder="little").astype(bool)

    def save(self, folder: Path, covered: bytes) -> None:
        self.coverage = base64.b64encode(zlib.compress(covered)).decode()
        write_atomically(folder / FILE, self.model_dump_json() + "\n")


def load_memory(folder: Path) -> Memory:
    return load_model(Memory, folder, FILE, "the folder of a `gpudiff fuzz` run")


def open_corpus(folder: Path) -> tuple[Memory, list[Record]]:
    """A corpus is `campaign.json` and `findings/`, as in a run folder. A missing one starts empty."""
    if not (folder / FILE).exists():
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise BadFolder(f"{folder} holds files that are no corpus. Give --corpus a new or empty folder.")
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BadFolder(
                f"Cannot make {folder}: {error.strerror}. Give --corpus another folder."
            ) from error
        Memory().save(folder, b"")
    findings = [load_finding(file.parent) for file in sorted(folder.glob("findings/[!.]*/finding.json"))]
    return load_memory(folder), [
        Record(finding, dict(finding_files(folder, finding))) for finding in findings
    ]


def update_corpus(corpus: Path, memory: Memory, covered: bytes, run: Run, folder: Path) -> None:
    """Findings stay in a corpus when they stop failing, since that is when they make regression tests."""
    for finding in run.findings:
        if finding.reduced and not (corpus / finding.reproducer).exists():
            files = finding_files(folder, finding)
            save_finding(corpus, finding.model_copy(), files)
    lessons = load_memory(corpus).lessons | memory.lessons
    Memory(lessons=lessons).save(corpus, covered)
