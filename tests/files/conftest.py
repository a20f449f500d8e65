"""Files as they really come, and files past the limits, given to the `ticklake` binary."""

import pytest

pytest.register_assert_rewrite("local_lake")

from local_lake import Lake  # noqa: E402


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path)


@pytest.fixture(scope="module")
def shared_lake(tmp_path_factory):
    """For a module that loads its cases once, since a run costs far more than a row."""
    return Lake(tmp_path_factory.mktemp("shared"))
