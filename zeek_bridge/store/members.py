"""The file in which a site's member travels: a model of that member alone, which holds no flow."""

import io
import zipfile
from collections.abc import Iterable
from pathlib import Path

from zeek_bridge.errors import UserError
from zeek_bridge.model.imported import MAX_IMPORTED, ImportedMember
from zeek_bridge.model.trees import TreeSum
from zeek_bridge.model.version import Model
from zeek_bridge.store.files import durable_file
from zeek_bridge.store.models import read_model, write_model

# Several times what we train. They keep a stranger's file from exhausting memory or stalling the daemon.
MAX_BYTES, MAX_TREES = 2 << 20, 64
MAX_NAME = 60


def write_member(member: ImportedMember, path: Path) -> None:
    try:
        with durable_file(path) as file:
            write_model(Model.of_imported((member,)), file)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from error


def member_bytes(path: Path) -> bytes:
    """No more than `read_member` needs in order to refuse the file."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error


def read_members(files: Iterable[tuple[bytes, Path]]) -> tuple[ImportedMember, ...]:
    imported = tuple(read_member(*file) for file in files)
    if len({member.name for member in imported}) < len(imported) or len(imported) > MAX_IMPORTED:
        raise UserError(f"import at most {MAX_IMPORTED} files, each by another name")
    return imported


def read_member(data: bytes, path: Path) -> ImportedMember:
    """It is named after its file, and starts with the usual weight whatever the file claims."""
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
    if model.version or len(model.imported) != 1:
        raise foreign
    kind, classifier, _ = model.imported[0]
    if isinstance(classifier, TreeSum) and len(classifier.roots) > MAX_TREES:
        raise too_large
    return ImportedMember(f"{path.stem[:MAX_NAME]} ({kind[:MAX_NAME]})", classifier)
