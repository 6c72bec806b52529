"""The bundle file: a zip of xz members, which are the parts and a manifest with the checksum of each.

No member's name ever becomes a path, and none is unpacked past a fixed size.
"""

import hashlib
import lzma
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError

from ...backends.model import BadRequest, Target
from ...reports.model import Run

FORMAT = 1
MANIFEST = "gpudiff-bundle.json.xz"
LARGEST_MEMBER = 128 << 20
XZ_PRESET = 3  # the next one takes three times as long, for a tenth less

Model = TypeVar("Model", bound=BaseModel)
FileName = Annotated[str, Field(pattern=r"^(stages/)?\w[\w.-]{0,99}$")]
FindingId = Annotated[str, Field(pattern=r"^[a-z0-9-]{1,100}$")]
Purpose = Literal["probes", "kernels", "candidates"]


class BadBundle(BadRequest):
    """The file is no bundle, or no longer the one that was made."""


def damaged(file: Path, why: object) -> BadBundle:
    return BadBundle(f"{file} is damaged or is no gpudiff bundle ({why}). Copy or make it again.")


class Listing(BaseModel):
    """One part. Its member's name is its checksum."""

    sha256: str
    purpose: Purpose


class Versioned(BaseModel):
    format: int = FORMAT


class Manifest(Versioned):
    targets: list[Target] = Field(min_length=1)
    run: Run  # what lowering showed, which running adds to
    files: dict[FindingId, dict[FileName, str]]  # those of the run's findings
    parts: list[Listing]


def packed(content: bytes) -> bytes:
    return lzma.compress(content, preset=XZ_PRESET)


class Writer:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        self.parts: list[Listing] = []

    def add(self, purpose: Purpose, part: bytes) -> None:
        digest = hashlib.sha256(part).hexdigest()
        if digest not in self.archive.namelist():
            self.archive.writestr(digest, part)
            self.parts.append(Listing(sha256=digest, purpose=purpose))

    def finish(self, targets: list[Target], run: Run, files: dict[str, dict[str, str]]) -> None:
        manifest = Manifest(targets=targets, run=run, files=files, parts=self.parts)
        self.archive.writestr(MANIFEST, packed(manifest.model_dump_json().encode()))


@contextmanager
def writing(file: Path) -> Iterator[Writer]:
    """The file appears only once it is whole."""
    if file.exists():
        raise BadRequest(f"{file} exists. Remove it, or give --out another name.")
    draft = file.with_name(f".{file.name}.{os.getpid()}.new")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        archive = zipfile.ZipFile(draft, "w")
    except OSError as error:
        raise BadRequest(f"cannot write {file}: {error.strerror}. Give --out another place.") from error
    try:
        with archive:
            yield Writer(archive)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def stored_members(file: Path, names: list[str]) -> Iterator[bytes]:
    try:
        with zipfile.ZipFile(file) as archive:
            for member in map(archive.getinfo, names):
                if member.compress_type != zipfile.ZIP_STORED or member.file_size > LARGEST_MEMBER:
                    raise ValueError("a member is too large, or was packed again")
                yield archive.read(member)
    except KeyError as error:
        raise damaged(file, "a member is missing") from error
    except (zipfile.BadZipFile, OSError, EOFError, ValueError, RuntimeError) as error:
        raise damaged(file, error) from error


def read_member(file: Path, name: str) -> bytes:
    (stored,) = stored_members(file, [name])
    unpacker = lzma.LZMADecompressor(lzma.FORMAT_XZ, memlimit=LARGEST_MEMBER)
    try:
        content = unpacker.decompress(stored, LARGEST_MEMBER)
    except lzma.LZMAError as error:
        raise damaged(file, error) from error
    if not unpacker.eof:
        raise damaged(file, f"a member is cut short, or unpacks to more than {LARGEST_MEMBER >> 20} MB")
    return content


def parsed(model: type[Model], content: bytes, file: Path) -> Model:
    try:
        return model.model_validate_json(content)
    except ValidationError as error:
        fault = error.errors()[0]
        raise damaged(file, f"{fault['loc']!r:.200}: {fault['msg']}") from error


def open_bundle(file: Path) -> Manifest:
    """Checks every part too, so that damage shows before anything runs."""
    content = read_member(file, MANIFEST)
    if (found := parsed(Versioned, content, file).format) != FORMAT:
        raise BadBundle(f"{file} has format {found}, not {FORMAT}. Use the same gpudiff on both machines.")
    manifest = parsed(Manifest, content, file)
    names = [part.sha256 for part in manifest.parts]
    if [hashlib.sha256(part).hexdigest() for part in stored_members(file, names)] != names:
        raise damaged(file, "a checksum does not match")
    if manifest.files.keys() != {finding.id for finding in manifest.run.findings}:
        raise damaged(file, "its findings and their files differ")
    if [target.path for target in manifest.targets] != list(manifest.run.paths):
        raise damaged(file, "its targets and paths differ")
    return manifest
