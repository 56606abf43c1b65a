import pytest

from zeek_bridge.errors import UserError
from zeek_bridge.triage.labels import Label, read_labels


@pytest.mark.parametrize(
    "text",
    [
        "uid,label\nCa,attack\nCb,normal\nCc,\n",
        "\ufeffMay, 1\r\n\r\nLabel;Zeek UID;host\r\nAttack; Ca ;x\r\n;;\r\nBENIGN;Cb;y\r\nAttack;Ca;x\r\n",
        'incident\tlabel\n"Ca"\t"malicious"\nCb\tnormal',
    ],
)
def test_a_sheet_reads_the_same_however_it_was_saved(tmp_path, text):
    (file := tmp_path / "labels.csv").write_bytes(text.encode())
    assert read_labels(file, None) == [Label("Ca", "attack"), Label("Cb", "normal")]


def test_a_bare_list_takes_the_label_of_the_command(tmp_path):
    (file := tmp_path / "uids").write_text("Ca\n\nCb\n")
    assert read_labels(file, "normal") == [Label("Ca", "normal"), Label("Cb", "normal")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("uid,label\nCa,maybe\n", "line 2: a label is attack or normal"),
        ("uid,label\nCa,attack\nCa,normal\n", "line 3: Ca is labelled both"),
        ("uid,label\n1.23E+11,attack\n", "line 2: '1.23E.11' is no uid"),
        ("uid,verdict\nCa,attack\n", "needs the columns uid and label"),  # Our own verdicts are never labels.
    ],
)
def test_a_doubtful_sheet_is_refused_with_its_cause(tmp_path, text, cause):
    (file := tmp_path / "labels.csv").write_text(text)
    with pytest.raises(UserError, match=cause):
        read_labels(file, None)
