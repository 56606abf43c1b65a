"""What a state holds once it has been opened, as JSON that releases can be compared by."""

from pathlib import Path

from zeek_bridge.service.session import Session
from zeek_bridge.settings import Settings

FIXTURES = Path(__file__).with_name("states")
TABLES = "positions periods updates incidents incident_flows incident_days analyst_labels allowlist"


def contents(state):
    with Session.open(Settings(state=state), create=False) as session:
        db, engine, trainer = session.folder.db, session.engine, session.engine.trainer
        return {
            **{
                f"rows of {name}": db.execute(f"SELECT count(*) FROM {name}").fetchone()[0]
                for name in TABLES.split()
            },
            **{f"size of {name}": len(rows) for name, rows in trainer.saved()["evidence"].items()},
            "size of recent": len(engine.recent_flows()),
            **{name: count for name, count in engine.counts.items() if count},
            "log_time": engine.log_time(),
            "model_version": trainer.version,
            "models": [session.models.load(version).version for version in session.folder.model_versions()],
            "verdicts": "".join(map(str, trainer.verdicts(trainer.evidence().sample))),
        }
