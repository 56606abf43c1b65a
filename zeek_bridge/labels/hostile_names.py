"""The names in lists of hostile things, and the connections that asked for them."""

import re
from functools import cache

import polars as pl
from publicsuffixlist import PublicSuffixList

from zeek_bridge.logs.schema import Details

MAX_OPEN = 1_000_000  # Connections that have named a listed name, and whose flows have yet to come.
ENTRIES = pl.Schema({"name": pl.String, "since": pl.Float64, "until": pl.Float64})

_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)+[a-z][a-z0-9-]{1,62}")
_NAMED_IN = {"dns": "query", "ssl": "server_name", "http": "host"}


def as_name(text: str) -> str | None:
    """As the logs spell it. None if the text is no name."""
    try:
        name = text.removeprefix("*").strip(".").encode("idna").decode().lower()
    except UnicodeError:
        return None
    if not _NAME.fullmatch(name):
        return None
    if not _suffixes().privatesuffix(name):
        raise ValueError(f"the domain ending {name} is too wide to be all hostile")
    return name


@cache
def _suffixes() -> PublicSuffixList:
    return PublicSuffixList(only_icann=True)


class HostileNames:
    """A listed name stands for those below it too."""

    def __init__(self, entries: pl.DataFrame) -> None:
        self.entries = entries
        self._depths = (entries["name"].str.count_matches(".", literal=True) + 1).unique().to_list()
        self._open = pl.Series("uid", [], pl.String)

    def add_details(self, details: Details) -> None:
        """Takes them before their flows."""
        if self.entries.is_empty():
            return
        logs = details.by_log()
        rows = pl.concat(logs[log].select("uid", "ts", asked=column) for log, column in _NAMED_IN.items())
        asked = rows.select(pl.col("asked").unique())
        endings = pl.concat(
            asked.with_columns(name=pl.col("asked").str.split(".").list.tail(depth).list.join("."))
            for depth in self._depths
        )
        listed = rows.join(endings.join(self.entries, on="name"), on="asked")
        during = listed.filter(pl.col("ts").is_between("since", "until", closed="left"))
        self._open = pl.concat([self._open, during["uid"].unique() + ""]).tail(MAX_OPEN)

    def take(self, uids: pl.Series) -> pl.Series:
        """Which of these flows named a listed name."""
        named = uids.is_in(self._open.implode())
        self._open = self._open.filter(~self._open.is_in(uids.filter(named).implode()))
        return named
