"""Finds the values of chosen keys in lines of JSON, and passes over the lines that are broken.

It builds nothing of the rest, which is what takes a general parser most of its time. It checks each line's
structure, but leaves the spelling of numbers and escapes to whoever reads a value.
"""

import string
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from zeek_bridge.instructions import SPAN_BYTES, inlined, kernel, lowest_bit, positions_of, word_at
from zeek_bridge.logs.parse.cells import NEWLINE, Fields, Offsets, Text, first_bytes, most_rows

Path = tuple[str, ...]  # The keys that lead to a value.

MIN_RECORD_BYTES = 24  # No log has shorter records, and a block of them would fill memory with nulls.
MAX_DEPTH = 1024
PADDING = b" \t\r\0,[]"  # May follow a record, as it does in an array of them.

_QUOTE, _BACKSLASH, _COLON, _COMMA, _SPACE, _TAB, _RETURN, _NULL = b'"\\:, \t\rn'
_OBJECT, _OBJECT_END, _ARRAY, _ARRAY_END = b"{}[]"
_IS_PADDING = np.isin(np.arange(256), list(PADDING))
_IS_IN_WORD = np.isin(np.arange(256), list(f"{string.ascii_letters}{string.digits}+-.".encode()))
_SLOT_BITS = 10
_ODD = np.uint64(0x9E3779B97F4A7C15)
_KEY = np.dtype([("head", np.uint64), ("tail", np.uint64), ("parent", np.int32), ("node", np.int32)])
_LEVEL = np.dtype([("node", np.int32), ("before", np.int32), ("closer", np.int32)])
_U = np.uint64


class Keys(NamedTuple):
    """A tree of the keys that are wanted. Its nodes are the fields, the objects above them, then the root."""

    slots: np.ndarray  # A hash table of _KEY. In an empty slot, `node` is `other`.
    root: int
    other: int  # The node of every value that is not wanted, which is the last.

    @classmethod
    def of(cls, fields: Sequence[Iterable[Path]]) -> "Keys":
        """Field `f` is the value at any of the paths `fields[f]`."""
        nodes = {path: field for field, paths in enumerate(fields) for path in paths}
        objects = dict.fromkeys(path[:depth] for path in nodes for depth in range(1, len(path)))
        nodes |= {path: node for node, path in enumerate([*objects, ()], len(fields))}
        keys = cls(np.zeros(1 << _SLOT_BITS, _KEY), nodes[()], nodes[()] + 1)
        keys.slots["node"] = keys.other
        for path, node in nodes.items():
            if path:
                name = path[-1].encode()
                head, tail = map(_U, _digest(np.frombuffer(name + bytes(16), np.uint8), 0, len(name)))
                parent = nodes[path[:-1]]
                keys.slots[_slot(keys.slots, keys.other, parent, head, tail)] = head, tail, parent, node
        return keys


@inlined
def _digest(text: Text, start: int, length: int) -> tuple[np.uint64, np.uint64]:
    """Two words that stand for a key: its own bytes, or past the sixteenth a hash of them."""
    tail = word_at(text, start + 8) & first_bytes(length - 8)
    for done in range(16, length, 8):
        tail = tail * _ODD + (word_at(text, start + done) & first_bytes(length - done))
    return word_at(text, start) & first_bytes(length), tail


@inlined
def _slot(slots: np.ndarray, other: int, parent: int, head: np.uint64, tail: np.uint64) -> np.uint64:
    """Where a key is, or else where it would go."""
    slot = (head + _U(3) * tail + _U(parent)) * _ODD >> _U(64 - _SLOT_BITS)
    while True:
        key = slots[slot]
        if key.node == other or (key.head == head) & (key.tail == tail) & (key.parent == parent):
            return slot
        slot = (slot + _U(1)) % _U(1 << _SLOT_BITS)


@kernel
def split(text: Text, keys: Keys) -> Fields:
    """The lines that hold one object, after any prefix such as syslog's. Texts lose their quotes."""
    room = most_rows(text, MIN_RECORD_BYTES) + 1
    after = np.full((keys.other + 1, room), SPAN_BYTES, np.int32)  # Every value is empty until it is found.
    before = np.full(after.shape, SPAN_BYTES - 1, np.int32)
    lines, levels = np.empty((2, room), np.int32), np.empty(MAX_DEPTH, _LEVEL)
    row, start = 0, SPAN_BYTES
    while start < len(text) - SPAN_BYTES:
        opening = start
        while text[_U(opening)] != _OBJECT and text[_U(opening)] != NEWLINE:
            opening += 1
        is_object = text[_U(opening)] == _OBJECT
        closing = _read_object(text, opening, keys, levels, before, after, row) if is_object else -1
        end = max(opening, closing)
        while _IS_PADDING[text[_U(end)]]:
            end += 1
        if text[_U(end)] == NEWLINE and closing - opening >= MIN_RECORD_BYTES:
            lines[0, row], lines[1, row] = start - 1, end
            row += 1
        else:
            for node in range(len(before)):
                before[node, row], after[node, row] = SPAN_BYTES - 1, SPAN_BYTES
            while text[_U(end)] != NEWLINE:
                end += 1
        start = end + 1
    return Fields(before, after, lines[0, :row], lines[1, :row])


@inlined
def _read_object(
    text: Text, at: int, keys: Keys, levels: np.ndarray, before: Offsets, after: Offsets, row: int
) -> int:
    """Notes where each value is, and returns where the object ends; or -1. It never passes a newline."""
    depth, node = -1, keys.root
    while True:
        first, needs_comma = text[_U(at)], True
        if first in (_OBJECT, _ARRAY):
            depth += 1
            if depth == MAX_DEPTH:
                return -1
            level = levels[_U(depth)]
            level.node, level.before = node, at - 1
            level.closer = _OBJECT_END if first == _OBJECT else _ARRAY_END
            at = _skip_spaces(text, at + 1)
            needs_comma = text[_U(at)] == level.closer
        elif first == _QUOTE:
            end = _end_of_text(text, at + 1)
            if text[_U(end)] != _QUOTE:
                return -1
            before[_U(node), _U(row)], after[_U(node), _U(row)] = at, end
            at = _skip_spaces(text, end + 1)
        else:
            end = _end_of_word(text, at)
            if end == at:
                return -1
            if first != _NULL:
                before[_U(node), _U(row)], after[_U(node), _U(row)] = at - 1, end
            at = _skip_spaces(text, end)

        if needs_comma:
            while text[_U(at)] == levels[_U(depth)].closer:
                level = levels[_U(depth)]
                before[level.node, row], after[level.node, row] = level.before, at + 1
                if depth == 0:
                    return int(at + 1)
                depth, at = depth - 1, _skip_spaces(text, at + 1)
            if text[_U(at)] != _COMMA:
                return -1
            at = _skip_spaces(text, at + 1)

        level, node = levels[_U(depth)], keys.other
        if level.closer == _OBJECT_END:
            if text[_U(at)] != _QUOTE:
                return -1
            end = _end_of_text(text, at + 1)
            if text[_U(end)] != _QUOTE:
                return -1
            head, tail = _digest(text, at + 1, end - at - 1)
            node = keys.slots[_slot(keys.slots, keys.other, level.node, head, tail)].node
            at = _skip_spaces(text, end + 1)
            if text[_U(at)] != _COLON:
                return -1
            at = _skip_spaces(text, at + 1)


@inlined
def _skip_spaces(text: Text, at: int) -> int:
    while text[_U(at)] in (_SPACE, _TAB, _RETURN):
        at += 1
    return at


@inlined
def _end_of_text(text: Text, at: int) -> int:
    """The closing quote, or the newline if there is none."""
    while True:
        stops = positions_of(text, at, _QUOTE) | positions_of(text, at, _BACKSLASH)
        stops |= positions_of(text, at, NEWLINE)
        at += int(lowest_bit(stops))
        if stops and text[_U(at)] != _BACKSLASH:
            return at
        if stops:
            at += 1 + (text[_U(at + 1)] != NEWLINE)


@inlined
def _end_of_word(text: Text, at: int) -> int:
    """Of a number, `true`, `false` or `null`."""
    while _IS_IN_WORD[text[_U(at)]]:
        at += 1
    return at
