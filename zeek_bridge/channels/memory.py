"""What a site has seen, in tables of fixed size.

Each table is a two-way cache: a new key takes the place of the less valuable of two entries. Sets of hosts
and of destinations are 64 bits, one for each by its key, which tells one from several, and
several from many.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from zeek_bridge.channels.signs import SIGNS
from zeek_bridge.channels.traits import KINDS
from zeek_bridge.instructions import count_bits, prefetch
from zeek_bridge.kernels import njit
from zeek_bridge.state import State

SLOTS = 1 << 18
QUEUE_SLOTS = 1 << 15
SCORE_BINS, BINS_PER_UNIT = 64, 4
SAMPLED_CHANNELS = 1024
SHOWN_OF_SPRAY = 3  # Channels that stand for all the others.
MAX_SIGNATURES = 8  # Of one channel.
HOUR_S, DAY_S = 3600.0, 86400.0

# For kernels that allocate nothing. Counting references to a Memory's arrays would take most of their time.
kernel = njit(cache=True, nogil=True, forceinline=True, error_model="numpy", _nrt=False)
inlined = njit(forceinline=True, error_model="numpy", _nrt=False)

_KEY, _TIME, _COUNT, _SET, _ROW = np.uint64, np.float64, np.float32, np.uint64, np.int64


def _entry(*fields: tuple[str, type] | tuple[str, type, int]) -> np.dtype[np.void]:
    return np.dtype([("key", _KEY), ("seen", _TIME), ("worth", _COUNT), *fields], align=True)


# By connection: the destination that its handshake, request or look-up named.
CONNECTION = _entry(("is_lookup", np.bool_), ("is_proxied", np.bool_), ("destination", _KEY))
# By address: the destination that it last stood for, and the look-up that said so.
ADDRESS = _entry(("signs", np.int64), ("destination", _KEY), ("suffix", _KEY), ("lookup", _ROW))
DESTINATION = _entry(
    ("score", _COUNT),  # The highest of its channels'.
    ("since", _TIME),
    ("hosts", _SET),
    ("vouchers", _SET),  # The hosts whose channels to it were judged and not convicted.
    ("latest", _KEY),  # Channel.
    ("signature", np.int64),  # Of the latest alert on it,
    ("alerted_host", _KEY),  # and whose that was,
    ("alerted_at", _TIME),  # and when.
    ("is_popular", np.bool_),
    ("is_hostile", np.bool_),  # An alert on it was credible.
    ("is_wanted", np.bool_),  # A search is told of every channel to it.
)
# By trait, or network: the destinations that show it and are not known to be hostile.
TRAIT = _entry(("destinations", _SET))
# By host and port, or by host for failed look-ups: how many new destinations it has just tried.
BURST = _entry(("count", _COUNT), ("peak", _COUNT), ("at", _TIME))
# By signature: the destinations on which its alerts made sense, and those on which they strayed.
SIGNATURE = _entry(("since", _TIME), ("sound", _SET), ("stray", _SET))
HOST = _entry(
    ("since", _TIME),
    ("looked_up_at", _TIME),
    ("score", _TIME),  # The highest of its channels',
    ("scored_at", _TIME),  # since this time.
    ("alerted_at", _TIME),
    ("signature", np.int64),
    # Its two oddest recent channels.
    *((name, kind, 2) for name, kind in (("odd", _KEY), ("odd_destination", _KEY), ("odd_at", _TIME))),
    ("excess", _COUNT, 2),
)
CHANNEL = _entry(
    ("port", np.uint16),
    ("verdict", np.uint8),
    ("is_queued", np.bool_),
    *((name, _KEY) for name in ("host", "destination", "address", "network")),
    *((name, _TIME) for name in ("opened_at", "first_seen", "last_seen", "last_start", "judged_at")),
    ("signs", np.int64),
    ("traits", _KEY, len(KINDS)),  # 0 where unknown.
    *((name, _ROW) for name in ("flow", "lookup", "request", "handshake")),  # Rows that show it, or 0.
    ("signature", np.int64),  # That it teaches for, or 0.
    ("signatures", np.int64, MAX_SIGNATURES),  # All that have hit it, or 0.
    ("names", _SET),  # That it looked up.
    *((name, np.int64) for name in ("sent", "received", "flows", "records", "alerts", "flows_before_alert")),
    *((name, _COUNT) for name in ("gaps", "log_gap", "log_gap_variance", "flagged", "together")),
    ("is_referred", np.bool_),
    ("is_taught", np.bool_),  # Its lesson has gone out.
    ("is_alerted", np.bool_),  # Or else it teaches for having been near an alert.
    ("is_believed", np.bool_),  # That alert is.
    ("burst_rank", np.uint16),
    ("host_port", np.uint16),  # Of its latest flow.
)
QUEUED = np.dtype([("channel", _KEY), ("at", _TIME)])
SITE = np.dtype(
    [
        *((name, _TIME) for name in ("since", "now", "hour", "threshold", "lead_threshold")),
        *((name, np.int64) for name in ("hosts", "queued", "dequeued", "sampled")),
        ("has_details", np.bool_),
        ("has_proxy", np.bool_),
        # These fade, so that they describe the last few weeks.
        ("days", _TIME),
        ("channels", _TIME),
        ("kind_counts", _TIME, len(KINDS)),  # Of channels that have a trait of each kind.
        ("sign_counts", _TIME, len(SIGNS)),
        ("score_counts", _TIME, SCORE_BINS),  # Of destinations.
        ("lead_counts", _TIME, SCORE_BINS),  # Of channels.
        ("sample", np.int64, SAMPLED_CHANNELS),  # The signs of the latest channels.
    ],
    align=True,
)


class Memory(NamedTuple):
    """The last entry of each table stays blank. Memory is taken only as entries are used."""

    connections: np.ndarray
    addresses: np.ndarray
    destinations: np.ndarray
    traits: np.ndarray
    bursts: np.ndarray
    signatures: np.ndarray
    hosts: np.ndarray
    channels: np.ndarray
    queue: np.ndarray  # A ring of the channels that wait to be judged.
    site: np.ndarray  # One entry.

    @classmethod
    def empty(cls, slots: int = SLOTS) -> "Memory":
        shifts = {
            CONNECTION: 1,
            ADDRESS: 1,
            DESTINATION: 1,
            TRAIT: 0,
            BURST: 4,
            SIGNATURE: 5,
            HOST: 3,
            CHANNEL: 2,
        }
        tables = [np.zeros((slots >> shift) + 1, entry) for entry, shift in shifts.items()]
        return cls._make([*tables, np.zeros(QUEUE_SLOTS, QUEUED), np.zeros(1, SITE)])

    def saved(self) -> State:
        """The entries in use. Their keys say where they belong, in tables of any size."""
        tables = {name: getattr(self, name) for name in self._fields[:-2]}
        used = {name: take(table, np.flatnonzero(table["key"])) for name, table in tables.items()}
        waiting = np.arange(self.site["dequeued"][0], self.site["queued"][0]) % QUEUE_SLOTS
        return {"tables": used | {"queue": self.queue[waiting], "site": self.site}}

    def restore(self, state: State, /) -> None:
        """Tables that another release laid out otherwise stay empty, and traffic refills them."""
        stored = state.get("tables", {})
        if any(
            name not in stored or stored[name].dtype != table.dtype for name, table in self._asdict().items()
        ):
            return
        for name in self._fields[:-2]:
            table = getattr(self, name)
            _refill(table, stored[name].view(table.dtype))  # A file forgets that records are aligned.
        self.site[:], self.queue[: len(stored["queue"])] = stored["site"], stored["queue"]
        self.site["dequeued"], self.site["queued"] = 0, len(stored["queue"])


def take(table: np.ndarray, rows: NDArray[np.int64], out: np.ndarray | None = None) -> np.ndarray:
    """As `table[rows]`, which is many times slower on records than on their bytes."""
    whole = f"V{table.itemsize}"
    return table.view(whole).take(rows, out=None if out is None else out.view(whole)).view(table.dtype)


@kernel
def _refill(table: np.ndarray, entries: np.ndarray) -> None:
    for i in range(len(entries)):
        table[_slot_for(table, entries[i].key, entries[i].seen)] = entries[i]


@inlined
def find(table: np.ndarray, key: np.uint64) -> np.record:
    """The key's entry, or else the blank one, whose `key` is 0 and which must not be changed."""
    slot = np.int64(key & np.uint64(len(table) - 3))
    place = slot if table[slot].key == key else slot + 1 if table[slot + 1].key == key else len(table) - 1
    return table[place]  # type: ignore[no-any-return]


@kernel
def _slot_for(table: np.ndarray, key: np.uint64, now: float) -> int:
    slot = np.int64(key & np.uint64(len(table) - 3))
    first, second = table[slot], table[slot + 1]
    if first.key != key:
        weaker = second.worth * (abs(now - first.seen) + 600) < first.worth * (abs(now - second.seen) + 600)
        slot += second.key == key or weaker
    if table[slot].key != key:
        table[slot] = table[len(table) - 1]
        table[slot].key, table[slot].worth = key, 1
    return int(slot)


@inlined
def claim(table: np.ndarray, key: np.uint64, now: float) -> np.record:
    """The key's entry, which is blank if it is new."""
    entry = table[_slot_for(table, key, now)]
    entry.seen = now
    return entry  # type: ignore[no-any-return]


@inlined
def member(key: np.uint64) -> np.uint64:
    """The set that holds only this key."""
    return np.uint64(1) << (key >> np.uint64(58))


@inlined
def others(members: np.uint64, key: np.uint64) -> int:
    """How many of the set are not this key, at least."""
    return count_bits(members & ~member(key))  # type: ignore[no-any-return]


@kernel
def count_trait(memory: Memory, key: np.uint64, destination: np.uint64, now: float) -> None:
    if key:
        trait = claim(memory.traits, key, now)
        trait.destinations |= member(destination)
        trait.worth = count_bits(trait.destinations) ** 2


@kernel
def enqueue(memory: Memory, key: np.uint64, now: float) -> None:
    channel, site = find(memory.channels, key), memory.site[0]
    if channel.key and not channel.is_queued:
        waiting = memory.queue[site.queued % len(memory.queue)]
        waiting.channel, waiting.at, channel.is_queued, channel.worth = key, now, True, 100
        site.queued += 1


@inlined
def arrival(table: np.ndarray, key: np.uint64, now: float) -> np.record:
    """An entry that knows since when it has been here."""
    entry = claim(table, key, now)
    entry.since = entry.since or now
    return entry


@inlined
def is_named(address: np.record, now: float) -> bool:
    """An address stands for its destination until it has gone unused for a day."""
    return bool(address.key != 0 and abs(now - address.seen) < DAY_S)


@inlined
def send_for(table: np.ndarray, key: np.uint64) -> None:
    """Starts to load the key's two entries. The tables outgrow the processor's cache."""
    prefetch(table, np.int64(key & np.uint64(len(table) - 3)), 2)
