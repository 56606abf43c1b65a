from datetime import UTC, datetime

import polars as pl
import pytest

from zeek_bridge.errors import UserError
from zeek_bridge.features.observer import Observer
from zeek_bridge.labels import sheets
from zeek_bridge.labels.hostile import HostileList
from zeek_bridge.logs.parse.conn import conform

FLOWS = {
    "before": (12, "10.0.0.1", "203.0.113.7"),
    "out": (13, "10.0.0.1", "203.0.113.7"),
    "in": (14, "203.0.113.7", "10.0.0.1"),
    "after": (15, "10.0.0.1", "203.0.113.7"),
    "neighbour": (13, "10.0.0.1", "203.0.113.70"),
    "six": (13, "fd00::1", "2001:db8::7"),
    "garbage": (13, "a:b", "203.0.113.7.1"),
}


def noon(day):
    return datetime(2026, 5, day, 12, tzinfo=UTC).timestamp()


@pytest.fixture
def listed(tmp_path):
    rows = [(uid, noon(day), orig, resp, 1, 2) for uid, (day, orig, resp) in FLOWS.items()]
    frame = pl.DataFrame(rows, ["uid", "ts", "orig_h", "resp_h", "orig_p", "resp_p"], orient="row")
    [flows] = Observer().observe_all(conform(frame))

    def match(text, **period):
        (file := tmp_path / "list.csv").write_text(text)
        return set(HostileList.read([file], **period).match(flows)["uid"])

    return match


@pytest.mark.parametrize(
    "text",
    [
        "address,first_seen,last_seen\n203.0.113.7,2026-05-13,2026-05-14\n",
        "\ufeffList\r\n\r\nNote;IP;From;Until\r\nx; 203.0.113[.]7 ;13.05.2026;14.05.2026\r\n;;;\r\n",
        "ip\tfirst seen\tlast seen\n203.0.113.7\t5/13/26\t5/14/26 1:00 PM\n",
        '#\n"first_seen_utc","dst_ip","last_online"\n"13 May 2026","203.0.113.7","May 14, 2026"\n# End\n',
        "address,since,until\n203.0.113.7,2026-05-13T13:00+02:00,14/05/2026\n",
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(listed, text):
    assert listed(text) == {"out", "in"}


def test_networks_match_and_the_sites_own_hosts_do_not(listed):
    assert listed("203.0.113.64/26 ; note\n2001:DB8:0::/32\n10.0.0.0/8\n", since=0) == {"neighbour", "six"}


def test_options_date_a_bare_list_and_bound_a_dated_one(listed):
    assert listed("# Hostile\n203.0.113.7\n", since=noon(14)) == {"in", "after"}
    assert listed("address,date\n203.0.113.7,2026-05-13\n", until=noon(15)) == {"out", "in"}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("203.0.113.7,05/06/2026,", "line 2: '05/06/2026' could have the day or the month first"),
        ("203.0.113.7,46155,", "is not a date"),
        ("203.0.113.7,,", "say since when"),
        ("203.0.113.7,2026-05-13,2026-05-01", "is before"),
        ("203.0.113.777,2026-05-13,", "is not an address"),
        ("https://files.example/a.exe,2026-05-13,", "or a name"),
        ("co.uk,2026-05-13,", "too wide"),
        ("0.0.0.0/0,2026-05-13,", "too wide"),
        ("", "lists no address"),
    ],
)
def test_a_doubtful_row_is_refused_with_its_cause(listed, row, cause):
    with pytest.raises(UserError, match=cause):
        listed(f"address,first_seen,last_seen\n{row}\n")


def test_a_huge_file_is_refused(listed, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_FILE_BYTES", 5)
    with pytest.raises(UserError, match="split it"):
        listed("203.0.113.7\n")
