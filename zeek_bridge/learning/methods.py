"""The ways of learning that the `method` setting can name."""

from collections.abc import Callable

from zeek_bridge.learning.method import Method
from zeek_bridge.learning.pool import Pool

METHODS: dict[str, Callable[[], Method]] = {"alert-rate": Pool}
