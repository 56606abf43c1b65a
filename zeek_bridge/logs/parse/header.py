"""The header of Zeek's TSV format, which may change in the middle of a stream."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass, replace

MAX_LINE_BYTES = 16_384

_DIRECTIVE = re.compile(rb"^#(separator|unset_field|empty_field|path|fields)([^\r\n]*)", re.MULTILINE)
# A spreadsheet's "#VALUE!" starts a bad row.
_COMMENT = re.compile(rb"#(?:(?<=\n#)|(?<=\A#)|(?<=\A\xef\xbb\xbf#))(?![A-Z])")
_END_OF_COMMENTS = re.compile(rb"\n(?!#[^A-Z])|\Z")
# A first line of names, as in CSV or with Zeek's `tsv=T`. A row cannot pass for one, since it has numbers.
_NAME = rb'[ "]*+(?:[A-Za-z_@][\w.:@ -]*+)?[ "]*+'
_BARE_NAMES = re.compile(rb"(?i)(?=[^\n]*\bts\b)%s([\t,;])(?:%s\1){2,}+%s(?=\r?\n)" % (_NAME, _NAME, _NAME))


@dataclass(frozen=True)
class Header:
    """What is needed to read the rows that follow. Without `fields`, no header has been seen."""

    separator: bytes = b"\t"
    unset_field: bytes = b"-"
    empty_field: bytes = b"(empty)"
    path: bytes = b""
    fields: tuple[bytes, ...] = ()

    @property
    def names(self) -> list[str]:
        return [field.decode(errors="replace") for field in self.fields]

    def __bytes__(self) -> bytes:
        """Header lines that put this header in force."""
        lines = [
            b"#separator " + b"".join(b"\\x%02x" % byte for byte in self.separator),
            b"#unset_field" + self.separator + self.unset_field,
            b"#empty_field" + self.separator + self.empty_field,
            b"#path" + self.separator + self.path,
            self.separator.join((b"#fields", *self.fields)),
        ]
        return b"\n".join(lines) + b"\n" if self.fields else lines[0] + b"\n"

    def after(self, block: bytes) -> "Header":
        """The header in force at the end of a block."""
        header = self
        for header, _ in self.sections(block):  # noqa: B007
            pass
        return header

    def sections(self, block: bytes) -> Iterator[tuple["Header", slice]]:
        """Each stretch of rows between header lines, with its header. Stretches may be empty."""
        header, start = self, len(BOM_UTF8) if block.startswith(BOM_UTF8) else 0
        if names := _BARE_NAMES.match(block, start, MAX_LINE_BYTES):
            fields = tuple(name.strip(b'" ').lower() for name in names[0].split(names[1]))
            # In CSV, an empty cell stands for an unset field.
            header = Header(names[1], empty_field=b"(empty)" * (names[1] == b"\t"), fields=fields)
            start = block.index(b"\n", start) + 1
        while (comment := _next_comment(block, start)) >= 0:
            yield header, slice(start, comment)
            end = _END_OF_COMMENTS.search(block, comment)
            start = end.end() if end else len(block)
            for name, rest in _DIRECTIVE.findall(block[comment:start]):
                header = header._with(name.decode(), rest[:MAX_LINE_BYTES])
        yield header, slice(start, len(block))

    def _with(self, name: str, rest: bytes) -> "Header":
        """Spreadsheets pad every line with tabs, which are no part of a value."""
        if name == "separator":
            spelled = rest[1:2] + rest[2:].rstrip(b"\t")
            separator = re.sub(rb"\\x([0-9a-fA-F]{2})", lambda code: bytes([int(code[1], 16)]), spelled)
            return Header(separator) if separator and b"\n" not in separator else self
        if not rest.startswith(self.separator):
            return self
        value = rest.removeprefix(self.separator).rstrip(b"\t")
        if name == "fields":
            return replace(self, fields=tuple(value.split(self.separator)))
        return replace(self, **{name: value})  # type: ignore[arg-type]


def _next_comment(block: bytes, start: int) -> int:
    # Rows hardly ever hold a "#", and looking for one byte is 80 times as fast as looking for two.
    found = block.find(b"#", start)
    comment = _COMMENT.search(block, found) if found >= 0 else None
    return comment.start() if comment else -1
