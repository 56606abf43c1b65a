"""Cuts the rows of a Zeek TSV log into columns.

Zeek quotes nothing and writes numbers in one way, which a general CSV reader cannot count on: polars' takes
four times as long, and more than all the rest of the pipeline. Texts stay where they lie in the block.
"""

import nanoarrow as na
import numpy as np
import polars as pl
from numba import njit
from numpy.typing import NDArray

from zeek_bridge.instructions import SPAN_BYTES, count_bits, lowest_bit, positions_of, word_at

Text = NDArray[np.uint8]
Offsets = NDArray[np.int32]

_TAB, _NEWLINE, _RETURN, _POINT, _DASH = b"\t\n\r.-"
_MARGIN = bytes(SPAN_BYTES)  # Kernels read whole words and spans, which may reach past either end.
_INLINE_BYTES = 12  # Arrow keeps a text of this length in its view, and points to a longer one.
_MAX_DIGITS = 16
_MAX_EXACT = 2**53  # Up to here a float holds every integer, so one division rounds as parsing would.
_POWERS_OF_TEN = 10 ** np.arange(_MAX_DIGITS + 1)

_U = np.uint64
_EACH_BYTE = 0x0101_0101_0101_0101
_FIRST_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], _U)
_LAST_BYTES = ~_FIRST_BYTES[::-1]


class Table:
    """The lines that have `width` fields. The others are left in `strays`."""

    def __init__(self, lines: list[bytes], width: int) -> None:
        """Each of `lines` ends with a newline."""
        text = b"".join([_MARGIN, *lines, _MARGIN])
        if not text.isascii():
            text = text.decode(errors="replace").encode()
        self._text = np.frombuffer(text, np.uint8)
        bounds, rows, strays = _split(self._text, width)
        self._bounds, self.strays = bounds[:, :rows], strays.tobytes()

    def lines(self) -> pl.Series:
        return self._texts(self._bounds[0], self._bounds[-1])

    def column(self, field: int, dtype: pl.DataType) -> pl.Series:
        """Numbers come as text if any is spelled otherwise than Zeek would, for the caller to cast."""
        before, after = self._bounds[field], self._bounds[field + 1]
        if dtype.is_numeric():
            numbers = np.empty(len(before), np.float64 if dtype.is_float() else np.int64)
            present = np.empty(len(before), np.bool_)
            if (_decimals if dtype.is_float() else _counts)(self._text, before, after, numbers, present):
                return _series(na.float64() if dtype.is_float() else na.int64(), numbers, present)
        return self._texts(before, after)

    def _texts(self, before: Offsets, after: Offsets) -> pl.Series:
        buffers = [None, _views(self._text, before, after), self._text, np.array([len(self._text)])]
        return pl.Series(na.c_array_from_buffers(na.string_view(), len(before), buffers, validation_level="none"))


def _series(kind: na.Schema, numbers: np.ndarray, present: NDArray[np.bool_]) -> pl.Series:
    return pl.Series(na.c_array_from_buffers(kind, len(numbers), [np.packbits(present, bitorder="little"), numbers]))


@njit(cache=True, nogil=True)
def _split(text: Text, width: int) -> tuple[Offsets, int, Text]:
    """Field `f` of row `r` lies between `bounds[f, r]` and `bounds[f + 1, r]`. Also: the rows, the strays."""
    spans, lines = range(SPAN_BYTES, len(text) - SPAN_BYTES, SPAN_BYTES), 0
    for span in spans:
        lines += count_bits(positions_of(text, span, _NEWLINE))
    # A row takes a byte for each field, so a flood of tiny lines takes no room here.
    bounds = np.empty((width + 2, min(lines, len(text) // width) + 1), np.int32)
    strays, stray_bytes = np.empty(len(text), np.uint8), 0
    row, fields, start = _U(0), _U(0), SPAN_BYTES
    for span in spans:
        separators = positions_of(text, span, _TAB) | positions_of(text, span, _NEWLINE)
        while separators:
            end = span + lowest_bit(separators)
            separators &= separators - _U(1)
            fields += _U(1)
            bounds[min(fields, _U(width + 1)), row] = end
            if text[_U(end)] == _NEWLINE:
                last = end - (text[end - 1] == _RETURN)
                bounds[0, row], bounds[min(fields, _U(width + 1)), row] = start - 1, last
                # One tab too many is harmless. More fields than that are two rows run together.
                if fields == width or (fields == width + 1 and bounds[width, row] == last - 1):
                    row += _U(1)
                else:
                    for at in range(start, end + 1):
                        strays[stray_bytes] = text[at]
                        stray_bytes += 1
                fields, start = _U(0), end + 1
    return bounds[: width + 1], np.int64(row), strays[:stray_bytes]


@njit(cache=True, nogil=True)
def _views(text: Text, before: Offsets, after: Offsets) -> NDArray[np.uint64]:
    """Arrow's string views: a length, four bytes of text, and then eight more or else an offset."""
    views = np.empty((len(before), 2), _U)
    for row in range(len(before)):
        start = before[row] + 1
        length = after[row] - start
        head = word_at(text, start) & _FIRST_BYTES[_U(min(length, 4))]
        tail = word_at(text, start + 4) & _FIRST_BYTES[_U(min(max(length - 4, 0), 8))]
        views[row, 0] = _U(length) | head << _U(32)
        views[row, 1] = tail if length <= _INLINE_BYTES else _U(start) << _U(32)
    return views


@njit(inline="always")
def _eight_digits(text: Text, end: int, count: int) -> int:
    """The value of the `count` bytes before `end`, all at once. Negative unless they are digits."""
    digits = (word_at(text, end - 8) ^ _U(ord("0") * _EACH_BYTE)) & _LAST_BYTES[_U(count)]
    above_nine = (digits | (digits + _U(0x76 * _EACH_BYTE))) & _U(0x80 * _EACH_BYTE)
    pairs = (digits * _U(10 << 8 | 1)) >> _U(8) & _U(0x00FF_00FF_00FF_00FF)
    fours = (pairs * _U(100 << 16 | 1)) >> _U(16) & _U(0x0000_FFFF_0000_FFFF)
    return -1 if above_nine else np.int64((fours * _U(10_000 << 32 | 1)) >> _U(32))


@njit(inline="always")
def _digits(text: Text, end: int, count: int) -> int:
    """As `_eight_digits`, for any `count`."""
    if count <= 8:
        return _eight_digits(text, end, count)
    if count > _MAX_DIGITS:
        return -1
    high, low = _eight_digits(text, end - 8, count - 8), _eight_digits(text, end, 8)
    return -1 if min(high, low) < 0 else high * 10**8 + low


@njit(inline="always")
def _is_unset(text: Text, end: int, length: int) -> bool:
    return (length == 0) | ((length == 1) & (text[_U(end - 1)] == _DASH))


@njit(cache=True, nogil=True)
def _counts(text: Text, before: Offsets, after: Offsets, numbers: np.ndarray, present: np.ndarray) -> bool:
    """Fills in `numbers` and `present`, and says whether every field was plain."""
    plain = True
    for row in range(len(before)):
        end, length = after[row], after[row] - before[row] - 1
        number, unset = _digits(text, end, length), _is_unset(text, end, length)
        numbers[row], present[row] = number, not unset
        plain &= unset | (number >= 0)
    return plain


@njit(cache=True, nogil=True, error_model="numpy")
def _decimals(text: Text, before: Offsets, after: Offsets, numbers: np.ndarray, present: np.ndarray) -> bool:
    """As `_counts`, for numbers that may have a point."""
    plain = True
    for row in range(len(before)):
        start, end = before[row] + 1, after[row]
        point = min(start + lowest_bit(positions_of(text, start, _POINT)), end)
        places = max(end - point - 1, 0)
        whole, part = _digits(text, point, point - start), _digits(text, end, places)
        scale = _POWERS_OF_TEN[_U(min(places, _MAX_DIGITS))]
        scaled, unset = whole * np.float64(scale) + part, _is_unset(text, end, end - start)
        numbers[row], present[row] = scaled / scale, not unset
        plain &= unset | ((min(whole, part) >= 0) & (point > start) & (scaled < _MAX_EXACT))
    return plain
