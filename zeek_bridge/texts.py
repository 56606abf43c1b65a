"""A column of texts as kernels read it: where polars keeps them, in Arrow's string views."""

from typing import Any, NamedTuple

import nanoarrow as na
import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.instructions import inlined, kernel, put_word, word_in_memory

VIEW_BYTES, INLINE_BYTES = 16, 12  # A view holds a text of up to 12 bytes itself, after its length.


class Views(NamedTuple):
    """Addresses in memory, so they hold only as long as the array that they came with."""

    first: int
    rows: int
    stores: NDArray[np.int64]  # Of the long texts. The last is an empty one.
    sizes: NDArray[np.int64]


def copied(rows: pl.DataFrame) -> pl.DataFrame:
    """With texts of their own. A view of one text keeps those of its whole batch in memory."""
    return rows.with_columns_seq(pl.col(pl.String) + "")


def views_of(texts: pl.Series) -> tuple[Views, Any]:
    """Of at least one text. That of a null is arbitrary."""
    [array] = na.c_array_stream(texts.cast(pl.String).rechunk())
    _validity, views, *stores, sizes = (address or 0 for address in array.buffers)
    first = views + VIEW_BYTES * array.offset
    return Views(first, len(texts), np.array([*stores, 0], np.int64), _sizes(sizes, len(stores))), array


def end_to_end(texts: pl.Series) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """The bytes of all the texts, and where each ends. Null is empty."""
    if texts.is_empty():
        return np.empty(0, np.uint8), np.empty(0, np.int64)
    views, _array = views_of(texts.fill_null("") if texts.has_nulls() else texts)
    return _end_to_end(views)


@inlined
def locate(views: Views, row: int) -> tuple[int, int, int]:
    """The address of a text's view, its length, and the address of its bytes if it is a long one."""
    view = views.first + VIEW_BYTES * row
    length, place = int(word_in_memory(view) & np.uint64(0xFFFF_FFFF)), np.int64(word_in_memory(view + 8))
    is_long = length > INLINE_BYTES
    store, within = (place & 0xFFFF_FFFF) * is_long, place >> 32 & 0xFFFF_FFFF
    if is_long & (within + length > views.sizes[store]):
        raise IndexError("a text lies outside its store")
    return view, np.int64(length), views.stores[store] + within  # type: ignore[return-value]


@kernel
def _sizes(address: int, stores: int) -> NDArray[np.int64]:
    sizes = np.zeros(stores + 1, np.int64)
    for i in range(stores):
        sizes[i] = word_in_memory(address + 8 * i)
    return sizes


@kernel
def _end_to_end(views: Views) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Copies whole words. The last of a text overlaps the one before, so nothing past a text is read."""
    ends, end = np.empty(views.rows, np.int64), 0
    for row in range(views.rows):
        ends[row] = end = end + locate(views, row)[1]
    text = np.empty(end + INLINE_BYTES, np.uint8)
    for row in range(views.rows):
        view, length, stored = locate(views, row)
        source, size = (stored, length) if length > INLINE_BYTES else (view + 4, INLINE_BYTES)
        start = ends[row] - length
        for offset in range(0, size - 8, 8):
            put_word(text, start + offset, word_in_memory(source + offset))
        put_word(text, start + size - 8, word_in_memory(source + size - 8))
    return text[:end], ends
