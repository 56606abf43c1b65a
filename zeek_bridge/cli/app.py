"""The `zeek-bridge` command."""

import logging
import os
import sqlite3
import sys

import typer

from zeek_bridge.cli import learn, read, status
from zeek_bridge.cli.terminal import printable
from zeek_bridge.errors import UserError

app = typer.Typer(
    help="Learns from Suricata's alerts to find the attacks in Zeek's conn log that no signature caught.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (read, status, learn):
    app.add_typer(commands.app)


def main() -> None:
    logging.basicConfig(format="zeek-bridge: %(message)s", level=logging.WARNING)
    logging.getLogger("zeek_bridge").setLevel(logging.INFO)
    # Our matrices are small, and idle BLAS threads spin on cores that the sensor needs.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        app()
    except (UserError, OSError, sqlite3.OperationalError) as error:
        sys.exit(f"zeek-bridge: {printable(str(error))}")
