from pathlib import Path

import pytest

from tests.programs import missing, program

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def data():
    """The folder of public captures, which is kept outside the project."""
    if not (SHARED / "data").is_dir():
        missing("the public captures are not in ../shared/data")
    return SHARED / "data"


@pytest.fixture(scope="session")
def suricata():
    """The real program, which scripts/install-suricata provides."""
    return program("suricata")
