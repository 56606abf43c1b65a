"""Detection on the public captures. The scenarios' alerts and all background alerts are simulated."""

import gzip

import polars as pl
import pytest

from tests.training.playing import END, alerts_on, flagged, play, some
from zeek_bridge.evaluation.traffic import DAY, HOUR
from zeek_bridge.logs.parse.conn import ConnParser
from zeek_bridge.logs.parse.eve import EveParser

BACKGROUND_RATE = 0.001


def read(path):
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


def scenario(data, name):
    folder = data / "scenarios" / name
    flows = ConnParser().parse(read(folder / "conn.log.gz")).flows
    return flows, EveParser().parse(read(folder / "eve.json.gz")).alerts, pl.read_csv(folder / "truth.csv.gz")


def harmless_alerts(flows, seed):
    informational = alerts_on(some(flows, 0.01, seed + 100), 9000100, "Misc activity")
    return pl.concat([alerts_on(some(flows, BACKGROUND_RATE, seed)), informational])


def incidents(engine):
    return engine.tracker.news().incidents if engine.tracker.news() else []


@pytest.fixture(scope="module")
def office_normal(data):
    flows, _, truth = scenario(data, "office")
    return flows.join(truth.filter(label="normal"), on="uid", how="semi", maintain_order="left")


@pytest.mark.parametrize(
    ("name", "least_f1"),
    [
        ("exposed", 0.97),
        ("office", 0.98),
        pytest.param("botnet", 0.985, marks=pytest.mark.slow),
        pytest.param("luflow", 0.95, marks=pytest.mark.slow),
    ],
)
def test_scenarios_reach_their_marks(data, name, least_f1):
    flows, alerts, truth = scenario(data, name)
    judged = play(flows, alerts)[0].join(truth.filter(pl.col("label") != "unknown", scored=1), on="uid")
    attacks, normal = judged.filter(label="attack"), judged.filter(label="normal")
    found, false = flagged(attacks) * len(attacks), flagged(normal) * len(normal)
    assert 2 * found / (found + false + len(attacks)) >= least_f1
    assert flagged(normal) <= 0.005
    assert (judged["verdict"] == "rejected").mean() <= 0.08


@pytest.mark.parametrize("earlier_victim", [False, True])
def test_one_alert_on_a_burst_finds_it_on_another_host(data, office_normal, earlier_victim):
    name, port = "cerber", 6893
    first = ConnParser().parse(read(data / "pairs" / name / "conn.log")).flows
    alerts = EveParser().parse(read(data / "pairs" / name / "eve.json")).alerts
    shift_s, host = office_normal["ts"].min() + 6 * HOUR - first["ts"].min(), first["orig_h"].mode()[0]
    first = first.with_columns(pl.col("ts") + shift_s)
    alerts = alerts.with_columns(pl.col("ts", "flow_start") + shift_s)
    second = first.with_columns(
        pl.col("ts") + DAY, pl.col("orig_h").replace(host, "192.168.1.77"), uid="X" + pl.col("uid")
    )
    earlier = second.with_columns(
        pl.col("ts") - DAY - 3 * HOUR,
        pl.col("orig_h").replace("192.168.1.77", "192.168.1.78"),
        uid="E" + pl.col("uid"),
    )

    verdicts, engine = play(
        pl.concat([office_normal, first, second, *[earlier] * earlier_victim]),
        pl.concat([alerts, harmless_alerts(office_normal, 0)]),
    )

    burst = verdicts.filter(orig_h="192.168.1.77", resp_p=port)
    print(f"{name}: {flagged(burst):.1%} of {len(burst)} flows, {len(incidents(engine))} incidents in all")
    assert flagged(burst) > 0.9
    assert 1 <= len(incidents(engine)) <= 3


@pytest.mark.parametrize("source", ["office", "archive"])
@pytest.mark.parametrize("draws", [2, pytest.param(20, marks=pytest.mark.slow)])
def test_background_alerts_alone_raise_under_one_incident_a_day(data, office_normal, source, draws):
    archives = sorted((data / "archive").glob("*/*.gz"))
    flows = office_normal if source == "office" else ConnParser().parse(*map(read, archives)).flows
    days = flows.select(END.max() - END.min()).item() / DAY
    counts = [len(incidents(play(flows, harmless_alerts(flows, seed))[1])) for seed in range(draws)]
    print(f"{source}: {counts} incidents in {days:.1f} days")
    assert sum(counts) / draws / days < 1
