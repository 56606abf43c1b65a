"""Settings: from options, then ZEEK_BRIDGE_* variables, then a TOML file."""

import os
import re
import tomllib
from difflib import get_close_matches
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, ValidationError
from pydantic_settings import BaseSettings, NoDecode, PydanticBaseSettingsSource, SettingsConfigDict

from zeek_bridge.errors import UserError

DEFAULT_METHOD = "alert-rate"
PREFIX = "ZEEK_BRIDGE_"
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


def is_topic(log: str) -> bool:
    return log.lower().startswith("kafka://")


def _as_list(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _network(value: Any) -> IPv4Network | IPv6Network:
    try:
        return ip_network(str(value).strip(), strict=False)
    except ValueError:
        raise ValueError(f"{value!r} is not a network such as 192.0.2.0/24 or 2001:db8::/32") from None


def _not_blank(value: Any) -> Any:
    if isinstance(value, str) and not value.strip():  # As a path, that would be the working directory.
        raise ValueError("it is empty; give a path, or leave it out")
    if isinstance(value, str) and is_topic(value) and "@" in value:  # Addresses are logged.
        raise ValueError("a topic's credentials go in the `kafka_properties` file")
    return value


Seconds = Annotated[float, BeforeValidator(seconds)]
Texts = Annotated[list[Annotated[str, BeforeValidator(_not_blank)]], NoDecode, BeforeValidator(_as_list)]
Networks = Annotated[
    list[Annotated[IPv4Network | IPv6Network, BeforeValidator(_network)]], NoDecode, BeforeValidator(_as_list)
]
UserPath = Annotated[Path, BeforeValidator(_not_blank), AfterValidator(Path.expanduser)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=PREFIX, extra="forbid", frozen=True, env_ignore_empty=True)

    zeek: Texts = Field([], description="Zeek conn logs: files, folders or globs")
    eve: Texts = Field([], description="Suricata EVE logs: files, folders or globs")
    state: UserPath = Field(Path("~/.local/state/zeek-bridge"), description="The folder that holds all state")
    policy: UserPath | None = Field(
        None, description="The site's label policy, consulted before the shipped one"
    )
    local_nets: Networks = Field(
        [], description="The site's public networks, in place of Zeek's and of those that are inferred"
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
    max_disk: ByteSize = Field(
        ByteSize(2 * 10**9),
        ge=500 * 10**6,
        description="The most that the state folder may hold, such as 2GB",
    )
    daily_budget: int = Field(
        10, ge=0, description="Events in a day before incidents share them; 0 sends each alone"
    )
    incidents_file: UserPath | None = Field(
        None, description="Where incidents are appended, if not to incidents.json in the state folder"
    )
    syslog: str | None = Field(
        None, description="Also send incidents to syslog: a socket such as /dev/log, or HOST[:PORT] for UDP"
    )
    method: str = Field(DEFAULT_METHOD, description="The way of learning")
    metrics_port: int | None = Field(
        None, ge=1, le=65535, description="The port on which `run` serves Prometheus metrics"
    )
    metrics_host: str = Field("127.0.0.1", min_length=1, description="The address of that port")
    incidents_to: str | None = Field(None, description="A Kafka topic that gets the incidents too")
    kafka_properties: UserPath | None = Field(
        None, description="A file of Kafka settings, such as TLS and SASL"
    )
    registry: str | None = Field(None, description="Shared storage to which model versions are published")

    def reads_topics(self) -> bool:
        return any(map(is_topic, [*self.zeek, *self.eve]))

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
    given = {key: value for key, value in options.items() if value not in (None, [])}
    from_file = {
        key: value
        for key, value in (_read(file) if file else {}).items()
        if not os.environ.get(variable(key))
    }
    try:
        return Settings(**from_file | given)
    except ValidationError as error:
        problem = error.errors()[0]
        key = str(problem["loc"][0])
        if key in given:
            source = f"option --{key.replace('_', '-')}"
        else:
            source = f"settings file {file}: {key}" if key in from_file else f"variable {variable(key)}"
        raise UserError(f"{source}: {problem['msg'].removeprefix('Value error, ')}") from error


def variable(name: str) -> str:
    return PREFIX + name.upper()


def _read(file: Path) -> dict[str, Any]:
    try:
        document = tomllib.loads(text := file.expanduser().read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UserError(f"cannot read the settings file {file}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UserError(f"settings file {file}: save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        hint = "replace its no-break spaces" if "\xa0" in text else 'a line reads like label_delay = "2h"'
        raise UserError(f"settings file {file}: {error}; {hint}") from error
    values = {}
    for key, value in document.items():
        name = key.lower().replace("-", "_")
        if name not in Settings.model_fields:
            raise UserError(f"settings file {file}: unknown setting {key!r}; {_hint(name, value)}")
        if name in values:
            raise UserError(f"settings file {file}: {name} is set twice")
        values[name] = value
    return values


def _hint(unknown: str, value: Any) -> str:
    if isinstance(value, dict):
        return "the file has no [sections]"
    if close := get_close_matches(unknown, Settings.model_fields, 1):
        return f"did you mean {close[0]}?"
    return f"the settings are {', '.join(Settings.model_fields)}"
