import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from zat.log_to_dataframe import LogToDataFrame

import zeek_bridge
from tests.service.worlds import replayed, small_world
from zeek_bridge import UserError, api
from zeek_bridge.evaluation.traffic import write_logs
from zeek_bridge.logs.parse.conn import ConnParser
from zeek_bridge.model.verdicts import VERDICT

EXAMPLES = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[1] / "docs/api.md").read_text(), re.S)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    logs = write_logs(small_world(), folder)
    replayed(logs, folder / "state").write_parquet(folder / "replayed.parquet")
    ConnParser().parse(logs.zeek.read_bytes()).flows.write_parquet(folder / "conn.parquet")
    return folder


@pytest.fixture(scope="module")
def flows(site):
    return pl.read_parquet(site / "conn.parquet")


@pytest.fixture(scope="module")
def model(site):
    return zeek_bridge.load_model(site / "state")


def test_verdicts_are_those_of_replay_with_the_same_version(site, flows):
    live = pl.read_parquet(site / "replayed.parquet")
    version = live["version"].max()
    scores = zeek_bridge.score(flows, zeek_bridge.load_model(site / "state", version))
    both = live.filter(version=version).join(scores, on="uid")
    assert {"attack", "normal"} <= set(both["verdict_right"])
    assert both["verdict_right"].to_list() == VERDICT.categories.gather(both["verdict"]).to_list()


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


@pytest.mark.parametrize("example", EXAMPLES, ids=["zat", "parts"])
def test_the_manuals_examples_run(site, example, monkeypatch, capsys):
    monkeypatch.chdir(site)
    exec(example, {})
    assert "count" in capsys.readouterr().out


def test_importing_the_package_loads_nothing_heavy():
    check = "import sys, zeek_bridge; sys.exit('polars' in sys.modules or 'numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
