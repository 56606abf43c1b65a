"""Cuts the rows of a Zeek TSV log into columns.

Zeek quotes nothing and writes numbers in one way, which a general CSV reader cannot count on: polars' takes
four times as long, and more than all the rest of the pipeline. Texts stay where they lie in the block.
"""

from typing import Any

import nanoarrow as na
import numpy as np
import polars as pl
from numba import njit
from numpy.typing import NDArray

from zeek_bridge.instructions import SPAN_BYTES, count_bits, lowest_bit, positions_of, word_at

Text = NDArray[np.uint8]
Offsets = NDArray[np.int32]

_TAB, _NEWLINE, _RETURN, _POINT = b"\t\n\r."
_MARGIN = bytes(SPAN_BYTES)  # Kernels read whole words and spans, which may reach past either end.
_INLINE_BYTES = 12  # Arrow keeps a text of this length in its view, and points to a longer one.
_MAX_DIGITS = 16
_MAX_EXACT = 2**53  # Up to here a float holds every integer, so one division rounds as parsing would.
_POWERS_OF_TEN = 10.0 ** np.arange(_MAX_DIGITS + 1)

_STRING, _INTEGER, _FLOAT = map(na.c_schema, (na.string_view(), na.int64(), na.float64()))

_U = np.uint64
_EACH_BYTE = 0x0101_0101_0101_0101


class Table:
    """The lines that have `width` fields."""

    def __init__(self, lines: list[bytes], width: int, *, may_end_empty: bool) -> None:
        """Each of `lines` ends with a newline. An empty last field is usually that of a row cut short."""
        text = b"".join([_MARGIN, *lines, _MARGIN])
        if not text.isascii():
            text = text.decode(errors="replace").encode()
        self._text = np.frombuffer(text, np.uint8)
        bounds, rows = _split(self._text, width, may_end_empty)
        self._bounds = bounds[:, :rows]

    def lines(self) -> pl.Series:
        return self._texts(self._bounds[0], self._bounds[-1])

    def strays(self) -> bytes:
        """The lines that are not rows."""
        text, starts, stops = self._text[SPAN_BYTES:-SPAN_BYTES], self._bounds[0], self._bounds[-1]
        if (stops - starts).sum() == len(text):
            return b""
        edges = np.column_stack([starts, stops]).ravel() + 1 - SPAN_BYTES
        lengths = np.diff(edges, prepend=0, append=len(text))
        return text[np.repeat(np.arange(len(lengths)) % 2 == 0, lengths)].tobytes()

    def column(self, field: int, dtype: pl.DataType) -> pl.Series:
        """Numbers come as text if any is spelled otherwise than Zeek would, for the caller to cast."""
        before, after = self._bounds[field], self._bounds[field + 1]
        if dtype.is_numeric():
            kind, read = (_FLOAT, _decimals) if dtype.is_float() else (_INTEGER, _digits)
            numbers = read(self._text, before, after)
            present, are_plain = _present(numbers, before, after)
            if are_plain:
                return _series(kind, len(numbers), present, numbers)
        return self._texts(before, after)

    def _texts(self, before: Offsets, after: Offsets) -> pl.Series:
        views, sizes = _views(self._text, before, after), np.array([len(self._text)])
        return _series(_STRING, len(views), None, views, self._text, sizes)


def _series(kind: Any, length: int, *buffers: np.ndarray | None) -> pl.Series:
    return pl.Series(na.c_array_from_buffers(kind, length, buffers, validation_level="none"))


@njit(inline="always")
def _first_bytes(count: int) -> np.uint64:
    """A mask of none to all eight of a word's bytes."""
    half = _U(4 * min(max(count, 0), 8))  # A single shift by all 64 bits would be undefined.
    return ~(~_U(0) << half << half)


@njit(cache=True, nogil=True)
def _split(text: Text, width: int, may_end_empty: bool) -> tuple[Offsets, int]:
    """How many rows there are, and where: field `f` lies between `bounds[f]` and `bounds[f + 1]`.

    After the last field's end comes that of the line.
    """
    spans, lines = range(SPAN_BYTES, len(text) - SPAN_BYTES, SPAN_BYTES), 0
    for span in spans:
        lines += count_bits(positions_of(text, span, _NEWLINE))
    # A row takes a byte for each field, so a flood of tiny lines takes no room here.
    bounds = np.empty((width + 2, min(lines, len(text) // width) + 1), np.int32)
    row, fields, newline = _U(0), _U(0), SPAN_BYTES - 1
    for span in spans:
        separators = positions_of(text, span, _TAB) | positions_of(text, span, _NEWLINE)
        while separators:
            end = span + lowest_bit(separators)
            separators &= separators - _U(1)
            fields += _U(1)
            bounds[min(fields, _U(width + 1)), row] = end
            if text[_U(end)] == _NEWLINE:
                last = end - (text[end - 1] == _RETURN)
                bounds[min(fields, _U(width + 1)), row] = last
                bounds[0, row], bounds[width + 1, row] = newline, end
                # One tab too many is harmless. More fields than that are two rows run together.
                has_width = fields == width or (fields == width + 1 and bounds[width, row] == last - 1)
                row += _U(has_width and (may_end_empty or bounds[width, row] > bounds[width - 1, row] + 1))
                fields, newline = _U(0), end
    return bounds, np.int64(row)


@njit(cache=True, nogil=True)
def _views(text: Text, before: Offsets, after: Offsets) -> NDArray[np.uint64]:
    """Arrow's string views: a length, four bytes of text, and then eight more or else an offset."""
    views = np.empty((len(before), 2), _U)
    for row in range(len(before)):
        start = before[row] + 1
        length = after[row] - start
        head = word_at(text, start) & _first_bytes(length)
        tail = word_at(text, start + 4) & _first_bytes(length - 4)
        views[row, 0] = _U(length) | head << _U(32)
        views[row, 1] = tail if length <= _INLINE_BYTES else _U(start) << _U(32)
    return views


@njit(cache=True, nogil=True)
def _digits(text: Text, before: Offsets, after: Offsets) -> NDArray[np.int64]:
    """The value of each field, or -1 unless it is all digits. Takes eight at a time, from the right."""
    numbers, words = np.zeros(len(before), np.int64), np.empty(len(before), _U)
    longest = 0
    for row in range(len(before)):
        longest = max(longest, after[row] - before[row] - 1)
    for done in range(0, min(longest, _MAX_DIGITS), 8):
        for row in range(len(before)):  # Kept apart, so that the next loop can take many rows at once.
            words[row] = word_at(text, after[row] - done - 8)
        scale = 10**done
        for row in range(len(before)):
            length = after[row] - before[row] - 1
            digits = (words[row] ^ _U(ord("0") * _EACH_BYTE)) & ~_first_bytes(8 + done - length)
            above_nine = (digits | (digits + _U(0x76 * _EACH_BYTE))) & _U(0x80 * _EACH_BYTE)
            pairs = (digits * _U(10 << 8 | 1)) >> _U(8) & _U(0x00FF_00FF_00FF_00FF)
            fours = (pairs * _U(100 << 16 | 1)) >> _U(16) & _U(0x0000_FFFF_0000_FFFF)
            eight = np.int64((fours * _U(10_000 << 32 | 1)) >> _U(32))
            is_plain = (above_nine == 0) & (length <= _MAX_DIGITS) & (numbers[row] >= 0)
            numbers[row] = numbers[row] + eight * scale if is_plain else -1
    return numbers


@njit(cache=True, nogil=True, error_model="numpy")
def _decimals(text: Text, before: Offsets, after: Offsets) -> NDArray[np.float64]:
    """As `_digits`, for fields that may have a point."""
    points, numbers = np.empty_like(after), np.empty(len(before))
    for row in range(len(before)):
        start = before[row] + 1
        points[row] = min(start + lowest_bit(positions_of(text, start, _POINT)), after[row])
    wholes, parts = _digits(text, before, points), _digits(text, points, after)
    for row in range(len(before)):
        scale = _POWERS_OF_TEN[_U(min(max(after[row] - points[row] - 1, 0), _MAX_DIGITS))]
        scaled = wholes[row] * scale + parts[row]
        is_plain = (
            (min(wholes[row], parts[row]) >= 0) & (points[row] > before[row] + 1) & (scaled < _MAX_EXACT)
        )
        numbers[row] = scaled / scale if is_plain else -1
    return numbers


@njit(cache=True, nogil=True)
def _present(numbers: np.ndarray, before: Offsets, after: Offsets) -> tuple[NDArray[np.uint8], bool]:
    """A bit for each field that was a number, and whether the others are no number in any spelling."""
    flags, longest_other = np.zeros((len(numbers) + 7) // 8 * 8, np.uint8), 0
    for row in range(len(numbers)):
        length = after[row] - before[row] - 1
        is_number = (numbers[row] >= 0) & (length > 0)
        flags[row], longest_other = is_number, max(longest_other, 0 if is_number else length)
    bits = (flags.view(_U) * _U(0x0102_0408_1020_4080)) >> _U(56)  # Gathers a bit from each of eight bytes.
    return bits.astype(np.uint8), longest_other <= 1
