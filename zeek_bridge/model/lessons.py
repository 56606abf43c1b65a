"""What a model version knows of hostile channels. `channels/` compares a site's channels with these."""

from dataclasses import dataclass, field
from typing import Self

from zeek_bridge import plain

MAX_LESSONS = 4000


@dataclass(frozen=True, kw_only=True)
class Lesson:
    """The traits of one channel that an alert or an analyst has labelled an attack."""

    signature_id: int  # Negative for an analyst's label.
    signature: str
    seen_at: float
    host: str | None = None  # None if it was taught from a capture,
    capture: str | None = None  # which this names.
    destination: str | None = None
    traits: dict[str, str]  # In words, by kind.
    keys: dict[str, int]  # By which they are compared.
    signs: list[str]


@dataclass(frozen=True, eq=False)
class Lessons:
    examples: tuple[Lesson, ...] = ()
    weights: dict[str, float] = field(default_factory=dict)  # The stream learner's, by sign,
    intercept: float = 0.0  # and its own.

    def by_source(self) -> dict[str, int]:
        sources = [
            "captures" if each.capture else "labels" if each.signature_id < 0 else "alerts"
            for each in self.examples
        ]
        return {source: sources.count(source) for source in ("alerts", "captures", "labels")}

    def as_json(self) -> bytes:
        return plain.dumps(self).encode()

    @classmethod
    def from_json(cls, text: bytes) -> Self:
        """Raises ValueError unless the text is what `as_json` writes."""
        lessons = plain.loads(text, cls)
        if len(lessons.examples) > MAX_LESSONS:
            raise ValueError(f"it has over {MAX_LESSONS:,} lessons")
        if not all(0 <= key < 1 << 64 for lesson in lessons.examples for key in lesson.keys.values()):
            raise ValueError("a lesson's key is out of range")
        return lessons
