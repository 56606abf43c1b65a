"""Reads lists as people keep them: CSV from any spreadsheet, or one item to a line."""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from zeek_bridge.errors import UserError

MAX_FILE_BYTES = 32 << 20

Row = tuple[int, dict[str, str]]  # Its line, and its cells.


def sheet_rows(file: Path, columns: Mapping[str, str], keys: Sequence[str] = ()) -> list[Row]:
    """The cells under the header. `columns` has our name for each, and a pattern for its title.

    Any of `keys`, or else the first column, marks the header. With no header, each line is a value of that.
    """
    try:
        return list(_rows(file, columns, keys or [*columns][:1]))
    except csv.Error as error:
        raise UserError(f"{file} is not CSV: {error}") from error


def _rows(file: Path, columns: Mapping[str, str], keys: Sequence[str]) -> Iterator[Row]:
    lines = _lines(file)
    for start, line in enumerate(lines[:100], 1):
        for separator in ",;\t|":
            header = [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]
            names = [_column_of(cell, columns) for cell in header]
            if set(keys).isdisjoint(names):
                continue
            if any(name and names.count(name) > 1 for name in names):
                raise UserError(f"{file}, line {start}: keep one column each of {', '.join(columns)}")
            reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
            for row in reader:
                cells = [cell.strip() for cell in row]
                if any(cells) and not cells[0].startswith("#") and cells != header:
                    yield start + reader.line_num, dict(zip(names, cells, strict=False))
            return
    for number, line in enumerate(lines, 1):
        if value := re.split("#|^;| ;", line)[0].strip():
            yield number, {keys[0]: value}


def _lines(file: Path) -> list[str]:
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{file} is over {MAX_FILE_BYTES >> 20} MB; split it")
        return file.read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{file}: save it as CSV in UTF-8") from error


def _column_of(title: str, columns: Mapping[str, str]) -> str:
    plain = re.sub("[^a-z0-9]", "", title.lower()).removesuffix("utc")
    return next((name for name, pattern in columns.items() if re.fullmatch(pattern, plain)), "")
