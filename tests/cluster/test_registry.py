import uuid
from dataclasses import replace

import fsspec
import pytest

from tests.cluster.sites import command, state_with
from zeek_bridge.cluster import registry
from zeek_bridge.cluster.registry import Registry
from zeek_bridge.cluster.shared import SharedFolder, StorageError
from zeek_bridge.errors import UserError


@pytest.fixture(
    params=["tmp_path", *(pytest.param(url, marks=pytest.mark.cluster) for url in ("webhdfs_url", "s3_url"))]
)
def location(request):
    root = request.getfixturevalue(request.param)
    return f"{root}/{uuid.uuid4().hex}"


def test_a_scorer_takes_up_each_new_version(location, site):
    scorer, publisher = Registry(location), Registry(location)
    assert scorer.current() is None
    assert publisher.publish(site.model) == 1
    assert scorer.current().checks[0].familiar.any()
    assert publisher.publish(site.wary_model()) == 2
    assert (scorer.current().version, scorer.current().checks[0].familiar.any()) == (2, False)


def test_publishing_again_changes_nothing_but_a_rollback_gets_a_new_number(location, site):
    models = (site.model, site.model, site.wary_model(), site.model, site.model)
    assert list(map(Registry(location).publish, models)) == [1, 1, 2, 3, 3]


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("000002-*", lambda data: data[:-1]),
        ("000002-*", lambda data: data[:10] + bytes([data[10] ^ 1]) + data[11:]),
        ("000002.json", lambda data: data[:20]),
        ("000002.json", lambda data: b"[]"),
        ("000002.json", lambda data: data.replace(b'"format": 1', b'"format": 2')),
    ],
)
def test_a_damaged_version_is_refused(location, site, caplog, pattern, damage):
    running = Registry(location)
    running.publish(site.model)
    assert running.current().version == 1
    running.publish(site.wary_model())
    storage, root = fsspec.url_to_fs(location)
    (path,) = storage.glob(f"{root}/models/{pattern}")
    storage.pipe_file(path, damage(storage.cat_file(path)))
    assert running.current().version == Registry(location).current().version == 1
    assert "model version 2" in caplog.text


def test_with_no_sound_version_nothing_is_scored_until_one_is_published(tmp_path, site):
    (running := Registry(str(tmp_path))).publish(site.model)
    next(tmp_path.glob("models/*.npz")).unlink()
    with pytest.raises(UserError, match="no model version"):
        running.current()
    assert running.publish(site.model) == running.current().version == 2


def test_a_version_without_its_manifest_does_not_exist(location, site):
    Registry(location).publish(site.model)
    SharedFolder(location, "models").remove("000001.json")
    assert Registry(location).current() is None
    assert Registry(location).publish(replace(site.wary_model(), version=1)) == 1
    assert not Registry(location).current().checks[0].familiar.any()


def test_a_file_is_never_replaced(location):
    folder = SharedFolder(location, "files")
    assert (folder.add("a", b"first"), folder.add("a", b"second")) == (True, False)
    assert (folder.names(), folder.read("a", 5)) == (["a"], b"first")
    with pytest.raises(ValueError, match="over 4 bytes"):
        folder.read("a", 4)


def test_old_versions_are_pruned(tmp_path, site, monkeypatch):
    monkeypatch.setattr(registry, "KEPT_VERSIONS", 2)
    for model in (site.model, site.wary_model()) * 2:
        Registry(str(tmp_path)).publish(model)
    assert sorted(file.name[:6] for file in tmp_path.glob("models/*")) == ["000003"] * 2 + ["000004"] * 2


@pytest.mark.cluster
def test_an_outage_leaves_the_version_in_use(hdfs, webhdfs_url, site):
    location = f"{webhdfs_url}/{uuid.uuid4().hex}"
    running = Registry(location)
    running.publish(site.model)
    running.current()
    hdfs.kill()
    try:
        assert running.current().version == 1
        with pytest.raises(StorageError, match="cannot list"):
            Registry(location).current()
    finally:
        hdfs.start()


def test_publish_takes_the_version_in_use(tmp_path, site):
    command("publish", "--registry", tmp_path, "--state", state_with(site.wary_model(), tmp_path / "state"))
    assert Registry(str(tmp_path)).versions() == [2]


def test_a_password_in_a_location_is_not_shown():
    with pytest.raises(UserError, match=r"^cannot use nosuch://host/models: ") as refusal:
        Registry("nosuch://me:hunter2@host")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.cluster
def test_a_wrong_s3_key_is_refused_and_not_repeated(s3_url, site, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    with pytest.raises(StorageError, match=r"cannot list s3://zeek-bridge/models: PermissionError$"):
        Registry(s3_url).publish(site.model)
