import pytest

from tests.allocation.jobs import Jobs
from tests.allocation.tools import Tools


@pytest.fixture
def tools(tmp_path):
    return Tools(tmp_path / "bin")


@pytest.fixture
def jobs(batch_cluster, tmp_path):
    return Jobs(batch_cluster, tmp_path)
