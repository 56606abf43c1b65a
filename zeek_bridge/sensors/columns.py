"""Zeek's conn columns, however they are named and typed, as FLOWS."""

import operator
import re
from functools import reduce
from typing import cast

import polars as pl

from zeek_bridge.errors import UserError
from zeek_bridge.sensors.lines import epoch_seconds, iso_seconds
from zeek_bridge.sensors.schema import FLOWS, ICMP, ICMP6, TCP, UDP

ENDPOINTS = ("orig_h", "orig_p", "resp_h", "resp_p")
REQUIRED = ("ts", "uid", *ENDPOINTS)
TELLTALES = ("conn_state", "history", "orig_pkts", "orig_bytes")  # Other logs have none of these...
LOOKALIKE_LOGS = ("conn_long", "open_conn")  # ...except those that preview flows which are still open.

UNKNOWN_PROTOCOL = 255
MAX_TEXT_BYTES = 1024

# The type in which each column is read from a log.
READ_AS: dict[str, pl.DataType] = {
    **{name: dtype for name, dtype in FLOWS.items() if name != "sensor"},
    "proto": pl.String(),
    "ip_proto": pl.UInt8(),
}

_SCOPED = re.compile(r"id[\W_]{1,3}((?:orig|resp)_[hp])")


def column_of(field: str) -> str:
    """Our name for one of Zeek's fields: `id.orig_h` and `id_orig_h` are `orig_h`."""
    return scoped[1] if (scoped := _SCOPED.fullmatch(field)) else field


def conform(frame: pl.DataFrame, sensor: str = "") -> pl.DataFrame:
    """A frame with Zeek's column names as FLOWS.

    Rows that lack a usable time, uid or endpoint are dropped. Other unusable values become null.
    """
    flows, usable = convert(frame, sensor)
    return flows.filter(usable)


def convert(
    table: pl.DataFrame, sensor: str, unset: tuple[str, ...] = ("-", "(empty)")
) -> tuple[pl.DataFrame, pl.Series]:
    """Every row in the columns of FLOWS, and which of the rows are usable.

    It works a column at a time, not as one query, so that a column with nothing to mend is never copied.
    """
    given = {column_of(column.name): column for column in table}
    if missing := [name for name in REQUIRED if name not in given]:
        names = ", ".join(f"id.{name}" if name in ENDPOINTS else name for name in missing)
        raise UserError(f"these are not Zeek conn records: they have no {names}")

    def converted(name: str, target: pl.DataType) -> pl.Series:
        if (column := given.get(name)) is None:
            return pl.Series(dtype=target).clear(len(table))
        if isinstance(column.dtype, pl.Categorical | pl.Enum):
            column = column.cast(pl.String)
        if name == "ts":
            return _amount(_seconds(column), target)
        if target == pl.String:
            return _text(column.cast(pl.String), unset)
        if target == pl.Boolean:
            return _flag(column)
        if column.dtype == pl.Duration:
            column = column.dt.total_microseconds() / 1e6
        return _amount(column, target)

    columns = {name: converted(name, FLOWS[name]) for name in FLOWS if name not in ("sensor", "proto")}
    columns["sensor"] = pl.repeat(sensor, len(table), dtype=pl.String, eager=True)
    columns["proto"] = converted("ip_proto", pl.UInt8())
    if columns["proto"].has_nulls():
        named = _protocol(given["proto"]) if "proto" in given else UNKNOWN_PROTOCOL
        columns["proto"] = columns["proto"].fill_null(named)
    columns["proto"] = _tell_icmps_apart(columns["proto"], columns["orig_h"])
    usable = reduce(operator.and_, (columns[name].is_not_null() for name in REQUIRED))
    return pl.DataFrame({name: columns[name] for name in FLOWS}), usable


def _where(fits: pl.Series, column: pl.Series) -> pl.Series:
    """The column, with null for each value that does not fit."""
    return column if fits.all() else column.zip_with(fits, column.clear(1))


def _seconds(ts: pl.Series) -> pl.Series:
    if ts.dtype.is_float():
        return ts
    time = pl.first()
    whole = time.cast(pl.Int64, strict=False)
    milliseconds = pl.when(whole > 10**11).then(whole)  # As seconds, that would be after the year 5000.
    readings = [milliseconds // 1000 + milliseconds % 1000 / 1e3, time.cast(pl.Float64, strict=False)]
    if ts.dtype == pl.String:
        readings.append(iso_seconds(pl.when(time.str.contains("T", literal=True)).then(time)))
    seconds = epoch_seconds(time) if ts.dtype == pl.Datetime else pl.coalesce(readings)
    return ts.to_frame().select(seconds).to_series()


def _amount(column: pl.Series, target: pl.DataType) -> pl.Series:
    number = column.cast(target, strict=False)
    if target.is_unsigned_integer():
        return number
    return _where((number >= 0) & (number <= 1e300) if target.is_float() else number >= 0, number)


def _text(column: pl.Series, unset: tuple[str, ...]) -> pl.Series:
    lengths = column.str.len_bytes()
    fits, shortest = (lengths > 0) & (lengths <= MAX_TEXT_BYTES), cast(int, lengths.min() or 0)
    for marker in unset:
        if len(marker.encode()) >= shortest:
            fits &= column != marker
    return _where(fits, column)


def _flag(column: pl.Series) -> pl.Series:
    if column.dtype != pl.String:
        return column.cast(pl.Boolean, strict=False)
    yes = column == "T"
    return _where(yes | (column == "F"), yes)


def _protocol(column: pl.Series) -> pl.Series:
    if column.dtype.is_numeric():
        return column.cast(pl.UInt8, strict=False).fill_null(UNKNOWN_PROTOCOL)
    names, numbers = column.cast(pl.String), pl.repeat(UNKNOWN_PROTOCOL, len(column), dtype=pl.UInt8, eager=True)
    for name, number in {"tcp": TCP, "udp": UDP, "icmp": ICMP}.items():
        numbers = numbers.set(names == name, number)
    return numbers


def _tell_icmps_apart(protocols: pl.Series, addresses: pl.Series) -> pl.Series:
    """Zeek calls both "icmp". Looking at those rows alone saves a scan of every address."""
    icmp = (protocols == ICMP).arg_true()
    over_ipv6 = icmp.filter(addresses.gather(icmp).str.contains(":", literal=True))
    return protocols.clone().scatter(over_ipv6, ICMP6) if len(over_ipv6) else protocols
