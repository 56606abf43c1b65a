import polars as pl
import pytest
from polars.testing import assert_frame_equal

from zeek_bridge.evaluation.traffic import busy, week, write_logs
from zeek_bridge.evaluation.traffic.software import FAMILIES
from zeek_bridge.logs.schema import DNS, HTTP, SSL, X509, FlowBatch
from zeek_bridge.logs.sources import conn_logs

OF_FLOW = ["ts", "uid", "orig_h", "orig_p", "resp_h", "resp_p"]


@pytest.fixture(scope="module")
def site():
    return week(30, 20_000, days=2)


@pytest.fixture(scope="module")
def whole(site):
    return site.world.whole()


def test_there_is_about_one_detail_for_each_flow_and_it_agrees_with_that_flow(whole):
    logs = whole.details.by_log()
    assert [rows.schema for rows in logs.values()] == [DNS, SSL, HTTP, X509]
    assert 0.7 < sum(map(len, logs.values())) / len(whole.flows) < 1.1
    for log in ("dns", "ssl", "http"):
        assert logs[log].join(whole.flows, on=OF_FLOW, how="anti").is_empty()
    assert set(logs["ssl"]["certificate"].drop_nulls()) == set(logs["x509"]["certificate"])


def test_a_host_looks_a_name_up_before_it_connects(whole):
    answers = whole.details.dns.group_by(resp_h="answers", server_name="query").agg(asked=pl.col("ts").min())
    outbound = whole.details.ssl.filter(pl.col("resp_h").str.starts_with("100.")).drop_nulls("server_name")
    joined = outbound.join(answers, on=["resp_h", "server_name"], how="left")
    assert len(joined) > 5000 and (joined["asked"] < joined["ts"]).fill_null(False).all()


def test_a_few_sites_are_popular_and_new_ones_keep_coming(site, whole):
    visits = whole.details.ssl.group_by("resp_h").agg(pl.len(), first=pl.col("ts").min())
    assert visits["len"].top_k(10).sum() > 0.3 * visits["len"].sum()
    assert (visits["first"] > (site.world.start + site.world.end) / 2).mean() > 0.2


def test_only_each_familys_first_infection_draws_its_signature(site, whole):
    attacks = whole.flows.hstack(whole.truth[["family"]]).drop_nulls("family")
    alerted = whole.alerts.filter(pl.col("signature").str.ends_with("check-in"))
    for each in site.infections:
        own = attacks.filter(pl.col("resp_h").is_in(each.servers), orig_h=each.host)
        assert set(own["family"]) == {each.family.name}
    assert set(alerted["src_ip"]) == {each.host for each in site.infections[::3]}
    assert len(site.infections) == 3 * len(FAMILIES)


@pytest.mark.parametrize("format", ["tsv", "json"])
def test_the_logs_read_back_as_they_were_drawn(tmp_path, format):
    drawn = busy(3000, 50, details=True).whole()
    logs = conn_logs([str(write_logs([drawn], tmp_path, format=format).zeek)], {}, follow=False)
    read = FlowBatch.concat(list(iter(logs.read, None)))
    logs.close()
    assert read.bad_lines == 0
    for log, rows in drawn.details.by_log().items():
        paths = [pl.col("^uri$").str.replace(r"\?.*", "")]  # The reader drops the values of a query.
        assert_frame_equal(getattr(read.details, log).with_columns(paths), rows.with_columns(paths))
