"""What some tests need from the system. Where it is missing they are skipped, except in CI."""

import os
import shutil
from importlib.util import find_spec

import pytest


def program(name):
    """Its path."""
    return shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin") or _give_up(name)


def require_modules(*names):
    for name in names:
        if not find_spec(name):
            _give_up(name)


def _give_up(name):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not installed")
