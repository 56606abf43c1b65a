import polars as pl
import pytest

from zeek_bridge.errors import UserError
from zeek_bridge.evaluation.labelled import balanced_split, labelled_conn_logs, read_netflow

NETFLOW = (
    "IPV4_SRC_ADDR,L4_SRC_PORT,IPV4_DST_ADDR,L4_DST_PORT,PROTOCOL,L7_PROTO,IN_BYTES,IN_PKTS,OUT_BYTES,OUT_PKTS,"
    "CLIENT_TCP_FLAGS,SERVER_TCP_FLAGS,DURATION_IN,DURATION_OUT,ICMP_TYPE,Label,Attack\n"
    "10.0.0.1,4000,10.0.0.2,443,6,91.126,900,10,5000,8,27,27,1500,1400,0,0,Benign\n"
    "10.0.0.3,4001,10.0.0.2,23,6,0.0,40,1,40,1,2,20,0,0,0,1,Scan\n"
    "10.0.0.3,0,10.0.0.2,0,1,81.0,84,1,0,0,0,0,0,0,2048,1,Scan\n"
    "10.0.0.3,no port,10.0.0.2,23,6,0.0,40,1,40,1,2,20,0,0,0,1,Scan\n"
)


def test_netflow_becomes_what_zeek_would_have_logged(tmp_path):
    (path := tmp_path / "flows.csv").write_text(NETFLOW)
    flows, truth, bad_lines = read_netflow(path)
    assert flows["orig_p", "service", "duration", "orig_bytes", "conn_state", "history"].rows() == [
        (4000, "ssl", 1.5, 500, "SF", "ShAaDdFf"),
        (4001, None, 0, 0, "REJ", "Sar"),
        (8, None, 0, 56, "S0", None),
    ]
    assert truth["label", "family"].rows() == [("normal", None), ("attack", "Scan"), ("attack", "Scan")]
    assert bad_lines == 1


def test_netflow_needs_neither_addresses_nor_the_kind_of_attack(tmp_path):
    (whole := tmp_path / "whole.csv").write_text(NETFLOW)
    rows = pl.read_csv(whole, infer_schema=False).drop("IPV4_SRC_ADDR", "IPV4_DST_ADDR", "Attack")
    rows.write_csv(bare := tmp_path / "bare.csv")
    found, expected = read_netflow(bare), read_netflow(whole)
    assert found.flows.drop("orig_h", "resp_h").equals(expected.flows.drop("orig_h", "resp_h"))
    assert found.truth["label"].to_list() == ["normal", "attack", "attack"]
    assert found.bad_lines == 1


def test_other_files_are_refused(tmp_path, data):
    (path := tmp_path / "flows.csv").write_text("a,b\n1,2\n")
    with pytest.raises(UserError, match="not NetFlow v2"):
        read_netflow(path)
    with pytest.raises(UserError, match="`label` column"):
        list(labelled_conn_logs([str(data / "scenarios/botnet/conn.log.gz")]))


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("iot23-34-1", {"normal": 1923, "DDoS": 14394, "C&C": 6706, "PartOfAHorizontalPortScan": 122}),
        ("njrat", {"normal": 9, "unknown": 739, "CC": 244}),
    ],
)
def test_published_conn_logs_keep_their_labels(data, name, counts):
    [batch] = labelled_conn_logs([str(data / f"labelled/{name}.conn.log.labeled.gz")])
    assert batch.flows["uid"].equals(batch.truth["uid"])
    assert dict(batch.truth.group_by(pl.coalesce("family", "label")).len().rows()) == counts


def test_the_split_is_balanced_and_leaks_neither_time_nor_address(data):
    flows, truth, _ = balanced_split(read_netflow(data / "labelled/nf-bot-iot-v2.csv.gz"))
    assert truth["label"].value_counts()["count"].to_list() == [1285, 1285]
    assert flows["orig_h"].is_unique().all()
    held_out = truth["scored"] == 1
    assert held_out.mean() == pytest.approx(0.3, abs=0.01)
    assert flows["ts"].filter(held_out).unique().item() > flows["ts"].filter(~held_out).max()
