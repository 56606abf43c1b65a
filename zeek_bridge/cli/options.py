"""Options that mean the same in every command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from zeek_bridge.errors import UserError

if TYPE_CHECKING:
    from zeek_bridge.settings import Settings

Zeek = Annotated[
    list[str] | None, Option(metavar="PATH", help="Zeek conn log: a file, folder or glob. Repeats.")
]
Eve = Annotated[
    list[str] | None, Option(metavar="PATH", help="Suricata EVE log: a file, folder or glob. Repeats.")
]
State = Annotated[Path | None, Option(metavar="DIR", help="The folder that holds all state.")]
Config = Annotated[
    Path | None, Option(metavar="FILE", envvar="ZEEK_BRIDGE_CONFIG", help="A TOML file of settings.")
]
Csv = Annotated[bool, Option("--csv", help="Print CSV.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Since = Annotated[
    str | None, Option(metavar="TIME", help="A UTC time, such as 2026-05-01T14:00, or an age, such as 24h.")
]
Until = Since


def settings_from(config: Path | None, *, needs: tuple[str, ...] = (), **options: Any) -> "Settings":
    from zeek_bridge.settings import load_settings

    settings = load_settings(config, **options)
    for name in needs:
        if not getattr(settings, name) and not (name == "zeek" and settings.eve):  # EVE has flows too.
            raise UserError(f"name a log with --{name} or in the settings file; `doctor` looks for one")
    return settings


def moment(text: str | None) -> float | None:
    """Epoch seconds of an age, or of an ISO date or time, which is UTC unless it says otherwise."""
    from datetime import UTC, datetime

    from zeek_bridge.settings import seconds

    if text is None:
        return None
    try:
        if text[-1:].isalpha() and "-" not in text and not text.upper().endswith("Z"):
            return datetime.now(UTC).timestamp() - seconds(text)
        parsed = datetime.fromisoformat(text)
    except ValueError as error:
        raise UserError(
            f"{text!r} is not a date or time such as 2026-05-01T14:00, or an age such as 24h"
        ) from error
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
