"""Writes the logs of a simulated office, replays them, and measures how its story went."""

from pathlib import Path

import polars as pl

from zeek_bridge.errors import UserError
from zeek_bridge.evaluation import traffic
from zeek_bridge.evaluation.tally import Figures
from zeek_bridge.incidents.records import Incident
from zeek_bridge.service.replay import OnProgress, VerdictFile, replay
from zeek_bridge.settings import Settings
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.store.incidents import incident_counts, list_incidents

FIRST_HOURS = 6  # Told apart, since behaviour that goes on without alerts stops being new.

_CALLED_ATTACK = pl.col("verdict") == "attack"


def run_demo(folder: Path, seed: int = 0, on_progress: OnProgress | None = None) -> Figures:
    """Leaves the logs, the truth, the verdicts and the state in `folder`, which must be new or empty."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} is in use; name a folder that is new or empty")
    story = traffic.demo(seed)
    chunks = list(story.world)
    logs = traffic.write_logs(chunks, folder)
    # Not read from the environment: a site's settings would send these incidents to its SIEM.
    settings = Settings.model_construct(zeek=[str(logs.zeek)], eve=[str(logs.eve)], state=folder / "state")
    with VerdictFile(verdicts := folder / "verdicts.csv") as on_scores:
        counts = replay(settings, on_scores, on_progress)

    flows = pl.concat(chunk.truth.hstack(chunk.flows["ts", "orig_h"]) for chunk in chunks).join(
        pl.read_csv(verdicts, columns=["uid", "verdict"]), on="uid"
    )
    with StateFolder(settings.state) as state:
        incidents, not_kept = list_incidents(state.db), incident_counts(state.db)["not_kept"]
    return {
        "seed": seed,
        "days": round((story.world.end - story.world.start) / traffic.DAY),
        **{name: counts.get(name, 0) for name in ("flows_read", "alerts_read", "model_version")},
        "first_hours": FIRST_HOURS,
        "chapters": _chapters(story, flows),
        "first_catch_after_alert_s": _first_catch_after_alert_s(story, flows),
        "incidents": _incident_figures(story, flows, incidents) | {"not_kept": not_kept},
    }


def _chapters(story: traffic.Story, flows: pl.DataFrame) -> dict[str, Figures]:
    new, start = pl.col("family") == story.new_family, story.world.start
    lingering = pl.col("ts") >= story.appears + FIRST_HOURS * traffic.HOUR
    signed = new & (pl.col("ts") >= story.signature_arrives)
    chapters = {
        "known_attacks": (start, pl.col("family").is_in(story.known_families)),
        "first_hours": (story.appears, new & ~lingering),
        "without_signature": (story.appears, new & lingering & ~signed),
        "covered_hosts": (story.signature_arrives, signed & pl.col("orig_h").is_in(story.covered_hosts)),
        "missed_hosts": (story.signature_arrives, signed & pl.col("orig_h").is_in(story.missed_hosts)),
        "later_hosts": (story.spreads, new & pl.col("orig_h").is_in(story.later_hosts)),
        "normal_traffic": (start, pl.col("label") == "normal"),
    }
    counts = {
        "hosts": pl.col("orig_h").n_unique(),
        "flows": pl.len(),
        "alerted": pl.col("alerted").sum(),
        "attack": _CALLED_ATTACK.sum(),
        "rejected": (pl.col("verdict") == "rejected").sum(),
    }
    return {
        name: {
            "day": int((since - start) // traffic.DAY) + 1,
            **flows.filter(rows).select(**counts).to_dicts()[0],
        }
        for name, (since, rows) in chapters.items()
    }


def _first_catch_after_alert_s(story: traffic.Story, flows: pl.DataFrame) -> float | None:
    """From the new signature's first alert to the next catch on a host that it does not cover."""
    first_alert = pl.col("ts").filter(pl.col("alerted") == 1).min()
    caught = _CALLED_ATTACK & ~pl.col("orig_h").is_in(story.covered_hosts) & (pl.col("ts") >= first_alert)
    new = flows.filter(pl.col("ts") >= story.signature_arrives, family=story.new_family)
    return new.select(pl.col("ts").filter(caught).min() - first_alert).item()


def _incident_figures(story: traffic.Story, flows: pl.DataFrame, incidents: list[Incident]) -> Figures:
    """An incident is judged by its typical flow, which is the one that an analyst is shown."""
    families = dict(flows["uid", "family"].iter_rows())
    false = [each for each in incidents if families[each.lead.flow["uid"]] is None]
    new = [each for each in incidents if families[each.lead.flow["uid"]] == story.new_family]
    uncovered = story.missed_hosts + story.later_hosts
    return {
        "all": len(incidents),
        "sent": sum(each.sent_at is not None for each in incidents),
        "false": len(false),
        "false_sent": sum(each.sent_at is not None for each in false),
        "uncovered_hosts": len(uncovered),
        "uncovered_found": {each.orig_h: each.id for each in new if each.orig_h in uncovered},
    }
