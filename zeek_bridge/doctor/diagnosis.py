"""Runs each check that the logs at hand allow."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import polars as pl

from zeek_bridge.doctor import access, clocks, direction, disk, formats, labels, places
from zeek_bridge.doctor.findings import Finding
from zeek_bridge.doctor.places import SURICATA, ZEEK, Sensor
from zeek_bridge.doctor.sample import Sample, read_sample
from zeek_bridge.errors import UserError
from zeek_bridge.labels.policy import Policy
from zeek_bridge.logs.parse.conn import ConnParser
from zeek_bridge.logs.parse.eve import EveParser
from zeek_bridge.logs.parse.eve_flows import EveFlowParser
from zeek_bridge.logs.schema import stacked
from zeek_bridge.logs.sources import SensorLogs, logs_by_sensor
from zeek_bridge.logs.tail.discovery import is_pipe, without_sensor
from zeek_bridge.settings import Settings, is_topic

MAX_FILES = 300  # Whose permissions are checked.


def with_logs_found(settings: Settings) -> Settings:
    """The logs that the settings do not name are looked for in the usual places."""
    found = {
        sensor.setting: getattr(settings, sensor.setting) or places.usual_place(sensor)
        for sensor in (ZEEK, SURICATA)
    }
    return settings.model_copy(update=found)


def diagnose(settings: Settings, now: float) -> Iterator[Finding]:
    policy = Policy.load(settings.policy)
    sensors = {} if settings.reads_topics() else logs_by_sensor(settings.zeek, settings.eve)
    if len(sensors) > 1:
        for name, logs in sensors.items():
            for finding in _check_sensor(logs, policy, settings, now):
                yield replace(finding, summary=f"{name or 'unnamed sensor'}: {finding.summary}")
    else:
        yield from _check_sensor(SensorLogs(settings.zeek, settings.eve), policy, settings, now)
    yield disk.check_disk(settings.state, settings.max_disk)
    if settings.incidents_file:
        yield disk.check_output(settings.incidents_file)


def _check_sensor(logs: SensorLogs, policy: Policy, settings: Settings, now: float) -> Iterator[Finding]:
    has_zeek = bool(logs.zeek or not logs.eve)
    conn = (yield from _sample(ZEEK, logs.zeek)) if has_zeek else None
    eve = yield from _sample(SURICATA, logs.eve)
    if eve and (conn or not has_zeek):
        yield access.all_readable()

    flows = alerts = intel = pl.DataFrame()
    if conn:
        batch = ConnParser().parse(*chain.from_iterable([*conn.companions, *reversed(conn.blocks)]))
        flows, intel = batch.flows, batch.alerts
        yield formats.check_lines(ZEEK.name, conn, batch, len(flows), f"{len(flows):,} flows")
        yield from formats.check_fields(flows)
        yield from formats.check_logs(batch)
    if eve:
        blocks = list(map(bytes, reversed(eve.blocks)))
        events = EveParser().parse(*blocks)
        alerts = events.alerts
        records = len(alerts) + len(events.activity)
        yield formats.check_lines(SURICATA.name, eve, events, records, f"{len(alerts):,} alerts")
    if eve and not has_zeek:
        batch = EveFlowParser().parse(*blocks)
        conn, flows = eve, batch.flows
        yield from formats.check_event_types(batch)

    if len(flows):
        yield direction.check_direction(flows, settings.local_nets)
    if len(flows) and has_zeek:
        yield clocks.check_recency(ZEEK.name, flows.select(clocks.END).to_series(), now)
    if eve and len(events.activity):
        yield clocks.check_recency(SURICATA.name, events.activity["ts"], now)
    if conn and len(flows) and len(alerts):
        if has_zeek:
            yield clocks.check_skew(flows, alerts)
        yield labels.check_matches(flows, alerts, now, is_cut=conn.is_cut)
    if eve:
        yield labels.check_teachers(stacked([alerts, intel]), policy)
    if eve and len(flows):
        yield from labels.check_outages(flows, events.activity)


def _sample(sensor: Sensor, patterns: Sequence[str]) -> Generator[Finding, None, Sample | None]:
    """Says how the search for a sensor's logs went, and returns their recent records if there are any."""
    wanted = sensor.kind.description
    name_it = f"name its file, folder or glob with --{sensor.setting}"
    if not patterns:
        yield Finding.problem("logs", f"found no {wanted} in the usual places", name_it)
    files: list[str] = []
    named = []
    for given in patterns:
        pattern = places.absolute(without_sensor(given))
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
        sample = read_sample(sensor.kind, [pattern for pattern in named if pattern not in barriers])
    except UserError as error:
        yield Finding.problem("logs", str(error), f"give --{sensor.setting} a {wanted}")
        return None
    for path, cause in sample.obstacles.items():
        level = Finding.warning if sample.blocks else Finding.problem
        yield level("logs", f"{path} cannot be read as it is", cause)
    if not sample.blocks:
        fix = f"see that {sensor.name} is running and sees traffic, or {name_it}"
        yield Finding.problem("logs", f"found no records of a {wanted} in {', '.join(named)}", fix)
        return None
    yield Finding.ok("logs", f"{sensor.name}: {', '.join(named)}")
    return sample
