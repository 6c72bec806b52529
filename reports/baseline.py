"""The baseline: a TOML file of known findings that people review and edit, and that gpudiff updates."""

import re
import tomllib
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from tomlkit.container import Container
from tomlkit.items import AoT, Comment, Null

from .folder import BadFolder, finding_files, refusal, write_atomically
from .model import FORMAT, Finding, Format, Kind, Recipe, Run
from .wording import visible

HEADER = f"""\
# Findings that are known, and so do not fail a run with `--baseline`. Only `id` decides that.
# `gpudiff baseline RUN FILE` adds entries and keeps your comments, notes and upstream links.
format = {FORMAT}
"""


class Entry(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: str
    title: str = ""
    kind: Kind | None = None
    path: str = ""
    ops: list[str] = []
    note: str = ""
    upstream: str = ""
    # The reproducer. An entry without `recipe` and `kernel` cannot be run again.
    recipe: Recipe | None = None
    device: str = ""
    kernel: str = ""
    inputs: str = ""  # the text of inputs.json


class Baseline(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Format = FORMAT
    entries: list[Entry] = Field(default=[], alias="finding")


class Update(NamedTuple):
    """What `update_baseline` did, by id."""

    added: list[str]
    pruned: list[str]
    stale: list[str]  # no longer fail, but were kept


def _read(path: Path) -> tuple[str, Baseline]:
    remedy = "Correct it; each entry starts with [[finding]] and needs only an id."
    try:
        text = path.read_text(encoding="utf-8-sig")
        baseline = Baseline.model_validate(tomllib.loads(text))
    except OSError as error:
        raise BadFolder(
            f"Cannot read the baseline {path}: {error.strerror}. `gpudiff baseline RUN FILE` writes one."
        ) from error
    except UnicodeDecodeError as error:
        raise BadFolder(f"The baseline {path} is not UTF-8. Save it in that encoding.") from error
    except tomllib.TOMLDecodeError as error:
        raise BadFolder(f"The baseline {path} is not valid TOML: {error}. {remedy}") from error
    except ValidationError as error:
        raise refusal(path, error, remedy) from error
    for name, times in Counter(entry.id for entry in baseline.entries).items():
        if times > 1:
            raise BadFolder(f"The baseline {path} lists {name!r} {times} times. Keep one of those entries.")
    return text, baseline


def load_baseline(path: Path) -> Baseline:
    return _read(path)[1]


def apply_baseline(run: Run, baseline: Baseline) -> None:
    """Make exactly the listed findings known, whatever an earlier baseline said."""
    entries = {entry.id: entry for entry in baseline.entries}
    for finding in run.findings:
        entry = entries.get(finding.id)
        finding.known = entry is not None
        finding.note, finding.upstream = (entry.note, entry.upstream) if entry else ("", "")


def update_baseline(path: Path, run: Run, folder: Path, prune: bool = False) -> Update:
    """Add the findings of the run in `folder`. Existing entries keep their order and every value."""
    document = tomlkit.parse(_read(path)[0] if path.exists() else HEADER)
    listed = document.get("finding") or AoT([])
    if not isinstance(listed, AoT):
        raise BadFolder(f"Cannot update {path}: its entries are inline. Start each with [[finding]].")
    entries = {str(table["id"]): table for table in listed.body}
    # tomlkit counts the comments above an entry to what came before it, but they must move with the entry.
    comments = dict(
        zip(entries, map(_take_last_comments, [document, *(table.value for table in listed.body)]))
    )
    document.pop("finding", None)
    document.setdefault("format", FORMAT)

    found = {finding.id: finding for finding in run.findings}
    stale = [name for name in entries if name in run.stale and name not in found]
    added = sorted(found.keys() - entries.keys())
    order = [name for name in entries if not (prune and name in stale)]
    for name in added:
        order.insert(next((n for n, other in enumerate(order) if other > name), len(order)), name)
        entries[name] = tomlkit.table()
    for name, finding in found.items():
        if "kernel" not in entries[name]:
            for key, value in _fields(finding, folder).items():
                entries[name].setdefault(key, value)

    parts = [tomlkit.dumps(document)] + [
        comments.get(name, "") + tomlkit.dumps({"finding": AoT([entries[name]], parsed=True)}).lstrip()
        for name in order
    ]
    write_atomically(path.resolve(), "\n\n".join(part.strip() for part in parts) + "\n")
    return Update(added, pruned=stale if prune else [], stale=[] if prune else stale)


def _take_last_comments(container: Container) -> str:
    taken = ""
    for index, (_, item) in reversed(list(enumerate(container.body))):
        if isinstance(item, Comment):
            taken = item.as_string() + taken
            container.body[index] = (None, Null())
        elif not isinstance(item, AoT):
            break
    return taken


def _fields(finding: Finding, folder: Path) -> dict[str, Any]:
    recipe = tomlkit.inline_table()
    recipe.update(finding.recipe.model_dump(exclude_defaults=True))
    inputs = finding_files(folder, finding).get("inputs.json", b"").decode(errors="replace")
    return {
        "id": finding.id,
        "title": finding.title,
        "kind": finding.kind,
        "path": finding.path,
        "ops": finding.ops,
        "note": finding.note,
        "upstream": finding.upstream,
        "recipe": recipe,
        "device": finding.device,
        "kernel": _block(finding.kernel),
        "inputs": _block(inputs),
    }


def _block(text: str) -> Any:
    """The text line for line and free of escapes, where a TOML literal can hold it."""
    if not text or re.search("'''|'$", text) or visible(text) != text:
        return text
    return tomlkit.value(f"'''\n{text}'''")
