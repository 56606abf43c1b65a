import polars as pl

from zeek_bridge.labels.outages import Outages
from zeek_bridge.logs.schema import ACTIVITY
from zeek_bridge.pipeline.records import Period


def hearing(*records):
    outages = Outages()
    rows = [("", float(ts), *counters, *[None] * (2 - len(counters))) for ts, *counters in records]
    outages.add(pl.DataFrame(rows, ACTIVITY, orient="row"))
    outages.admit(float("inf"))
    return outages


def unwatched(outages, now, *ends):
    period = Period("", now, 0, outages.past(), outages.silent_since(now))
    return period.unwatched(pl.DataFrame({"sensor": "", "end": list(map(float, ends))})).tolist()


def test_stats_that_stop_are_an_outage_until_they_resume():
    steady = [(ts,) for ts in range(0, 1000, 8)]
    assert unwatched(hearing(*steady), 5000, 500, 2000) == [False, True]
    assert unwatched(hearing(*steady, (5000,), (5008,)), 5010, 500, 2000, 5004) == [False, True, False]


def test_a_log_of_sparse_alerts_may_be_silent_for_hours():
    hourly = hearing(*((hour * 3600,) for hour in range(48)))
    assert hourly.silent_since(55 * 3600) is None
    assert hourly.silent_since(100 * 3600) == 47 * 3600


def test_drops_blind_it_but_a_restart_does_not():
    outages = hearing((0, 1000, 0), (8, 2000, 1), (16, 3000, 500), (24, 4000, 500), (32, 10, 0))
    assert unwatched(outages, 32, 4, 12, 20, 28) == [False, True, False, False]
