"""Format 1 kept one flat checkpoint with one clock. Format 2 has a branch for each sensor and the trainer."""

from typing import Any

import numpy as np
import polars as pl

from zeek_bridge.features.observer import in_current_order
from zeek_bridge.features.table import FORMAT_1_FEATURES
from zeek_bridge.logs.schema import FLOWS, filled
from zeek_bridge.model.verdicts import REJECTED
from zeek_bridge.state import State
from zeek_bridge.store.migrations.old_state import OldState
from zeek_bridge.store.migrations.to_2.alerts import rekeyed

_EVIDENCE = ("sample", "hits", "signatures", "staged_sample", "staged_hits")
_NO_PULSE: State = {"latest": -1.0, "gaps": 0, "usual_gap_s": 0.0, "counters": None, "outages": []}


def migrate(state: OldState) -> None:
    if state.checkpoint:
        state.checkpoint = regrouped(state.checkpoint)


def regrouped(old: State) -> State:
    """Leaves out the contexts and the stream learners, which are made again from the flows that are kept.

    Stored episodes keep their keys, since those decided which rows were sampled.
    """
    old = {name: with_new_columns(part) for name, part in old.items()}
    names = list(dict.fromkeys([*old["pulses"], *old["sensors"]])) or [""]
    alerts = _alerts(old)
    unmatched = old["alerts_dropped"] + sum(int((~rows["fit"].is_finite()).sum()) for rows in alerts)
    flows = [old[name] for name in ("recent", *_EVIDENCE) if name in old and name != "signatures"]
    waiting = rekeyed(pl.concat(alerts), flows) if alerts else None
    new = {
        "sensors": {str(number): _sensor(name, old, waiting) for number, name in enumerate(names)},
        "trainer": {
            "evidence": {name: old[name] for name in _EVIDENCE if name in old},
            **{name: old[name] for name in ("model_version", "latest_version", "held_s", "progress")},
        },
        "counts": old["counts"] | {"alerts_matched": old["counts"].get("alerts_teaching", 0) - unmatched},
        "counted": {"end": -1.0, "counts": old["schedule"]["counts_then"], "model_version": 0},
    }
    return new | {name: old[name] for name in ["incidents"] if name in old}


def with_new_columns(part: Any) -> Any:
    """Flows get today's features, and flows and alerts get a `vlan`."""
    if not isinstance(part, pl.DataFrame):
        return part
    if "features" in part:
        flows = in_current_order(part, FORMAT_1_FEATURES)
        return filled(flows, FLOWS).hstack(flows.drop(FLOWS.names(), strict=False))
    return part.with_columns(vlan=pl.lit(None, pl.UInt16)) if "fit" in part else part


def _alerts(old: State) -> list[pl.DataFrame]:
    ahead = [old["alerts_ahead"].with_columns(fit=np.nan)] if "alerts_ahead" in old else []
    return [*([old["waiting"]] if "waiting" in old else []), *ahead]


def _sensor(name: str, old: State, waiting: pl.DataFrame | None) -> State:
    matcher: State = {"offset": {"seconds": 0.0}, "matched": []}
    outages = dict(old["pulses"].get(name, _NO_PULSE))
    if waiting is not None:
        matcher["alerts"] = waiting.filter(sensor=name).drop("sensor")
    if "recent" in old:  # Their verdicts were not kept.
        matcher["recent"] = old["recent"].filter(sensor=name).with_columns(verdict=pl.lit(REJECTED, pl.UInt8))
    if "activity_ahead" in old:
        outages["ahead"] = old["activity_ahead"].filter(sensor=name).drop("uptime")
    sensor = {"name": name, "clock": dict(old["clock"]), "matcher": matcher, "outages": outages}
    if len(old["sensors"]) > 1 and len(matcher.get("recent", ())):  # The one clock was the last to speak.
        sensor["clock"] = {"now": matcher["recent"]["end"].tail(9).median(), "doubts": 0, "doubted": 0.0}
    if waiting is not None:  # Any sensor's flow may prove to be theirs.
        sensor["stranded"] = {"alerts": waiting.filter(pl.col("sensor").is_null()).drop("sensor")}
    return sensor | {part: old[part] for part in ["sampler"] if part in old}
