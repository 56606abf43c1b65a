"""Runs each check that the logs at hand allow."""

from collections.abc import Generator, Iterator, Sequence
from itertools import chain
from pathlib import Path

import polars as pl

from zeek_bridge.doctor import access, clocks, disk, formats, labels, places
from zeek_bridge.doctor.findings import Finding
from zeek_bridge.doctor.places import SURICATA, ZEEK, Sensor
from zeek_bridge.doctor.sample import MAX_FILES, Sample, read_sample
from zeek_bridge.errors import UserError
from zeek_bridge.labels.policy import Policy
from zeek_bridge.logs.parse.conn import ConnParser
from zeek_bridge.logs.parse.eve import EveParser
from zeek_bridge.logs.tail.discovery import is_pipe
from zeek_bridge.settings import Settings, is_topic


def with_logs_found(settings: Settings) -> Settings:
    """The logs that the settings do not name are looked for in the usual places."""
    found = {
        sensor.setting: getattr(settings, sensor.setting) or places.usual_place(sensor)
        for sensor in (ZEEK, SURICATA)
    }
    return settings.model_copy(update=found)


def diagnose(settings: Settings, now: float) -> Iterator[Finding]:
    policy = Policy.load(settings.policy)
    conn = yield from _sample(ZEEK, settings.zeek)
    eve = yield from _sample(SURICATA, settings.eve)
    if conn and eve:
        yield access.all_readable()

    flows = alerts = pl.DataFrame()
    if conn:
        batch = ConnParser().parse(*chain.from_iterable(reversed(conn.blocks)))
        flows = batch.flows
        yield formats.check_lines(ZEEK.name, conn, batch, f"{len(flows):,} flows")
        yield from formats.check_fields(flows)
    if eve:
        events = EveParser().parse(*(block.lines for block in reversed(eve.blocks)))
        alerts = events.alerts
        yield formats.check_lines(SURICATA.name, eve, events, f"{len(alerts):,} alerts")

    if len(flows):
        yield clocks.check_recency(ZEEK.name, flows.select(clocks.END).to_series(), now)
    if eve and len(events.activity):
        yield clocks.check_recency(SURICATA.name, events.activity["ts"], now)
    if conn and len(flows) and len(alerts):
        yield clocks.check_skew(flows, alerts)
        yield labels.check_matches(flows, alerts, now, is_cut=conn.is_cut)
    if eve:
        yield labels.check_teachers(alerts, policy)
    if eve and len(flows):
        yield from labels.check_outages(flows, events.activity)
    yield disk.check_disk(settings.state, settings.max_disk)
    if settings.incidents_file:
        yield disk.check_output(settings.incidents_file)


def _sample(sensor: Sensor, patterns: Sequence[str]) -> Generator[Finding, None, Sample | None]:
    """Says how the search for a sensor's logs went, and returns their recent records if there are any."""
    wanted = sensor.kind.description
    name_it = f"name its file, folder or glob with --{sensor.setting}"
    if not patterns:
        yield Finding.problem("logs", f"found no {wanted} in the usual places", name_it)
    files: list[str] = []
    named = []
    for given in patterns:
        pattern = places.absolute(given)
        if is_pipe(given) or is_topic(given):
            fix = f"to check its records, name the sensor's own files with --{sensor.setting}"
            yield Finding.warning("logs", f"{given} is not a file, so it is not checked", fix)
        elif barrier := access.first_barrier(Path(pattern)):
            yield access.refusal(barrier)
        elif found := places.newest_files(sensor, pattern):
            files += found
            named.append(pattern)
        else:
            yield Finding.problem("logs", f"there is no file at {given}", name_it)
    if not files:
        return None

    newest = places.by_recency(files)[:MAX_FILES]
    barriers = {path: barrier for path in newest if (barrier := access.first_barrier(Path(path)))}
    if barriers:
        yield access.refusal(next(iter(barriers.values())))
    try:
        sample = read_sample(sensor.kind, [path for path in newest if path not in barriers], named)
    except UserError as error:
        yield Finding.problem("logs", str(error), f"give --{sensor.setting} a {wanted}")
        return None
    if not sample.blocks:
        fix = f"see that {sensor.name} is running and sees traffic, or {name_it}"
        yield Finding.problem("logs", f"found no records of a {wanted} in {', '.join(named)}", fix)
        return None
    yield Finding.ok("logs", f"{sensor.name}: {', '.join(named)}")
    return sample
