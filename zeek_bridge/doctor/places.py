"""Where the logs are."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from zeek_bridge.doctor.access import first_barrier
from zeek_bridge.logs.tail import recognition
from zeek_bridge.logs.tail.discovery import Discovery, fixed_folder
from zeek_bridge.logs.tail.recognition import Kind


@dataclass(frozen=True)
class Sensor:
    name: str
    setting: str
    kind: Kind
    usual_places: tuple[str, ...]


ZEEK = Sensor(
    "Zeek",
    "zeek",
    recognition.ZEEK,
    (
        "/opt/zeek/logs/current/conn.log",
        "/usr/local/zeek/logs/current/conn.log",
        "/opt/zeek/var/spool/zeek/logger-*/conn.log",  # From Zeek 8.1, under systemd.
        "/usr/local/zeek/var/spool/zeek/logger-*/conn.log",
        "/var/log/zeek/current/conn.log",
        "/var/log/zeek/conn.log",
        "/nsm/zeek/logs/current/conn.log",  # Security Onion.
        "/zeek/live/spool/logger-*/conn.log",  # Malcolm, in a container and on its host.
        "~/Malcolm/zeek-logs/live/spool/logger-*/conn.log",
        "/var/corelight/logs",
        "conn.log",
    ),
)
SURICATA = Sensor(
    "Suricata",
    "eve",
    recognition.EVE,
    (
        "/var/log/suricata/eve.json",
        "/usr/local/var/log/suricata/eve.json",
        "/nsm/suricata/eve.json",
        "/suricata/live/eve.json",
        "~/Malcolm/suricata-logs/live/eve.json",
        "eve.json",
    ),
)


def usual_place(sensor: Sensor) -> list[str]:
    """The place with the newest log, or else one that may hide a log behind its permissions, or nothing."""
    written, barred = {}, []
    for place in map(absolute, sensor.usual_places):
        if barrier := first_barrier(Path(place)):
            barred += [place] * (barrier != Path.home())
        elif files := newest_files(sensor, place):
            written[place] = modified(files[0])
    return [max(written, key=written.__getitem__)] if written else barred[:1]


def absolute(pattern: str) -> str:
    return str(Path(pattern).expanduser().absolute())


def newest_files(sensor: Sensor, pattern: str) -> list[str]:
    """The files that `run` would consider, the last written first."""
    if not fixed_folder(pattern).is_dir():
        return []
    found = Discovery([pattern], sensor.kind.other_names, follow=True).find()[pattern]
    return by_recency([path for path in found if os.path.isfile(path)])  # noqa: PTH113 (which never raises)


def by_recency(files: Sequence[str]) -> list[str]:
    return sorted(set(files), key=lambda path: (modified(path), path), reverse=True)


def modified(path: str) -> float:
    try:
        return Path(path).stat().st_mtime
    except OSError:  # Rotated away just now.
        return 0.0
