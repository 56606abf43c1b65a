import json
import runpy
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from tests.service.processes import incidents_in
from tests.service.worlds import office, replayed
from zeek_bridge.cli.app import app
from zeek_bridge.errors import UserError
from zeek_bridge.evaluation import sources, traffic
from zeek_bridge.evaluation.contenders import AlertedHosts
from zeek_bridge.evaluation.evaluate import Plan, evaluate
from zeek_bridge.evaluation.page import evaluation_page
from zeek_bridge.evaluation.tally import Tally, figures
from zeek_bridge.evaluation.teacher import Teacher
from zeek_bridge.evaluation.traffic import DAY, HOUR
from zeek_bridge.model.verdicts import ATTACK, NORMAL, REJECTED, Scores
from zeek_bridge.settings import Settings

RATES = ("f1", "recall", "recall_unalerted", "false_positive_rate", "reject_rate")


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def named(results):
    return {row["name"]: row for row in results["methods"] + results["baselines"]}


@pytest.fixture(scope="module")
def world():
    return traffic.busy(8000, 300, hours=8, alerted=0.1)


@pytest.fixture(scope="module")
def held(world):
    return sources.from_world("busy", world).after_warm_up(3 * HOUR).held()


@pytest.fixture(scope="module")
def logs(world, tmp_path_factory):
    return traffic.write_logs(world, tmp_path_factory.mktemp("logs"))


@pytest.mark.parametrize(
    "name",
    ["exposed", *(pytest.param(name, marks=pytest.mark.slow) for name in ("botnet", "office", "luflow"))],
)
def test_figures_equal_the_reference_scorers_on_replays_verdicts(data, tmp_path, name):
    folder, verdicts = data / "scenarios" / name, tmp_path / "verdicts.csv"
    logs = ["--zeek", folder / "conn.log.gz", "--eve", folder / "eve.json.gz"]
    run("replay", *logs, "--state", tmp_path / "state", "--verdicts", verdicts)
    expected = runpy.run_path(data.parent / "score.py")["score"](folder, verdicts)
    [ours] = json.loads(run("evaluate", *logs, "--truth", folder / "truth.csv.gz", "--json"))["methods"]
    by_family = {family: row["recall"] for family, row in ours["families"].items()}
    assert {rate: ours[rate] for rate in RATES} | {"recall_by_family": by_family} == expected


def test_a_rejected_attack_is_missed_and_doubt_trades_error_for_rejection(held):
    labels = ["attack", "attack", "attack", "normal", "normal", "unknown"]
    truth = pl.DataFrame({"label": labels}).with_columns(family=pl.lit("x"), alerted=0, scored=1)
    verdicts = np.array([ATTACK, REJECTED, NORMAL, ATTACK, NORMAL, ATTACK], np.uint8)
    scores = Scores(verdicts, np.array([0.9, 0.8, 0.4, 0.6, 0.1, 0.9], np.float32), np.zeros(6, np.bool_))
    tally = Tally()
    tally.add(held.steps[0]._replace(truth=truth, times=np.zeros(6)), verdicts, scores)
    assert [figures(tally.counts())[rate] for rate in RATES] == [0.4, 0.3333, 0.3333, 0.5, 0.2]
    assert tally.error_reject_curve() == [(0, 0.1667), (0.4, 0)]


def test_an_alerted_host_counts_from_its_next_flow(held):
    [step] = held.steps
    alerted, flagged = {}, 0
    for host, time, (_, label, _, hit, scored) in zip(
        step.flows.flows["orig_h"], step.times, step.truth.rows(), strict=True
    ):
        flagged += scored and label == "attack" and alerted.get(host, np.inf) < time
        if hit:
            alerted.setdefault(host, time)
    (baseline := AlertedHosts()).take(step)
    assert baseline.entries()[0].tally.counts().filter("attack")["flagged"].sum() == flagged > 0


def test_methods_baselines_and_delays_share_one_pass(held):
    plan = Plan(plain_learners=True, retrain_every_s=3 * HOUR, delays_s=[HOUR, DAY])
    results = evaluate(held, Settings(), plan)
    rows, [method] = named(results), results["methods"]
    assert len(rows) == 1 + 3 + 16
    assert rows["Suricata alone"]["recall_unalerted"] == 0 < method["recall_unalerted"]
    assert rows["batch vote, frozen"]["recall"] > 0.5 < rows["stream vote, frozen"]["recall"]
    for cold, warm in (
        ("random forest, frozen", "random forest, retrained"),
        ("alert-rate, frozen", "alert-rate"),
    ):
        assert rows[cold]["periods"][0]["f1"] == rows[warm]["periods"][0]["f1"]
    assert rows["stream vote, frozen"]["periods"] != rows["stream vote, retrained"]["periods"]
    assert [row["f1"] for row in results["delays"]] == [method["f1"], 0]
    assert sum(period["flows"] for period in method["periods"]) == method["flows"]
    assert method["update_cpu_s"] > method["learning_cpu_s"] > 0
    assert min(method[cost] for cost in ("labels_used", "bytes_stored", "incidents")) > 0
    assert all(a["error_rate"] > b["error_rate"] for a, b in pairwise(method["error_reject_curve"]))
    assert all(
        text in evaluation_page(results) for text in ("Label delay", "at most 2,000 flows of each class")
    )


def test_incidents_on_flows_called_normal_are_false(held):
    [step] = held.steps
    innocent = sources.Traffic("", [step._replace(truth=step.truth.with_columns(label=pl.lit("normal")))])
    [method] = evaluate(innocent, Settings(), Plan(simple_baselines=False))["methods"]
    assert method["false_incidents_a_day"] == round(method["incidents"] * 24 / len(method["periods"]), 4) > 0


def test_a_silent_teacher_replaces_the_real_alerts(held):
    results = evaluate(held.taught_by(Teacher(0, stray_rate=0)), Settings(), Plan())
    assert {row["recall"] for row in named(results).values()} == {0}
    assert "simulated" in " ".join(results["notes"])


def test_the_share_kept_counts_flows_that_outlive_a_day():
    days = sources.from_world("", traffic.busy(3000, 50, hours=60)).held()
    shares = [
        evaluate(days, Settings(update_every="6h", keep_evidence=keep), Plan(simple_baselines=False))[
            "methods"
        ][0]["kept_share"]
        for keep in ("1h", "90d")
    ]
    assert 0 == shares[0] < shares[1] < 1


def test_alerted_comes_from_eve_where_the_truth_does_not_say(logs, tmp_path):
    truth = pl.read_csv(logs.truth)
    truth.drop("alerted").tail(-5).write_csv(bare := tmp_path / "truth.csv")
    found = sources.from_logs(Settings(zeek=[str(logs.zeek)], eve=[str(logs.eve)]), bare).held()
    assert sum(step.truth["alerted"].sum() for step in found.steps) == truth["alerted"].sum()
    assert found.notes == ["5 flows are not in the truth file, and are not scored."]


def test_netflow_is_learned_from_a_simulated_teacher(data, tmp_path):
    source = ["--labelled", data / "labelled/nf-bot-iot-v2.csv.gz", "--update-every", "6h"]
    results = json.loads(run("evaluate", *source, "--json", "--html", tmp_path / "page.html"))
    assert results["methods"][0]["f1"] > named(results)["Suricata alone"]["f1"] > 0
    assert "Over time" not in (tmp_path / "page.html").read_text()


def test_mistakes_are_named(logs, tmp_path):
    (other := tmp_path / "other.csv").write_text("uid,label\nCx,attack\n")
    for arguments, cause in [
        ([], "name one source"),
        (["--year", 10_000, "--truth", logs.truth], "name one source"),
        (["--year", 10_000, "--method", "guess"], "is not one of"),
        (["--year", 10_000, "--alert-delay", "soon"], "--alert-delay"),
        (["--zeek", logs.zeek, "--truth", other, "--update-every", "1d"], "no uid of the truth file"),
    ]:
        with pytest.raises(UserError, match=cause):
            run("evaluate", *arguments)


def test_the_other_logs_are_judged_as_replay_judges_them(tmp_path):
    logs = traffic.write_logs(office(), tmp_path)
    verdicts = replayed(logs, tmp_path / "state", daily_budget=0).join(pl.read_csv(logs.truth), "uid")
    settings = Settings(zeek=[str(logs.zeek)], eve=[str(logs.eve)])

    def ours():
        return evaluate(sources.from_logs(settings, logs.truth), settings, Plan())["methods"][0]

    with_details, attacks = ours(), verdicts.filter(label="attack", scored=1)
    assert with_details["recall"] == pytest.approx((attacks["verdict"] == ATTACK).mean(), abs=1e-4)
    assert with_details["incidents"] == len(incidents_in(tmp_path / "state"))
    for log in ("dns", "ssl", "http", "x509"):
        (tmp_path / f"{log}.log").unlink()
    assert ours()["recall"] < with_details["recall"]
