"""Zeek's conn columns, however they are named and typed, as FLOWS."""

import re
from functools import lru_cache

import polars as pl

from zeek_bridge.errors import UserError
from zeek_bridge.logs.parse.times import epoch_seconds, iso_seconds, seconds_of
from zeek_bridge.logs.schema import FLOWS, ICMP, ICMP6, TCP, UDP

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

_BLANKS = " \ufeff"  # Joining files can leave a byte order mark at the start of a row.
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
    """Every row in the columns of FLOWS, and which of the rows are usable."""
    if table.schema.get("ts") == pl.String:
        table = table.with_columns(ts=_time_in(table["ts"]))
    converted = table.select_seq(_expressions(tuple(table.schema.items()), sensor, unset))
    usable, is_icmp = converted.select_seq(_USABLE, pl.col("proto") == ICMP)
    # Zeek calls both ICMPs "icmp". Looking at these rows alone saves a scan of every address.
    icmp = is_icmp.arg_true()
    over_ipv6 = converted["orig_h"].gather(icmp).str.contains(":", literal=True)
    if over_ipv6.any():
        converted = converted.with_columns(converted["proto"].scatter(icmp.filter(over_ipv6), ICMP6))
    return converted, usable


_USABLE = pl.all_horizontal(pl.col(REQUIRED).is_not_null())


@lru_cache(maxsize=64)
def _expressions(
    schema: tuple[tuple[str, pl.DataType], ...], sensor: str, unset: tuple[str, ...]
) -> list[pl.Expr]:
    given = {column_of(field): (pl.col(field), dtype) for field, dtype in schema}
    if missing := [name for name in REQUIRED if name not in given]:
        names = ", ".join(f"id.{name}" if name in ENDPOINTS else name for name in missing)
        raise UserError(f"these are not Zeek conn records: they have no {names}")

    def converted(name: str, target: pl.DataType) -> pl.Expr:
        if name not in given:
            return pl.lit(None, target)
        column, dtype = given[name]
        if isinstance(dtype, pl.Categorical | pl.Enum):
            column, dtype = column.cast(pl.String), pl.String()
        if name == "ts":
            return _amount(_seconds(column, dtype), target)
        if name == "proto":
            return _protocol(column, dtype)
        if target == pl.String:
            return _text(column.cast(pl.String), unset)
        if target == pl.Boolean:
            return _flag(column, dtype)
        if dtype == pl.Duration:
            column = column.dt.total_microseconds() / 1e6
        elif dtype == pl.String:
            column = number_in(column, target)
        return _amount(column, target)

    columns = {name: converted(name, target) for name, target in FLOWS.items()}
    columns["sensor"] = pl.lit(sensor, pl.String)
    columns["proto"] = pl.coalesce(
        converted("ip_proto", pl.UInt8()), columns["proto"], pl.lit(UNKNOWN_PROTOCOL, pl.UInt8)
    )
    return [column.alias(name) for name, column in columns.items()]


def number_in(text: pl.Expr, target: pl.DataType) -> pl.Expr:
    """Null unless the text is a number of that type. A tool in between may have written 443 as 443.0."""
    number = text.str.strip_chars(_BLANKS).cast(pl.Float64, strict=False)
    return pl.when(target.is_float() or number == number.floor()).then(number).cast(target, strict=False)


def _time_in(texts: pl.Series) -> pl.Series:
    """As a number. Zeek's times are UTC, so one with no zone is too."""
    number = texts.to_frame().select_seq(number_in(pl.first(), pl.Float64()).alias("ts")).to_series()
    if number.has_nulls():
        number = number.fill_null(iso_seconds(texts))
    if number.has_nulls():  # As pandas and databases write them.
        zoned = texts.str.strip_chars(_BLANKS).str.replace(" ", "T").str.replace(r"T[\d:.]+$", "${0}Z")
        number = number.fill_null(iso_seconds(zoned))
    return number


def _seconds(ts: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if dtype == pl.Datetime:
        return epoch_seconds(ts)
    number = ts.cast(pl.Float64, strict=False)
    whole = number.cast(pl.Int64, strict=False)
    are_milliseconds = (whole > 10**11) & (whole == number)  # As seconds, they would be after the year 5000.
    return pl.when(are_milliseconds).then(seconds_of(whole, 1000)).otherwise(number)


def _amount(column: pl.Expr, target: pl.DataType) -> pl.Expr:
    number = column.cast(target, strict=False)
    if target.is_unsigned_integer():
        return number
    return pl.when(number.is_between(0, 1e300) if target.is_float() else number >= 0).then(number)


def _text(column: pl.Expr, unset: tuple[str, ...]) -> pl.Expr:
    fits = column.str.len_bytes().is_between(1, MAX_TEXT_BYTES)
    return pl.when(fits, *(column != marker for marker in unset if marker)).then(column)


def _flag(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if dtype != pl.String:
        return column.cast(pl.Boolean, strict=False)
    yes = (column == "T") | (column == "true")
    return pl.when(yes | (column == "F") | (column == "false")).then(yes)


def _protocol(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if dtype != pl.String:
        return column.cast(pl.UInt8, strict=False)
    numbers = {"tcp": TCP, "udp": UDP, "icmp": ICMP}
    return pl.coalesce(pl.when(column == name).then(pl.lit(n, pl.UInt8)) for name, n in numbers.items())
