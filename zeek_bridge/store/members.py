"""The file in which a site's member and lessons travel: a model of those alone, which holds no flow."""

import io
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from zeek_bridge.errors import UserError
from zeek_bridge.model.imported import MAX_IMPORTED, ImportedMember
from zeek_bridge.model.lessons import Lesson, Lessons
from zeek_bridge.model.trees import TreeSum
from zeek_bridge.model.version import Model
from zeek_bridge.store.files import durable_file
from zeek_bridge.store.models import read_model, write_model

# Several times what we train. They keep a stranger's file from exhausting memory or stalling the daemon.
MAX_BYTES, MAX_TREES = 2 << 20, 64
MAX_LESSONS = 1000
MAX_NAME = 60


class Export(NamedTuple):
    """What another site has given. It has a member, or lessons, or both."""

    name: str
    member: ImportedMember | None
    lessons: tuple[Lesson, ...]


def write_member(member: ImportedMember | None, path: Path, lessons: Sequence[Lesson] = ()) -> None:
    model = replace(Model.of_imported((member,) if member else ()), lessons=Lessons(tuple(lessons)))
    try:
        with durable_file(path) as file:
            write_model(model, file)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from error


def member_bytes(path: Path) -> bytes:
    """No more than `read_export` needs in order to refuse the file."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error


def read_exports(files: Iterable[tuple[bytes, Path]]) -> list[Export]:
    exports = [read_export(*file) for file in files]
    if len({each.name for each in exports}) < len(exports) or len(exports) > MAX_IMPORTED:
        raise UserError(f"import at most {MAX_IMPORTED} files, each by another name")
    return exports


def read_export(data: bytes, path: Path) -> Export:
    """It is named after its file. Its member starts with the usual weight, whatever the file claims."""
    foreign = UserError(f"{path} is not a member file, as `models --export` writes")
    too_large = UserError(f"{path} exceeds a member's limits: {MAX_BYTES >> 20} MB, {MAX_TREES} trees")
    if len(data) > MAX_BYTES:
        raise too_large
    try:
        entries = zipfile.ZipFile(io.BytesIO(data)).infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise foreign from error
    if sum(entry.file_size for entry in entries) > MAX_BYTES:
        raise too_large
    model = read_model(io.BytesIO(data), str(path))
    name, lessons = path.stem[:MAX_NAME], model.lessons.examples
    if model.version or len(model.imported) > 1 or not (model.imported or lessons):
        raise foreign
    if not model.imported:
        return Export(name, None, lessons)
    kind, classifier, _ = model.imported[0]
    if isinstance(classifier, TreeSum) and len(classifier.roots) > MAX_TREES:
        raise too_large
    return Export(name, ImportedMember(f"{name} ({kind[:MAX_NAME]})", classifier), lessons)
