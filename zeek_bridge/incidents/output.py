"""Where outgoing events are written: a file, and perhaps syslog."""

import json
import logging
import os
import socket
import stat
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from zeek_bridge.errors import UserError
from zeek_bridge.incidents.events import Event
from zeek_bridge.settings import Settings

log = logging.getLogger(__name__)

MAX_FILE_BYTES, OLD_FILES = 20_000_000, 3
_LOCAL5 = 21  # The facility of Suricata's own syslog output.
_SYSLOG_SEVERITY = {1: 2, 2: 4, 3: 5}  # Critical, warning and notice.

# Returns once the events are safe. After an OSError it is given them again.
Sink = Callable[[list[Event]], None]


def sinks_of(settings: Settings) -> list[Sink]:
    file = settings.incidents_file or settings.state.expanduser() / "incidents.json"
    return [EventFile(file), *([Syslog(settings.syslog)] if settings.syslog else [])]


def check_sinks(settings: Settings) -> None:
    """Refuses at the start what would otherwise fail at the first incident."""
    sinks_of(settings)
    if file := settings.incidents_file:
        try:
            os.close(_open(file, os.O_CREAT | os.O_RDWR))
        except OSError as error:
            raise UserError(f"setting incidents_file: cannot write {file}: {error.strerror}") from error


@dataclass(frozen=True)
class EventFile:
    """Opened for each write, so that logrotate may move it without telling us."""

    path: Path

    def __call__(self, events: list[Event]) -> None:
        self._rotate()
        with open(self.path, "a+b", opener=_open) as file:
            size = file.tell()
            if size and os.pread(file.fileno(), 1, size - 1) != b"\n":  # A crash or a full disk tore it.
                file.write(b"\n")
            file.writelines(f"{_as_line(event)}\n".encode() for event in events)
            file.flush()
            os.fsync(file.fileno())

    def _rotate(self) -> None:
        if self.path.exists() and self.path.stat().st_size >= MAX_FILE_BYTES:
            names = [self.path, *(Path(f"{self.path}.{age + 1}") for age in range(OLD_FILES))]
            for age in reversed(range(OLD_FILES)):
                if names[age].exists():
                    names[age].replace(names[age + 1])


class Syslog:
    """Datagrams, which promise nothing: a collector that is down must not stop detection."""

    def __init__(self, address: str) -> None:
        """Takes a socket's path, or HOST[:PORT] for UDP."""
        self._address, self._remote = address, None
        if not address.startswith("/"):
            problem = f"setting syslog: {address!r} is neither a socket's path nor HOST[:PORT] for UDP"
            try:
                parts = urlsplit("//" + address.removeprefix("udp://"))
                self._remote = ((parts.hostname or "").encode("idna"), parts.port or 514)
            except ValueError as error:
                raise UserError(problem) from error
            if parts.path or not parts.hostname:
                raise UserError(problem)

    def __call__(self, events: list[Event]) -> None:
        try:
            self._send(events)
        except OSError as error:
            log.error("syslog at %s missed some incidents (%s); the file has them", self._address, error)

    def _send(self, events: list[Event]) -> None:
        now = time.localtime()
        header = f"{time.strftime('%b %e %H:%M:%S', now)} "
        if self._remote:
            family, *_, target = socket.getaddrinfo(*self._remote, type=socket.SOCK_DGRAM)[0]
            header += f"{socket.gethostname()} "
        with socket.socket(family if self._remote else socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.settimeout(1)
            for event in events:
                priority = 8 * _LOCAL5 + _SYSLOG_SEVERITY[event["alert"]["severity"]]
                message = f"<{priority}>{header}zeek-bridge: {_as_line(event)}"
                channel.sendto(message.encode(), target if self._remote else self._address)


def _open(path: str | Path, flags: int) -> int:
    """A new file is private, unless its folder passes on a group: that is how a shipper is let in."""
    is_new = not os.path.lexists(path)
    descriptor = os.open(path, flags, 0o600)
    if is_new and Path(path).parent.stat().st_mode & stat.S_ISGID:
        os.fchmod(descriptor, 0o640)  # Whatever the umask.
    return descriptor


def _as_line(event: Event) -> str:
    """Printable ASCII, whatever the logs held."""
    return json.dumps(event, separators=(",", ":"))
