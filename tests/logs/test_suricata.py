"""A site's suricata.yaml, given to the real Suricata."""

from pathlib import Path

import pytest

from zeek_bridge.errors import UserError
from zeek_bridge.logs.parse.eve import EveParser
from zeek_bridge.logs.suricata import scanned

pytestmark = pytest.mark.usefixtures("suricata")

SCANNER = "172.25.100.9"


@pytest.fixture
def sources_alerted(data, tmp_path):
    def scan(settings, options):
        (rules := tmp_path / "site.rules").write_text(f"alert tcp any any -> any any ({options}; sid:1;)")
        (config := tmp_path / "suricata.yaml").write_text(f"%YAML 1.1\n---\n{settings}\n")
        with scanned([data / "pairs/lab-scan/capture.pcap"], [rules], config) as [eve]:
            return set(EveParser().parse(Path(eve).read_bytes()).alerts["src_ip"])

    return scan


def test_the_user_of_the_live_sensor_is_not_assumed(sources_alerted):
    assert SCANNER in sources_alerted("run-as: {user: nobody}", "flags:S")


def test_a_dataset_is_read_but_not_written(sources_alerted, tmp_path):
    (state := tmp_path / "seen.lst").write_text(f"{SCANNER}\n")
    written = state.stat().st_mtime_ns
    settings = f"datasets: {{seen: {{type: ipv4, state: {state}}}}}"
    assert sources_alerted(settings, "ip.src; dataset:isset,seen") == {SCANNER}
    assert state.stat().st_mtime_ns == written


def test_a_dataset_that_was_never_saved_is_named(sources_alerted, tmp_path):
    settings = f"datasets: {{seen: {{type: ipv4, state: {tmp_path / 'seen.lst'}}}}}"
    with pytest.raises(UserError, match=r"seen\.lst"):
        sources_alerted(settings, "ip.src; dataset:isset,seen")
