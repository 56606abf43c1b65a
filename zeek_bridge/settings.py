"""Settings: from options, then ZEEK_BRIDGE_* variables, then a TOML file."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError
from pydantic_settings import BaseSettings, NoDecode, PydanticBaseSettingsSource, SettingsConfigDict

from zeek_bridge.errors import UserError

SYSTEM_FILE = Path("/etc/zeek-bridge/settings.toml")
_DURATION = re.compile(r"(\d+(?:\.\d+)?) *([a-z]*)")
_UNITS = {
    "seconds": 1,
    "secs": 1,
    "minutes": 60,
    "mins": 60,
    "hours": 3600,
    "hrs": 3600,
    "days": 86400,
    "weeks": 604800,
}


def seconds(duration: Any) -> float:
    """Of a duration such as 90s, 15m, "2 hours" or 30d. A bare number is seconds."""
    if parts := _DURATION.fullmatch(str(duration).strip().lower()):
        for unit, length in _UNITS.items():
            if unit.startswith(parts[2]):
                return float(parts[1]) * length
    raise ValueError(f"{duration!r} is not a duration such as 90s, 15m, 1h or 30d")


def _as_list(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


Seconds = Annotated[float, BeforeValidator(seconds)]
Texts = Annotated[list[str], NoDecode, BeforeValidator(_as_list)]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="ZEEK_BRIDGE_", extra="forbid", frozen=True, env_ignore_empty=True
    )

    zeek: Texts = Field([], description="Zeek conn logs: files, folders or globs")
    eve: Texts = Field([], description="Suricata EVE logs: files, folders or globs")
    state: UserPath = Field(Path("~/.local/state/zeek-bridge"), description="The folder that holds all state")
    policy: UserPath | None = Field(
        None, description="The site's label policy, consulted before the shipped one"
    )
    sensitivity: float = Field(
        0.5, ge=0, le=1, description="From 0, fewest false incidents, to 1, fewest misses"
    )
    label_delay: Seconds = Field(
        3600, description="How long a flow waits for alerts before it is learned from"
    )
    update_every: Seconds = Field(3600, ge=1, description="The time between updates")
    keep_evidence: Seconds = Field(
        90 * 86400, ge=3600, description="How long evidence, and late alerts on it, count"
    )
    method: str = Field("alert-rate", description="The way of learning")

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, env_settings


def load_settings(file: Path | None = None, **options: Any) -> Settings:
    """Options that are None or empty were not given."""
    file = file or (SYSTEM_FILE if os.access(SYSTEM_FILE, os.F_OK) else None)
    from_file = {
        key: value
        for key, value in (_read(file) if file else {}).items()
        if not os.environ.get(f"ZEEK_BRIDGE_{key.upper()}")
    }
    try:
        return Settings(
            **from_file | {key: value for key, value in options.items() if value not in (None, [])}
        )
    except ValidationError as error:
        problem = error.errors()[0]
        key = str(problem["loc"][0])
        if problem["type"] == "extra_forbidden":
            raise UserError(
                f"unknown setting {key!r}; the settings are {', '.join(Settings.model_fields)}"
            ) from error
        raise UserError(f"setting {key}: {problem['msg'].removeprefix('Value error, ')}") from error


def _read(file: Path) -> dict[str, Any]:
    try:
        document = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"cannot read the settings file {file}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UserError(f"settings file {file}: save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise UserError(f"settings file {file}: {error}") from error
    return {key.lower().replace("-", "_"): value for key, value in document.items()}
