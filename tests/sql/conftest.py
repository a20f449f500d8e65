"""One PostgreSQL serves every test. Each test makes a database and a lake of its own."""

import pytest

import oracle_server


@pytest.fixture(scope="session")
def port():
    with oracle_server.server() as server:
        yield server.port
