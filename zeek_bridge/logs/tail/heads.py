"""What the first records of a file tell: which log it is, of what kind, and from when."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache

from zeek_bridge.logs.kinds import KINDS, LOOKALIKE_LOGS
from zeek_bridge.logs.parse.conn import kind_of, kinds_in
from zeek_bridge.logs.parse.header import Header
from zeek_bridge.logs.parse.lines import INDENTED_JSON
from zeek_bridge.logs.tail.content import Content

SAMPLE_BYTES = 4096
HEAD_SIZES = (2 * SAMPLE_BYTES, 1 << 18, 1 << 23)  # Tried in turn until a whole record shows.

_TIME = re.compile(
    rb'^(?:[\w.-]{0,64}[^\w.\n"#:]{1,3}){0,3}?(\d{1,12}\.\d+)[^\w.\n]{1,3}\w'
    rb"|^(\d{10,19}|\d{4}-[\d:.+TZ-]{15,40})\t"
    rb'|"(?:ts|timestamp)": ?"?([\d.eE+:TZ-]{1,40})',
    re.MULTILINE,
)
_HEADLESS_ROW = re.compile(rb"\d+\.\d+\t")
_LOG_LIKE = re.compile(rb'#separator|[^\n]{0,256}\{\s*"')
_LOG_NAME = re.compile(rb'"(?:_path|@stream)": ?"([^"]{0,64})"|^\{"(\w{1,64})": ?\{"ts"', re.MULTILINE)


@dataclass(frozen=True)
class Kind:
    """A kind of log."""

    name: str
    description: str
    shows_in: Callable[[bytes, Header], bool]  # Whether a file that starts with this text has such records.
    may_follow: Callable[[bytes], bool]  # Whether it could have them further on, if a user says that it does.
    other_names: re.Pattern[str]  # Files in a folder that need not or must not be opened.
    companions: tuple[str, ...] = ()  # Logs that are read with it, and found beside it by name.

    @property
    def siblings(self) -> tuple[str, ...]:
        """The words that stand in its files' names and its companions', its own first."""
        return (self.name, *self.companions)

    def is_companion(self, text: bytes, header: Header) -> bool:
        return bool(self.companions) and _zeek_log(text, header) in self.companions

    def is_only_begun(self, text: bytes, header: Header, *, growing: bool) -> bool:
        """Whether text without a record is too little to tell its kind."""
        lines = text.split(b"\n")[: -1 if growing else None]
        is_blank = all(line.startswith(b"#") or not line.strip(b"[]{ \t\r") for line in lines)
        return is_blank and not header.fields

    def refusal(self, name: str, text: bytes, header: Header) -> str:
        message = f"{name} is not a {self.description}"
        if header.path:
            return f"{message}: its header says {header.path[:64].decode(errors='replace')!a}"
        if self.name == CONN.name and not header.fields and _HEADLESS_ROW.match(text):
            return f"{message}: it has no #fields header"
        return message


def _zeek_log(text: bytes, header: Header) -> str:
    """Which of the logs that are read starts with this text, if any. Several in one stream count as conn."""
    if header.fields:
        return kind.name if (kind := kind_of(header)) else ""
    names = {(named or tag).decode(errors="replace") for named, tag in _LOG_NAME.findall(text)}
    if len(names) > 1:
        return "conn"
    return next((kind.name for kind in kinds_in(text) if names.isdisjoint(LOOKALIKE_LOGS)), "")


def _shows_eve(text: bytes, header: Header) -> bool:
    return text.count(b'"event_type"') > text.count(b'"zeek_bridge"')


_ZEEKCONTROL_TIMES = r"[._]\d\d:\d\d:\d\d-"


def _names_other_than(*logs: str) -> re.Pattern[str]:
    return re.compile(rf"(?!{'|'.join(logs)})[a-z_\d-]+{_ZEEKCONTROL_TIMES}|.*(?:{'|'.join(LOOKALIKE_LOGS)})")


CONN = Kind(
    "conn",
    "Zeek conn log",
    lambda text, header: _zeek_log(text, header) == "conn",
    lambda text: bool(_LOG_NAME.search(text)),
    _names_other_than("conn"),
)
ZEEK = replace(
    CONN, other_names=_names_other_than(*KINDS), companions=tuple(log for log in KINDS if log != CONN.name)
)
EVE = Kind(
    "eve",
    "Suricata EVE log",
    _shows_eve,
    lambda text: b'"event_type"' in text,
    re.compile(rf"(?!eve|suricata)[a-z_\d-]+{_ZEEKCONTROL_TIMES}"),
)


@dataclass(frozen=True, slots=True)
class Head:
    """A log's identity is the hash of its text through the first record. Every copy of it shares that."""

    fingerprint: str
    time: float  # That of a typical record near the start.
    earliest: float
    header: Header
    record_start: bytes  # What comes before each record: a newline, unless records span lines.


def read_head(content: Content, *, finished: bool, thorough: bool) -> tuple[bytes, Head | None]:
    """The first text of a log, and its head once it has a whole record or is too long to lack one."""
    for size in HEAD_SIZES[1:] if thorough else HEAD_SIZES:
        text = content.read(0, content.window(0, size))
        whole = text + b"\n" if len(text) < size and (finished or content.complete) else text
        first = _first_record(whole[: whole.rfind(b"\n") + 1])
        if first or len(text) < size or not (thorough or _LOG_LIKE.match(text)):
            break
    if not first and len(text) < size:
        return text, None
    start, end = first or (0, size)
    indented = INDENTED_JSON.match(text)
    head = Head(
        hashlib.blake2b(text[:end], digest_size=12).hexdigest(),
        typical_time(text[start : start + SAMPLE_BYTES]),
        min(_times(text[start : max(end, start + SAMPLE_BYTES)]), default=0.0),
        _shared(Header().after(whole[: end + 1])),
        b"\n" + indented[1] + b"{" if indented else b"\n",
    )
    return text, head


def _first_record(lines: bytes) -> tuple[int, int] | None:
    """Where it starts, and where its line ends. It is known by its time, or by following a header."""
    timed = _TIME.search(lines)
    for header, rows in Header().sections(
        lines[: lines.rfind(b"\n", 0, timed.start()) + 1] if timed else lines
    ):
        end = lines.find(b"\n", rows.start, rows.stop)
        if end >= 0 and 0 < len(header.fields) - 1 <= lines.count(header.separator, rows.start, end):
            return rows.start, end
    return (timed.start(), lines.index(b"\n", timed.end())) if timed else None


@lru_cache(maxsize=64)
def _shared(header: Header) -> Header:
    """Thousands of archives have the same header, and need only one copy of it."""
    return header


def typical_time(text: bytes) -> float:
    """About when these records were written. Long flows began far earlier, and a clock may be absurd."""
    times = _times(text)
    return sorted(times)[(len(times) - 1) * 3 // 4] if times else 0.0


def _times(text: bytes) -> list[float]:
    times = []
    for spellings in _TIME.findall(text):
        with suppress(ValueError, OverflowError):
            stamp = b"".join(spellings).decode()
            count = datetime.fromisoformat(stamp).timestamp() if "T" in stamp else float(stamp)
            per_second = next((unit for unit in (1e9, 1e6, 1e3) if count > 1e9 * unit), 1)
            times.append(min(max(count / per_second, 0.0), 1e11))
    return times
