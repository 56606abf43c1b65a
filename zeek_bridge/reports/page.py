"""Renders a page that needs nothing outside itself, and in which nothing can run."""

import base64
import hashlib
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from zeek_bridge import wording
from zeek_bridge.errors import UserError
from zeek_bridge.reports import charts
from zeek_bridge.store.files import private

_TEMPLATES = Path(__file__).with_name("templates")


def render(template: str, **values: Any) -> str:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals["layout"] = charts
    environment.filters.update(utc=wording.utc, size=wording.size, span=wording.span, figure=figure)
    style = (_TEMPLATES / "style.css").read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    return environment.get_template(template).render(
        style=Markup(style), style_hash=digest, version=version("zeek-bridge"), **values
    )


def write_page(path: Path, page: str) -> None:
    """A new file is its owner's alone, like the state that it describes."""
    try:
        with open(path, "w", encoding="utf-8", opener=private) as file:
            file.write(page)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from error


def figure(value: float | None, pattern: str = ",") -> str:
    return "\N{EN DASH}" if value is None else format(value, pattern)


def _visible(value: Any) -> Any:
    """Spells out control characters, with which log text could hide or reorder its neighbours."""
    return wording.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
