"""Fixed tables that count attack verdicts by host and by channel, and pick the few flows worth a closer look.

A flood may bring a million verdicts a second, to as many destinations. The kernel lists a bounded number of
each host's channels, and takes a note when one is listed or has grown. Incidents are made from the notes.
Each note rests only on the flows before it, so none depends on where batches were cut.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from zeek_bridge.features.keys import Keys, mix
from zeek_bridge.incidents.records import DAY_S, INTENSE_FLOWS, PERSISTENT_SPELLS, SPELL_S
from zeek_bridge.instructions import prefetch
from zeek_bridge.kernels import njit

SLOTS, WAYS = 1 << 16, 4
MAX_SIGNATURES = 4
_LOOK_AHEAD = 8  # Flows.
# Most false verdicts are lone and half-hearted, and attacks seldom stop at two flows. So a channel is listed
# at this many flows, of its own or to unlisted channels, or at one flow with this much suspicion.
ENOUGH_FLOWS, SURE = 3, 0.9
# A local host may list this many channels at once, and one more each hour. Those that it uses again may
# overdraw by as many, and those that it comes back to by twice as many, so a scan cannot crowd out a beacon.
BURST, OUTSIDE_BURST = 16, 3
NOTE_EVERY_S, OUTSIDE_NOTE_EVERY_S = 3600, 6 * 3600
# An outside host gets further than the others with a reply of this size, if it is this many times theirs.
FURTHER_BYTES, FURTHER_TIMES = 1000, 4
LARGE_FLOWS = 10
# Each kind of host has its own room in a day, which a flood of another kind cannot fill.
SMALL, LARGE, FURTHER, LOCAL = range(4)
# Past this share of their room, local hosts are an outbreak, in which nobody reads a host's every target.
# Each then lists as few channels at once as a stranger does, and is noted as seldom.
DETAILED_SHARE = 0.05

# A host or a channel.
ENTRY = np.dtype(
    [
        ("key", np.uint64),
        ("first_seen", np.float64),
        ("last_seen", np.float64),
        ("log_time", np.float64),  # The clock at its latest flow.
        ("noted_at", np.float64),
        ("flows", np.int64),
        ("unnoted", np.int64, 3),  # Totals since its last note. A host's are those of its unlisted channels.
        ("signatures", np.int64, MAX_SIGNATURES),  # Of Suricata's alerts on the same flows; 0 where unused.
        ("responders", np.uint64),  # A host has one of 64 bits for each,
        ("ports", np.uint64),  # and for each port.
        ("credit", np.float32),  # How many more channels a host may list.
        ("spells", np.int32),
        ("local", np.bool_),
        ("served", np.bool_),
        ("opened", np.bool_),  # A host has had enough flows,
        ("listed", np.bool_),  # and there was room for it.
        ("changed", np.bool_),  # Since it was last published.
        ("terse", np.bool_),  # A local host that came after the day's DETAILED_SHARE.
    ],
    align=True,
)
NOTE = np.dtype(
    [
        ("row", np.int64),  # Of the flow, or NO_FLOW.
        ("channel", np.uint64),  # 0 for the last flows of a host.
        ("host", np.uint64),
        ("now", np.float64),
        ("first_seen", np.float64),
        ("last_seen", np.float64),
        ("flows", np.int64),  # These three are the channel's since its last note.
        ("sent_bytes", np.int64),
        ("received_bytes", np.int64),
        ("other_flows", np.int64),  # The host's to unlisted channels, less those that this listing takes.
        ("spells", np.int32),
        ("responders", np.uint64),  # These two are the host's.
        ("ports", np.uint64),
        ("local", np.bool_),
        ("served", np.bool_),
        ("got_further", np.bool_),
        ("detailed", np.bool_),  # Or else the listed channels are too few to show a scan.
    ],
    align=True,
)
NO_FLOW = -1  # The note has the last totals of an entry that has left its table.
NOTES_PER_FLOW = 3
TALLY = np.dtype([("day", np.int64), ("opened", np.int64), ("kept", np.int64, 4)])


class Tables(NamedTuple):
    hosts: np.ndarray
    channels: np.ndarray
    largest_replies: NDArray[np.float32]  # To outside attackers, by port.

    @classmethod
    def empty(cls) -> "Tables":
        return cls(np.zeros(SLOTS, ENTRY), np.zeros(SLOTS, ENTRY), np.zeros(1 << 16, np.float32))


class Attacks(NamedTuple):
    """Flows with an attack verdict."""

    host: Keys
    channel: Keys
    responder: Keys
    port: NDArray[np.uint16]
    end: NDArray[np.float64]
    now: NDArray[np.float64]  # The clock at the flow's arrival.
    local: NDArray[np.bool_]
    sent_bytes: NDArray[np.int64]
    received_bytes: NDArray[np.int64]
    suspicion: NDArray[np.float32]


@njit(inline="always")
def _first_slot(key: np.uint64) -> np.int64:
    return np.int64(key & np.uint64(SLOTS - WAYS))


@njit(inline="always")
def _find(table: np.ndarray, key: np.uint64) -> int:
    """The key's slot, or -1."""
    first = _first_slot(key)
    for slot in range(first, first + WAYS):
        if table[slot].key == key and table[slot].flows:
            return int(slot)
    return -1


@njit(inline="always")
def _place(table: np.ndarray, key: np.uint64, now: float) -> int:
    """The key's slot, a closed entry's, or else the least serious one's, so a flood churns one way."""
    weakest, least = _find(table, key), np.inf
    if weakest >= 0:
        return weakest
    first = _first_slot(key)
    for slot in range(first, first + WAYS):
        entry = table[slot]
        quiet_days = abs(now - entry.log_time) / DAY_S
        if entry.flows == 0 or quiet_days > 1:
            return slot
        worth = 8.0 * entry.listed + 4.0 * entry.local + (entry.flows > 1) - quiet_days
        if worth < least:
            weakest, least = slot, worth
    return weakest


@njit(inline="always")
def _follows(entry: np.record, key: np.uint64, end: float) -> bool:
    return bool(entry.key == key and entry.flows > 0 and abs(end - entry.last_seen) <= DAY_S)


@njit(inline="always")
def _open(entry: np.record, key: np.uint64, end: float, credit: int) -> None:
    entry.key, entry.flows, entry.spells, entry.credit = key, 0, 1, credit
    entry.first_seen = entry.last_seen = entry.noted_at = end
    entry.local = entry.served = entry.opened = entry.listed = entry.changed = entry.terse = False
    entry.unnoted[:], entry.signatures[:], entry.responders, entry.ports = 0, 0, 0, 0


@njit(inline="always")
def _is_new_spell(entry: np.record, end: float) -> bool:
    return bool(np.int64(end * (1 / SPELL_S)) > np.int64(entry.last_seen * (1 / SPELL_S)))


@njit(inline="always")
def _count(entry: np.record, end: float, now: float, local: bool, detailed: bool) -> bool:
    """Returns whether a note is due: its level may have risen, or the last one is long ago."""
    new_spell = _is_new_spell(entry, end)
    entry.spells += new_spell
    entry.flows += 1
    entry.first_seen, entry.last_seen = min(entry.first_seen, end), max(entry.last_seen, end)
    entry.log_time, entry.local, entry.changed = now, entry.local or local, True
    return bool(
        (local and entry.flows == INTENSE_FLOWS)
        or (new_spell and (entry.spells == PERSISTENT_SPELLS or (local and entry.spells < PERSISTENT_SPELLS)))
        or (detailed and entry.flows & (entry.flows - 1) == 0)
        or end >= entry.noted_at + (NOTE_EVERY_S if detailed else OUTSIDE_NOTE_EVERY_S)
    )


@njit(inline="always")
def _note(note: np.record, row: int, entry: np.record, now: float) -> None:
    """Of a channel's unnoted totals."""
    note.row, note.channel, note.host, note.now = row, entry.key, 0, now
    note.first_seen, note.last_seen, note.spells = entry.first_seen, entry.last_seen, entry.spells
    note.flows, note.sent_bytes, note.received_bytes = entry.unnoted[0], entry.unnoted[1], entry.unnoted[2]
    note.responders, note.ports = entry.responders, entry.ports
    note.other_flows, note.local, note.served, note.got_further = 0, entry.local, entry.served, False
    note.detailed = entry.local and not entry.terse


@njit(inline="always")
def _note_host(note: np.record, host: np.record, now: float) -> None:
    _note(note, NO_FLOW, host, now)
    note.host, note.channel, note.other_flows, note.flows = host.key, 0, note.flows, 0


@njit(inline="always")
def _admit(host: np.record, tally: np.record, got_further: bool, room: NDArray[np.int64]) -> bool:
    if not host.listed:
        kind = (
            LOCAL if host.local else FURTHER if got_further else LARGE if host.flows >= LARGE_FLOWS else SMALL
        )
        tally.opened += not host.opened
        host.opened, host.listed = True, tally.kept[kind] < room[kind]
        tally.kept[kind] += host.listed
        if host.listed and host.local and tally.kept[kind] > DETAILED_SHARE * room[kind]:
            host.terse, host.credit = True, OUTSIDE_BURST
    return bool(host.listed)


@njit(inline="always")
def _bit(key: np.uint64) -> np.uint64:
    return np.uint64(1) << (key & np.uint64(63))


@njit(inline="always")
def _has_paused(host: np.record, end: float) -> bool:
    return bool(
        host.local and host.listed and host.unnoted[0] >= ENOUGH_FLOWS and end > host.last_seen + SPELL_S
    )


@njit(inline="always")
def _has_credit(host: np.record, channel: np.record) -> bool:
    overdraft = BURST * min(channel.spells, 2) if host.local and channel.flows >= ENOUGH_FLOWS else 0
    return bool(host.credit + overdraft >= 1)


@njit(cache=True, nogil=True, error_model="numpy", _nrt=False)  # It allocates nothing.
def enter(
    tables: Tables, tallies: np.ndarray, attacks: Attacks, room: NDArray[np.int64], notes: np.ndarray
) -> int:
    """Enters one day's flows. Fills `notes`, and returns how many there are."""
    hosts, channels, largest_replies = tables
    count = 0
    for i in range(len(attacks.host)):
        ahead = min(i + _LOOK_AHEAD, len(attacks.host) - 1)
        prefetch(channels, _first_slot(attacks.channel[ahead]), WAYS)
        end, now, local, reply = attacks.end[i], attacks.now[i], attacks.local[i], attacks.received_bytes[i]
        host = hosts[_place(hosts, attacks.host[i], now)]
        # A flow that the clock disbelieves counts towards an open entry, but neither ends nor extends it.
        if abs(end - now) > DAY_S and _follows(host, attacks.host[i], now):
            end = host.last_seen
        if not _follows(host, attacks.host[i], end):
            if host.listed and host.unnoted[0]:
                _note_host(notes[count], host, now)
                count += 1
            _open(host, attacks.host[i], end, BURST if local else OUTSIDE_BURST)
        elif _has_paused(host, end):
            _note_host(notes[count], host, now)  # A scan's last flows are no part of what comes next.
            host.unnoted[0], host.responders, host.ports, count = 0, 0, 0, count + 1
        channel = channels[_place(channels, attacks.channel[i], now)]
        if not _follows(channel, attacks.channel[i], end):
            if channel.listed and channel.unnoted[0]:
                _note(notes[count], NO_FLOW, channel, now)
                count += 1
            _open(channel, attacks.channel[i], end, 0)

        if host.local and end > host.last_seen:
            most = OUTSIDE_BURST if host.terse else BURST
            host.credit = min(host.credit + (end - host.last_seen) * (1 / 3600), most)
        detailed, channel.terse = local and not host.terse, host.terse
        host_grew = _count(host, end, now, local, detailed)
        channel_grew = _count(channel, end, now, local, detailed)
        host.served |= reply > 0
        host.responders |= _bit(attacks.responder[i])
        host.ports |= _bit(mix(np.uint64(1), attacks.port[i]))
        host.unnoted[0] += not channel.listed
        channel.unnoted[0] += 1
        channel.unnoted[1] += attacks.sent_bytes[i]
        channel.unnoted[2] += reply
        got_further = False
        if not local and reply > largest_replies[attacks.port[i]]:
            got_further = reply >= max(FURTHER_BYTES, FURTHER_TIMES * largest_replies[attacks.port[i]])
            largest_replies[attacks.port[i]] = reply

        other_flows, is_host_due = 0, host.flows == INTENSE_FLOWS if local else host_grew
        if not channel.listed:
            # A stranger's one failed connection looks just like a scan's first, however sure the model is.
            sure = got_further or (attacks.suspicion[i] >= SURE and (local or reply > 0))
            goes_on = host_grew and host.listed and not local  # All that a stranger does is one incident.
            if not (sure or goes_on or max(channel.flows, host.unnoted[0]) >= ENOUGH_FLOWS):
                continue
            if not _admit(host, tallies[0], got_further, room):
                continue
            if _has_credit(host, channel):
                host.credit -= 1
            elif not (host_grew or got_further):
                continue
            other_flows = host.unnoted[0] - channel.flows
            channel.listed, host.unnoted[0] = True, 0
        elif not (got_further or (local and channel_grew) or is_host_due):
            continue

        note = notes[count]
        _note(note, i, channel, now)
        channel.unnoted[:], channel.noted_at = 0, channel.last_seen
        note.host, note.other_flows, host.noted_at = host.key, other_flows, host.last_seen
        note.responders, note.ports = host.responders, host.ports
        note.served, note.got_further = host.served, got_further
        if not local:
            note.spells = host.spells
        count += 1
    return count


@njit(cache=True, nogil=True)
def preview(tables: Tables, keys: Keys, notes: np.ndarray) -> int:
    """Fills `notes` with what these hosts and channels have had since their last. Changes nothing."""
    count = 0
    for key in keys:
        slot = _find(tables.hosts, key)
        if slot >= 0 and tables.hosts[slot].listed and tables.hosts[slot].unnoted[0]:
            _note_host(notes[count], tables.hosts[slot], 0.0)
            count += 1
        slot = _find(tables.channels, key)
        if slot >= 0 and tables.channels[slot].listed and tables.channels[slot].unnoted[0]:
            _note(notes[count], NO_FLOW, tables.channels[slot], 0.0)
            count += 1
    return count


@njit(cache=True, nogil=True)
def slots_of(table: np.ndarray, keys: Keys) -> NDArray[np.int64]:
    """Each key's slot, or -1."""
    slots = np.empty(len(keys), np.int64)
    for i, key in enumerate(keys):
        slots[i] = _find(table, key)
    return slots


@njit(cache=True, nogil=True)
def mark_alerted(
    tables: Tables, hosts: Keys, channels: Keys, ends: NDArray[np.float64], signatures: NDArray[np.int64]
) -> None:
    """Marks each alert on its channel and, if that is not listed, on its host."""
    for i in range(len(hosts)):
        for table, key in ((tables.channels, channels[i]), (tables.hosts, hosts[i])):
            slot = _find(table, key)
            if slot < 0 or not table[slot].first_seen <= ends[i] <= table[slot].last_seen:
                continue
            known = table[slot].signatures
            for place in range(MAX_SIGNATURES):
                if known[place] == 0:
                    known[place], table[slot].changed = signatures[i], True
                if known[place] == signatures[i]:
                    break
            if table[slot].listed:
                break
