"""Finds the channels that are most like some examples, in one pass over one sensor's logs.

What is rare on a site shows only in time. So the watch's judgement merely picks candidates, and they are
scored when the logs end. A victim in the first hour is then measured as one in the last is.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.channels import descriptions
from zeek_bridge.channels.calibration import MAX_POPULAR_HOSTS
from zeek_bridge.channels.findings import Channel, Finding
from zeek_bridge.channels.judging import likeness, rate
from zeek_bridge.channels.memory import Memory, claim, find, kernel, others
from zeek_bridge.channels.names import domains_of
from zeek_bridge.channels.parameters import DEFAULTS
from zeek_bridge.channels.records import IsLocal
from zeek_bridge.channels.signs import CIRCUMSTANCES, weight_of
from zeek_bridge.channels.watch import TELLING_LIKENESS, ChannelWatch
from zeek_bridge.features.keys import Keys, text_keys
from zeek_bridge.features.observer import Observations
from zeek_bridge.model.lessons import Lesson, Lessons
from zeek_bridge.model.version import Model

MAX_CANDIDATES = 2500  # Twice as many may wait to be thinned.

# A score is in log-odds: the likeness of traits, as the judge weighs it, and these.
SAME_DESTINATION = 6.0
SHARED_SIGNS_SHARE = 0.5  # Of the weight of the signs that an example has too.
ODDNESS_SHARE = 0.25  # Of the channel's score with no lessons.
PER_DOUBLING_OF_HOSTS = -0.5
EVEN_SCORE = 5.0  # Few ordinary channels reach this, and most variants of an example do.

_PARAMETERS = DEFAULTS._replace(told_likeness=0.3, popular_hosts=float(MAX_POPULAR_HOSTS))


@dataclass
class _Candidate:
    note: np.void  # Its most suspicious judgement,
    channel: Channel  # and that in words, with the latest totals.


class ChannelSearch(ChannelWatch):
    """Feed it as a watch. It keeps the channels that were active between `since` and `until`."""

    def __init__(self, is_local: IsLocal, examples: Lessons, since: float, until: float) -> None:
        super().__init__(is_local, _PARAMETERS)
        self.use(replace(Model.of_imported(()), lessons=examples), 0.5)
        self._since, self._until = since, until
        self._candidates: dict[int, _Candidate] = {}
        self._by_destination = {each.destination: each for each in examples.examples if each.destination}
        self._own = {(each.host, each.destination) for each in examples.examples}
        self._behaviours = {frozenset(each.signs) - CIRCUMSTANCES for each in examples.examples}
        names = pl.Series(list(self._by_destination), dtype=pl.String)
        domains = domains_of(names).key
        self._wanted = np.where(domains, domains, text_keys(names))

    def add_flows(
        self,
        flows: Observations,
        times: NDArray[np.float64],
        verdicts: NDArray[np.uint8],
        matches: pl.DataFrame,
    ) -> NDArray[np.uint8]:
        _want(self._memory, self._wanted, times[0])
        of_channels = super().add_flows(flows, times, verdicts, matches)
        self._take_totals()
        return of_channels

    def findings(self) -> list[Finding]:
        """When the logs have ended. Their `suspicion` says how alike they are."""
        self.settle()
        self._take_totals()
        return [
            self._finding(each) for each in self._candidates.values() if each.channel.last_seen >= self._since
        ]

    def _tell(self, note: np.void) -> None:
        known = self._candidates.get(key := int(note["channel"]["key"]))
        if not note["is_shown"] or (known and known.note["score"] >= note["score"]):
            return
        channel = descriptions.channel_of(note, self._rows)
        if not channel or channel.first_seen >= self._until:
            return
        if self._own.isdisjoint((channel.host, place) for place in _places(channel)):
            first_seen = min(channel.first_seen, known.channel.first_seen if known else math.inf)
            self._candidates[key] = _Candidate(note.copy(), replace(channel, first_seen=first_seen))
        if len(self._candidates) > 2 * MAX_CANDIDATES:
            self._thin()

    def _thin(self) -> None:
        def worth(key: int) -> tuple[bool, float]:
            candidate = self._candidates[key]
            return candidate.channel.last_seen >= self._since, self._scored(candidate)[0]

        kept = sorted(self._candidates, key=worth, reverse=True)[:MAX_CANDIDATES]
        self._candidates = {key: self._candidates[key] for key in kept}

    def _take_totals(self) -> None:
        """A channel is judged only now and then, and the watch forgets it in the end."""
        keys = np.fromiter(self._candidates, np.uint64, len(self._candidates))
        latest = np.zeros(len(keys), self._memory.channels.dtype)
        _look_up(self._memory.channels, keys, latest)
        seen = np.maximum(latest["last_seen"], latest["last_start"]).tolist()
        for candidate, last_seen, entry in zip(self._candidates.values(), seen, latest, strict=True):
            if last_seen > (channel := candidate.channel).last_seen or entry["flows"] > channel.flows:
                candidate.channel = replace(
                    channel,
                    last_seen=max(last_seen, channel.last_seen),
                    flows=max(int(entry["flows"]), channel.flows),
                    sent_bytes=max(int(entry["sent"]), channel.sent_bytes),
                    received_bytes=max(int(entry["received"]), channel.received_bytes),
                )

    def _scored(self, candidate: _Candidate) -> tuple[float, Lesson | None]:
        """By what the site has shown so far. With the example whose destination or traits it shares."""
        note, channel = candidate.note, candidate.channel
        rate(self._memory, self._judge, note["channel"], note["rarity"])
        note["other_hosts"] = max(note["other_hosts"], _other_hosts(self._memory, note["channel"]))
        place, of_traits = likeness(self._judge, note["channel"]["traits"], note["rarity"])
        # When archives begin, every host is new.
        oddness = note["prior"] - weight_of({"new_host"}.intersection(channel.signs))
        score = (
            _PARAMETERS.likeness_weight * of_traits
            + SHARED_SIGNS_SHARE * self._shared_signs(channel)
            + ODDNESS_SHARE * oddness
            + PER_DOUBLING_OF_HOSTS * math.log2(1 + note["other_hosts"])
        )
        if same := self._same_destination(channel):
            return max(score, 0.0) + SAME_DESTINATION, same
        return score, self._lessons.examples[place] if of_traits >= TELLING_LIKENESS else None

    def _shared_signs(self, channel: Channel) -> float:
        """The most weight that it has in common with any one example."""
        return max([0.0, *(weight_of(signs.intersection(channel.signs)) for signs in self._behaviours)])

    def _same_destination(self, channel: Channel) -> Lesson | None:
        return next(filter(None, map(self._by_destination.get, _places(channel))), None)

    def _finding(self, candidate: _Candidate) -> Finding:
        (score, example), note = self._scored(candidate), candidate.note
        channel = replace(candidate.channel, other_hosts=int(note["other_hosts"]))
        like = descriptions.likeness_of(note, channel, example) if example else None
        reasons = descriptions.reasons_of(note, channel, like if like and like.shared else None)
        if self._same_destination(channel):
            reasons.insert(0, "it goes to the same destination as the example")
        elif not like:
            reasons.insert(0, "it has few of the examples' rare traits or none, and is listed for its signs")
        suspicion = 1 / (1 + math.exp((EVEN_SCORE - score) / 2))
        return Finding(channel=channel, at=float(note["at"]), suspicion=suspicion, reasons=reasons, like=like)


def _places(channel: Channel) -> tuple[str, str]:
    """An example whose look-up was not seen is known by its address alone."""
    return channel.destination, channel.flow["resp_h"]


@kernel
def _want(memory: Memory, destinations: Keys, now: float) -> None:
    """Has every channel to these told, however many hosts use them."""
    for key in destinations:
        destination = claim(memory.destinations, key, now)
        destination.is_wanted, destination.worth = True, 1000


@kernel
def _other_hosts(memory: Memory, channel: np.record) -> int:
    return others(find(memory.destinations, channel.destination).hosts, channel.host)


@kernel
def _look_up(table: np.ndarray, keys: Keys, entries: np.ndarray) -> None:
    for i in range(len(keys)):
        entries[i] = find(table, keys[i])
