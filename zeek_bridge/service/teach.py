"""Reads captures that were made elsewhere, and hands their lessons to the state.

Each capture goes through a sensor of its own, which is then thrown away. So its addresses, clock and
popularity never meet the site's, and it raises no incident.
"""

import os
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from zeek_bridge.errors import UserError
from zeek_bridge.incidents.tracker import Tracker
from zeek_bridge.labels.policy import Policy
from zeek_bridge.logs import suricata, zeek
from zeek_bridge.model.lessons import Lesson, Lessons
from zeek_bridge.pipeline.sensor import Sensor, Shared
from zeek_bridge.service.feed import Feed, lanes_of
from zeek_bridge.service.requests import ask
from zeek_bridge.settings import Settings
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.training.captures import MAX_PER_CAPTURE, lessons_in

# A capture is one period however long it is, so that every alert is let in.
_OF_A_CAPTURE = Settings.model_construct(update_every=1e12)
_COUNTERS = ("flows_read", "alerts_read", "alerts_teaching", "labels", "bad_lines")


@dataclass(frozen=True)
class Sources:
    captures: Sequence[Path]  # Each is a pcap, or a folder of logs.
    rules: Sequence[Path] = ()  # For pcaps, in place of the site's,
    suricata_config: Path | None = None  # which this file names.


class Studied(NamedTuple):
    lessons: list[Lesson]
    counts: Counter[str]


def teach(settings: Settings, sources: Sources) -> dict[str, Any]:
    """Nothing changes unless every source can be read."""
    policy = Policy.load(settings.policy)
    if missing := [path for path in sources.captures if not path.exists()]:
        raise UserError(f"cannot read {missing[0]}: there is no such file or folder")
    studied = list(_study_all(sources, policy))
    reports = list(map(_report, sources.captures, studied))
    teaching = [(report, each.lessons) for report, each in zip(reports, studied, strict=True) if each.lessons]
    if not teaching:
        return {"captures": reports, "lessons_new": 0, "model_version": None}
    offered = [
        (report["name"], Lessons(tuple(lessons[:MAX_PER_CAPTURE])).as_json().decode())
        for report, lessons in teaching
    ]
    with StateFolder(settings.state, create=True):
        taken = ask(settings, "take_captures", captures=offered)
    for (report, _), outcome in zip(teaching, taken["captures"], strict=True):
        report.update(outcome)
    new = sum(report["lessons"] for report in reports if not report["known"])
    return {"captures": reports, "lessons_new": new, "model_version": taken["model_version"]}


def study(zeek_logs: Sequence[str], eve_logs: Sequence[str], policy: Policy, name: str) -> Studied:
    """Without Zeek's logs, the flows are EVE's own."""
    shared = Shared(_OF_A_CAPTURE, policy, Tracker(0))
    sensor, labelled = Sensor("", shared), []
    with Feed(lanes_of(zeek_logs, eve_logs, lambda _: {}, follow=False), follow=False) as feed:
        for delivery in feed.drain():
            deque(sensor.take(delivery.batch, delivery.described, None), 0)
            labelled += sensor.take_evidence().channels
    sensor.settle(None)
    return Studied(lessons_in(labelled + sensor.take_evidence().channels, name), shared.counts)


def _study_all(sources: Sources, policy: Policy) -> Iterator[Studied]:
    has_zeek = zeek.is_installed()
    for path in sources.captures:
        if path.is_dir():
            yield _study_folder(path, policy)
            continue
        with ExitStack() as stack:
            scan = suricata.scanned([path], sources.rules, sources.suricata_config, traffic=not has_zeek)
            eve_logs = stack.enter_context(scan)
            zeek_logs = [stack.enter_context(zeek.logged(path))] if has_zeek else []
            yield study(zeek_logs, eve_logs, policy, _name_of(path))


def _study_folder(folder: Path, policy: Policy) -> Studied:
    logs = [str(folder.absolute())]
    with suppress(UserError):  # It may have no Zeek logs. If it has no EVE, the second try says so.
        if (studied := study(logs, logs, policy, _name_of(folder))).counts["flows_read"]:
            return studied
    if not (studied := study([], logs, policy, _name_of(folder))).counts["flows_read"]:
        raise UserError(f"found no flows in {folder}: it needs a Zeek conn log, or EVE with flow events")
    return studied


def _name_of(path: Path) -> str:
    whole = Path(os.path.abspath(path))  # noqa: PTH100 (a link keeps its own name)
    return (whole.name if whole.is_dir() else whole.stem) or "capture"


def _report(path: Path, studied: Studied) -> dict[str, Any]:
    kept = studied.lessons[:MAX_PER_CAPTURE]
    return {
        "source": str(path),
        "name": _name_of(path),
        **{counter: studied.counts[counter] for counter in _COUNTERS},
        "lessons": len(kept),
        "lessons_left_out": len(studied.lessons) - len(kept),
        "known": False,
        "signatures": {str(lesson.signature_id): lesson.signature for lesson in kept},
    }
