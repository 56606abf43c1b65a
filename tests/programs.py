"""What some tests need from the system. Where it is missing they are skipped, except in CI."""

import os
import shutil
from importlib.util import find_spec

import pytest


def program(name):
    """Its path."""
    return (
        shutil.which(name)
        or shutil.which(name, path="/usr/sbin:/sbin")
        or missing(f"{name} is not installed")
    )


def require_modules(*names):
    for name in names:
        if not find_spec(name):
            missing(f"{name} is not installed")


def missing(what):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(what)
