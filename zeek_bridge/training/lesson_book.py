"""Keeps the labelled channels, and makes a model version's lessons of them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from zeek_bridge import plain
from zeek_bridge.channels.descriptions import Labelled, lesson_of
from zeek_bridge.channels.findings import Channel
from zeek_bridge.channels.signs import CIRCUMSTANCES, signs_in
from zeek_bridge.logs.schema import FLOWS, extended
from zeek_bridge.model.lessons import MAX_LESSONS, Lesson, Lessons
from zeek_bridge.state import State
from zeek_bridge.training.captures import MAX_FROM_CAPTURES
from zeek_bridge.training.streams import learn_linear

MAX_OWN = 1500  # From this site's alerts. Captures and analysts have the rest of a model's room.
MAX_PER_SIGNATURE, MAX_PER_HOST = 64, 12  # The second, for each signature.
LEARNER_ROWS = 64  # Of each class at each update.
ORDINARY_PER_LESSON = 8
ANALYST = -1, "an analyst's label"

_ASKED = extended(FLOWS, end=pl.Float64, signature_id=pl.Int64)  # What conditions on hits may ask about.


@dataclass
class _Entry:
    labelled: Labelled
    age_s: float = -1.0  # Negative until it is due.


class _Stored(NamedTuple):
    own: list[_Entry]
    captures: dict[str, list[Lesson]]
    ordinary: list[int]


class LessonBook:
    def __init__(self) -> None:
        self._own: dict[tuple[str, str, str, int], _Entry] = {}  # The latest last.
        self._captures: dict[str, list[Lesson]] = {}
        self.ordinary: list[int] = []  # The signs of a sample of the site's channels.
        self.has_news = False  # Whether `examples` would give others than it last did.

    def add(self, labelled: Iterable[Labelled]) -> None:
        for each in labelled:
            key = _identity(each.channel)
            known = self._own[key].labelled if key in self._own else None
            if known and known.is_alerted and known.is_credible:  # It stays believed, and may gain traits.
                self._own[key] = _Entry(known._replace(channel=each.channel), self._own[key].age_s)
                self.has_news |= self._own[key].age_s >= 0
            elif each.channel.keys:
                self._own[key] = _Entry(each)
        if len(self._own) > 2 * MAX_OWN:
            self._thin()

    def add_due(self, labelled: Sequence[Labelled]) -> int:
        """Takes channels of the past, whose lessons are due at once. Returns how many are new and kept."""
        before = dict(self._own)
        self.add(each for each in labelled if _identity(each.channel) not in before)
        # By time, so that the same channels, given again, displace nothing.
        self._own = dict(sorted(self._own.items(), key=lambda item: item[1].labelled.channel.first_seen))
        self._thin()
        new = [entry for key, entry in self._own.items() if key not in before]
        for entry in new:
            entry.age_s, self.has_news = 0.0, True
        return sum(entry.labelled.is_credible for entry in new)

    def mature(self, horizons: Mapping[str, float], traffic_s: float, max_age_s: float) -> None:
        """Makes due what began before its sensor's horizon, and drops what has been due too long."""
        self._thin()
        for key, entry in list(self._own.items()):
            channel = entry.labelled.channel
            if entry.age_s >= 0:
                entry.age_s += traffic_s
            elif channel.first_seen <= horizons.get(channel.sensor, -np.inf):
                entry.age_s, self.has_news = 0.0, True
            if entry.age_s > max_age_s:
                del self._own[key]
                self.has_news = True

    def forget(self, hits: pl.Expr) -> int:
        """Removes the site's own lessons whose flow and signature meet a condition. Returns how many."""
        gone = self._meeting(hits)
        self._own = {key: entry for key, entry in self._own.items() if key not in gone}
        self.has_news |= bool(gone)
        return len(gone)

    def captures(self) -> dict[str, list[Lesson]]:
        return dict(self._captures)

    def put_capture(self, name: str, lessons: Sequence[Lesson]) -> None:
        """In place of any of that name. No lessons remove it."""
        self.has_news |= self._captures.pop(name, []) != list(lessons)
        if lessons:
            self._captures[name] = list(lessons)

    def examples(self, ignored: pl.Expr, judged: Sequence[tuple[Channel, bool]]) -> tuple[Lesson, ...]:
        """`judged` are the channels that analysts have labelled, and whether as attacks."""
        self.has_news = False
        left_out = self._meeting(ignored) | {_identity(channel) for channel, _ in judged}
        due = [entry.labelled for key, entry in self._own.items() if entry.age_s >= 0 and key not in left_out]
        # A signature that mostly hits the site's routine strays, and is not believed anywhere.
        standing: Counter[int] = Counter()
        for each in due:
            standing[each.signature_id] += each.is_alerted * (1 if each.is_credible else -1)
        due = [each for each in due if each.is_credible and standing[each.signature_id] >= 0]
        return (
            *[lesson for lessons in self._captures.values() for lesson in lessons][-MAX_FROM_CAPTURES:],
            *(each.lesson() for each in due),
            *[lesson_of(channel, *ANALYST) for channel, is_attack in judged if is_attack][
                : MAX_LESSONS - MAX_OWN - MAX_FROM_CAPTURES
            ],
        )

    def saved(self) -> State:
        stored = _Stored(list(self._own.values()), self._captures, self.ordinary)
        return {"book": pl.DataFrame({"json": [plain.dumps(stored)]}), "has_news": self.has_news}

    def restore(self, state: State, /) -> None:
        if "book" in state:
            own, self._captures, self.ordinary = plain.loads(state["book"].item(), _Stored)
            self._own = {_identity(entry.labelled.channel): entry for entry in own}
            self.has_news = state["has_news"]

    def _meeting(self, condition: pl.Expr) -> set[tuple[str, str, str, int]]:
        rows = [
            each.labelled.channel.flow | {"signature_id": each.labelled.signature_id}
            for each in self._own.values()
        ]
        meets = pl.DataFrame(rows, _ASKED).with_columns(meets=condition.fill_null(False))["meets"]
        return {key for key, is_met in zip(self._own, meets, strict=True) if is_met}

    def _thin(self) -> None:
        """Keeps the latest, but so that no one signature or host crowds out the others."""
        counts: Counter[object] = Counter()
        kept = []
        for key, entry in reversed(self._own.items()):
            signature = entry.labelled.signature_id
            if counts[signature] < MAX_PER_SIGNATURE and counts[signature, key[:2]] < MAX_PER_HOST:
                counts.update([signature, (signature, key[:2])])
                kept.append((key, entry))
        self._own = dict(reversed(kept[:MAX_OWN]))


def learn_lessons(earlier: Lessons, examples: tuple[Lesson, ...], ordinary: Sequence[int]) -> Lessons:
    """The stream learner goes on from its earlier weights, on lessons drawn among ordinary channels."""
    if not (examples and ordinary):
        return Lessons(examples)
    random = np.random.default_rng([len(examples), *ordinary[:8]])
    drawn = random.choice(ordinary, ORDINARY_PER_LESSON * LEARNER_ROWS).tolist()
    rows = [({sign.name for sign in signs_in(bits)}, False) for bits in drawn]
    for number, (usual, _) in zip(random.integers(len(examples), size=LEARNER_ROWS), rows[:], strict=False):
        # A capture says nothing of what is rare here. With an ordinary channel's, its lesson says so too.
        borrowed = usual & CIRCUMSTANCES if examples[number].capture else set()
        rows.append((borrowed.union(examples[number].signs), True))
    # Lessons have these two signs because they are lessons.
    shuffled = (
        (rows[i][0] - {"alerted", "hit", "flagged"}, rows[i][1]) for i in random.permutation(len(rows))
    )
    return Lessons(examples, *learn_linear(earlier.weights, earlier.intercept, shuffled))


def _identity(channel: Channel) -> tuple[str, str, str, int]:
    return channel.sensor, channel.host, channel.destination, channel.port
