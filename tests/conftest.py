import os
import shutil
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def data():
    """The folder of public captures, which is kept outside the project."""
    if not (SHARED / "data").is_dir():
        pytest.skip("the public captures are not in ../shared/data")
    return SHARED / "data"


@pytest.fixture(scope="session")
def suricata():
    """The real program. CI must not pass without it."""
    if not (program := shutil.which("suricata")):
        missing = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        missing("Suricata is not installed; run scripts/install-suricata")
    return program
