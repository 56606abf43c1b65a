"""Tells from its first text whether a file holds a kind of log, and if it nearly does, what is wrong."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from zeek_bridge.logs import kinds
from zeek_bridge.logs.kinds import CORELIGHT, KINDS, LOOKALIKE_LOGS, LogKind
from zeek_bridge.logs.parse.conn import kind_of, kinds_in
from zeek_bridge.logs.parse.header import Header
from zeek_bridge.logs.tail.content import packing_of

_HEADLESS_ROW = re.compile(rb"(?:[^\n]*\n)?\d+\.\d+\tC\w+\t")  # A truncation may leave half a row first.
_LOG_NAME = re.compile(rb'"(?:_path|@stream)": ?"([^"]{0,64})"|^\{"(\w{1,64})": ?\{"ts"', re.MULTILINE)
_EVENT_TYPE, _OUR_KEY = re.compile(rb'"event_type\\*"'), re.compile(rb'"zeek_bridge\\*"')
_CONN_WORDS = re.compile(rb"conn_state|zeek\W{1,5}connection|orig_pkts")
_CONTAINERS = {
    re.compile(rb"(?s).{257}ustar"): "it is a tar archive; unpack it",
    re.compile(rb"PK\x03\x04"): "it is a zip archive or a spreadsheet; unpack it, or save it as CSV",
    re.compile(rb"7z\xbc\xaf"): "it is a 7z archive; unpack it",
    re.compile(rb"\xff\xfe[^\0]\0|\xfe\xff\0"): "it is saved as UTF-16; save it as UTF-8",
    # A search's answer, as Elasticsearch and Splunk give it.
    re.compile(rb'\s*\{(?:(?!"ts"|"event_type")[^\]]){0,999}?\[\s*\{[^\]]{0,999}"(?:ts|event_type)\\*"'): (
        "its records are a list inside one JSON object; save the list alone, or one record a line"
    ),
}

# The archives of these logs are many and need not be opened. A file with any other name is.
_OTHER_LOGS = (
    "analyzer|broker|capture_loss|cluster|conn-summary|dce_rpc|dhcp|dpd|files|ftp|kerberos|known_[a-z]+|ldap|"
    "loaded_scripts|notice|ntlm|ntp|ocsp|packet_filter|pe|quic|rdp|reporter|sip|smb_[a-z]+|smtp|snmp|software|"
    "ssh|stats|stderr|stdout|syslog|telemetry|tunnel|websocket|weird"
)


@dataclass(frozen=True)
class Kind:
    """What `--zeek` or `--eve` takes."""

    name: str
    description: str
    log_in: Callable[[bytes, Header], str]  # The name of the log that starts with this text, if it has one.
    near_miss: Callable[[bytes, Header], str]  # What keeps text that looks like this kind from being read.
    may_follow: Callable[[bytes], bool]  # Whether it could come further on, if a user says that it does.
    other_names: re.Pattern[str]  # Files in a folder that need not or must not be opened.
    companions: tuple[str, ...] = ()  # Logs that are read with it, and found beside it by name.

    @property
    def siblings(self) -> tuple[str, ...]:
        """The words that stand in its files' names and its companions', its own first."""
        return (self.name, *self.companions)

    def recognise(self, text: bytes, header: Header, *, is_named: bool) -> str:
        """Its own name or a companion's, if the text starts such a log. A user may have named the file."""
        if _container(text):
            return ""
        log = self.log_in(text, header)
        if log != self.name and is_named and self.may_follow(text) and not self.near_miss(text, header):
            return self.name
        return log if log in self.siblings else ""

    def obstacle(self, path: str, text: bytes, header: Header) -> str:
        """Why a file that may well hold such records was not recognised, if it may."""
        return _container(text) or self.near_miss(text, header) or self._misfit(Path(path).name, text, header)

    def _misfit(self, name: str, text: bytes, header: Header) -> str:
        """Why a file was not recognised, if it has data and the name of a companion."""
        log = name.lower().partition(".")[0]
        has_data = re.search(rb"(?m)^[^#\s\[].*\n", text)
        if log not in self.companions or header.path or self.log_in(text, header) or not has_data:
            return ""
        absent = _absent_keys(KINDS[log], _unquoted(text)) or KINDS[log].fields_of(KINDS[log].telltales[0])
        return f"it is named as Zeek's {log} log, but has no field named {' or '.join(absent)}"

    def is_only_begun(self, text: bytes, header: Header, *, growing: bool) -> bool:
        """Whether text without a record is too little to tell its kind."""
        lines = text.split(b"\n")[: -1 if growing else None]
        is_blank = all(line.startswith(b"#") or not line.strip(b"[]{ \t\r") for line in lines)
        return is_blank and not header.fields and not _container(text)

    def refusal(self, name: str, text: bytes, header: Header) -> str:
        message = f"{name} is not a {self.description}"
        if obstacle := self.obstacle(name, text, header):
            return f"{message}: {obstacle}"
        if header.path:
            return f"{message}: its header says {header.path[:64].decode(errors='replace')!a}"
        return message


def is_headless(text: bytes, header: Header) -> bool:
    """Whether this is Zeek's TSV without a header."""
    return not header.fields and bool(_HEADLESS_ROW.match(text))


def _container(text: bytes) -> str:
    if packing := packing_of(text):
        return f"it is packed with {packing.name}; unpack it first"
    return next((cause for start, cause in _CONTAINERS.items() if start.match(text)), "")


def _zeek_log(text: bytes, header: Header) -> str:
    """Several logs in one stream count as the conn log."""
    if header.fields:
        return kind.name if (kind := kind_of(header)) else ""
    text = _unquoted(text)
    names = {(named or tag).decode(errors="replace") for named, tag in _LOG_NAME.findall(text)}
    if len(names) > 1:
        return kinds.CONN.name
    kind = next(kinds_in(text), None)
    return kind.name if kind and names.isdisjoint(LOOKALIKE_LOGS) and not _absent_keys(kind, text) else ""


def _zeek_near_miss(text: bytes, header: Header) -> str:
    conn = kinds.CONN
    if is_headless(text, header):
        return "it has no #fields header"
    if header.fields:
        path = header.path.decode(errors="replace")
        kind = KINDS.get(path, conn)
        is_like = path in KINDS or not conn.columns_in(header.names).keys().isdisjoint(conn.telltales)
        is_like &= conn.columns_in(header.names).keys().isdisjoint(conn.foreign)
        if kind_of(header) or path in LOOKALIKE_LOGS or not is_like:
            return ""
        return (
            f"its header has no {' or '.join(kind.missing_from(header.names) or kind.telltales[:1])} column"
        )
    text = _unquoted(text[: text.rfind(b"\n") + 1])  # The rest of a line may be on its way.
    if not _CONN_WORDS.search(text) or _OUR_KEY.search(text) or not (absent := _absent_keys(conn, text)):
        return ""
    if b"{" not in text:
        return "it does not start with a line of Zeek's field names; delete the lines above that"
    if b"@timestamp" in text and re.search(rb"source\W{1,5}ip", text):
        return "its fields have been renamed to Elastic's (ECS); export the original records instead"
    return f"it has no field named {' or '.join(absent)}"


def _unquoted(text: bytes) -> bytes:
    """With the keys of records that an envelope holds as text."""
    return re.sub(rb'\\+"', b'"', text) if b'\\"ts\\' in text else text


def _absent_keys(kind: LogKind, text: bytes) -> list[str]:
    def shows(field: str) -> bool:
        return bool(re.search(rf'(?:"|id\W{{0,3}}_?){field.removeprefix("id.")}"'.encode(), text))

    fields = map(kind.fields_of, kind.required)
    return [choices[0] for choices in fields if not any(map(shows, choices))]


def _eve_log(text: bytes, header: Header) -> str:
    if header.fields:
        return "eve" if kind_of(header, (CORELIGHT,)) else ""
    is_corelights = any(kinds_in(text, (CORELIGHT,))) and b'"ts"' in text
    return "eve" if is_corelights or len(_EVENT_TYPE.findall(text)) > len(_OUR_KEY.findall(text)) else ""


def _eve_near_miss(text: bytes, header: Header) -> str:
    if b"event_type" in text and not _EVENT_TYPE.search(text):
        return "its fields have been renamed or flattened; export the original JSON records instead"
    if re.match(rb"[\d/:.-]+ +\[\*\*\]", text):
        return "it is a fast log, which lacks too much; switch on eve-log in suricata.yaml"
    return ""


def _archives_of(*logs: str) -> str:
    return rf"(?:{'|'.join((_OTHER_LOGS, *logs))})[._]\d\d:\d\d:\d\d-"


_COMPANIONS = tuple(log for log in KINDS if log != kinds.CONN.name)
_LOOKALIKES = f"|.*(?:{'|'.join(LOOKALIKE_LOGS)})"  # As JSON, only their names give them away.

CONN = Kind(
    "conn",
    "Zeek conn log",
    _zeek_log,
    _zeek_near_miss,
    lambda text: bool(_LOG_NAME.search(text)),
    re.compile(_archives_of(*_COMPANIONS) + _LOOKALIKES),
)
ZEEK = replace(CONN, other_names=re.compile(_archives_of() + _LOOKALIKES), companions=_COMPANIONS)
EVE = Kind(
    "eve",
    "Suricata EVE log",
    _eve_log,
    _eve_near_miss,
    lambda text: bool(_EVENT_TYPE.search(text)) or b'"_system_name"' in text,  # Corelight's, of all its logs.
    re.compile(_archives_of(*KINDS)),
)
