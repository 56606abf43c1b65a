from pathlib import Path
from typing import NamedTuple

import polars as pl
import pytest

from zeek_bridge.evaluation import traffic
from zeek_bridge.service.replay import replay
from zeek_bridge.settings import Settings

# Short enough to escape truncation, and with a control character that would reverse what follows it.
MARKUP = "</td><script>document.title='x'</script><img src=x onerror=alert(1)>\u202e"


class Site(NamedTuple):
    state: Path
    logs: traffic.Logs
    markup: str


@pytest.fixture(scope="session")
def hostile_site(tmp_path_factory):
    """A replayed state in which the attacks' services and families, and all signatures, are markup."""
    folder = tmp_path_factory.mktemp("hostile")
    chunk = traffic.busy(20_000, 400, hours=8, alerted=0.03).whole()
    attack = chunk.truth["label"] == "attack"
    hostile = chunk._replace(
        flows=chunk.flows.with_columns(service=pl.when(attack).then(pl.lit(MARKUP)).otherwise("service")),
        truth=chunk.truth.with_columns(pl.col("family") + MARKUP),
        alerts=chunk.alerts.with_columns(pl.col("signature") + MARKUP),
    )
    logs = traffic.write_logs([hostile], folder, format="json")
    replay(Settings(zeek=[str(logs.zeek)], eve=[str(logs.eve)], state=folder / "state"))
    return Site(folder / "state", logs, MARKUP[:-1] + "\\u202e")
