"""Keeps log text from becoming a formula or a terminal command when a CSV is opened."""

import polars as pl

_UNSEEN = r"[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]"  # Controls, direction marks and line separators.
_DANGER = rf"^[=+\-@ ]|{_UNSEEN}"


def as_text(texts: pl.Series) -> pl.Series:
    if not texts.str.contains(_DANGER).any():
        return texts
    return texts.str.replace_all(_UNSEEN, "\ufffd").str.replace(r"^( *[=+\-@])", "'$1")
