"""Decides what of Zeek's logs leaves the sensor.

The other logs hold passwords, cookies and query values. So only a block whose every line is a flow goes as
it is. Any other is parsed, and the fields that the parser keeps are written again as TSV.
"""

from collections.abc import Iterator, Sequence

import polars as pl

from zeek_bridge.logs.kinds import INTEL, KINDS, LogKind
from zeek_bridge.logs.parse.conn import ConnParser
from zeek_bridge.logs.parse.header import Header
from zeek_bridge.logs.schema import FlowBatch
from zeek_bridge.logs.tail.blocks import Block

_ESCAPES = {"\\": "\\\\", "\t": "\\x09", "\n": "\\x0a", "\r": "\\x0d"}  # Zeek's own.
# Of a hit, these are in its alert's metadata.
_INTEL_FACTS = {
    "indicator": "indicator",
    "indicator_type": "indicator_type",
    "where": "where",
    "sources": "source",
}


def redacted(blocks: Sequence[Block]) -> tuple[list[Block], FlowBatch]:
    """The blocks to send, with details before flows, and all that was in them."""
    parser = ConnParser()
    batches = [parser.parse(block.header + block.lines) for block in blocks] or [parser.parse(b"")]
    details, flows = list[Block](), list[Block]()
    for block, batch in zip(blocks, batches, strict=False):
        details += (own := list(_details(batch)))
        if len(batch.flows) == _record_count(block) and not own:
            flows.append(block)
        elif len(batch.flows):
            flows.append(_as_tsv(KINDS["conn"], batch.flows))
    return details + flows, FlowBatch.concat(batches)


def _record_count(block: Block) -> int:
    """Or -1 if there is none, since a block of comments alone is no block of flows."""
    lines = block.lines
    comments = lines.startswith(b"#") + lines.count(b"\n#") if b"#" in lines else 0
    return lines.count(b"\n") - comments or -1


def _details(batch: FlowBatch) -> Iterator[Block]:
    yield from (_as_tsv(KINDS[log], rows) for log, rows in batch.details.by_log().items() if len(rows))
    if len(hits := batch.alerts):
        facts = {
            column: pl.col("metadata")
            .list.filter(pl.element().str.starts_with(f"{key}="))
            .list.first()
            .str.strip_prefix(f"{key}=")
            for column, key in _INTEL_FACTS.items()
        }
        yield _as_tsv(
            INTEL, hits.select("sensor", "ts", "src_ip", "src_port", "dest_ip", "dest_port", **facts)
        )


def _as_tsv(kind: LogKind, rows: pl.DataFrame) -> Block:
    rows = rows.drop("sensor").with_columns(
        pl.col(pl.String).str.replace_many(_ESCAPES),
        pl.col(pl.Boolean).replace_strict({True: "T", False: "F"}, return_dtype=pl.String),
    )
    fields = tuple(kind.fields_of(column)[0].encode() for column in rows.columns)
    lines = rows.write_csv(
        include_header=False, separator="\t", null_value="-", quote_style="never", float_scientific=False
    )
    return Block(bytes(Header(path=kind.name.encode(), fields=fields)), lines.encode())
