"""The `zeek-bridge` command."""

import logging
import sqlite3
import sys
from typing import Annotated

import typer

from zeek_bridge.cli import (
    cluster,
    demo,
    doctor,
    evaluate,
    explain,
    hunt,
    incidents,
    leads,
    learn,
    read,
    rescan,
    status,
    steer,
    teach,
)
from zeek_bridge.cli.runtime import tune_runtime
from zeek_bridge.cli.terminal import printable, show, tell
from zeek_bridge.errors import UserError

app = typer.Typer(
    help="Learns from Suricata's alerts and Zeek's logs to find the infected hosts that signatures miss.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for commands in (
    demo,
    doctor,
    read,
    status,
    incidents,
    leads,
    hunt,
    explain,
    steer,
    learn,
    teach,
    rescan,
    evaluate,
    cluster,
):
    app.add_typer(commands.app)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        show(f"zeek-bridge {version('zeek-bridge')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    logging.basicConfig(format="zeek-bridge: %(message)s", level=logging.WARNING)
    logging.getLogger("zeek_bridge").setLevel(logging.INFO)
    tune_runtime()
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], standalone_mode=False))
    except typer.TyperException as error:
        tell(f"zeek-bridge: {error.format_message()}")
        sys.exit(error.exit_code)
    except RuntimeError as error:
        if "no locator available" not in str(error):
            raise
        sys.exit("zeek-bridge: found nowhere to keep compiled code; set NUMBA_CACHE_DIR to a writable folder")
    except (UserError, OSError, sqlite3.OperationalError) as error:
        sys.exit(f"zeek-bridge: {printable(str(error))}")
    except sqlite3.DatabaseError as error:
        if type(error) is not sqlite3.DatabaseError:  # Its subclasses mean faults of ours.
            raise
        sys.exit(f"zeek-bridge: state.db is damaged ({error}); restore it from a backup")
