"""What a state holds once it has been opened, as JSON that releases can be compared by."""

from pathlib import Path

import polars as pl

from zeek_bridge.service import snapshot
from zeek_bridge.service.session import Session
from zeek_bridge.settings import Settings

FIXTURES = Path(__file__).with_name("states")


def contents(state):
    with Session.open(Settings(state=state), create=False) as session:
        db, learner = session.folder.db, session.pipeline.learner
        facts, parts = snapshot.take_apart(session.pipeline)
        tables = [row["name"] for row in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        sample = learner.buffer.kept().sample
        return {
            **{
                f"rows of {name}": db.execute(f"SELECT count(*) FROM {name}").fetchone()[0] for name in tables
            },
            **{f"size of {name}": _size(part) for name, part in parts.items()},
            **{name: count for name, count in facts["counts"].items() if count},
            "log_time": facts["clock"]["now"],
            "model_version": learner.version,
            "models": [session.models.load(version).version for version in session.folder.model_versions()],
            "verdicts": "".join(map(str, learner.verdicts(sample))),
        }


def _size(part):
    return len(part) if isinstance(part, pl.DataFrame) else sum(array.size for array in part.values())
