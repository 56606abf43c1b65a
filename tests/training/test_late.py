import polars as pl
import pytest

from zeek_bridge.evaluation.traffic import busy
from zeek_bridge.evidence import late
from zeek_bridge.evidence import tables as evidence
from zeek_bridge.evidence.late import TAKEN, LateLabels, episodes_of, only_new
from zeek_bridge.evidence.tables import Evidence, as_hits
from zeek_bridge.features.observer import Observer

RARE, COMMON = 1, 2


@pytest.fixture(scope="module")
def matches():
    [flows] = Observer().observe_all(busy(8000, 4000, hours=1).whole().flows)
    return flows.take((flows.rank == 1).nonzero()[0]).with_columns(
        alert=pl.col("uid").hash(),
        alert_ts="ts",
        signature_id=pl.when(pl.int_range(pl.len()) % 500 == 0).then(RARE).otherwise(COMMON).cast(pl.Int64),
        signature=pl.lit(""),
    )


def test_a_flood_of_labels_is_sampled_fairly_and_spares_rare_signatures(matches, monkeypatch):
    monkeypatch.setattr(late, "MAX_LABELS", 1000)
    labels = LateLabels()
    for part in matches.iter_slices(700):
        labels.add(part)
        assert len(labels.hits) <= 1000
    assert list(labels.shares) == [COMMON]
    assert len(labels.hits.filter(signature_id=RARE)) == len(matches.filter(signature_id=RARE))
    assert (1 / labels.hits["chance"]).sum() == pytest.approx(len(matches), rel=0.15)


def test_hits_that_were_thinned_out_of_the_evidence_do_not_come_back(matches, monkeypatch):
    monkeypatch.setattr(evidence, "MAX_HITS", 800)
    hits = as_hits(matches, due=True)
    thinned = Evidence().add([], [hits]).thin()
    went = len(hits) - len(thinned.hits)
    assert went > 2000
    assert only_new(hits, thinned, episodes_of(hits)).is_empty()
    # Hits that came live were never recorded as taken, so this is a judgement by their chances.
    assert len(only_new(hits, thinned, TAKEN.to_frame())) < went / 10
