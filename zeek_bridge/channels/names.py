"""Finds the registered domain of a name, by the Public Suffix List, and the network of an address."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray
from publicsuffixlist import PSLFILE

from zeek_bridge.channels.signs import BIT
from zeek_bridge.features.keys import Keys, mix
from zeek_bridge.instructions import inlined
from zeek_bridge.kernels import njit
from zeek_bridge.texts import end_to_end

_DOT, _COLON, _ZERO, _NINE, _F = b".:09f"
_SUFFIX, _WILDCARD, _EXCEPTION = 1, 2, 4  # What the list says of a name: "com", "*.ck", "!www.ck".
_HOSTED = 8  # A provider's suffix, such as "cloudfront.net". Its customers' names are often machine-made.
_PARENT = 16  # A longer rule ends with it.
_RULE = np.dtype([("key", np.uint64), ("says", np.uint64)])
_RULE_SLOTS = 1 << 15
_PRIME = np.uint64(0x100000001B3)
_IS_CONSONANT = np.isin(np.arange(256), list(b"bcdfghjklmnpqrstvwxz"))
# Any small site has these, so they say nothing of who runs the domain.
_USUAL_LABELS = tuple(int.from_bytes(label, "big") for label in (b"www.", b"mail.", b"smtp.", b"ftp."))

Text = NDArray[np.uint8]
Offsets = NDArray[np.int64]


class Domains(NamedTuple):
    """For each name. An address, a bare suffix and a single label have no domain, and so the key 0."""

    key: Keys
    suffix: Keys
    start: Offsets  # Of the domain, in the name's bytes.
    signs: NDArray[np.int64]  # Those that a name can show.


def domains_of(names: pl.Series) -> Domains:
    return Domains(*_domains(*end_to_end(names), _rules()))


def registered_domain(name: str) -> str | None:
    text = name.encode()
    found = Domains(*_domains(np.frombuffer(bytearray(text), np.uint8), np.array([len(text)]), _rules()))
    return text[found.start[0] :].decode() if found.key[0] else None


def networks_of(addresses: pl.Series) -> Keys:
    """Keys of each IPv4 /16 or IPv6 /32. Multicast and broadcast addresses are no one's, and have 0."""
    return _networks(*end_to_end(addresses))


@cache
def _rules() -> np.ndarray:
    public, _, hosted = Path(PSLFILE).read_text(encoding="utf-8").partition("===BEGIN PRIVATE DOMAINS===")
    kinds = {
        line if line.isascii() else _as_logged(line): {"*": _WILDCARD, "!": _EXCEPTION}.get(line[0], _SUFFIX)
        | more
        for section, more in ((public, 0), (hosted, _HOSTED))
        for line in section.splitlines()
        if line and line[0] != "/"
    }
    rules, says = list(kinds), np.array(list(kinds.values()), np.uint64)
    return _rule_table(*end_to_end(pl.Series(rules).str.strip_chars_start("*.!")), says)


def _as_logged(rule: str) -> str:
    labels = rule.split(".")
    return ".".join(each if each.isascii() else f"xn--{each.encode('punycode').decode()}" for each in labels)


@njit(inline="always")
def _extended(key: np.uint64, byte: np.uint8) -> np.uint64:
    """Names are hashed from the right, so that one pass gives the key of every suffix."""
    return (key ^ np.uint64(byte)) * _PRIME


@inlined
def _rule_slot(rules: np.ndarray, key: np.uint64) -> int:
    slot = np.int64(mix(key, 0) % np.uint64(_RULE_SLOTS))
    while rules[slot].says and rules[slot].key != key:
        slot = (slot + 1) % _RULE_SLOTS
    return int(slot)


@njit(cache=True, boundscheck=True)
def _rule_table(text: Text, ends: Offsets, says: Keys) -> np.ndarray:
    rules, start = np.zeros(_RULE_SLOTS, _RULE), 0
    for row, end in enumerate(ends):
        key = _PRIME
        for at in range(end - 1, start - 1, -1):
            if text[at] == _DOT:
                _say(rules, key, np.uint64(_PARENT))
            key = _extended(key, text[at])
        _say(rules, key, says[row])
        start = end
    return rules


@njit(inline="always")
def _say(rules: np.ndarray, key: np.uint64, says: np.uint64) -> None:
    rule = rules[_rule_slot(rules, key)]
    rule.key, rule.says = key, rule.says | says


@njit(cache=True, nogil=True, boundscheck=True)
def _domains(text: Text, ends: Offsets, rules: np.ndarray) -> tuple[Keys, Keys, Offsets, NDArray[np.int64]]:
    keys, suffixes = np.zeros(len(ends), np.uint64), np.zeros(len(ends), np.uint64)
    starts, signs = np.zeros(len(ends), np.int64), np.zeros(len(ends), np.int64)
    for row, end in enumerate(ends):
        first = ends[row - 1] if row else 0
        if end == first or _ZERO <= text[end - 1] <= _NINE:  # No top-level domain ends in a digit.
            continue
        key, suffix, wants_label, is_wild = _PRIME, np.uint64(0), False, True  # Any last label is a suffix.
        is_hosted = False
        for at in range(end - 1, first - 2, -1):
            if at < first or text[at] == _DOT:
                says = rules[_rule_slot(rules, key)].says
                if (says & _SUFFIX or is_wild) and not says & _EXCEPTION:
                    suffix, wants_label, keys[row] = key, True, 0
                elif wants_label or says & _EXCEPTION:
                    keys[row], starts[row], wants_label = mix(key, 0) | np.uint64(1), at + 1 - first, False
                is_wild, is_hosted = says & _WILDCARD != 0, is_hosted or says & _HOSTED != 0
                if not (wants_label or is_wild or says & _PARENT):
                    break
            if at >= first:
                key = _extended(key, text[at])
        if keys[row]:
            label = 0
            for at in range(min(starts[row], 7)):
                label = label << 8 | text[first + at]
            is_service = label != 0 and label not in _USUAL_LABELS
            is_random = not is_hosted and _looks_random(text, first + starts[row], end)
            suffixes[row], signs[row] = (
                mix(suffix, 0),
                BIT.service_name * is_service | BIT.random_name * is_random,
            )
    return keys, suffixes, starts, signs


@inlined
def _looks_random(domain: Text, start: int, end: int) -> bool:
    """Whether a domain's first label keeps changing between letters and digits, or is unpronounceable."""
    changes = consonants = 0
    for at in range(start, end):
        if domain[at] == _DOT:
            break
        changes += at > start and (_ZERO <= domain[at] <= _NINE) != (_ZERO <= domain[at - 1] <= _NINE)
        consonants = (consonants + 1) * _IS_CONSONANT[domain[at]]
        if changes >= 3 or consonants >= 6:
            return True
    return False


@njit(cache=True, nogil=True, boundscheck=True)
def _networks(text: Text, ends: Offsets) -> Keys:
    keys = np.zeros(len(ends), np.uint64)
    for row, end in enumerate(ends):
        first, key, separators = ends[row - 1] if row else 0, _PRIME, 0
        for at in range(first, end):
            if text[at] == _DOT or text[at] == _COLON:
                separators += 1
                if separators == 2:
                    break
            key = _extended(key, text[at])
        if end - first > 4:
            leading = (np.int64(text[first]) << 16) + (np.int64(text[first + 1]) << 8) + text[first + 2]
            is_octet = text[first + 3] == _DOT and text[first + 1] != _DOT
            is_group = (is_octet and leading >= 0x323234) or (  # "224" and above.
                text[first] == _F and text[first + 1] == _F and text[first + 4] == _COLON
            )
            keys[row] = 0 if is_group else mix(key, 0)
    return keys
