"""Random sequences of everything that happens to logs and their reader, against a simple model.

The model: a record is read exactly once and in its file's order, unless every copy of it was destroyed
while it was unread. If the reader had begun that log, it then reports a gap.
"""

import random
import re
import shutil
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pytest

from tests.logs.reading import Reader, append
from tests.logs.samples import PACKERS, alerts, detail, header, line, row, rows
from zeek_bridge.logs.tail.follower import Follower
from zeek_bridge.logs.tail.recognition import EVE, ZEEK

STEPS = 60
FORMATS = {  # The header, if any, and the record of each number.
    "conn.log": (header(), rows),
    "eve.json": (b"", alerts),
    "dns.log": (header(detail("dns"), "dns"), lambda number: row(detail("dns", number))),
    "http.log": (header(detail("http"), "http"), lambda number: row(detail("http", number))),
    "ssl.log": (b"", lambda number: line(detail("ssl", number))),
    "x509.log": (b"", lambda number: line(detail("x509", number, fingerprint=f"C{number}"))),
}


@dataclass
class Log:
    path: Path
    numbers: list[int] = field(default_factory=list)  # Its whole records.
    unwritten: bytes = b""  # The rest of a half-written record, or of a half-written archive.
    archive: Path | None = None
    is_headless: bool = False


class Site:
    def __init__(self, folder, generator):
        self.random = generator
        name = generator.choice([*FORMATS])
        self.header, self.record = FORMATS[name]
        self.is_zeek = bool(self.header)
        self.live_path = folder / "current" / name
        self.live_path.parent.mkdir(parents=True)
        self.count = 0
        self.live = Log(self.live_path)
        self.rotated, self.destroyed = [], []
        self.read, self.excused = [], set()
        block_bytes = generator.choice([1, 400, 1 << 20])
        follower = partial(Follower, EVE if name == "eve.json" else ZEEK, block_bytes=block_bytes)
        self.reader = Reader(
            self.live_path.with_name("eve.json" if name == "eve.json" else "conn.log"), open_logs=follower
        )
        self.running = True
        self.commits = [({}, 0, 0)]

    def next_number(self):
        self.count += 1
        return self.count

    def new_name(self):
        return self.live_path.with_name(f"{self.live_path.name}.{self.next_number()}")

    def write_part(self):
        self.write(self.random.randrange(1, 100))

    def write(self, size=None):
        log = self.live
        if not log.unwritten:
            self.pending = self.next_number()
            opening = b"" if log.numbers or log.is_headless else self.header
            log.unwritten = opening + self.record(self.pending)
        append(log.path, log.unwritten[:size])
        log.unwritten = log.unwritten[size:] if size else b""
        if not log.unwritten:
            log.numbers.append(self.pending)

    def rename(self):
        """The writer goes on with the renamed file until it reopens."""
        if self.live.path.exists():
            self.live.path = self.live.path.rename(self.new_name())

    def reopen(self):
        if self.live.path != self.live_path:
            self.write()
            if self.is_zeek:
                append(self.live.path, b"#close\t2023-11-14-23-00-00\n")
            self.rotated.append(self.live)
            self.live = Log(self.live_path)

    def copytruncate(self):
        self.write()
        self.rotated.append(Log(Path(shutil.copy(self.live.path, self.new_name())), self.live.numbers))
        self.restart_in_place()
        # Zeek writes no new header, so the reader needs to have seen one.
        self.live.is_headless = self.commits[0][1] > 0

    def truncate(self):
        if self.live.path.exists():
            self.destroy(self.live)
            self.restart_in_place()

    def restart_in_place(self):
        self.live.path.write_bytes(b"")
        self.live = Log(self.live.path)

    def pack(self):
        """One step of archiving: write some of the archive, or delete the original once that is whole."""
        if not (waiting := [log for log in self.rotated if log.path != log.archive]):
            return
        log = self.random.choice(waiting)
        if not log.archive:
            suffix = self.random.choice([*PACKERS])
            log.archive = self.live_path.parents[1] / "2023-11-14" / f"{log.path.name}.{suffix}"
            log.unwritten = PACKERS[suffix](log.path.read_bytes())
        if log.unwritten:
            size = self.random.choice([1, 15, 150, 300, 10_000])
            append(log.archive, log.unwritten[:size])
            log.unwritten = log.unwritten[size:]
        else:
            log.path.unlink()
            log.path = log.archive

    def delete(self):
        if self.rotated:
            log = self.rotated.pop(self.random.randrange(len(self.rotated)))
            self.destroy(log)
            for path in {log.path, log.archive} - {None}:
                path.unlink()

    def destroy(self, log):
        self.destroyed.append(log)
        self.excused |= set(log.numbers) - set(self.read)
        self.commits = self.commits[-1:]  # Going back further would need records that are now gone.

    def read_once(self):
        if not self.running or not (batch := self.reader.source.read()):
            return False
        self.reader.commit(batch)
        for block in batch.blocks:
            assert block.lines.endswith(b"\n")
            self.read += map(int, re.findall(rb'(?:[\t"]C|"signature_id":)(\d+)', block.lines))
        self.commits.append((self.reader.positions, len(self.read), self.reader.gaps))
        return True

    def read_all(self):
        while self.read_once():
            pass

    def stop(self):
        self.reader.source.close()
        self.running = False

    def restart(self):
        self.reader.restart()
        self.running = True

    def crash(self):
        """Comes back with any earlier state."""
        del self.commits[self.random.randrange(len(self.commits)) + 1 :]
        self.reader.positions, records, self.reader.gaps = self.commits[-1]
        del self.read[records:]
        self.restart()


WEIGHTS = {
    Site.write: 8,
    Site.write_part: 3,
    Site.rename: 3,
    Site.reopen: 3,
    Site.copytruncate: 1,
    Site.truncate: 0.5,
    Site.pack: 6,
    Site.delete: 0.5,
    Site.read_once: 5,
    Site.read_all: 2,
    Site.stop: 1,
    Site.restart: 1.5,
    Site.crash: 1,
}


def run_sequence(folder, seed):
    site = Site(folder, random.Random(seed))
    for step in site.random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=STEPS):
        step(site)
    if not site.running:
        site.restart()
    site.read_all()
    site.stop()

    read = set(site.read)
    assert len(read) == len(site.read), f"seed {seed}: a record was read twice"
    logs = [site.live, *site.rotated, *site.destroyed]
    assert read <= {number for log in logs for number in log.numbers}, f"seed {seed}: half a record was read"
    losses = 0
    for log in logs:
        seen = [number for number in site.read if number in log.numbers]
        assert seen == log.numbers[: len(seen)], f"seed {seed}: out of order"
        assert set(log.numbers) - read <= site.excused, f"seed {seed}: a record was lost"
        losses += 0 < len(seen) < len(log.numbers)
    assert losses <= site.reader.gaps <= len(site.destroyed), f"seed {seed}: wrong count of gaps"
    assert site.reader.bad_lines == 0, f"seed {seed}"


@pytest.mark.parametrize("sequences", [100, pytest.param(2500, marks=pytest.mark.slow)])
def test_every_record_is_read_once(tmp_path, sequences):
    for seed in range(sequences):
        run_sequence(tmp_path / "site", seed)
        shutil.rmtree(tmp_path / "site")
