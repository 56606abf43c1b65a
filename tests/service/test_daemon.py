import resource
import signal
import subprocess
import sys

import polars as pl
import pytest

from tests.service.processes import COMMAND, RunningDaemon, incidents_in, wait_for
from zeek_bridge.errors import UserError
from zeek_bridge.evaluation.traffic import append_eve, append_flows, close_zeek_log, write_logs


def append(daemon, chunks):
    for chunk in chunks:
        append_eve(daemon.eve, chunk.alerts, chunk.activity)
        append_flows(daemon.zeek, chunk.flows)


def flows_in(chunks):
    return sum(len(chunk.flows) for chunk in chunks)


def test_alerts_teach_the_daemon_to_report_a_look_alike_through_rotation(tmp_path, chunks, command):
    with RunningDaemon(tmp_path) as daemon:
        append(daemon, chunks[:1])
        daemon.wait_to_reach(labels=1)
        assert not daemon.status()["model_version"] and not incidents_in(daemon.state)

        close_zeek_log(daemon.zeek, 0)
        daemon.zeek.rename(daemon.logs / "conn.2025-03-03-00-00-00.log")
        daemon.eve.rename(daemon.logs / "eve.json.1")
        append(daemon, chunks[1:10])
        daemon.wait_to_reach(model_version=1, flows_read=flows_in(chunks[:10]))

        report = command("update", "--rebuild")
        assert report["changed"] and daemon.status()["model_version"] == report["version"]
        with pytest.raises(UserError, match="not stored"):
            command("models", "--roll-back", 99)

        append(daemon, chunks[10:])
        flows = pl.concat(chunk.flows.hstack(chunk.truth.drop("uid")) for chunk in chunks)
        alerted = set(flows.filter(alerted=1)["orig_h"])  # Rules of mere policy hit nearly every host.
        unalerted = set(flows.filter(label="attack")["orig_h"]) - alerted
        event = wait_for(
            lambda: next((e for e in incidents_in(daemon.state) if e["src_ip"] in unalerted), None)
        )
        assert event["event_type"] == "alert" and not event["zeek_bridge"]["suricata_alerted"]

        second = subprocess.run([*COMMAND, "run", "--config", daemon.config], capture_output=True, text=True)
        assert second.returncode == 1 and second.stderr.count("\n") == 1
        assert "another zeek-bridge is running" in second.stderr

        daemon.wait_to_reach(flows_read=len(flows))
        daemon.stop()
    status = daemon.status()
    assert (status["flows_read"], status["gaps"], status["running"]) == (len(flows), 0, False)
    assert status["alerts_read"] == sum(len(chunk.alerts) for chunk in chunks)


def test_sighup_applies_good_settings_and_survives_bad_ones(tmp_path, chunks):
    with RunningDaemon(tmp_path) as daemon:
        append(daemon, chunks[:1])
        for settings, words in (
            ({"sensitivity": 7}, "keeping the earlier settings"),
            ({"incidents_file": str(tmp_path / "absent" / "out.json")}, "out.json"),
            ({"zeek": str(tmp_path / "absent" / "conn.log")}, "going back to the earlier settings"),
            ({"state": str(tmp_path / "moved")}, "only at a restart"),
        ):
            daemon.configure(**settings)
            daemon.process.send_signal(signal.SIGHUP)
            daemon.wait_to_say(words)
        more = write_logs(chunks[1:2], tmp_path / "more")
        daemon.configure(zeek=[str(daemon.zeek), str(more.zeek)], label_delay="5m")
        daemon.process.send_signal(signal.SIGHUP)
        daemon.wait_to_reach(flows_read=flows_in(chunks[:2]))
        daemon.stop()
    assert (daemon.status()["flows_read"], daemon.status()["label_delay_s"]) == (flows_in(chunks[:2]), 300)


@pytest.mark.slow
def test_a_reload_loses_nothing_of_a_pipe(tmp_path, chunks):
    text = write_logs(chunks[:1], tmp_path / "piped").zeek.read_bytes()
    with (
        RunningDaemon(tmp_path, "--zeek", "-", stdin=subprocess.PIPE) as daemon,
        daemon.process.stdin as pipe,
    ):
        pipe.write(text[:20_000])
        pipe.flush()
        daemon.wait_to_reach(flows_read=1)
        daemon.process.send_signal(signal.SIGHUP)
        daemon.wait_to_say("reloaded")
        pipe.write(text[20_000:])
        pipe.flush()
        daemon.wait_to_reach(flows_read=flows_in(chunks[:1]))
        assert not daemon.status()["bad_lines"]


@pytest.mark.skipif(sys.platform != "linux", reason="sets another process's limits")
def test_a_full_disk_pauses_the_daemon_and_a_restart_resumes_it(tmp_path, chunks):
    with RunningDaemon(tmp_path) as daemon:
        # Writes past this size fail in the kernel, as on a full disk. The messages stay under it.
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (4000, resource.RLIM_INFINITY))
        append(daemon, chunks[:1])
        daemon.wait_to_say("cannot write")
        append(daemon, chunks[1:2])
        resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        daemon.wait_to_reach(flows_read=flows_in(chunks[:2]))
        daemon.stop()
    append(daemon, chunks[2:3])
    with RunningDaemon(tmp_path) as daemon:
        daemon.wait_to_reach(flows_read=flows_in(chunks[:3]))
        daemon.stop()
    status = daemon.status()
    assert (status["flows_read"], status["saves_failed"], status["gaps"]) == (flows_in(chunks[:3]), 1, 0)
