import re
import tomllib
from pathlib import Path

import pytest

from zeek_bridge import settings as module
from zeek_bridge.doctor.settings_file import as_toml, settings_text, write_settings
from zeek_bridge.errors import UserError
from zeek_bridge.settings import Settings, load_settings

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"
CLEAN = 'zeek = ["/logs/conn.log"]\nlabel_delay = "2h"\nsensitivity = 0.25\n'


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "settings.toml").write_text(CLEAN)
    return path


def test_options_outrank_variables_which_outrank_the_file(file, monkeypatch):
    assert load_settings().label_delay == 3600
    assert load_settings(file).label_delay == 7200
    monkeypatch.setenv("ZEEK_BRIDGE_LABEL_DELAY", "3h")
    monkeypatch.setenv("ZEEK_BRIDGE_ZEEK", "a.log, b.log")
    settings = load_settings(file, zeek=[], label_delay=None)
    assert (settings.label_delay, settings.zeek, settings.sensitivity) == (10800, ["a.log", "b.log"], 0.25)
    assert load_settings(file, zeek=["c,d.log"]).zeek == ["c,d.log"]


def test_an_empty_variable_is_not_set(file, monkeypatch):
    monkeypatch.setenv("ZEEK_BRIDGE_LABEL_DELAY", "")
    assert load_settings(file).label_delay == 7200


def test_the_system_file_is_read_unless_another_is_named(file, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "SYSTEM_FILE", file)
    (other := tmp_path / "other.toml").touch()
    assert (load_settings().sensitivity, load_settings(other).sensitivity) == (0.25, 0.5)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", " \r\n\r\n"),
        CLEAN.replace("label_delay", "Label-Delay").replace("2h", " 2 Hours"),
        CLEAN.replace('["/logs/conn.log"]', "'/logs/conn.log'").replace('"2h"', "7200"),
    ],
)
def test_a_file_may_be_saved_and_spelled_in_other_ways(file, text):
    clean = load_settings(file)
    file.write_bytes(text.encode())
    assert load_settings(file) == clean


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"sensitivty = 1", "unknown setting 'sensitivty'; did you mean sensitivity?"),
        (b"[main]\nsensitivity = 1", "no [sections]"),
        (b"sensitivity = 1\nSensitivity = 0", "set twice"),
        (b"sensitivity = 7", "sensitivity: Input should be less than or equal to 1"),
        (b'label_delay = "soon"', "label_delay: 'soon' is not a duration"),
        (b"label_delay = 2h", "line 1"),
        ("sensitivity =\xa01".encode(), "no-break spaces"),
        (b'state = ""', "state: it is empty"),
        (b'zeek = [""]', "zeek: it is empty"),
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(file, text, cause):
    file.write_bytes(text)
    with pytest.raises(UserError, match=f"settings file {re.escape(str(file))}: .*{re.escape(cause)}"):
        load_settings(file)


def test_a_bad_variable_or_option_is_named(file, monkeypatch):
    with pytest.raises(UserError, match=r"^option --label-delay: "):
        load_settings(file, label_delay="soon")
    monkeypatch.setenv("ZEEK_BRIDGE_SENSITIVITY", "high")
    with pytest.raises(UserError, match=r"^variable ZEEK_BRIDGE_SENSITIVITY: "):
        load_settings(file)


def test_a_written_file_gives_the_same_settings_anywhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    given = {"label_delay": 90.5, "max_disk": "1500MB", "metrics_port": 9464}
    write_settings(load_settings(zeek=['"é"\\\n.log'], state="kept", **given), tmp_path / "new.toml")
    expected = load_settings(zeek=[f'{tmp_path}/"é"\\\n.log'], state=tmp_path / "kept", **given)
    assert load_settings(tmp_path / "new.toml").model_dump() == expected.model_dump()


def test_a_written_files_comments_hold_every_default():
    text = settings_text(Settings())
    assert tomllib.loads(text) == {}
    lines = re.findall(r"^# (\w+ = .*)$", text, re.MULTILINE)
    assert [line.split()[0] for line in lines] == list(Settings.model_fields)
    uncommented = tomllib.loads("\n".join(line for line in lines if "(not set)" not in line))
    assert Settings(**uncommented).model_dump() == Settings().model_dump()


def test_a_settings_file_is_never_overwritten(file):
    with pytest.raises(UserError, match="exists already"):
        write_settings(Settings(), file)
    assert file.read_text() == CLEAN


def test_the_manual_lists_every_setting_with_its_default():
    documented = dict(re.findall(r"^\| `([a-z_]+)` \| (.*?) \|", PAGE.read_text(), re.MULTILINE))
    advice = [f"remove the row of `{name}`" for name in documented.keys() - Settings.model_fields.keys()]
    for name, field in Settings.model_fields.items():
        value = field.get_default(call_default_factory=True)
        default = "not set" if value in (None, []) else f"`{as_toml(name, value)}`"
        if documented.get(name) != default:
            advice.append(f"add or correct: | `{name}` | {default} | {field.description} |")
    assert not advice, "\n".join(["In docs/settings.md:", *advice])
