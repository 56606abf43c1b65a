"""Model files outlast releases. Those in models/ were written, and scored, by the release with format 1."""

import io
from pathlib import Path

import numpy as np
import pytest

from zeek_bridge.errors import UserError
from zeek_bridge.features.table import FEATURES, FLOW_WIDTH, INDEX
from zeek_bridge.store.members import read_export
from zeek_bridge.store.model_arrays import from_format_1
from zeek_bridge.store.models import read_model, write_model

FILES = Path(__file__).parent / "models"
THEN = dict(np.load(FILES / "format-1-scores.npz"))
BEHAVIOURS = np.arange(len(THEN["codes"]), dtype=np.uint64)
CODES = np.zeros((len(BEHAVIOURS), len(FEATURES)), np.uint16)
NAMES_THEN = from_format_1({"version": 0})["features"]
CODES[:, [INDEX[name] for name in NAMES_THEN]] = THEN["codes"]


def rewritten():
    write_model(read_model(FILES / "format-1-model.npz", "it"), file := io.BytesIO())
    return dict(np.load(io.BytesIO(file.getvalue())))


def model_of(arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return read_model(io.BytesIO(file.getvalue()), "it")


def assert_scores_as_then(model, codes=CODES):
    scores = model.score(codes, BEHAVIOURS)
    np.testing.assert_array_equal(scores.verdicts, THEN["verdicts"])
    np.testing.assert_array_equal(scores.novel, THEN["novel"])
    np.testing.assert_allclose(scores.suspicion, THEN["suspicion"], atol=1e-6)


def test_a_format_1_model_scores_as_it_did_and_so_does_its_copy_in_format_2():
    model = read_model(FILES / "format-1-model.npz", "it")
    assert model.version == 7
    assert_scores_as_then(model)
    assert_scores_as_then(model_of(rewritten()))
    assert {"votes", "novelty", "override", "outlier"} <= set(model.decided_by(CODES, BEHAVIOURS))


def test_a_format_1_member_votes_as_it_did():
    member = read_export((FILES / "format-1-member.npz").read_bytes(), Path("north.npz")).member
    np.testing.assert_array_equal(member.classifier.margins(CODES), THEN["margins"])


def test_features_are_found_by_name_wherever_they_stood():
    arrays, codes = rewritten(), CODES.copy()
    for pair in (["orig_bytes", "resp_bytes"], ["channel_jitter", "pair_syns"]):
        places = [INDEX[name] for name in pair]
        arrays["features"][places] = pair[::-1]
        codes[:, places] = codes[:, places[::-1]]
    assert_scores_as_then(model_of(arrays), codes)


def test_a_feature_that_is_newer_than_the_file_has_no_effect():
    arrays, newer = rewritten(), len(FEATURES) - 1
    assert newer >= FLOW_WIDTH
    arrays["features"] = arrays["features"][:newer]
    arrays["imported1.widths"][0], units = newer, arrays["imported1.widths"][1]
    arrays["imported1.weights"] = np.delete(
        arrays["imported1.weights"], (newer + 1) * units + np.arange(units)
    )
    for name, array in arrays.items():
        if name.endswith("nodes"):
            array["feature"][array["feature"] == newer] = 0
        elif name.endswith(("means", "sharpness")):
            arrays[name] = array[..., :newer]
    model, other = model_of(arrays), CODES.copy()
    other[:, newer] = 2000
    np.testing.assert_array_equal(model.score(CODES, BEHAVIOURS), model.score(other, BEHAVIOURS))


def test_a_file_with_a_feature_from_a_later_release_asks_for_an_upgrade():
    arrays = rewritten()
    arrays["features"][0] = "entropy"
    with pytest.raises(UserError, match=r"'entropy'.*upgrade"):
        model_of(arrays)
