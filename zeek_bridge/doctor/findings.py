"""What a check has to say."""

from dataclasses import dataclass
from typing import Literal, Self


@dataclass(frozen=True)
class Finding:
    """A problem stops zeek-bridge from doing its job. A warning means that it does it less well, or later."""

    check: str
    level: Literal["ok", "warning", "problem"]
    summary: str
    fix: str = ""
    details: tuple[str, ...] = ()

    @classmethod
    def ok(cls, check: str, summary: str, details: tuple[str, ...] = ()) -> Self:
        return cls(check, "ok", summary, details=details)

    @classmethod
    def warning(cls, check: str, summary: str, fix: str, details: tuple[str, ...] = ()) -> Self:
        return cls(check, "warning", summary, fix, details)

    @classmethod
    def problem(cls, check: str, summary: str, fix: str) -> Self:
        return cls(check, "problem", summary, fix)
