"""Reads a truth file: CSV with `uid` and `label`, and optionally `family`, `alerted` and `scored`."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from isal import igzip, isal_zlib
from numpy.typing import NDArray

from zeek_bridge.errors import UserError
from zeek_bridge.evaluation.traffic import TRUTH
from zeek_bridge.logs.tail.content import packing_of

HEAD_BYTES = 1 << 16  # The header must be within this.
MAX_FAMILIES = 1000

_LABELS = {
    **dict.fromkeys(["attack", "malicious", "1"], "attack"),
    **dict.fromkeys(["normal", "benign", "0"], "normal"),
    **dict.fromkeys(["unknown", "background", "-", ""], "unknown"),
}
_FLAGS = {
    **dict.fromkeys(["1", "true", "t", "yes", "y"], 1),
    **dict.fromkeys(["0", "false", "f", "no", "n"], 0),
}


def as_label(text: pl.Expr) -> pl.Expr:
    """As attack, normal or unknown; null for a word that means none of them."""
    return _word(text).replace_strict(_LABELS, default=None)


@dataclass(frozen=True)
class Truth:
    """Holds a hash in place of each uid, so that tens of millions of rows fit in memory."""

    keys: NDArray[np.uint64]  # Sorted.
    rows: pl.DataFrame
    tells_alerted: bool

    def __len__(self) -> int:
        return len(self.keys)

    def places(self, uids: pl.Series) -> pl.Series:
        """Each uid's row, or null."""
        keys = uids.hash().to_numpy()
        places = np.searchsorted(self.keys, keys).clip(max=len(self) - 1)
        return pl.select(pl.when(pl.Series(self.keys[places] == keys)).then(pl.Series(places))).to_series()

    def of(self, uids: pl.Series) -> pl.DataFrame:
        """TRUTH, row for row. Flows that the file does not list are unknown."""
        rows = self.rows.select(pl.all().gather(self.places(uids))).with_columns(uid=uids)
        rows = rows.select(TRUTH.names()).cast(TRUTH)
        return rows.with_columns(
            pl.col("label").fill_null("unknown"), pl.col("alerted", "scored").fill_null(0)
        )


def read_truth(path: Path) -> Truth:
    try:
        table = _scan(path)
        given = table.collect_schema().names()
        absent = {"family": "", "alerted": "0", "scored": "1"}
        table = table.with_columns(
            pl.lit(text).alias(name) for name, text in absent.items() if name not in given
        )
        read = {"label": as_label(pl.col("label")), "alerted": _flag("alerted"), "scored": _flag("scored")}
        rows = table.select(
            key=pl.col("uid").hash(),
            label=read["label"].cast(pl.Categorical),
            family=pl.when(read["label"] == "attack", pl.col("family") != "")
            .then("family")
            .cast(pl.Categorical),
            alerted=read["alerted"],
            scored=read["scored"],
        ).collect(engine="streaming")
        for name, value in read.items():
            if rows[name].has_nulls():
                uid, text = table.filter(value.is_null()).select("uid", name).head(1).collect().row(0)
                expected = "attack, normal or unknown" if name == "label" else "1 or 0"
                raise UserError(
                    f"truth file {path}: {name} is {text[:40]!r} for {uid[:40]}; write {expected}"
                )
        rows = rows.sort("key")
        repeats = pl.col("key") == pl.col("key").shift()
        differs = pl.any_horizontal(pl.all().ne_missing(pl.all().shift()))
        if len(clashes := rows.filter(repeats & differs)):
            uid = table.filter(pl.col("uid").hash() == clashes["key"][0]).head(1).collect().item(0, "uid")
            raise UserError(f"truth file {path}: {uid[:40]} is listed twice, with different values")
    except (pl.exceptions.PolarsError, csv.Error, EOFError, isal_zlib.error) as error:  # type: ignore[misc]
        raise UserError(f"truth file {path}: {str(error).splitlines()[0]}") from error
    except OSError as error:
        raise UserError(f"cannot read the truth file {path}: {error.strerror or error}") from error
    if rows.is_empty():
        raise UserError(f"truth file {path} lists no flows")
    if rows["family"].n_unique() > MAX_FAMILIES:
        raise UserError(f"truth file {path} names more than {MAX_FAMILIES} families")
    rows = rows.filter(~repeats.fill_null(False))
    return Truth(rows["key"].to_numpy(), rows.drop("key"), "alerted" in given)


def _scan(path: Path) -> pl.LazyFrame:
    """The known columns as trimmed text, less title lines, empty rows and repeats of the header."""
    with path.open("rb") as file:
        head = (igzip.open(file) if packing_of(file.peek(2)[:2]) else file).read(HEAD_BYTES)
    for number, line in enumerate(io.StringIO(head.decode("utf-8-sig", errors="replace"), newline="")):
        for separator in ",;\t|":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            names = [re.sub(r"^[\s#]+|\s+$", "", cell).lower() for cell in cells]
            if {"uid", "label"} <= set(names):
                end = "\r" if line.endswith("\r") else "\n"
                return _columns(path, names, skip_lines=number + 1, separator=separator, eol_char=end)
    raise UserError(f"truth file {path} must be UTF-8 CSV with a header that names the columns uid and label")


def _columns(path: Path, names: list[str], **dialect: Any) -> pl.LazyFrame:
    if twice := [name for name in TRUTH if names.count(name) > 1]:
        raise UserError(f"truth file {path} has two columns named {twice[0]}")
    table = pl.scan_csv(
        path,
        glob=False,
        has_header=False,
        schema={name if name in TRUTH else f"#{place}": pl.String for place, name in enumerate(names)},
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
        raise_if_empty=False,
        **dialect,
    )
    trimmed = table.select(pl.col(name).fill_null("").str.strip_chars() for name in TRUTH if name in names)
    return trimmed.filter(~pl.col("uid").str.to_lowercase().is_in(["", "uid"]))


def _word(text: pl.Expr) -> pl.Expr:
    return text.str.strip_chars().str.to_lowercase().str.replace(r"^([01])(?:[.,]0+)?(?:e\+?0+)?$", "$1")


def _flag(name: str) -> pl.Expr:
    return _word(pl.col(name)).replace_strict(_FLAGS, default=None, return_dtype=pl.Int8)
