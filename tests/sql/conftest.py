"""One PostgreSQL serves every test. Each test makes a database and a lake of its own."""

import pytest

from oracle import new_server


@pytest.fixture(scope="session")
def port():
    with new_server() as server:
        yield server.port
