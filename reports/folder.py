"""The run folder: creating it, writing to it so that no crash leaves half a file, and reading it back."""

import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from .model import FORMAT, Finding, Run
from .verdict import exit_status as exit_status

DEFAULT_PARENT = Path("gpudiff-runs")
Model = TypeVar("Model", bound=BaseModel)


class BadFolder(Exception):
    """A run folder or baseline cannot be read or written. The message gives the remedy."""


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadFolder(
            f"Cannot write {path}: {error.strerror}. Choose a place that you can write to and that has room."
        ) from error


def create_run_folder(out: Path | None) -> Path:
    """An empty folder that is this run's alone: of two runs that want it, only one can make `findings/`."""
    with _writing(out or DEFAULT_PARENT):
        folder = out or _fresh_folder()
        folder.mkdir(parents=True, exist_ok=True)
        if not any(folder.iterdir()) and _claim(folder / "findings"):
            return folder
    content = "an earlier run" if (folder / "findings").is_dir() else "other files"
    raise BadFolder(f"{folder} holds {content}. Give --out a new or empty folder, or remove this one.")


def _fresh_folder() -> Path:
    DEFAULT_PARENT.mkdir(exist_ok=True)
    stamp = time.strftime("%Y%m%d-%H%M%S")
    candidates = (DEFAULT_PARENT / (f"{stamp}-{n}" if n > 1 else stamp) for n in count(1))
    return next(filter(_claim, candidates))


def _claim(folder: Path) -> bool:
    try:
        folder.mkdir()
    except FileExistsError:
        return False
    return True


def _as_bytes(content: str | bytes) -> bytes:
    return content.encode(errors="replace") if isinstance(content, str) else content


def write_atomically(path: Path, content: str | bytes) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}.new")
    with _writing(path):
        try:
            draft.write_bytes(_as_bytes(content))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def save_run(folder: Path, run: Run) -> None:
    write_atomically(folder / "run.json", run.model_dump_json(indent=1) + "\n")


def save_finding(folder: Path, finding: Finding, files: Mapping[str, str | bytes]) -> None:
    """Write `findings/ID/` whole, in place of any earlier one.

    No portable call swaps two folders, so the earlier one steps aside as `.ID.old` first. If the process
    dies between the two renames, `load_run` finds it there.
    """
    if "/" in finding.id or finding.id[:1] in ("", "."):
        raise BadFolder(f"{finding.id!r} is no finding id. The run that holds it is damaged: leave it out.")
    target = folder / "findings" / finding.id
    draft, aside = (target.with_name(f".{finding.id}.{suffix}") for suffix in ("new", "old"))
    finding.reproducer = f"findings/{finding.id}/kernel.mlir"
    with _writing(target):
        shutil.rmtree(draft, ignore_errors=True)
        try:
            for name, content in {**files, "finding.json": finding.model_dump_json(indent=1) + "\n"}.items():
                file = draft / name
                file.parent.mkdir(parents=True, exist_ok=True)
                file.touch(mode=0o777 if file.suffix == ".sh" else 0o666)
                file.write_bytes(_as_bytes(content))
            if target.exists():
                shutil.rmtree(aside, ignore_errors=True)
                target.rename(aside)
            draft.rename(target)
            shutil.rmtree(aside, ignore_errors=True)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def finding_files(folder: Path, finding: Finding) -> dict[str, bytes]:
    """The files of a saved finding, by name. Runs come from other machines, so nothing outside is read."""
    findings = folder.resolve() / "findings"
    source = (folder / finding.reproducer).parent.resolve()
    if source.parent != findings:
        return {}
    files = (file for file in source.rglob("*") if file.is_file() and not file.is_symlink())
    try:
        return {str(file.relative_to(source)): file.read_bytes() for file in files}
    except OSError as error:
        raise BadFolder(f"Cannot read {error.filename}: {error.strerror}. Check its permissions.") from error


def refusal(file: Path, error: ValidationError, remedy: str) -> BadFolder:
    """A newer format is named before all else, since it need not fit this one's schema at all."""
    faults = error.errors()
    for fault in faults:
        if (fault["loc"], fault["type"]) == (("format",), "less_than_equal"):
            return BadFolder(f"{file} has format {fault['input']}, and {FORMAT} is known. Upgrade gpudiff.")
    place = " ".join(f"#{part + 1}" if isinstance(part, int) else part for part in faults[0]["loc"])
    return BadFolder(f"{file} is not valid ({place and f'{place}: '}{faults[0]['msg']}). {remedy}")


def load_model(model: type[Model], given: Path, name: str, wanted: str) -> Model:
    file = given
    try:
        file = given / name if given.is_dir() else given
        return model.model_validate_json(file.read_bytes())
    except OSError as error:
        raise BadFolder(f"Cannot read {file}: {error.strerror}. Name {wanted}.") from error
    except ValidationError as error:
        raise refusal(file, error, f"Name {wanted}; if you did, it is damaged, so run again.") from error


def load_finding(folder: Path) -> Finding:
    return load_model(Finding, folder, "finding.json", "a finding's folder, such as RUN/findings/ID")


def run_folder(given: Path) -> Path:
    """Commands take a run as its folder or as its run.json."""
    return given if given.is_dir() else given.parent


def load_run(given: Path) -> Run:
    """The run, with the findings that were saved or reduced after run.json was last written."""
    run = load_model(Run, given, "run.json", "the folder that a run wrote")
    findings = {finding.id: finding for finding in run.findings}
    parent = run_folder(given) / "findings"
    folders = {aside.name[1:].removesuffix(".old"): aside for aside in parent.glob(".*.old")}
    folders |= {file.parent.name: file.parent for file in parent.glob("[!.]*/finding.json")}
    for name, folder in sorted(folders.items()):
        listed = findings.get(name)
        if listed and run.complete:
            continue
        saved = load_finding(folder)
        saved.reproducer = f"findings/{folder.name}/kernel.mlir"
        if listed:
            saved.count = max(saved.count, listed.count)
            saved.types = list(dict.fromkeys(listed.types + saved.types))
            saved.known, saved.note, saved.upstream = listed.known, listed.note, listed.upstream
        findings[saved.id] = saved
    run.findings = list(findings.values())
    return run


def render(folder: Path, run: Run) -> None:
    """Write run.json and its three renderings."""
    # Imported here: jinja2 and pygments are slow to load, and a run needs them only at its end.
    from .html import html_report
    from .junit import junit_xml
    from .markdown import job_summary

    save_run(folder, run)
    write_atomically(folder / "index.html", html_report(run))
    write_atomically(folder / "junit.xml", junit_xml(run))
    write_atomically(folder / "summary.md", job_summary(run))
