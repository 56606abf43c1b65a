"""Whether the logs' lines can be read, and hold what the features need."""

from collections.abc import Iterator

import polars as pl

from zeek_bridge.doctor.findings import Finding
from zeek_bridge.doctor.sample import Sample
from zeek_bridge.logs.schema import Batch, FlowBatch

MAX_BAD_SHARE = 0.01
MIN_FLOWS = 100  # Among fewer, a field may be unset by chance.

_KEEP_FIELD = "keep it in the conn log: look for a log filter that excludes it"
_FIELD_FIXES = {
    "orig_pkts": "remove `redef use_conn_size_analyzer = F` from Zeek's site scripts",
    "conn_state": _KEEP_FIELD,
    "history": _KEEP_FIELD,
}
_COSTS = {
    "dns": "destinations go unnamed, and an alert on a look-up cannot label the connections that follow it",
    "ssl": "encrypted flows are judged without their server names and handshakes",
    "http": "web flows are judged without their hosts, paths and agents, and a proxy hides their targets",
    "x509": "self-signed certificates, and those that attackers reuse, go unseen",
}
_EVENT_TYPES = {"dns": "dns", "ssl": "tls", "http": "http"}


def check_lines(sensor: str, sample: Sample, batch: Batch, records: int, found: str) -> Finding:
    lines = sum(block.lines.count(b"\n") for block in (*sample.blocks, *sample.companions))
    summary = f"{sensor}: {found} and {batch.bad_lines:,} bad lines in the last {lines:,} lines"
    if not (records or batch.bad_lines):
        return Finding.problem(
            "formats", summary, f"give it the records that {sensor} wrote, with their own fields"
        )
    if records and batch.bad_lines <= MAX_BAD_SHARE * lines:
        return Finding.ok("formats", summary)
    fix = "look for a shipper that cuts or rewrites lines, a full disk, or two writers on one file"
    is_hopeless = not records or batch.bad_lines > lines / 2
    return (Finding.problem if is_hopeless else Finding.warning)(
        "formats", f"{summary}, since {batch.bad_because}", fix
    )


def check_logs(batch: FlowBatch) -> Iterator[Finding]:
    """Says what each log that accompanies the conn log would add."""
    read = batch.records_read()
    if found := [log for log in read if log != "conn"]:
        yield Finding.ok("details", f"read beside Zeek's conn log: {', '.join(found)}")
    for log, cost in _COSTS.items():
        if log not in read:
            fix = f"keep Zeek's {log} log beside the conn log, or name it with another --zeek"
            yield Finding.warning("details", f"found no {log} log, so {cost}", fix)


def check_event_types(batch: FlowBatch) -> Iterator[Finding]:
    """For a site without Zeek."""
    read, switch_on = batch.records_read(), "add `{}` to the types of eve-log in suricata.yaml"
    if "conn" in read:
        yield Finding.ok("details", f"without Zeek, flows come from EVE: {read['conn']:,} in the sample")
    else:
        fix = f"{switch_on.format('flow')}, or name Zeek's conn log with --zeek"
        yield Finding.problem("details", "there is no Zeek log, and EVE has no usable flow events", fix)
    for log, event_type in _EVENT_TYPES.items():
        if log not in read:
            fix = switch_on.format(event_type) + ", with `extended: yes`" * (log != "dns")
            yield Finding.warning("details", f"EVE has no {event_type} events, so {_COSTS[log]}", fix)


def check_fields(flows: pl.DataFrame) -> Iterator[Finding]:
    for name, fix in _FIELD_FIXES.items():
        if flows[name].null_count() == len(flows) >= MIN_FLOWS:
            yield Finding.warning("formats", f"Zeek: no flow has `{name}`, so the model sees less", fix)
