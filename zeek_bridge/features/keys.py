"""64-bit keys that stand in for texts, hosts, channels and connections inside kernels.

Keys are stored, so `mix`, `text_keys` and `row_keys` must give the same numbers for all time. polars' hashes
change between its releases, and serve only for grouping rows in memory. None of these keys is cryptographic.
"""

from functools import lru_cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.instructions import kernel, word_in_memory
from zeek_bridge.kernels import njit
from zeek_bridge.texts import INLINE_BYTES, VIEW_BYTES, Views, locate, views_of

Keys = NDArray[np.uint64]
Numbers = NDArray[np.int32]

_ENDS_OF_FLOW = ("orig_h", "orig_p", "resp_h", "resp_p")


def text_keys(texts: pl.Series) -> Keys:
    """A key for each text, and 0 for null."""
    if texts.is_empty():
        return np.empty(0, np.uint64)
    views, _array = views_of(texts)
    keys = _text_keys(views)
    if texts.has_nulls():
        keys[texts.is_null().to_numpy()] = 0
    return keys


@lru_cache(1024)
def text_key(text: str) -> np.uint64:
    return np.uint64(text_keys(pl.Series([text]))[0])


def row_keys(rows: pl.DataFrame) -> Keys:
    """A key for each row, from its texts and numbers in the order of the columns. Null counts as 0."""
    keys = np.zeros(len(rows), np.uint64)
    for column in rows:
        if column.dtype == pl.String:
            words = text_keys(column)
        else:
            numbers = column.fill_null(0).to_numpy()
            words = numbers.astype(np.float64 if column.dtype.is_float() else np.uint64).view(np.uint64)
        _mix_into(keys, words)
    return keys


def row_key(*columns: str) -> pl.Expr:
    """`row_keys` of these columns, as an expression."""
    return pl.struct(*columns).map_batches(
        lambda rows: pl.Series(row_keys(rows.struct.unnest())), pl.UInt64, is_elementwise=True
    )


@njit(inline="always")
def mix(key: np.uint64, value: np.integer | int) -> np.uint64:
    """A key that depends on both arguments and on their order."""
    mixed = (np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)) ^ np.uint64(value)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return mixed ^ (mixed >> np.uint64(32))


@njit(cache=True, nogil=True)
def _mix_into(keys: Keys, words: Keys) -> None:
    for i in range(len(keys)):
        keys[i] = mix(mix(keys[i], words[i]), 1)


@kernel
def _text_keys(views: Views) -> Keys:
    """Mixes the length with each 8 bytes. The last 8 may overlap others, so nothing past a text is read.

    A short text is read as its whole view, which is padded with zeros. That spares a branch.
    """
    keys = np.empty(views.rows, np.uint64)
    for row in range(views.rows):
        view, length, stored = locate(views, row)
        start, size = (stored, length) if length > INLINE_BYTES else (view, VIEW_BYTES)
        key, offset = mix(np.uint64(length + 1), word_in_memory(start)), 8
        while offset < size - 8:
            key, offset = mix(key, word_in_memory(start + offset)), offset + 8
        keys[row] = mix(mix(key, word_in_memory(start + size - 8)), 0)
    return keys


@njit(cache=True, nogil=True)
def connection_keys(
    sensor: Keys,
    host_a: Keys,
    port_a: NDArray[np.uint16],
    host_b: Keys,
    port_b: NDArray[np.uint16],
    proto: NDArray[np.uint8],
) -> Keys:
    """Equal for the same sensor, protocol and two endpoints, in either order."""
    keys = np.empty(len(proto), np.uint64)
    for i in range(len(keys)):
        keys[i] = mix(mix(host_a[i], port_a[i]) + mix(host_b[i], port_b[i]) + sensor[i], proto[i])
    return keys


def connections_of(rows: pl.DataFrame, ends: tuple[str, str, str, str] = _ENDS_OF_FLOW) -> Keys:
    """The connection keys of flows, or of other rows with the names of their endpoint columns."""
    host_a, port_a, host_b, port_b = ends
    return connection_keys(
        text_keys(rows["sensor"]),
        text_keys(rows[host_a]),
        rows[port_a].fill_null(0).to_numpy(),
        text_keys(rows[host_b]),
        rows[port_b].fill_null(0).to_numpy(),
        rows["proto"].fill_null(0).to_numpy(),
    )


def number_distinct(keys: Keys) -> tuple[Numbers, Numbers]:
    """Numbers the distinct keys in order of appearance: each row's number, and each number's first row."""
    keys = keys.view()
    keys.flags.writeable = False  # As polars' arrays are. numba would compile once for each kind.
    return _number_distinct(keys)


def group_sums(groups: np.ndarray, amounts: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The total amount of each wanted group. Groups are small numbers, as `number_distinct` gives."""
    return np.asarray(np.bincount(groups, amounts, minlength=wanted.max(initial=0) + 1)[wanted])


def totals(keys: Keys, amounts: np.ndarray) -> NDArray[np.float64]:
    """For each row, the sum over the rows with its key."""
    numbers, _ = number_distinct(keys)
    return group_sums(numbers, amounts, numbers)


def last_rows(keys: Keys) -> Numbers:
    """For each row, the last one with its key."""
    numbers, firsts = number_distinct(keys[::-1].copy())
    return len(keys) - 1 - firsts[numbers[::-1]]


def repeats(keys: Keys) -> Numbers:
    """For each row, how many earlier ones have its key."""
    return _repeats(number_distinct(keys)[0])


@njit(cache=True, nogil=True)
def _repeats(numbers: Numbers) -> Numbers:
    seen, earlier = np.zeros_like(numbers), np.empty_like(numbers)
    for row, number in enumerate(numbers):
        earlier[row] = seen[number]
        seen[number] += 1
    return earlier


@njit(cache=True, nogil=True)
def _number_distinct(keys: Keys) -> tuple[Numbers, Numbers]:
    size = 16
    while size < 2 * len(keys):
        size *= 2
    slots = np.full(size, -1, np.int32)
    numbers = np.empty(len(keys), np.int32)
    firsts = np.empty(len(keys), np.int32)
    count = 0
    for row, key in enumerate(keys):
        slot = np.int64(key & np.uint64(size - 1))
        while slots[slot] >= 0 and keys[firsts[slots[slot]]] != key:
            slot = (slot + 1) & (size - 1)
        if slots[slot] < 0:
            slots[slot], firsts[count] = count, row
            count += 1
        numbers[row] = slots[slot]
    return numbers, firsts[:count]


def maybe_among(keys: Keys, others: Keys) -> NDArray[np.int64]:
    """The places of the keys that are among `others`, and of a few more. Far cheaper than being sure."""
    mask = (1 << (16 * len(others)).bit_length()) - 1
    seen = np.zeros(mask + 1, np.bool_)
    seen[others.view(np.int64) & mask] = True
    return np.flatnonzero(seen[keys.view(np.int64) & mask])
