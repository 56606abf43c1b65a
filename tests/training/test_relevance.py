"""An alert teaches the flow model only what it is about."""

from dataclasses import replace

import polars as pl
import pytest

from tests.training.small_sites import BOT, HOUR, LOOK_UP, PROBE, WEB, channel, crowd, evidence_of
from zeek_bridge.evidence.relevance import Relevance
from zeek_bridge.model.parameters import DEFAULTS

DAY = 24 * HOUR
SITE = crowd(WEB | {"resp_h": "203.0.113.1"}, range(1, 41))  # So ten hosts make a service popular.
TIME_SERVER = {"resp_h": "203.0.113.123", "resp_p": 123, "proto": 17, "service": "ntp"}
DATABASE = {"resp_h": "10.0.0.209", "resp_p": 5432, "service": None}
STRANGER, SERVER = "198.51.100.7", {"resp_h": "10.0.0.80"}

CASES = {
    "a bot's channel": (True, channel(BOT, 1, hit=1)),
    "a look-up": (False, channel(LOOK_UP, 1, 100, DAY, hit=1)),
    "a web channel hit in 17 episodes": (False, channel(WEB, 1, 17, DAY, hit=1)),
    "a web channel hit in 18 episodes": (True, channel(WEB, 1, 18, DAY, hit=1)),
    "many hits on one burst of web flows": (False, channel(WEB, 1, 100, DAY, gap=1, hit=1)),
    "TLS on another port": (False, channel(WEB | {"resp_p": 8443}, 1, hit=1)),
    "one failed web connection": (False, channel(WEB | PROBE, 1, hit=1)),
    "a flood of a web port": (
        True,
        channel(WEB | PROBE, 1, 40, gap=1) + channel(WEB | PROBE, 1, start=41, hit=1),
    ),
    "an exploit in a request": (False, channel(SERVER, STRANGER, 30, hit=1)),
    "an exploit in a mail": (False, channel(SERVER | {"resp_p": 25, "service": "smtp"}, STRANGER, hit=1)),
    "a probe of the web server": (True, channel(SERVER | PROBE, STRANGER, hit=1)),
    "password guessing": (True, channel(SERVER | {"resp_p": 3389, "service": "rdp,ssl"}, STRANGER, hit=1)),
    "a service that ten hosts used a day before": (
        False,
        crowd(TIME_SERVER, range(1, 11), start=DAY) + channel(TIME_SERVER, 30, start=2 * DAY, hit=1),
    ),
    "a service that ten hosts used from the start": (False, crowd(TIME_SERVER, range(1, 11), hit=1)),
    "nine earlier victims": (
        True,
        crowd(BOT, range(1, 10), 20, DAY) + channel(BOT, 30, start=2 * DAY, hit=1),
    ),
    "an outbreak in the hours before the alert": (
        True,
        crowd(BOT, range(1, 31), start=DAY) + channel(BOT, 31, start=DAY + 3 * HOUR, hit=1),
    ),
    "a host's routine use of an internal server": (False, channel(DATABASE, 1, 3, hit=1)),
    "a new client of an internal server": (
        True,
        channel(DATABASE, 1, 200) + channel(DATABASE, 2, 20, DAY, hit=1),
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_a_hit_is_relevant_only_if_a_conn_row_shows_what_it_is_about(case):
    expected, flows = CASES[case]
    assert set(Relevance().of_hits(evidence_of(SITE, flows), DEFAULTS)) == {expected}


def test_a_service_stays_popular_when_the_flows_that_showed_it_are_thinned_out():
    evidence = evidence_of(SITE, CASES["a service that ten hosts used a day before"][1])
    thinned, relevance = (
        replace(evidence, sample=evidence.sample.remove(pl.col("resp_p") == 123)),
        Relevance(),
    )
    assert Relevance().of_hits(thinned, DEFAULTS).all()
    assert not relevance.of_hits(evidence, DEFAULTS).any()
    assert not relevance.of_hits(thinned, DEFAULTS).any()
