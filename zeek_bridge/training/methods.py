"""The ways of learning that the `method` setting can name."""

from collections.abc import Callable

from zeek_bridge.training.method import Method
from zeek_bridge.training.papers.delayed_updates import DelayedUpdates
from zeek_bridge.training.papers.facing_the_unknown import FacingTheUnknown
from zeek_bridge.training.pool import Pool

METHODS: dict[str, Callable[[], Method]] = {
    "alert-rate": Pool,
    "delayed-updates": DelayedUpdates,
    "facing-the-unknown": FacingTheUnknown,
}
