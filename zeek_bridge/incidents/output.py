"""Appends incidents to incidents.json as EVE alerts."""

import json
from datetime import UTC, datetime

import polars as pl

from zeek_bridge.incidents.tracker import incident_id
from zeek_bridge.sensors.eve import OWN_SIGNATURE_IDS
from zeek_bridge.store.folder import StateFolder


def publish(reports: pl.DataFrame, folder: StateFolder) -> None:
    with (folder.path / "incidents.json").open("a") as file:
        for row in reports.drop("features").iter_rows(named=True):
            event = {
                "timestamp": datetime.fromtimestamp(row["last_seen"], UTC).strftime("%Y-%m-%dT%H:%M:%S.%f%z"),
                "event_type": "alert",
                "src_ip": row["orig_h"],
                "dest_ip": row["resp_h"],
                "alert": {"signature_id": OWN_SIGNATURE_IDS[0], "signature": "zeek-bridge incident"},
                "zeek_bridge": {
                    "incident": incident_id(row["sensor"], row["orig_h"], row["end"]),
                    "suricata_alerted": row["signature_id"] is not None,
                },
            }
            file.write(json.dumps(event) + "\n")
