import pytest

from tests.incidents.desk import Desk


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path / "state")
