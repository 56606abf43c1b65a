"""Zeek's columns, however they are named and typed, in the schema of their kind of log."""

from collections.abc import Mapping
from functools import lru_cache

import polars as pl

from zeek_bridge.errors import UserError
from zeek_bridge.logs.kinds import CONN, KINDS, LIST, LogKind
from zeek_bridge.logs.parse.times import epoch_seconds, iso_seconds, seconds_of
from zeek_bridge.logs.schema import MAX_TEXT_BYTES, Details

LATEST_TIME = 10**10  # In the year 2286.

_TIMES = ("ts", "not_before", "not_after")
# As Zeek, PostgreSQL, JSON, pandas and Excel write them.
_YES, _NO = ("T", "t", "true", "True", "TRUE"), ("F", "f", "false", "False", "FALSE")
_BLANKS = " \ufeff"  # Joining files can leave a byte order mark at the start of a row.


def conform(frame: pl.DataFrame, sensor: str = "", kind: LogKind = CONN) -> pl.DataFrame:
    """A frame with Zeek's column names in the schema of its kind, which is FLOWS by default.

    Rows that lack a usable time, uid or endpoint are dropped. Other unusable values become null.
    """
    rows, usable = convert(frame, sensor, kind=kind)
    return rows.filter(usable)


def conform_details(frames: Mapping[str, pl.DataFrame], sensor: str = "") -> Details:
    """As `conform`, for frames named after their logs, such as `{"dns": frame}`."""
    known = Details().by_log()
    if unknown := sorted(frames.keys() - known.keys()):
        raise UserError(f"cannot use a log named {unknown[0]!r}; the choices are {', '.join(known)}")
    return Details(**{log: conform(rows, sensor, KINDS[log]) for log, rows in frames.items() if len(rows)})


def convert(
    table: pl.DataFrame, sensor: str, unset: tuple[str, ...] = ("-", "(empty)"), kind: LogKind = CONN
) -> tuple[pl.DataFrame, pl.Series]:
    """Every row in the columns of the kind's schema, and which of the rows are usable."""
    times, expressions = _plan(kind, tuple(table.schema.items()), unset)
    typed = table.with_columns(_seconds(table[name]) for name in times).select_seq(expressions)
    rows = (
        kind.reader(typed).with_columns_seq(sensor=pl.lit(sensor, pl.String)).select_seq(kind.schema.names())
    )
    texts = [name for name, dtype in kind.schema.items() if dtype == pl.String]
    longest = rows.select_seq(pl.col(texts).str.len_bytes().max()).row(0)
    if long := [name for name, size in zip(texts, longest, strict=True) if (size or 0) > MAX_TEXT_BYTES]:
        rows = rows.with_columns_seq(_shortened(name, is_key=name in kind.required) for name in long)
    is_usable = pl.all_horizontal(pl.col(kind.required).is_not_null(), pl.col("ts") < LATEST_TIME)
    return rows, rows.select_seq(is_usable).to_series()


@lru_cache(maxsize=64)
def _plan(
    kind: LogKind, schema: tuple[tuple[str, pl.DataType], ...], unset: tuple[str, ...]
) -> tuple[list[str], list[pl.Expr]]:
    """The fields that hold times, and how to type each column once those are seconds."""
    dtypes = dict(schema)
    if missing := kind.missing_from(dtypes):
        raise UserError(f"these are not Zeek {kind.name} records: they have no {', '.join(missing)}")
    given = kind.columns_in(dtypes)

    def converted(name: str, target: pl.DataType) -> pl.Expr:
        target = pl.String() if target == LIST else target
        if name not in given:
            return pl.lit(None, target)
        column, dtype = pl.col(given[name]), dtypes[given[name]]
        if name in _TIMES:
            return _amount(column, target)
        if isinstance(dtype, pl.List):
            column, dtype = column.cast(LIST).list.join(","), pl.String()
        if isinstance(dtype, pl.Categorical | pl.Enum):
            column, dtype = column.cast(pl.String), pl.String()
        if target == pl.String:
            return _text(column.cast(pl.String), unset)
        if target == pl.Boolean:
            return _flag(column, dtype)
        if dtype == pl.Duration:
            column = column.dt.total_microseconds() / 1e6
        elif dtype == pl.String:
            column = number_in(column, target)
        return _amount(column, target)

    times = [given[name] for name in _TIMES if name in given]
    return times, [converted(name, target).alias(name) for name, target in kind.types.items()]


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


def _seconds(times: pl.Series) -> pl.Series:
    """Epoch seconds, from dates, text, or a count of seconds, milliseconds, microseconds or nanoseconds."""
    if times.dtype == pl.Datetime:
        return times.to_frame().select_seq(epoch_seconds(pl.first())).to_series()
    is_text = times.dtype in (pl.String, pl.Categorical)
    numbers = _time_in(times.cast(pl.String)) if is_text else times.cast(pl.Float64, strict=False)
    if (numbers > 10**12).any():
        whole = pl.first().cast(pl.Int64, strict=False)
        # As a count of the next larger unit, each of these would be after the year 30,000.
        numbers = (
            numbers.to_frame()
            .select_seq(
                pl.when(whole > 10**18)
                .then(seconds_of((whole + 500) // 1000, 10**6))
                .when(whole > 10**15)
                .then(seconds_of(whole, 10**6))
                .when((whole > 10**12) & (whole == pl.first()))
                .then(seconds_of(whole, 1000))
                .otherwise(pl.first())
            )
            .to_series()
        )
    return numbers.alias(times.name)


def _amount(column: pl.Expr, target: pl.DataType) -> pl.Expr:
    number = column.cast(target, strict=False)
    if target.is_unsigned_integer():
        return number
    return pl.when(number.is_between(0, 1e300) if target.is_float() else number >= 0).then(number)


def _text(column: pl.Expr, unset: tuple[str, ...]) -> pl.Expr:
    return pl.when(*(column != marker for marker in dict.fromkeys(("", *unset)))).then(column)


def _shortened(name: str, *, is_key: bool) -> pl.Expr:
    """A part of a uid or an address would name something else, so those become null."""
    column = pl.col(name)
    fits = column.str.len_bytes() <= MAX_TEXT_BYTES
    return pl.when(fits).then(column) if is_key else column.str.head(MAX_TEXT_BYTES)


def _flag(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    if dtype != pl.String:
        return column.cast(pl.Boolean, strict=False)
    yes, no = (pl.any_horizontal(column == spelling for spelling in each) for each in (_YES, _NO))
    return pl.when(yes | no).then(yes)
