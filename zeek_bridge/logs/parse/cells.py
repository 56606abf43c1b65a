"""Kernels that read one column of fields, once `tsv` or `jsonl` has found them.

They read whole words and spans, so a `text` has a margin of SPAN_BYTES at each end. Its last line is whole.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from zeek_bridge.instructions import (
    SPAN_BYTES,
    count_bits,
    inlined,
    kernel,
    lowest_bit,
    positions_of,
    word_at,
)
from zeek_bridge.texts import INLINE_BYTES

Text = NDArray[np.uint8]
Offsets = NDArray[np.int32]
Words = NDArray[np.uint64]

NEWLINE, _POINT = b"\n."
SPARE_WORDS = 3  # `views` writes this many to its store, whether or not a text needs them.

_MAX_DIGITS = 16
_MAX_EXACT = 2**53  # Up to here a float holds every integer, so one division rounds as parsing would.
_POWERS_OF_TEN = 10.0 ** np.arange(_MAX_DIGITS + 1)
_U = np.uint64
_EACH_BYTE = 0x0101_0101_0101_0101


class Fields(NamedTuple):
    """Where the rows of a text are. Each thing lies between two offsets, and a missing value is empty."""

    before: Offsets  # By field, then by row, with room to spare.
    after: Offsets
    before_line: Offsets
    after_line: Offsets


@kernel
def most_rows(text: Text, least_bytes: int) -> int:
    """No fewer than there are. Since a row takes `least_bytes`, a flood of tiny lines adds little."""
    lines = SPAN_BYTES  # As many as the last, partial span could end. This kernel needs no margin.
    for span in range(0, len(text) - SPAN_BYTES, SPAN_BYTES):
        lines += count_bits(positions_of(text, span, NEWLINE))
    return min(lines, len(text) // least_bytes)


@inlined
def first_bytes(count: int) -> np.uint64:
    """A mask of none to all eight of a word's bytes."""
    half = _U(4 * min(max(count, 0), 8))  # A single shift by all 64 bits would be undefined.
    return ~(~_U(0) << half << half)


def short_word(text: bytes) -> int:
    """A text of under eight bytes as one number: its length, then its bytes."""
    return int.from_bytes(bytes([len(text)]) + text, "little")


@inlined
def short_word_at(text: Text, before: int, after: int) -> np.uint64:
    """The `short_word` of a field. That of a longer field is no text's."""
    length = min(after - before - 1, 8)
    return _U(_U(length) | (word_at(text, before + 1) & first_bytes(length)) << _U(8))


@inlined
def _longest(before: Offsets, after: Offsets) -> int:
    longest = 0
    for row in range(len(before)):
        longest = max(longest, after[row] - before[row] - 1)
    return longest


@kernel
def views(text: Text, before: Offsets, after: Offsets, out: Words, store: Words, stored: int) -> int:
    """Fills `out` with Arrow's string views: a length, four bytes of text, then eight more or an offset.

    Long texts go to `store`, after the words already `stored`. Returns how many there then are.
    """
    for row in range(len(before)):
        start, length = before[row] + 1, after[row] - before[row] - 1
        out[2 * row] = _U(length) | (word_at(text, start) & first_bytes(length)) << _U(32)
        out[2 * row + 1] = word_at(text, start + 4) & first_bytes(length - 4)
    for row in range(len(before) if _longest(before, after) > INLINE_BYTES else 0):
        start, length = before[row] + 1, after[row] - before[row] - 1
        is_long, words = length > INLINE_BYTES, (length + 7) >> 3
        # Copying first and asking later spares a branch that addresses would take at random.
        for word in range(SPARE_WORDS):
            store[_U(stored + word)] = word_at(text, start + 8 * word)
        for word in range(SPARE_WORDS, words):
            store[_U(stored + word)] = word_at(text, start + 8 * word)
        out[2 * row + 1] = _U(8 * stored) << _U(32) if is_long else out[2 * row + 1]
        stored += words * is_long
    return stored


@kernel
def integers(text: Text, before: Offsets, after: Offsets, out: NDArray[np.int64]) -> None:
    """The value of each field, or -1 unless it is all digits. Takes eight at a time, from the right."""
    out[:], words = 0, np.empty(len(before), _U)
    for done in range(0, min(_longest(before, after), _MAX_DIGITS), 8):
        for row in range(len(before)):  # Kept apart, so that the next loop can take many rows at once.
            words[row] = word_at(text, after[row] - done - 8)
        scale = 10**done
        for row in range(len(before)):
            length = after[row] - before[row] - 1
            digits = (words[row] ^ _U(ord("0") * _EACH_BYTE)) & ~first_bytes(8 + done - length)
            above_nine = (digits | (digits + _U(0x76 * _EACH_BYTE))) & _U(0x80 * _EACH_BYTE)
            pairs = (digits * _U(10 << 8 | 1)) >> _U(8) & _U(0x00FF_00FF_00FF_00FF)
            fours = (pairs * _U(100 << 16 | 1)) >> _U(16) & _U(0x0000_FFFF_0000_FFFF)
            eight = np.int64((fours * _U(10_000 << 32 | 1)) >> _U(32))
            is_plain = (above_nine == 0) & (length <= _MAX_DIGITS) & (out[row] >= 0)
            out[row] = out[row] + eight * scale if is_plain else -1


@kernel
def decimals(text: Text, before: Offsets, after: Offsets, out: NDArray[np.float64]) -> None:
    """As `integers`, for fields that may have a point."""
    points, wholes, parts = np.empty_like(after), np.empty(len(out), np.int64), np.empty(len(out), np.int64)
    for row in range(len(before)):
        start = before[row] + 1
        points[row] = min(start + lowest_bit(positions_of(text, start, _POINT)), after[row])
    integers(text, before, points, wholes)
    integers(text, points, after, parts)
    for row in range(len(before)):
        scale = _POWERS_OF_TEN[_U(min(max(after[row] - points[row] - 1, 0), _MAX_DIGITS))]
        scaled, has_whole = wholes[row] * scale + parts[row], points[row] > before[row] + 1
        is_plain = has_whole & (min(wholes[row], parts[row]) >= 0) & (scaled < _MAX_EXACT)
        out[row] = scaled / scale if is_plain else -1


@kernel
def mark_numbers(before: Offsets, after: Offsets, numbers: NDArray[np.int64], out: NDArray[np.bool_]) -> bool:
    """Says which fields were read as numbers. Returns whether the others are no number in any spelling.

    It looks only at signs, which floats have in the same place as integers.
    """
    longest_other = 0
    for row in range(len(before)):
        length = after[row] - before[row] - 1
        out[row] = is_number = (numbers[row] >= 0) & (length > 0)
        longest_other = max(longest_other, 0 if is_number else length)
    return longest_other <= 1
