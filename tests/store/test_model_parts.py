"""A model's optional parts are indexed without bounds checks, so an unsound one must never load."""

import io
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from tests.training.labelled_codes import labelled_codes, no_behaviours
from zeek_bridge.errors import UserError
from zeek_bridge.features.table import FEATURES
from zeek_bridge.model.imported import FIRST_WEIGHT, ImportedMember
from zeek_bridge.model.novelty import OutlierCheck
from zeek_bridge.model.perceptron import Perceptron
from zeek_bridge.model.trees import LEAF, NODE, TreeSum, stump
from zeek_bridge.model.version import Model
from zeek_bridge.store.members import MAX_BYTES, MAX_TREES, read_export
from zeek_bridge.store.models import DamagedModel, read_model, write_model
from zeek_bridge.training.papers.half_space import HalfSpaceTrees
from zeek_bridge.training.papers.members import pool_of, published_learner

CODES, ATTACKS = labelled_codes(300)


def as_bytes(model):
    write_model(model, file := io.BytesIO())
    return file.getvalue()


def chain(depth):
    nodes = [node for level in range(depth) for node in ((0, 0, 2 * level + 1), (0, LEAF, 2 * level + 1))]
    return np.array([*nodes, (0, LEAF, 2 * depth)], NODE), np.ones(2 * depth + 1)


def member_model(*trees, weight=FIRST_WEIGHT):
    return Model.of_imported((ImportedMember("forest", TreeSum.join(trees), weight),))


@pytest.fixture(scope="module")
def model():
    learner, detector = published_learner("hoeffding_tree", 0), HalfSpaceTrees(0, 3, 5)
    learner.learn(CODES, ATTACKS)
    detector.learn(CODES)
    trees = detector.masses().plus(-np.median(detector.masses().margins(CODES)))
    weights = np.random.default_rng(0).normal(0, 0.001, (len(FEATURES) + 1) * 3 + 4).astype(np.float32)
    imported = (
        ImportedMember("trees", trees, 0.5),
        ImportedMember("net", Perceptron(np.array([len(FEATURES), 3, 1]), weights)),
    )
    return Model(pool_of({"tree": learner}), (OutlierCheck(0, trees), OutlierCheck(1, trees)), imported)


def test_every_part_survives_saving(model):
    loaded = read_model(io.BytesIO(as_bytes(model)), "it")
    assert [(member.name, member.weight) for member in loaded.imported] == [
        ("trees", 0.5),
        ("net", FIRST_WEIGHT),
    ]
    one, other = (each.score(CODES, no_behaviours(CODES)) for each in (model, loaded))
    np.testing.assert_array_equal(one, other)
    assert 0 < one.novel.mean() < 1


def test_any_array_of_a_part_that_is_missing_cut_or_retyped_is_refused(model):
    arrays = dict(np.load(io.BytesIO(as_bytes(model))))
    names = [
        name
        for name in arrays
        if name.startswith(("pool.bayes", "check0.detector", "check1.detector", "imported"))
    ]
    assert len(names) == 17
    for name in names:
        variants = [{}, {name: arrays[name][None]}, {name: arrays[name].ravel()[0]}]
        variants += [{name: arrays[name][:-1]}] * (not name.endswith("roots"))
        variants += [{name: np.zeros(arrays[name].shape, np.int8)}] * (name != "imported.names")
        for variant in variants:
            np.savez(file := io.BytesIO(), **{key: arrays[key] for key in arrays if key != name}, **variant)
            file.seek(0)
            with pytest.raises(DamagedModel):
                read_model(file, name)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("pool.bayes.rows", 99),
        ("check0.detector.roots", 10**6),
        ("imported0.values", np.nan),
        ("imported0.nodes", (0, 5, 0)),
        ("imported0.nodes", (len(FEATURES), 5, 1)),
        ("imported1.widths", 5),
        ("imported.weights", np.nan),
    ],
)
def test_a_value_out_of_range_is_refused(model, name, value):
    arrays = dict(np.load(io.BytesIO(as_bytes(model))))
    arrays[name][0] = value
    np.savez(file := io.BytesIO(), **arrays)
    with pytest.raises(DamagedModel):
        read_model(io.BytesIO(file.getvalue()), "it")


def test_a_member_takes_its_files_name_and_the_usual_weight():
    member = read_export(as_bytes(member_model(chain(32), weight=1.0)), Path("in/north.npz")).member
    assert (member.name, member.weight) == ("north (forest)", FIRST_WEIGHT)


@pytest.mark.parametrize(
    "trees",
    [
        [chain(1)] * (MAX_TREES + 1),
        [(stump().repeat(MAX_BYTES // 32), np.zeros(1))] * 4,
    ],
    ids=["many", "large once unpacked"],
)
def test_a_member_past_the_limits_is_refused(trees):
    with pytest.raises(UserError, match="exceeds a member's limits"):
        read_export(as_bytes(member_model(*trees)), Path("it.npz"))


def test_a_sites_own_model_version_is_no_member():
    for data in (
        as_bytes(replace(member_model(chain(1)), version=3)),
        as_bytes(Model.of_imported(())),
        b"",
        b"uid,label",
    ):
        with pytest.raises(UserError, match="not a member file"):
            read_export(data, Path("it.npz"))


def test_a_member_file_with_bytes_changed_is_refused_or_unharmed():
    data, random = as_bytes(member_model(chain(3))), np.random.default_rng(0)
    for _ in range(400):
        damaged = bytearray(data)
        damaged[random.integers(len(data))] ^= 1 << random.integers(8)
        try:
            member = read_export(bytes(damaged), Path("it.npz")).member
        except UserError:
            continue
        assert (member.classifier.margins(CODES) == 1).all()
