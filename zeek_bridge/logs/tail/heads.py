"""What the first records of a file tell: which log it is, and from when."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from itertools import pairwise
from math import sqrt
from statistics import median

from zeek_bridge.logs.parse.header import Header
from zeek_bridge.logs.parse.lines import INDENTED_JSON
from zeek_bridge.logs.tail.content import Content, WithLineFeeds

SAMPLE_BYTES = 4096
HEAD_SIZES = (2 * SAMPLE_BYTES, 1 << 18, 1 << 23)  # Tried in turn until a whole record shows.
BACKWARDS = "its records run newest first; sort it oldest first"

_TIME = re.compile(
    rb'^(?:[\w.-]{0,64}[^\w.\n"#:]{1,3}){0,3}?(\d{1,12}\.\d+)[^\w.\n]{1,3}\w'
    rb"|^(\d{10,19}|\d{4}-[\d:.+TZ-]{15,40})[\t,;]"
    rb'|"(?:ts|timestamp)\\{0,3}": ?\\{0,3}"?([\d.eE+:TZ-]{0,40})',
    re.MULTILINE,
)
_LOG_LIKE = re.compile(rb'#separator|[^\n]{0,256}\{\s*"')
_LONE_RETURN = re.compile(rb"\r[^\r\n]")
_UID = re.compile(rb"\bC\w{1,24}\b")
# A log whose first lines lean below the first is plainly in order. Chance does not reach the second.
_DOUBTFUL_LEAN, _BACKWARD_LEAN = -2, 4


@dataclass(frozen=True, slots=True)
class Head:
    """A log's identity is the hash of its text through the first record. Every copy of it shares that."""

    fingerprint: str
    time: float  # That of a typical record near the start.
    earliest: float
    header: Header
    record_start: bytes  # What comes before each record: a newline, unless records span lines.
    first_record: bytes  # Its uid and second, which the same log in another format shares.
    ends_lines_with_return: bool
    runs_backwards: bool
    is_headless: bool = False  # Whether the header was taken from an earlier log.

    def lines_of(self, content: Content) -> Content:
        return WithLineFeeds(content) if self.ends_lines_with_return else content


def read_head(content: Content, *, finished: bool, thorough: bool) -> tuple[bytes, Head | None]:
    """The first text of a log, and its head once it has a whole record or is too long to lack one."""
    for size in HEAD_SIZES[1:] if thorough else HEAD_SIZES:
        text = content.read(0, content.window(0, size))
        if has_returns := b"\n" not in text[:-1] and bool(_LONE_RETURN.search(text)):
            text = text.replace(b"\r", b"\n")
        whole = text + b"\n" if len(text) < size and (finished or content.complete) else text
        first = _first_record(whole[: whole.rfind(b"\n") + 1])
        if first or len(text) < size or not (thorough or _LOG_LIKE.match(text)):
            break
    if not first and len(text) < size:
        return text, None
    start, end = first or (0, size)
    indented, uid = INDENTED_JSON.match(text), _UID.search(text, start, end)
    times = _times(text[start : max(end, start + 2 * SAMPLE_BYTES)].rpartition(b"\n")[0] or text[start:end])
    head = Head(
        hashlib.blake2b(text[:end], digest_size=12).hexdigest(),
        typical_time(text[start : start + SAMPLE_BYTES]),
        min(times, default=0.0),
        _shared(Header().after(whole[: end + 1])),
        b"\n" + indented[1] + b"{" if indented else b"\n",
        b"%s %d" % (uid[0], times[0]) if uid and times else b"",
        has_returns,
        _lean(times) > _DOUBTFUL_LEAN and _runs_backwards(_early_times(content)),
    )
    return text, head


def _lean(times: list[float]) -> float:
    """Steps back less steps forward, scaled as chance grows. Even a sensor's own log has many of each."""
    steps = [1 if later < earlier else -1 for earlier, later in pairwise(times) if later != earlier]
    return sum(steps) / sqrt(len(steps) or 1)


def _runs_backwards(times: list[float]) -> bool:
    """A sensor's log may step back often, as when connections close in reverse, but its trend is forward."""
    half = len(times) // 2
    return _lean(times) >= _BACKWARD_LEAN and median(times[half:]) < median(times[:half])


def _early_times(content: Content) -> list[float]:
    return _times(content.read(0, content.window(0, HEAD_SIZES[1])).replace(b"\r", b"\n"))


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
