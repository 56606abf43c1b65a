"""A daemon to be killed. It saves at every chance, and shows what it is busy with."""

from functools import partial, wraps

import numpy as np
import river.ensemble  # noqa: F401 (a fork server imports this module once, for all its children)

from zeek_bridge.clock import Clock
from zeek_bridge.logs import sources as logs
from zeek_bridge.pipeline.trainer import Trainer
from zeek_bridge.service import daemon
from zeek_bridge.service.session import Session
from zeek_bridge.store import checkpoints
from zeek_bridge.store.positions import PositionTable

WORK = {
    "scoring": (Session, "take"),
    "updating": (Trainer, "_learn"),
    "saving": (checkpoints, "_write_all"),
    "committing": (PositionTable, "write"),
}

Clock().advance(np.zeros(1))  # Starts numba, which is slow.


def run(settings, begun, ended):
    """`begun` and `ended` are shared arrays that count each kind of WORK."""

    def counted(kind, method):
        @wraps(method)
        def count(*arguments, **options):
            begun[kind] += 1
            result = method(*arguments, **options)
            ended[kind] += 1
            return result

        return count

    for kind, (owner, name) in enumerate(WORK.values()):
        setattr(owner, name, counted(kind, getattr(owner, name)))
    logs.Follower = partial(logs.Follower, block_bytes=40_000)
    logs.MAX_BLOCKS = 1
    daemon.MIN_SAVE_S = daemon.MAX_SAVE_S = 0.05
    daemon.TRICKLE_REST_S = daemon.BUSY_PUBLISH_S = 0
    daemon.Daemon(lambda: settings).run()
