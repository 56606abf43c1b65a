"""Lessons from elsewhere: what of a labelled channel holds on another site, and how many are kept."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count

from zeek_bridge.channels.descriptions import MAX_TEXT, Labelled, from_capture
from zeek_bridge.channels.signs import CIRCUMSTANCES, SIGNS, weight_of
from zeek_bridge.channels.traits import KINDS
from zeek_bridge.logs.schema import FIRST_INTEL_ID
from zeek_bridge.model.lessons import Lesson

MAX_FROM_CAPTURES, MAX_PER_CAPTURE = 2000, 100
MAX_NAME = 80
LATEST_TIME = 2.0**32
IMPORTED = "imported/"  # Begins the name of another site's lessons. No file or folder has such a name.
WITHHELD = "(withheld)"

# In a capture everything is rare, so a channel that only began near an alert must be odd in itself.
LEAST_WEIGHT_NEAR_ALERT = 2.0
# These traits give a form or a size. The others quote the traffic, and malware often names its victim there.
_IMPERSONAL_TRAITS = frozenset(
    {"URL shape", "exchange", "body sizes", "handshake", "TLS client", "certificate form"}
    | {"port", "flow sizes", "bytes sent", "domain ending", "interval"}
)
# What rules stray on in a whole network. A lone victim's long-lived channel is the infection itself.
_ROUTINE = {"established", "shared", "widespread"}


def lessons_in(labelled: Sequence[Labelled], capture: str) -> list[Lesson]:
    """The distinct lessons of a capture. Each signature's first comes before any signature's second."""
    is_network = len({each.channel.host for each in labelled}) > 1
    # A channel comes again when it has gained a trait, such as its interval.
    latest = {
        (each.channel.host, each.channel.destination, each.channel.port): each
        for each in labelled
        if each.is_credible or not (is_network and _ROUTINE.intersection(each.channel.signs))
    }
    alerted_first = sorted(latest.values(), key=lambda each: not each.is_alerted)
    lessons = distinct(
        lesson
        for each in alerted_first
        for lesson in [_portable(each.lesson(), capture)]
        if lesson.keys and (each.is_alerted or weight_of(lesson.signs) >= LEAST_WEIGHT_NEAR_ALERT)
    )
    earlier: Counter[int] = Counter()

    def turn(lesson: Lesson) -> int:
        earlier[lesson.signature_id] += 1
        return earlier[lesson.signature_id]

    return sorted(lessons, key=turn)


def for_other_sites(lessons: Iterable[Lesson]) -> list[Lesson]:
    """With no host, destination or capture's name, and only the hash of any trait that quotes the traffic."""
    return distinct(
        replace(
            _portable(lesson, IMPORTED),
            traits={
                kind: text if kind in _IMPERSONAL_TRAITS else WITHHELD for kind, text in lesson.traits.items()
            },
        )
        for lesson in lessons
        if not is_imported(lesson.capture or "")
    )


def named(lessons: Iterable[Lesson], capture: str) -> list[Lesson]:
    return [_portable(lesson, capture) for lesson in lessons]


def as_imported(lessons: Iterable[Lesson], capture: str) -> list[Lesson]:
    """A stranger's file may say anything, so only what this release would write itself is kept."""
    known_signs = {sign.name for sign in SIGNS}
    return distinct(
        replace(
            _portable(lesson, capture),
            signature_id=min(max(lesson.signature_id, -1), 2 * FIRST_INTEL_ID),
            signature=lesson.signature[:MAX_TEXT],
            seen_at=lesson.seen_at if 0 <= lesson.seen_at < LATEST_TIME else 0.0,
            traits={kind: lesson.traits.get(kind, WITHHELD)[:MAX_TEXT] for kind in keys},
            keys=keys,
            signs=sorted(known_signs.intersection(lesson.signs) - CIRCUMSTANCES),
        )
        for lesson in lessons
        if (keys := {kind: key for kind, key in lesson.keys.items() if kind in KINDS})
    )


def is_imported(capture: str) -> bool:
    return capture.startswith(IMPORTED)


def place_for(
    name: str, lessons: Sequence[Lesson], taught: Mapping[str, Sequence[Lesson]]
) -> tuple[str, bool]:
    """The name under which these lessons belong, and whether they are there already.

    A capture is known by what it teaches. One that now teaches more, as under newer rules, keeps its place.
    """
    offered = set(map(_identity, lessons))
    known = {other: set(map(_identity, theirs)) for other, theirs in taught.items() if not is_imported(other)}
    if holder := next((other for other, theirs in known.items() if offered <= theirs), None):
        return holder, True
    names = (name[:MAX_NAME] + f" ({number})" * (number > 1) for number in count(1))
    return next(each for each in names if known.get(each, set()) <= offered), False


def distinct(lessons: Iterable[Lesson]) -> list[Lesson]:
    firsts: dict[object, Lesson] = {}
    for lesson in lessons:
        firsts.setdefault(_identity(lesson), lesson)
    return list(firsts.values())


def _portable(lesson: Lesson, capture: str) -> Lesson:
    return replace(
        from_capture(lesson, capture), signs=[sign for sign in lesson.signs if sign not in CIRCUMSTANCES]
    )


def _identity(lesson: Lesson) -> frozenset[tuple[str, int]]:
    return frozenset(lesson.keys.items())
