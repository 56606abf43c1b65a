"""Finds the fields of tab-separated lines."""

from typing import NamedTuple

import numpy as np

from zeek_bridge.instructions import SPAN_BYTES, kernel, lowest_bit, positions_of
from zeek_bridge.logs.parse.cells import NEWLINE, Fields, Text, most_rows

_TAB, _RETURN = b"\t\r"
_U = np.uint64


class Shape(NamedTuple):
    """What makes a line a row."""

    width: int  # In fields.
    may_end_empty: bool  # Or else an empty last field is that of a row cut short.


@kernel
def split(text: Text, shape: Shape) -> Fields:
    width, may_end_empty = shape
    # The separator before each field, the one after the last, and the end of the line.
    bounds = np.empty((width + 2, most_rows(text, width) + 1), np.int32)
    row, fields, newline = _U(0), _U(0), SPAN_BYTES - 1
    for span in range(SPAN_BYTES, len(text) - SPAN_BYTES, SPAN_BYTES):
        separators = positions_of(text, span, _TAB) | positions_of(text, span, NEWLINE)
        while separators:
            end = span + lowest_bit(separators)
            separators &= separators - _U(1)
            fields += _U(1)
            bounds[min(fields, _U(width + 1)), row] = end
            if text[_U(end)] == NEWLINE:
                last = end - (text[end - 1] == _RETURN)
                bounds[min(fields, _U(width + 1)), row] = last
                bounds[0, row], bounds[width + 1, row] = newline, end
                # Spreadsheets pad rows with tabs. Any other surplus is a second row, run into this one.
                surplus = np.int64(fields) - width
                has_width = surplus >= 0 and last - bounds[width, row] == surplus
                row += _U(has_width and (may_end_empty or bounds[width, row] > bounds[width - 1, row] + 1))
                fields, newline = _U(0), end
    return Fields(bounds, bounds[1:], bounds[0, : np.int64(row)], bounds[-1, : np.int64(row)])
