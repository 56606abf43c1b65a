"""The real `run` command as a child process, for tests and benchmarks."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from zeek_bridge.reports.status import read_status
from zeek_bridge.store.folder import StateFolder

COMMAND = [sys.executable, "-c", "from zeek_bridge.cli.app import main; main()"]
PATIENCE_S = 600  # A first run compiles the kernels.


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def status_of(state):
    with StateFolder(state) as folder:
        return read_status(folder)


def incidents_in(state):
    """The whole lines of incidents.json."""
    path = state / "incidents.json"
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


class RunningDaemon:
    """Follows conn.log and eve.json in `folder`/logs, with its state and settings file beside them."""

    def __init__(self, folder, *arguments, stdin=None):
        self.logs, self.state, self.config = folder / "logs", folder / "state", folder / "settings.toml"
        self.zeek, self.eve, self._messages = (
            self.logs / "conn.log",
            self.logs / "eve.json",
            folder / "messages",
        )
        self.logs.mkdir(exist_ok=True)
        if not self.config.exists():
            self.configure()
        with self._messages.open("wb") as messages:
            self.process = subprocess.Popen(
                [*COMMAND, "run", "--config", self.config, *arguments], stdin=stdin, stderr=messages
            )

    def __enter__(self):
        try:
            self.wait_to_say("following")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def configure(self, **settings):
        paths = {"zeek": str(self.zeek), "eve": str(self.eve), "state": str(self.state)}
        self.config.write_text("".join(f"{key} = {json.dumps(v)}\n" for key, v in (paths | settings).items()))

    def messages(self):
        return self._messages.read_text()

    def wait_to_say(self, words, times=1):
        wait_for(lambda: self._is_alive() and self.messages().count(words) >= times)

    def status(self):
        return status_of(self.state) if self.process.returncode == 0 or self._is_alive() else None

    def wait_to_reach(self, **least):
        wait_for(lambda: all(self.status().get(name, 0) >= count for name, count in least.items()))

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(PATIENCE_S) == 0, self.messages()

    def cpu_s(self):
        user, system = self._proc("stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def memory(self, kind):
        return int(self._proc("status").read_text().partition(f"{kind}:")[2].split()[0]) * 1024

    def take_peak_memory(self):
        """The highest resident size in bytes since the last call."""
        peak = self.memory("VmHWM")
        self._proc("clear_refs").write_text("5")
        return peak

    def _proc(self, name):
        return Path(f"/proc/{self.process.pid}/{name}")

    def _is_alive(self):
        assert self.process.poll() is None, self.messages()
        return True
