"""Reads a source as the pipeline does, keeping its positions as stored JSON."""

import json

from zeek_bridge.logs.sources import conn_logs


class Reader:
    def __init__(self, *patterns, follow=True, open_logs=conn_logs):
        self._open = lambda: open_logs([str(p) for p in patterns], self.positions, follow=follow)
        self.positions = {}
        self.bad_lines = self.gaps = self.batches = 0
        self.source = self._open()

    def restart(self):
        self.source.close()
        self.source = self._open()
        return self

    def commit(self, batch):
        merged = self.positions | json.loads(json.dumps(batch.positions))
        self.positions = {key: value for key, value in merged.items() if value is not None}
        self.bad_lines += batch.bad_lines
        self.gaps += batch.gaps
        self.batches += 1

    def batches_now(self):
        while batch := self.source.read():
            self.commit(batch)
            yield batch

    def numbers(self):
        """The numbers of the sample records that are new."""
        return [number for batch in self.batches_now() for number in numbers_in(batch)]


def numbers_in(batch):
    if hasattr(batch, "flows"):
        return [int(uid[1:]) for uid in batch.flows["uid"]]
    return batch.alerts["signature_id"].to_list()


def append(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(text)
    return path
