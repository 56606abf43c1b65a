import io

import polars as pl
import pytest
from typer.testing import CliRunner

from zeek_bridge.cli.app import app


def matched(pair, zeek="conn.log"):
    arguments = ["match", "--zeek", str(pair / zeek), "--eve", str(pair / "eve.json")]
    output = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    return pl.read_csv(io.StringIO(output), schema_overrides={"uid": pl.String, "src_port": pl.String})


def test_the_reference_matches_of_every_real_pair_are_found(data):
    shares = {}
    for reference in sorted(data.glob("pairs/*/matches.csv")):
        expected = set(pl.read_csv(reference).rows())
        found = set(matched(reference.parent)[["signature_id", "uid"]].rows())
        shares[reference.parent.name] = len(expected & found) / len(expected)
        print(reference.parent.name, len(expected & found), "of", len(expected))
    assert len(shares) >= 12
    assert {name: share for name, share in shares.items() if share < 0.995} == {}


def test_rotated_logs_match_as_the_whole_log_does(data):
    pair = data / "pairs/iot23-42-1"
    assert matched(pair, "rotated")["uid"].equals(matched(pair)["uid"])


def test_no_alert_of_a_benign_device_teaches(data):
    alerts = matched(data / "pairs/philips-hue")
    assert len(alerts) == 292 and not alerts["teaches"].any()


@pytest.mark.parametrize(
    ("pair", "message"), [("lokibot", "LokiBot"), ("cerber", "Cerber"), ("ctu-sme11-rpi", "SSH Scan")]
)
def test_malware_and_scan_alerts_teach(data, pair, message):
    alerts = matched(data / "pairs" / pair).filter(pl.col("signature").str.contains(message))
    assert len(alerts) and alerts["teaches"].all() and not alerts["uid"].has_nulls()
