"""Reads published data whose rows carry their own truth: labelled conn logs, and NetFlow v2 CSV."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from zeek_bridge.errors import UserError
from zeek_bridge.evaluation.traffic import DAY, START, TRUTH
from zeek_bridge.evaluation.traffic.hosts import Hosts, spell
from zeek_bridge.evaluation.truth import as_label
from zeek_bridge.logs.parse.conn import ConnParser, conform
from zeek_bridge.logs.parse.header import Header
from zeek_bridge.logs.parse.lines import split_lines
from zeek_bridge.logs.schema import ICMP, ICMP6, TCP
from zeek_bridge.logs.tail.follower import Follower
from zeek_bridge.logs.tail.recognition import CONN

TRAINING_SHARE = 0.7
HELD_OUT_AT = START + 100 * DAY  # Late enough for every label of the training part to have fallen due.

_IOT23_SEPARATOR = "   "  # Between its label columns; the others have tabs.
_FAMILY_FIELD = re.compile(r"det(ailed)?[-_]?label|family")

_NETFLOW_NUMBERS = (
    "L4_SRC_PORT", "L4_DST_PORT", "PROTOCOL", "L7_PROTO", "IN_BYTES", "IN_PKTS", "OUT_BYTES", "OUT_PKTS",
    "CLIENT_TCP_FLAGS", "SERVER_TCP_FLAGS", "DURATION_IN", "DURATION_OUT", "ICMP_TYPE",
)  # fmt: skip
_NETFLOW_TEXTS = ("IPV4_SRC_ADDR", "IPV4_DST_ADDR", "LABEL", "ATTACK")
_STAND_INS = {"IPV4_SRC_ADDR": "192.0.2.1", "IPV4_DST_ADDR": "192.0.2.2", "ATTACK": "-"}
_FIN, _SYN, _RST, _PSH, _ACK = 1, 2, 4, 8, 16
# nDPI's protocol numbers, as Zeek names the services.
_SERVICES = {1: "ftp", 3: "smtp", 5: "dns", 7: "http", 9: "ntp", 41: "smb", 88: "rdp", 91: "ssl", 92: "ssh"}


class Labelled(NamedTuple):
    flows: pl.DataFrame  # FLOWS
    truth: pl.DataFrame  # TRUTH, row for row: nothing alerted, everything scored.
    bad_lines: int = 0


def labelled_conn_logs(patterns: Sequence[str]) -> Iterator[Labelled]:
    """Batches of TSV conn logs that have a `label` column, oldest first."""
    parser = ConnParser()
    with closing(Follower(CONN, patterns, {}, follow=False)) as follower:
        while raw := follower.read():
            batch = parser.parse(*(part for block in raw.blocks for part in block))
            labels = [rows for block in raw.blocks for rows in _conn_labels(block.header + block.lines)]
            if labels:
                known = pl.concat(labels).unique("uid", keep="last")
                rows = batch.flows[["uid"]].join(known, on="uid", how="left", maintain_order="left")
                yield Labelled(batch.flows, _as_truth(rows), batch.bad_lines + raw.bad_lines)


def read_netflow(path: Path) -> Labelled:
    """A NetFlow v2 CSV file, plain or gzip. It has no times, so every flow starts at 0."""
    try:
        table = pl.scan_csv(path, infer_schema=False, glob=False).rename(lambda name: name.strip().upper())
        # Some published copies leave the addresses out, and some the kind of attack.
        stand_ins = {
            name: pl.lit(text) for name, text in _STAND_INS.items() if name not in table.collect_schema()
        }
        table = table.with_columns(**stand_ins)
        if missing := sorted({*_NETFLOW_NUMBERS, *_NETFLOW_TEXTS} - set(table.collect_schema())):
            raise UserError(f"{path} is not NetFlow v2 CSV: it has no {', '.join(missing[:3])}")
        numbers = pl.col(_NETFLOW_NUMBERS).cast(pl.Float64, strict=False).cast(pl.Int64, strict=False)
        rows = table.select(numbers, *_NETFLOW_TEXTS).with_row_index("row").collect()
    except pl.exceptions.PolarsError as error:
        raise UserError(f"{path} is not NetFlow v2 CSV: {str(error).splitlines()[0]}") from error
    rows = rows.with_columns(uid=pl.format("N{}", "row"))
    flows = conform(rows.select(**_conn_columns()))
    labels = rows.select("uid", label="LABEL", family="ATTACK")
    truth = _as_truth(flows[["uid"]].join(labels, on="uid", maintain_order="left"))
    return Labelled(flows, truth, len(rows) - len(flows))


def balanced_split(data: Labelled, seed: int = 0) -> Labelled:
    """Equally many attacks and normal flows, shuffled: most spread over a day, and the rest held out.

    The held-out flows, which alone are scored, arrive together, so no update sees them. Each flow gets
    addresses of its own: made-up times would otherwise give it a made-up context.
    """
    rng = np.random.default_rng(seed)
    classes = [(data.truth["label"] == label).arg_true().to_numpy() for label in ("attack", "normal")]
    if not (each := min(map(len, classes))):
        raise UserError("a class-balanced split needs both attacks and normal flows")
    rows = rng.permutation(np.concatenate([rng.choice(rows, each, replace=False) for rows in classes]))
    place, training = np.arange(len(rows)), int(TRAINING_SHARE * len(rows))
    first = Hosts("10.0.0.0").base
    flows = data.flows[rows].with_columns(
        ts=np.where(place < training, START + DAY * place / training, HELD_OUT_AT),
        orig_h=spell(first + 2 * place),
        resp_h=spell(first + 2 * place + 1),
    )
    truth = data.truth[rows].with_columns(scored=(place >= training).astype(np.int8))
    return Labelled(flows, truth, data.bad_lines)


def _conn_labels(block: bytes) -> Iterator[pl.DataFrame]:
    for header, span in Header().sections(block):
        if not block[span].strip():
            continue
        names = b"\t".join(header.fields).decode(errors="replace").lower().replace(_IOT23_SEPARATOR, "\t")
        place = {"family" if _FAMILY_FIELD.fullmatch(n) else n: i for i, n in enumerate(names.split("\t"))}
        if not {"uid", "label"} <= place.keys():
            raise UserError("labelled conn logs must be TSV with a `label` column; or use --zeek and --truth")
        cells = split_lines(block[span]).str.replace_all(_IOT23_SEPARATOR, "\t", literal=True).str.split("\t")
        yield pl.DataFrame(
            {
                name: cells.list.get(place.get(name, len(place) + 1), null_on_oob=True)
                for name in ("uid", "label", "family")
            }
        )


def _as_truth(rows: pl.DataFrame) -> pl.DataFrame:
    label = as_label(pl.col("label")).fill_null("unknown")
    named = (label == "attack") & ~pl.col("family").is_in(["-", "(empty)"])
    return rows.select("uid", label=label, family=pl.when(named).then("family"), alerted=0, scored=1).cast(
        TRUTH
    )


def _conn_columns() -> dict[str, pl.Expr]:
    """What Zeek would have logged, as far as NetFlow's totals and flags tell."""

    def sent(side: str, flag: int) -> pl.Expr:
        return (pl.col(f"{side}_TCP_FLAGS") & flag) > 0

    def payload(way: str) -> pl.Expr:
        return (pl.col(f"{way}_BYTES") - pl.col(f"{way}_PKTS") * pl.when(tcp).then(40).otherwise(28)).clip(0)

    tcp, icmp = pl.col("PROTOCOL") == TCP, pl.col("PROTOCOL").is_in([ICMP, ICMP6])
    letters = [
        pl.when(sent(side, flag)).then(pl.lit(letter))
        for flag, pair in ((_SYN, "Sh"), (_ACK, "Aa"), (_PSH, "Dd"), (_FIN, "Ff"), (_RST, "Rr"))
        for side, letter in zip(("CLIENT", "SERVER"), pair, strict=True)
    ]
    states = {  # The first that holds.
        "S0": pl.col("OUT_PKTS") == 0,
        "SF": ~tcp | (sent("CLIENT", _FIN) & sent("SERVER", _FIN)),
        "REJ": sent("SERVER", _RST) & ~sent("SERVER", _SYN),
        "RSTO": sent("CLIENT", _RST),
        "RSTR": sent("SERVER", _RST),
        "S1": sent("SERVER", _SYN),
        "OTH": pl.lit(True),
    }
    return {
        "ts": pl.lit(0.0),
        "uid": pl.col("uid"),
        "orig_h": pl.col("IPV4_SRC_ADDR"),
        "orig_p": pl.when(icmp).then(pl.col("ICMP_TYPE") // 256).otherwise("L4_SRC_PORT"),
        "resp_h": pl.col("IPV4_DST_ADDR"),
        "resp_p": pl.when(icmp).then(pl.col("ICMP_TYPE") % 256).otherwise("L4_DST_PORT"),
        "proto": pl.col("PROTOCOL"),
        "service": pl.col("L7_PROTO").replace_strict(_SERVICES, default=None),
        # The published FLOW_DURATION_MILLISECONDS has wrapped around in most rows.
        "duration": pl.max_horizontal("DURATION_IN", "DURATION_OUT") / 1000,
        "orig_bytes": payload("IN"),
        "resp_bytes": payload("OUT"),
        "conn_state": pl.coalesce(pl.when(holds).then(pl.lit(state)) for state, holds in states.items()),
        "history": pl.concat_str(letters, ignore_nulls=True),
        "orig_pkts": pl.col("IN_PKTS"),
        "orig_ip_bytes": pl.col("IN_BYTES"),
        "resp_pkts": pl.col("OUT_PKTS"),
        "resp_ip_bytes": pl.col("OUT_BYTES"),
    }
