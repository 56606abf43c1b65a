import numpy as np
import polars as pl

from tests.logs.samples import flow, header, row
from zeek_bridge.features.observer import Observer
from zeek_bridge.logs.parse.conn import ConnParser


def test_taken_rows_do_not_keep_their_batch_in_memory():
    text = header() + b"".join(row(flow(n, uid=f"C{n:0100}")) for n in range(1000))
    [flows] = Observer().observe_all(ConnParser().parse(text).flows)
    uids = flows.take(np.array([3, 500]))["uid"]
    assert uids.to_list() == [f"C{n:0100}" for n in (3, 500)]
    buffers = uids.to_arrow(compat_level=pl.CompatLevel.newest()).buffers()
    assert sum(buffer.size for buffer in buffers if buffer) < 1000
