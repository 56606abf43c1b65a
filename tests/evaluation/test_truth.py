import gzip

import polars as pl
import pytest

from zeek_bridge.errors import UserError
from zeek_bridge.evaluation.truth import read_truth

CLEAN = "uid,label,family,alerted,scored\nCa,attack,scan,1,1\nCb,normal,,0,0\n"
ROWS = [("Ca", "attack", "scan", 1, 1), ("Cb", "normal", None, 0, 0), ("Cc", "unknown", None, 0, 0)]


def read(tmp_path, text):
    (path := tmp_path / "truth.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return read_truth(path).of(pl.Series(["Ca", "Cb", "Cc"])).rows()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        gzip.compress(CLEAN.encode(), mtime=0),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        "Ground truth, March\n\n" + CLEAN.replace("\nCb", "\n,,,,\n\nCb"),
        CLEAN + CLEAN,
        "Scored,Note,UID,Label,Family,Alerted\nTRUE,x,Ca,Malicious,scan,yes\n0.0,,Cb,BENIGN,,no\n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text) == ROWS


def test_only_uid_and_label_are_needed(tmp_path):
    assert read(tmp_path, "uid,label\nCa,attack\n")[0] == ("Ca", "attack", None, 0, 1)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "header"),
        ("uid,verdict\nCa,attack\n", "header"),
        ("uid,label\n", "no flows"),
        ("uid,label\nCa,atack\n", "'atack' for Ca"),
        ("uid,label,scored\nCa,attack,maybe\n", "'maybe' for Ca"),
        ("uid,label\nCa,attack\nCa,normal\n", "Ca is listed twice"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:30], "truth file"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, text)
