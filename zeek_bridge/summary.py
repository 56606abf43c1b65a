"""The figures that `status` shows, as typed records that are also its JSON. Imports nothing heavy."""

from typing import Any, TypedDict


class SensorSummary(TypedDict):
    name: str  # Empty for a sensor that was given none.
    log_time: float | None  # The end of its latest flow.
    suricata_silent: bool
    clock_offset_s: float  # How far its Suricata's clock is ahead of its Zeek's.
    alerts_matched_lately: int  # In the latest hours,
    connections_unmatched_lately: int  # and the connections whose alerts of those hours have found no flow.
    local_nets: list[str]  # Besides the private ranges and, if they are inferred, those that Zeek knows.
    local_nets_inferred: bool


class Counters(TypedDict):
    """Totals since the state was made. `reports.status.COUNTERS` gives their meanings."""

    flows_read: int
    flows_attack: int
    flows_rejected: int
    flows_novel: int
    alerts_read: int
    alerts_teaching: int
    labels: int
    labels_agreed: int
    bad_lines: int
    gaps: int
    updates_failed: int
    saves_failed: int
    files_damaged: int


class Summary(Counters):
    """What the process that runs a state tells of it."""

    records_read: dict[str, int]  # By kind of Zeek log.
    alerts_matched: int
    hits_due: int
    hits_waiting: int
    sample_due: int
    sample_waiting: int
    model_version: int  # 0 while there is no model.
    rolled_back: bool
    judges_channels: bool  # The papers' methods do not.
    lessons: dict[str, int]  # Of the model in use: from "alerts", "captures" and "labels".
    label_delay_s: float
    log_time: float | None  # The latest on any sensor's clock.
    backlog_bytes: int
    sensors: list[SensorSummary]
    local_nets: list[str]  # Of all sensors.
    suricata_silent: bool
    outages: int
    outage_s: float
    last_outage_end: float | None


class DayOfDrift(TypedDict):
    day: float  # Its start.
    flows: int
    attack: float | None  # Shares of the flows,
    rejected: float | None
    novel: float | None
    agreement: float | None  # and of the labels.


class Abilities(TypedDict):
    """In words. Each lack comes with its cause."""

    can_find: list[str]
    cannot_find: list[str]


class Status(Summary, Abilities):
    """With what a reader of the state can see for itself."""

    running: bool
    unheard_s: float | None  # Since a running daemon last reported.
    lag_s: float | None
    model_age_s: float | None
    model_teachers: int | None
    update_error: str | None
    disk_bytes: int
    disk_free_bytes: int
    disk_wanted_bytes: int
    waiting_for: str | None  # While there is no model.
    incidents: dict[str, int]
    incidents_last_day: dict[str, int]
    leads: list[dict[str, Any]]  # The first entries of `review`.
    drift: list[DayOfDrift]
    healthy: bool
    problems: list[str]
