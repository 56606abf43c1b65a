"""Learns from Suricata's alerts and Zeek's logs to find the infected hosts that signatures miss."""

from typing import TYPE_CHECKING, Any

from zeek_bridge.errors import UserError

if TYPE_CHECKING:
    from zeek_bridge.api import Scorer, findings, load_model, score

__all__ = ["Scorer", "UserError", "findings", "load_model", "score"]


def __getattr__(name: str) -> Any:
    """The Python API is imported on first use, so that the command line starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from zeek_bridge import api

    return getattr(api, name)
