"""The features that a conn row gives by itself."""

from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.features.keys import Keys, mix, number_distinct, text_keys
from zeek_bridge.features.table import DOUBLING, INDEX, Codes, encode
from zeek_bridge.kernels import njit
from zeek_bridge.logs.schema import ICMP, ICMP6, TCP, UDP

NO, YES, UNSTATED = range(3)  # What a log says of whether an end is local.

# Yes-or-no features read from text: the column, and the pattern that means yes.
_TEXT_FLAGS = {
    "completed": ("conn_state", "^SF$"),
    "refused": ("conn_state", "^REJ$"),
    "left_open": ("conn_state", "^S[123]$"),
    "orig_syn": ("history", "S"),
    "resp_syn": ("history", "h"),
    "orig_fin": ("history", "F"),
    "resp_fin": ("history", "f"),
    "orig_reset": ("history", "R"),
    "resp_reset": ("history", "r"),
    "retransmitted": ("history", "[Tt]"),
    "dns": ("service", "(?:^|,)dns"),
    "http": ("service", "(?:^|,)http"),
    "tls": ("service", "(?:^|,)(?:ssl|dtls|quic)"),
    "remote_access": ("service", "(?:^|,)(?:ssh|rdp|rfb)"),
    "windows": ("service", "(?:^|,)(?:smb|dce_rpc|krb)"),
    "known_service": ("service", "(?:^|,)[^-]"),  # A minus sign marks an analyzer that failed.
}
_TEXT_COLUMNS = ("conn_state", "history", "service")  # In the order of their flags.
_PATTERNS = {
    column: [
        pl.col(of).str.contains(pattern).alias(name)
        for name, (of, pattern) in _TEXT_FLAGS.items()
        if of == column
    ]
    for column in _TEXT_COLUMNS
}
_FIRST_FLAG, _FLAG_COUNT = INDEX["completed"], len(_TEXT_FLAGS)
_SIZES = ("orig_bytes", "resp_bytes", "orig_pkts", "resp_pkts", "orig_ip_bytes", "resp_ip_bytes")
_MAX_SECONDS = 1e11  # Far beyond any real time or duration, and small enough for integer arithmetic.


class FlowArrays(NamedTuple):
    """A batch of flows as kernels take it."""

    start: NDArray[np.float64]
    end: NDArray[np.float64]
    orig: Keys
    resp: Keys
    orig_p: NDArray[np.uint16]
    resp_p: NDArray[np.uint16]
    proto: NDArray[np.uint8]
    local_orig: NDArray[np.uint8]
    local_resp: NDArray[np.uint8]
    orig_bytes: NDArray[np.int64]
    resp_bytes: NDArray[np.int64]
    orig_pkts: NDArray[np.int64]
    resp_pkts: NDArray[np.int64]
    orig_ip_bytes: NDArray[np.int64]
    resp_ip_bytes: NDArray[np.int64]
    texts: Keys  # Of the state, history and service together.


def flow_arrays(flows: pl.DataFrame) -> FlowArrays:
    arrays = {column.name: column.to_numpy() for column in flows.select_seq(_arrays())}
    return FlowArrays(orig=text_keys(flows["orig_h"]), resp=text_keys(flows["resp_h"]), **arrays)


@cache
def _arrays() -> list[pl.Expr]:
    start = pl.col("ts").clip(0, _MAX_SECONDS)
    state, history, service = (pl.col(name).hash() for name in _TEXT_COLUMNS)
    derived = {
        "start": start,
        "end": start + pl.col("duration").fill_null(0).clip(0, _MAX_SECONDS),
        **{name: pl.col(name).cast(pl.UInt8).fill_null(UNSTATED) for name in ("local_orig", "local_resp")},
        **{name: pl.col(name).fill_null(0) for name in _SIZES},
        "texts": state + history * 3 + service * 7,
    }
    names = [name for name in FlowArrays._fields if name not in ("orig", "resp")]
    return [derived.get(name, pl.col(name)).alias(name) for name in names]


class TextFlags:
    """Fills in the yes-or-no features, matching patterns once for each distinct combination of texts."""

    MAX_REMEMBERED = 20_000

    def __init__(self) -> None:
        self._keys = np.empty(0, np.uint64)
        self._flags = np.empty((0, _FLAG_COUNT), np.uint16)

    def fill(self, flows: pl.DataFrame, texts: Keys, codes: Codes) -> None:
        if len(self._keys) > self.MAX_REMEMBERED:
            self._keys, self._flags = self._keys[:0], self._flags[:0]
        known = len(self._keys)
        keys = np.concatenate([self._keys, texts])
        numbers, firsts = number_distinct(keys)
        if len(firsts) > known:
            flags = np.hstack(
                [_flags_of(flows[name].gather(firsts[known:] - known)) for name in _TEXT_COLUMNS]
            )
            self._keys, self._flags = keys[firsts], np.ascontiguousarray(np.vstack([self._flags, flags]))
        _copy_flags(self._flags, numbers[known:], codes)


def _flags_of(texts: pl.Series) -> Codes:
    """Many combinations may differ in only one of their texts, so the others are not matched again."""
    numbers, firsts = number_distinct(text_keys(texts))
    found = texts.gather(firsts).fill_null("").to_frame().select_seq(_PATTERNS[texts.name])
    flags: Codes = np.column_stack([flag.to_numpy() for flag in found]) * np.uint16(DOUBLING)
    return flags[numbers]


@njit(cache=True, nogil=True)
def _copy_flags(flags: Codes, numbers: NDArray[np.int32], codes: Codes) -> None:
    for i, number in enumerate(numbers):
        for flag in range(_FLAG_COUNT):
            codes[i, _FIRST_FLAG + flag] = flags[number, flag]


@njit(cache=True, nogil=True, error_model="numpy")
def fill_numbers(flows: FlowArrays, records: np.ndarray) -> Keys:
    """Fills in the numeric features, after the flags, and returns each flow's behaviour."""
    behaviours = np.empty(len(records), np.uint64)
    for i in range(len(records)):
        out = records[i]
        seconds = np.float32(flows.end[i] - flows.start[i])
        sent, received = np.float32(flows.orig_pkts[i]), np.float32(flows.resp_pkts[i])
        sent_bytes, received_bytes = np.float32(flows.orig_ip_bytes[i]), np.float32(flows.resp_ip_bytes[i])
        per_second = np.float32(1) / max(seconds, np.float32(1))  # Shorter flows have no meaningful rate.
        icmp = (flows.proto[i] == ICMP) | (flows.proto[i] == ICMP6)
        out.duration = encode(seconds * np.float32(1000))
        out.orig_bytes = encode(flows.orig_bytes[i])
        out.resp_bytes = encode(flows.resp_bytes[i])
        out.orig_packets = encode(sent)
        out.resp_packets = encode(received)
        out.orig_packet_size = encode(sent_bytes / max(sent, np.float32(1)))
        out.resp_packet_size = encode(received_bytes / max(received, np.float32(1)))
        out.byte_rate = encode((sent_bytes + received_bytes) * per_second)
        out.packet_rate = encode((sent + received) * per_second)
        out.port = encode(0 if icmp else flows.resp_p[i])
        out.icmp_type = encode(flows.orig_p[i] if icmp else 0)
        out.tcp = DOUBLING * (flows.proto[i] == TCP)
        out.udp = DOUBLING * (flows.proto[i] == UDP)
        out.local_orig = DOUBLING * (flows.local_orig[i] == YES)
        out.local_resp = DOUBLING * (flows.local_resp[i] == YES)
        out.answered = DOUBLING * ((received > 0) | (flows.resp_bytes[i] > 0))
        behaviours[i] = _behaviour(out, flows.proto[i], flows.resp_p[i])
    return behaviours


@njit(cache=True, nogil=True, error_model="numpy")
def set_direction(
    flows: FlowArrays,
    records: np.ndarray,
    behaviours: Keys,
    rows: NDArray[np.int64],
    local_orig: NDArray[np.bool_],
    local_resp: NDArray[np.bool_],
) -> None:
    """Replaces what the log said of these rows' ends."""
    for place, i in enumerate(rows):
        out = records[i]
        out.local_orig, out.local_resp = DOUBLING * local_orig[place], DOUBLING * local_resp[place]
        behaviours[i] = _behaviour(out, flows.proto[i], flows.resp_p[i])


@njit(inline="always")
def _behaviour(flow: np.record, proto: int, port: int) -> np.uint64:
    """A coarse class of flows that look alike: protocol, direction, service and orders of size.

    A high port counts only through the size of what was said there, or else every port of a scan and
    every peer of a peer-to-peer network would be a behaviour of its own.
    """
    service = port * ((port < 1024) & (flow.resp_bytes > 0))
    direction = (
        flow.local_orig // DOUBLING + 2 * (flow.local_resp // DOUBLING) + 4 * (flow.answered // DOUBLING)
    )
    sizes = (flow.orig_bytes + 2 * DOUBLING) // (3 * DOUBLING) * 64 + (flow.resp_bytes + 2 * DOUBLING) // (
        3 * DOUBLING
    )
    return mix(np.uint64(proto), ((service * 8 + direction) << 16) + sizes)
