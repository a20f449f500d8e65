"""Installs the programs that the tests start.

A test installs whatever it lacks, so one that is missing here only costs time. `make test` runs
this while cargo builds, which also keeps pip from changing the environment under a running test.
"""

import sys

import tools


def install() -> None:
    tools.python("ministack", "cbor2")
    for program in ("duckdb", "minio", "openssl", "terraform"):
        tools.find(program)
    tools.find("postgres", oldest=18)
    tools.terraform_init_options()  # installs the AWS provider
    tools.dbt()
    tools.sharing_client()
    tools.duckdb_for_linux("x86_64")
    tools.duckdb_with_tpch()


if __name__ == "__main__":
    try:
        install()
    except tools.ToolError as error:
        sys.exit(f"error: {error}")
