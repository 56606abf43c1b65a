"""The commands for many sensors. Each imports its extras only when it runs."""

import socket
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from zeek_bridge.cli.options import Config, Eve, Json, State, Zeek, settings_from
from zeek_bridge.cli.terminal import show, show_json, tell
from zeek_bridge.errors import UserError

if TYPE_CHECKING:
    from zeek_bridge.service.session import Session
    from zeek_bridge.settings import Settings

app, spark = typer.Typer(), typer.Typer(help="Score and train on a Spark cluster.")
app.add_typer(spark, name="spark")

Topic = Annotated[str | None, Option(metavar="TOPIC", help="An address such as kafka://HOST:PORT/TOPIC.")]
Topics = Annotated[list[str] | None, Option(metavar="TOPIC", help="kafka://HOST:PORT/TOPIC. Repeats.")]
Location = Annotated[str | None, Option(metavar="URL", help="Shared storage: a folder, or an fsspec URL.")]
Once = Annotated[bool, Option("--once", help="Take what there is now, then exit.")]


def open_session(settings: "Settings") -> "AbstractContextManager[Session]":
    """The daemon's session. It is a plain one unless the settings name a topic or a registry."""
    from zeek_bridge.service.session import Session

    if not (settings.registry or settings.incidents_to or settings.reads_topics()):
        return Session.open(settings)
    from zeek_bridge.cluster.session import LinkedSession

    return LinkedSession.open(settings)


@app.command()
def ship(
    zeek: Zeek = None,
    zeek_to: Topic = None,
    eve: Eve = None,
    eve_to: Topic = None,
    sensor: Annotated[
        str | None, Option(metavar="NAME", help="This sensor. Default: the host's name.")
    ] = None,
    once: Once = False,
    state: State = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Follow a sensor's logs into Kafka."""
    from zeek_bridge.cluster.extras import require

    require("kafka")
    from zeek_bridge.cluster.ship import ship

    settings = settings_from(config, zeek=zeek, eve=eve, state=state)
    counts = ship(
        settings, zeek_to, eve_to, socket.gethostname() if sensor is None else sensor, follow=not once
    )
    if json:
        show_json(counts)
    else:
        tell("Shipped {bytes:,} bytes in {messages:,} messages ({bad_lines:,} bad lines).".format_map(counts))


@app.command()
def publish(
    registry: Location = None, state: State = None, config: Config = None, json: Json = False
) -> None:
    """Put the model version in use, the labels and the allowlist into a registry."""
    settings = _settings(config, ("registry",), ("registry",), registry=registry, state=state)
    from zeek_bridge.cluster.registry import publish_from

    version = publish_from(settings.state, str(settings.registry))
    if json:
        show_json({"published": version})
    else:
        show(f"The registry's newest version is {version}.")


@spark.command()
def score(
    checkpoint: Annotated[str, Option(metavar="URL", help="A folder for Spark's checkpoint, best on HDFS.")],
    zeek: Topics = None,
    eve: Topics = None,
    incidents_to: Topic = None,
    verdicts_to: Topic = None,
    registry: Location = None,
    batch_messages: Annotated[
        int | None, Option(min=1, metavar="N", help="The most flow messages of a topic in one batch.")
    ] = None,
    every: Annotated[int, Option(min=0, metavar="SECONDS", help="The least time between batches.")] = 10,
    once: Once = False,
    state: Annotated[
        Path | None,
        Option(metavar="DIR", help="The trainer's state, to exchange incidents and labels with it at once."),
    ] = None,
    config: Config = None,
) -> None:
    """Score the flows in Kafka with the registry's newest model, and keep evidence for `train`."""
    options = {"zeek": zeek, "eve": eve, "incidents_to": incidents_to, "registry": registry}
    settings = _settings(config, ("spark", "registry"), ("incidents_to", "registry"), **options)
    if not (settings.zeek or settings.eve):
        raise UserError("give --zeek, or --eve where there is no Zeek")
    from zeek_bridge.cluster.spark import ScoringJob

    ScoringJob(settings, checkpoint, verdicts_to, batch_messages, every, once, state).run()


@spark.command()
def train(
    registry: Location = None,
    rebuild: Annotated[bool, Option("--rebuild", help="Start over from the stored evidence.")] = False,
    state: State = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Learn from the evidence that `score` has kept, and publish a version."""
    settings = _settings(config, ("spark", "registry"), ("registry",), registry=registry, state=state)
    from zeek_bridge.cluster.spark import run_training

    result = run_training(settings, afresh=rebuild)
    if json:
        return show_json(result)
    note = result["update"]["note"] if result["update"] else "no new labels are due, or a rollback holds"
    newest = (
        f"The newest version is {result['published']}" if result["published"] else "There is no model yet"
    )
    return show(f"Took {result['parcels']:,} batches of evidence. {newest}{note and ': '}{note}.")


def _settings(
    config: Config, extras: tuple[str, ...], needs: tuple[str, ...], **options: object
) -> "Settings":
    from zeek_bridge.cluster.extras import require

    require(*extras)
    settings = settings_from(config, needs=(), **options)
    for name in needs:
        if not getattr(settings, name):
            raise UserError(f"give --{name.replace('_', '-')}, or set `{name}` in the settings file")
    return settings
