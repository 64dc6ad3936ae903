import pytest

from tests.allocation.tools import Tools


@pytest.fixture
def tools(tmp_path):
    return Tools(tmp_path / "bin")
