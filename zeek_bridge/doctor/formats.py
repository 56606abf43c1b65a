"""Whether the logs' lines can be read, and hold what the features need."""

from collections.abc import Iterator

import polars as pl

from zeek_bridge.doctor.findings import Finding
from zeek_bridge.doctor.sample import Sample
from zeek_bridge.logs.schema import Batch

MAX_BAD_SHARE = 0.01
MIN_FLOWS = 100  # Among fewer, a field may be unset by chance.

_KEEP_FIELD = "keep it in the conn log: look for a log filter that excludes it"
_FIELD_FIXES = {
    "local_orig": "list your networks in Zeek's networks.cfg or Site::local_nets",
    "orig_pkts": "remove `redef use_conn_size_analyzer = F` from Zeek's site scripts",
    "conn_state": _KEEP_FIELD,
    "history": _KEEP_FIELD,
}


def check_lines(sensor: str, sample: Sample, batch: Batch, found: str) -> Finding:
    lines = sum(block.lines.count(b"\n") for block in sample.blocks)
    summary = f"{sensor}: {found} and {batch.bad_lines:,} bad lines in the last {lines:,} lines"
    if batch.bad_lines <= MAX_BAD_SHARE * lines:
        return Finding.ok("formats", summary)
    fix = "look for a full disk, two writers on one file, or a tool that rewrites the log"
    return (Finding.problem if batch.bad_lines > lines / 2 else Finding.warning)("formats", summary, fix)


def check_fields(flows: pl.DataFrame) -> Iterator[Finding]:
    for name, fix in _FIELD_FIXES.items():
        if flows[name].null_count() == len(flows) >= MIN_FLOWS:
            yield Finding.warning("formats", f"Zeek: no flow has `{name}`, so the model sees less", fix)
