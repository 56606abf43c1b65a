import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from zat.log_to_dataframe import LogToDataFrame

import zeek_bridge
from tests.cluster.sites import state_with
from tests.service.worlds import office, replayed
from zeek_bridge import UserError, api
from zeek_bridge.evaluation.traffic import write_logs
from zeek_bridge.logs.parse.conn import ConnParser
from zeek_bridge.service.replay import VerdictFile, replay
from zeek_bridge.settings import Settings

EXAMPLES = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/api.md").read_text(), re.S)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    logs = write_logs(office(), folder)
    replayed(logs, folder / "state").write_parquet(folder / "replayed.parquet")
    ConnParser().parse(logs.zeek.read_bytes()).flows.write_parquet(folder / "conn.parquet")
    return folder


@pytest.fixture(scope="module")
def flows(site):
    return pl.read_parquet(site / "conn.parquet")


@pytest.fixture(scope="module")
def model(site):
    return zeek_bridge.load_model(site / "state")


@pytest.fixture(scope="module")
def logs(site):
    texts = ((site / f"{log}.log").read_bytes() for log in ("dns", "ssl", "http", "x509"))
    return ConnParser().parse(*texts).details.by_log()


@pytest.mark.parametrize("with_logs", [False, True])
def test_verdicts_are_those_of_replay_with_the_same_version(site, flows, logs, model, tmp_path, with_logs):
    conn = site / "conn.log" if with_logs else shutil.copy(site / "conn.log", tmp_path)
    with VerdictFile(tmp_path / "verdicts.csv") as verdicts:
        replay(
            Settings(zeek=[str(conn)], state=state_with(model, tmp_path / "state"), label_delay="9d"),
            verdicts,
        )
    expected = pl.read_csv(tmp_path / "verdicts.csv")["verdict"].to_list()
    assert {"attack", "normal"} <= set(expected)
    assert (zeek_bridge.score(flows, model, **logs)["verdict"].to_list() == expected) == with_logs
    assert (zeek_bridge.score(flows, model)["verdict"].to_list() == expected) != with_logs


def named(findings):
    return {(finding.channel.host, finding.channel.destination) for finding in findings}


def test_findings_are_those_of_replay_with_the_same_version(site, flows, logs, model, tmp_path, monkeypatch):
    found, replays = zeek_bridge.findings(flows, model, **logs), []
    with monkeypatch.context() as patch:
        patch.setattr(
            "zeek_bridge.incidents.tracker.Tracker.add_findings", lambda _, new: replays.extend(new)
        )
        state = state_with(model, tmp_path / "state")
        replay(Settings(zeek=[str(site / "conn.log")], state=state, label_delay="9d"))
    assert named(found) == named(replays)
    assert any(finding.like and finding.channel.name for finding in found)

    frames = {log: LogToDataFrame().create_dataframe(str(site / f"{log}.log")) for log in logs}
    assert named(zeek_bridge.findings(flows, model, **frames)) == named(found)

    scorer, in_parts = zeek_bridge.Scorer(model), []
    for number, part in enumerate(flows.iter_slices(4000)):
        scorer.score(part, **({} if number else logs))
        in_parts += scorer.take_findings()
    assert named(in_parts + scorer.take_findings(final=True)) == named(found)


def test_neither_slices_nor_calls_change_a_score(flows, model, monkeypatch):
    whole = zeek_bridge.score(flows, model)
    monkeypatch.setattr(api, "SLICE_ROWS", 301)
    scorer = zeek_bridge.Scorer(model)
    assert_frame_equal(pl.concat(map(scorer.score, flows.iter_slices(2500))), whole)
    assert whole.schema == api.SCORES


@pytest.mark.parametrize("kind", ["zat", "text"])
def test_pandas_frames_score_alike_and_keep_their_index(site, flows, model, kind):
    log = site / "conn.log"
    if kind == "zat":
        frame = LogToDataFrame().create_dataframe(str(log))
    else:
        names = re.search("#fields\t(.*)", log.read_text())[1].split("\t")
        frame = pd.read_csv(log, sep="\t", comment="#", names=names, dtype=str).assign(note=object())
    before = frame.copy()
    scores = zeek_bridge.score(frame, model)
    assert scores.index.equals(frame.index) and frame.equals(before)
    assert scores["verdict"].tolist() == zeek_bridge.score(flows, model)["verdict"].to_list()


@pytest.mark.parametrize("bad", [[0, 7, 99], list(range(100))])
def test_unusable_rows_keep_their_place(flows, model, bad):
    part = flows.head(100)
    scores = zeek_bridge.score(part.with_columns(part["ts"].scatter(bad, None)), model)
    assert scores["verdict"].is_null().arg_true().to_list() == bad
    assert_frame_equal(scores.drop_nulls(), zeek_bridge.score(part.remove(scores["uid"].is_null()), model))


def test_models_load_by_version_or_file(site, model):
    file = site / "state/models/000001.npz"
    assert zeek_bridge.load_model(file).version == zeek_bridge.load_model(site / "state", 1).version == 1
    for source, version, cause in [
        (file, 2, "not 2"),
        (site / "state", 999, "not stored"),
        (site, None, "no state"),
    ]:
        with pytest.raises(UserError, match=cause):
            zeek_bridge.load_model(source, version)


def test_wrong_arguments_are_named(flows, model):
    with pytest.raises(UserError, match=r"no id\.resp_p"):
        zeek_bridge.score(flows.drop("resp_p"), model)
    frame = flows.head(100).to_pandas()
    with pytest.raises(UserError, match="more than one column uid"):
        zeek_bridge.score(pd.concat([frame, frame["uid"]], axis=1), model)
    with pytest.raises(UserError, match="column orig_bytes must hold one kind"):
        zeek_bridge.score(frame.assign(orig_bytes=[1, "-"] * 50), model)
    with pytest.raises(TypeError, match="LazyFrame"):
        zeek_bridge.score(flows.lazy(), model)
    with pytest.raises(TypeError, match="load_model"):
        zeek_bridge.score(flows, "state")
    with pytest.raises(UserError, match="a log named 'tls'"):
        zeek_bridge.score(flows, model, tls=flows)
    with pytest.raises(UserError, match="not Zeek x509 records"):
        zeek_bridge.score(flows, model, x509=flows)
    with pytest.raises(UserError, match="channels=True"):
        zeek_bridge.Scorer(model).take_findings()
    with pytest.raises(UserError, match="local_nets"):
        zeek_bridge.Scorer(model, local_nets=["office"])


@pytest.mark.parametrize("example", EXAMPLES, ids=["zat", "findings", "parts"])
def test_the_manuals_examples_run(site, example, monkeypatch, capsys):
    monkeypatch.chdir(site)
    exec(example, {})
    assert re.search(r"count|10\.0\.0\.", capsys.readouterr().out)


def test_importing_the_package_loads_nothing_heavy():
    check = "import sys, zeek_bridge; sys.exit('polars' in sys.modules or 'numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
