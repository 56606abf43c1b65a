"""Programs that some tests need from the system."""

import os
import shutil

import pytest


def program(name):
    """Its path. Where it is missing, the test is skipped, except in CI."""
    if path := shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin"):
        return path
    give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return give_up(f"{name} is not installed")
