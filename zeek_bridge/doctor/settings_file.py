"""Writes a settings file that explains itself, from the fields of `Settings`."""

import json
import textwrap
from pathlib import Path
from typing import Any

from pydantic import BeforeValidator, ByteSize

from zeek_bridge.doctor.places import absolute
from zeek_bridge.errors import UserError
from zeek_bridge.logs.tail.discovery import STDIN
from zeek_bridge.settings import PREFIX, Settings, is_topic, seconds

_HEADING = f"""\
# Settings of zeek-bridge. Options and {PREFIX}* variables take precedence over this file.
# A setting that is commented out shows its default.
"""


def write_settings(settings: Settings, path: Path) -> None:
    try:
        with path.expanduser().open("x", encoding="utf-8") as file:
            file.write(settings_text(settings))
    except FileExistsError as error:
        raise UserError(f"{path} exists already; remove it, or name another file") from error
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from error


def settings_text(settings: Settings) -> str:
    """Paths are made absolute, since the daemon has another working directory."""
    paragraphs = [_HEADING]
    for name, field in Settings.model_fields.items():
        value, default = getattr(settings, name), field.get_default(call_default_factory=True)
        if isinstance(value, Path):
            value = value.absolute()
        elif name in ("zeek", "eve"):
            value = [
                pattern if pattern == STDIN or is_topic(pattern) else absolute(pattern) for pattern in value
            ]
        if name in settings.model_fields_set and value not in (None, []):
            line = f"{name} = {as_toml(name, value)}"
        else:
            line = f"# {name} = (not set)" if default is None else f"# {name} = {as_toml(name, default)}"
        comment = textwrap.fill(f"{field.description}.", 100, initial_indent="# ", subsequent_indent="# ")
        paragraphs.append(f"{comment}\n{line}\n")
    return "\n".join(paragraphs)


def as_toml(name: str, value: Any) -> str:
    """JSON spells texts, numbers and lists as TOML does."""
    if BeforeValidator(seconds) in Settings.model_fields[name].metadata:
        value = _in_whole_units(value, {"d": 86400, "h": 3600, "m": 60}, "s")
    elif isinstance(value, ByteSize):
        value = _in_whole_units(value, {"GB": 10**9, "MB": 10**6}, "B")
    return json.dumps(value, ensure_ascii=False, default=str)


def _in_whole_units(amount: float, units: dict[str, int], smallest: str) -> str:
    unit = next((unit for unit, length in units.items() if amount and not amount % length), smallest)
    return f"{amount / units.get(unit, 1):.15g}{unit}"
