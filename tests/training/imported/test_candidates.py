import io

import numpy as np
import pytest

from tests.training.labelled_codes import labelled_codes, no_behaviours
from zeek_bridge.errors import UserError
from zeek_bridge.features.table import FEATURES
from zeek_bridge.model.imported import ImportedMember
from zeek_bridge.model.verdicts import ATTACK
from zeek_bridge.model.version import Model
from zeek_bridge.store.models import read_model, write_model
from zeek_bridge.training.imported import candidates
from zeek_bridge.training.imported.candidates import PORTABLE, as_arrays, f1, fit, hold_contest, inputs, split
from zeek_bridge.training.papers.examples import Examples

UNSEEN = labelled_codes(1500, seed=1)[0]
KINDS = ("decision tree", "gradient boosting", "random forest", "perceptron")


@pytest.fixture(scope="module")
def estimators():
    return fit(Examples(*labelled_codes(800)), seed=0)


@pytest.mark.parametrize("kind", KINDS)
def test_saved_arrays_score_as_scikit_learn_does(estimators, kind):
    write_model(Model.of_imported((ImportedMember(kind, as_arrays(estimators[kind])),)), file := io.BytesIO())
    file.seek(0)
    model = read_model(file, "it")
    margins = model.imported[0].classifier.margins(UNSEEN)
    ours = margins + 0.5 if kind in ("decision tree", "random forest") else 1 / (1 + np.exp(-margins))
    theirs = estimators[kind].predict_proba(inputs(UNSEEN))[:, 1]
    assert theirs.min() < 0.3 and theirs.max() > 0.7
    np.testing.assert_allclose(ours, theirs, atol=1e-4)
    verdicts = model.score(UNSEEN, no_behaviours(UNSEEN)).verdicts
    np.testing.assert_array_equal(verdicts == ATTACK, estimators[kind].predict(inputs(UNSEEN)))


@pytest.mark.parametrize("kind", KINDS)
def test_a_margin_depends_on_the_flows_portable_features_alone(estimators, kind):
    classifier, changed = as_arrays(estimators[kind]), UNSEEN.copy()
    changed[:, np.setdiff1d(np.arange(len(FEATURES)), PORTABLE)] = 999
    parts = [classifier.margins(part) for part in np.split(changed, [0, 1, 200])]
    np.testing.assert_array_equal(np.concatenate(parts), classifier.margins(UNSEEN))


def test_the_split_is_40_30_30_of_each_class_without_overlap(monkeypatch):
    monkeypatch.setattr(candidates, "MAX_EXAMPLES", 1000)
    codes = np.repeat(np.arange(2000, dtype=np.uint16)[:, None], len(FEATURES), axis=1)
    parts = split(Examples(codes, codes[:, 0] < 200), seed=0)
    assert [(len(part.attack), part.attack.sum()) for part in parts] == [(400, 40), (300, 30), (300, 30)]
    assert len(np.unique(np.vstack([part.codes for part in parts]))) == 1000


def test_the_best_on_the_validation_part_wins():
    examples = Examples(*labelled_codes(400))
    contest, validation = hold_contest(examples), split(examples, 0).validation
    merit = {n: f1(c.margins(validation.codes) > 0, validation.attack) for n, c in contest.candidates.items()}
    assert merit[contest.winner.name] == max(merit.values()) > min(merit.values())


def test_too_few_attacks_are_refused():
    codes = labelled_codes(100)[0]
    with pytest.raises(UserError, match="there are 5 and 95"):
        hold_contest(Examples(codes, np.arange(100) < 5))
