"""Data to standard output and messages to standard error, with log text kept harmless in both."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from zeek_bridge.wording import printable as printable
from zeek_bridge.wording import utc as utc


def show(line: str = "") -> None:
    print(printable(line))


def tell(message: str) -> None:
    print(printable(message), file=sys.stderr)


def show_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def show_table(rows: Iterable[Sequence[object]], right: Sequence[int] = ()) -> None:
    """Aligned columns; those numbered in `right` are flush right."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        aligned = (
            cell.rjust(widths[i]) if i in right else cell.ljust(widths[i]) for i, cell in enumerate(row)
        )
        print("  ".join(aligned).rstrip())


def clear_screen() -> None:
    """In a file or a pipe, leaves a blank line instead."""
    sys.stdout.write("\x1b[H\x1b[J" if sys.stdout.isatty() else "\n")


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


@contextmanager
def reading_progress(title: str) -> Iterator[Callable[[int, int], None]]:
    """A bar, on a terminal only, to be told the flows read and the bytes left."""
    if not sys.stderr.isatty():
        yield lambda flows, bytes_left: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task, total = bar.add_task(title, total=None), 1

        def advance(flows: int, bytes_left: int) -> None:
            nonlocal total
            total = max(total, bytes_left)
            bar.update(
                task, description=f"{title}: {flows:,} flows", total=total, completed=total - bytes_left
            )

        yield advance
