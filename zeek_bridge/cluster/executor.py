"""What a Spark executor does with one sensor's share of a batch."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import pandas as pd

from zeek_bridge.cluster.evidence_batches import Depot
from zeek_bridge.cluster.registry import Registry
from zeek_bridge.cluster.scorer import Scorer
from zeek_bridge.labels.policy import Policy, Rule
from zeek_bridge.service.replay import verdict_rows
from zeek_bridge.settings import Settings

OUTPUT = "topic string, key string, value binary"
VERDICTS_PER_MESSAGE = 800  # So many fit, however long their uids.

_registry = cache(Registry)  # A worker outlives its task, and so loads each version once.


@dataclass(frozen=True)
class Task:
    settings: Settings
    rules: Sequence[Rule]  # A policy itself cannot be sent to executors.
    incidents_topic: str
    verdicts_topic: str | None

    def score(self, key: tuple[str], frames: Iterable[pd.DataFrame], state: Any) -> Iterator[pd.DataFrame]:
        """Run again on the same batch and state, it gives the same ids and leaves the same parcel."""
        (sensor,), location = key, str(self.settings.registry)
        messages = in_order(pd.concat(frames, ignore_index=True))
        model = _registry(location).current()
        scorer = Scorer(
            sensor, self.settings, Policy(self.rules), model, state.get[0] if state.exists else None
        )

        def to(topic: str, values: list[bytes]) -> pd.DataFrame:
            return pd.DataFrame({"topic": topic, "key": sensor, "value": pd.Series(values, dtype=object)})

        scorer.read_eve(messages["value"][messages["is_eve"]])
        for flows, scores in scorer.score(messages["value"][~messages["is_eve"]]):
            if self.verdicts_topic:
                parts = verdict_rows(flows, scores, model.version if model else 0).iter_slices(
                    VERDICTS_PER_MESSAGE
                )
                yield to(self.verdicts_topic, [part.write_csv().encode() for part in parts])
        if events := scorer.take_events():
            yield to(self.incidents_topic, [json.dumps(event).encode() for event in events])
        if parcel := scorer.take_parcel():
            Depot(location).leave(parcel)
        state.update((scorer.saved(),))


def in_order(messages: pd.DataFrame) -> pd.DataFrame:
    """As they were sent, which Spark's shuffle does not keep. Within a partition, the offset decides."""
    messages = messages.sort_values(["partition", "offset"])
    return messages.assign(sent=messages.groupby("partition")["sent"].cummax()).sort_values(
        "sent", kind="stable"
    )
