"""What the first records of a file tell: which log it is, of what kind, and from when."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

from zeek_bridge.logs.parse.columns import LOOKALIKE_LOGS, TELLTALES
from zeek_bridge.logs.parse.conn import describes_conn
from zeek_bridge.logs.parse.header import Header
from zeek_bridge.logs.parse.lines import INDENTED_JSON
from zeek_bridge.logs.tail.content import Content

SAMPLE_BYTES = 4096
HEAD_SIZES = (2 * SAMPLE_BYTES, 1 << 18, 1 << 23)  # Tried in turn until a whole record shows.

_TIME = re.compile(
    rb'^(?:[\w.-]{0,64}[^\w.\n"#:]{1,3}){0,3}?(\d{1,12}\.\d+)[^\w.\n]{1,3}\w'
    rb"|^(\d{10,13}|\d{4}-[\d:.+TZ-]{15,40})\t"
    rb'|"(?:ts|timestamp)": ?"?([\d.eE+:TZ-]{1,40})',
    re.MULTILINE,
)
_HEADLESS_ROW = re.compile(rb"\d+\.\d+\t")
_LOG_LIKE = re.compile(rb'#separator|[^\n]{0,256}\{\s*"')
_CONN_KEY = re.compile(rb'"(?:%s)": ?["\d]' % "|".join(TELLTALES).encode())
_LOG_NAME = re.compile(rb'"(?:_path|@stream)": ?"([^"]{0,64})"|^\{"(\w{1,64})": ?\{"ts"', re.MULTILINE)


@dataclass(frozen=True)
class Kind:
    """A kind of log."""

    name: str
    description: str
    shows_in: Callable[[bytes, Header], bool]  # Whether a file that starts with this text has such records.
    may_follow: Callable[[bytes], bool]  # Whether it could have them further on, if a user says that it does.
    other_names: re.Pattern[str]  # Files in a folder that need not or must not be opened.

    def is_only_begun(self, text: bytes, header: Header, *, growing: bool) -> bool:
        """Whether text without a record is too little to tell its kind."""
        lines = text.split(b"\n")[: -1 if growing else None]
        is_blank = all(line.startswith(b"#") or not line.strip(b"[]{ \t\r") for line in lines)
        return is_blank and not header.fields

    def refusal(self, name: str, text: bytes, header: Header) -> str:
        message = f"{name} is not a {self.description}"
        if header.path:
            return f"{message}: its header says {header.path[:64].decode(errors='replace')!a}"
        if self is CONN and not header.fields and _HEADLESS_ROW.match(text):
            return f"{message}: it has no #fields header"
        return message


def _shows_conn(text: bytes, header: Header) -> bool:
    if header.fields:
        return describes_conn(header)
    names = {(named or tag).decode(errors="replace") for named, tag in _LOG_NAME.findall(text)}
    if len(names) == 1:
        return names.isdisjoint(LOOKALIKE_LOGS) and bool(_CONN_KEY.search(text))
    return len(names) > 1 or bool(_CONN_KEY.search(text))  # Several logs in one stream include conn.


def _shows_eve(text: bytes, header: Header) -> bool:
    return text.count(b'"event_type"') > text.count(b'"zeek_bridge"')


_ZEEKCONTROL_TIMES = r"[._]\d\d:\d\d:\d\d-"
CONN = Kind(
    "conn",
    "Zeek conn log",
    _shows_conn,
    lambda text: bool(_LOG_NAME.search(text)),
    re.compile(rf"(?!conn)[a-z_\d-]+{_ZEEKCONTROL_TIMES}|.*(?:{'|'.join(LOOKALIKE_LOGS)})"),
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
    time: float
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
    times = []
    for spellings in _TIME.findall(text):
        with suppress(ValueError, OverflowError):
            stamp = b"".join(spellings).decode()
            seconds = datetime.fromisoformat(stamp).timestamp() if "T" in stamp else float(stamp)
            times.append(min(max(seconds / 1000 if seconds > 1e11 else seconds, 0.0), 1e11))
    return sorted(times)[(len(times) - 1) * 3 // 4] if times else 0.0
