"""Keeps log text from becoming a formula or a terminal command when a CSV is opened."""

import polars as pl

_DANGER = r"^[=+\-@\t ]|[\x00-\x1f\x7f-\x9f]"


def as_text(texts: pl.Series) -> pl.Series:
    if not texts.str.contains(_DANGER).any():
        return texts
    return texts.str.replace_all(r"[\x00-\x1f\x7f-\x9f]", "\ufffd").str.replace(r"^( *[=+\-@])", "'$1")
