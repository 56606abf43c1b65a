"""Kills the daemon again and again, and compares its state with that of an undisturbed replay.

KILLS sets how many times in all, and SEED the moments. `pytest -s` shows where the kills landed.
"""

import multiprocessing
import os
import random
import time
from collections import Counter, deque

import pytest

from tests.logs.reading import append
from tests.logs.samples import PACKERS, detail, line
from tests.service import victim
from tests.service.processes import status_of, wait_for
from tests.service.worlds import outcome, replayed, small_world
from zeek_bridge.evaluation.traffic import append_eve, append_flows, write_logs
from zeek_bridge.settings import Settings
from zeek_bridge.store.folder import StateFolder

KILLS, SEED = int(os.environ.get("KILLS", "20")) // 2, int(os.environ.get("SEED", "0"))
FLOWS_PER_HOUR = 600
DETAIL_LOGS = ("dns", "ssl", "http", "x509")
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload([victim.__name__])


def details_of(chunk, log):
    flows = chunk.flows.gather_every(20).select("ts", "uid").to_dicts()
    return b"".join(line(detail(log, **flow)) for flow in flows)


class Sensors:
    """Write and rotate logs in small steps, so that a kill can fall between any two."""

    def __init__(self, folder, chunks, rng):
        self.zeek, self.eve, self.rng = folder / "conn.log", folder / "eve.json", rng
        self.details = {log: folder / f"{log}.log" for log in DETAIL_LOGS}
        self.unwritten, self.flows = deque(chunks), 0
        self.rotation = self._rotate()

    def write(self):
        chunk = self.unwritten.popleft()
        append_eve(self.eve, chunk.alerts, chunk.activity)
        append_flows(self.zeek, chunk.flows)
        self.flows += len(chunk.flows)
        for log, path in self.details.items():
            append(path, details_of(chunk, log))

    def _rotate(self):
        for number in range(1, 10**9):
            live = self.rng.choice([self.zeek, self.eve, *self.details.values()])
            if live.exists():
                renamed = live.rename(f"{live}.{number}")
                yield
                suffix = self.rng.choice([*PACKERS])
                packed = PACKERS[suffix](renamed.read_bytes())
                with renamed.with_name(f"{renamed.name}.{suffix}").open("wb", buffering=0) as archive:
                    archive.write(packed[: len(packed) // 2])
                    yield
                    archive.write(packed[len(packed) // 2 :])
                yield
                renamed.unlink()
            yield


class Victim:
    def __init__(self, settings):
        self.begun, self.ended = (FORKS.RawArray("i", len(victim.WORK)) for _ in range(2))
        self.process = FORKS.Process(target=victim.run, args=(settings, self.begun, self.ended))

    def __enter__(self):
        self.process.start()
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.join()

    def has_begun(self, kind, times):
        assert self.process.is_alive()
        return self.begun[kind] >= times

    def unfinished_work(self):
        busy = [
            name
            for name, *counts in zip(victim.WORK, self.begun, self.ended, strict=True)
            if len({*counts}) > 1
        ]
        return busy[-1] if busy else "reading or waiting"


def kill_once(settings, sensors, rng, *, live):
    """Waits for a random piece of work to begin, and kills a random moment later."""
    while sensors.unwritten and not live and sensors.flows < status_of(settings.state)["flows_read"] + 3000:
        sensors.write()
    kind, times = rng.randrange(len(victim.WORK)), rng.randint(1, 2)
    with Victim(settings) as daemon:
        wait_for(lambda: daemon.has_begun(0, 1) or (live and status_of(settings.state)["running"]))
        for step in range(600):  # The work may never come, as when no update is needed.
            if daemon.has_begun(kind, times):
                break
            if step % 40 == 0:
                next(sensors.rotation)
            if live and step % 100 == 0 and sensors.unwritten:
                sensors.write()
            time.sleep(0.005)
        next(sensors.rotation)
        time.sleep(rng.expovariate(1 / 0.02))
    return daemon.unfinished_work()


@pytest.mark.slow
@pytest.mark.parametrize("live", [False, True], ids=["behind", "live"])
def test_kills_change_nothing(tmp_path, live):
    rng, hours = random.Random(SEED), 2 * KILLS
    chunks = list(small_world(hours * FLOWS_PER_HOUR, hours, step_s=2500))
    calm = write_logs(chunks, tmp_path / "calm")
    for log in DETAIL_LOGS:
        append(calm.zeek.with_name(f"{log}.log"), b"".join(details_of(chunk, log) for chunk in chunks))
    replayed(calm, tmp_path / "calm" / "state")
    records = status_of(tmp_path / "calm" / "state")["records_read"]
    assert records.keys() == {"conn", *DETAIL_LOGS}
    sensors = Sensors(tmp_path, chunks, rng)
    settings = Settings(zeek=[str(sensors.zeek)], eve=[str(sensors.eve)], state=tmp_path / "state")
    with StateFolder(settings.state, create=True):
        landed = Counter(kill_once(settings, sensors, rng, live=live) for _ in range(KILLS))
    progress = status_of(settings.state)["flows_read"]
    while sensors.unwritten:
        sensors.write()
    with Victim(settings) as daemon:
        alerts = sum(len(chunk.alerts) for chunk in chunks)
        wait_for(lambda: daemon.has_begun(0, 0) and status_of(settings.state)["flows_read"] >= sensors.flows)
        wait_for(lambda: status_of(settings.state)["alerts_read"] >= alerts)
        wait_for(lambda: status_of(settings.state)["records_read"] == records)
        daemon.process.terminate()
        daemon.process.join()
        assert daemon.process.exitcode == 0

    found, expected = outcome(settings.state), outcome(tmp_path / "calm" / "state")
    shared, every = (
        len(join(found["incidents"], expected["incidents"])) for join in (set.intersection, set.union)
    )
    print(f"\n{dict(landed)}; {progress} of {sensors.flows} flows saved; {shared} of {every} ids agree")
    assert progress and landed["saving"] and expected["incidents"]
    if live:  # Scoring goes on during updates, so a version takes over a little later than in a replay.
        assert shared > every / 2
        for name in ("flows_attack", "flows_rejected", "model_version", "incidents"):
            del found[name], expected[name]
    assert found == expected
