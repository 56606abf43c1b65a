import random

import numpy as np
import polars as pl

from zeek_bridge.features.keys import row_key, row_keys, text_keys

WORD = 2**64 - 1


def mixed(key, value):
    key = (key * 0x9E3779B97F4A7C15 & WORD) ^ value
    key = (key ^ key >> 32) * 0xD6E8FEB86659FD93 & WORD
    return key ^ key >> 32


def defined_key(text):
    """The definition on which every stored key rests. It may never change."""
    if text is None:
        return 0
    data = text.encode()
    key = len(data) + 1
    if len(data) <= 12:
        data = len(data).to_bytes(4, "little") + data.ljust(12, b"\0")
    for start in (*range(0, len(data) - 8, 8), len(data) - 8):
        key = mixed(key, int.from_bytes(data[start : start + 8], "little"))
    return mixed(key, 0)


def test_a_key_depends_on_the_text_and_not_on_how_it_lies_in_memory():
    draw = random.Random(1)
    texts = [None, *("".join(draw.choices("ab.1é\0", k=length % 70)) for length in range(3000))]
    series = pl.Series(texts)
    for variant in (
        series,
        series[7:900],
        series.reverse(),
        pl.concat([series[:5], series + "", series]),
        series.str.slice(1, 11),
        series.set(series.str.len_bytes().fill_null(0) % 3 == 0, None),
        series.cast(pl.Categorical),
        pl.Series([None, None]),
        series[:0],
    ):
        assert text_keys(variant).tolist() == list(map(defined_key, variant))


def test_neighbouring_addresses_spread_evenly_over_every_part_of_the_key():
    number = pl.int_range(1 << 18)
    addresses = pl.select(pl.format("10.{}.{}.{}", number // 65536, number // 256 % 256, number % 256))
    keys = text_keys(addresses.to_series())
    assert len(np.unique(keys)) == len(keys)
    for shift in range(0, 55, 6):
        counts = np.bincount((keys >> np.uint64(shift)).astype(np.int64) & 1023)
        assert 0.8 < counts.var() / counts.mean() < 1.2  # As for a Poisson distribution.


def test_a_rows_key_takes_in_each_column_in_order():
    rows = pl.DataFrame({"host": ["a", "a"], "port": pl.Series([1, 2], dtype=pl.UInt16), "ts": [0.5, 0.5]})
    expected = 0
    for word in (defined_key("a"), 1, 0x3FE0_0000_0000_0000):
        expected = mixed(mixed(expected, word), 1)
    assert row_keys(rows)[0] == expected != row_keys(rows)[1]
    assert rows.select(row_key("host", "port", "ts")).item(0, 0) == expected
