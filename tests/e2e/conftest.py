"""One emulator and one deployment serve every test. Each test has an org of its own."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import closing
from functools import cache

import pytest

pytest.register_assert_rewrite("agent", "lakes", "stack")

import local_aws  # noqa: E402
import tools  # noqa: E402
from agent import Agent  # noqa: E402
from deploy import FUNCTIONS  # noqa: E402
from fargate import Fargate  # noqa: E402
from lakes import Tables  # noqa: E402
from relay import relay_to  # noqa: E402
from stack import DEFINITION, PIPELINE, Stack, eventually  # noqa: E402

ORGS = [f"org-{number}" for number in range(64)]

# So that a cancelled run stops its servers too.
signal.signal(signal.SIGTERM, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _no_real_account():
    """The libraries in this process read the environment too."""
    clean = local_aws.clean_environment()
    with pytest.MonkeyPatch.context() as patch:
        for name in set(os.environ) - set(clean):
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        yield


@pytest.fixture(scope="session")
def binaries(tmp_path_factory):
    """Stripped copies of what `make build` made, which a build beside the tests leaves alone."""
    folder = tmp_path_factory.mktemp("target") / "debug"
    folder.mkdir()
    for name in [*FUNCTIONS, "ticklake", "ticklake-cluster", "hotel-ticks"]:
        built = tools.target_dir() / "debug" / name
        assert built.exists(), f"{built} is missing: run `make build`"
        subprocess.run(["strip", "-o", folder / name, built], check=True)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def ticks(binaries, tmp_path_factory):
    """A full tick and three deltas."""
    folder = tmp_path_factory.mktemp("ticks")
    options = ["--seed", "7", "--deltas", "3", "--bookings", "300"]
    subprocess.run([binaries / "hotel-ticks", "--out", folder, *options], check=True)
    return sorted(folder.glob("*.zip"))


@pytest.fixture(scope="session")
def local_run(binaries, tmp_path_factory):
    """Gives the tables that one undisturbed local run makes of some ticks."""

    @cache
    def run(*zips):
        lake = tmp_path_factory.mktemp("lake")
        for command in (["deploy", DEFINITION], ["run", *zips]):
            command_line = [binaries / "ticklake", *command, "--lake", lake]
            subprocess.run(command_line, env=local_aws.clean_environment(), check=True)
        return Tables(f"{lake}/local/default")

    return run


class Cloud:
    """The deployment, with its tasks running and its orgs enrolled."""

    def __init__(self, stack, fargate, first_deploy):
        self.stack, self.fargate, self.first_deploy = stack, fargate, first_deploy
        self.unused_orgs = iter(ORGS)
        credentials = [{"org_id": org, "api_secret": f"secret-of-{org}"} for org in ORGS]
        stack.client("secretsmanager").put_secret_value(
            SecretId=stack.outputs["credentials_secret_arn"], SecretString=json.dumps(credentials)
        )
        # The emulator gives a secret without a value an empty current version, and AWS gives none.
        secrets, lake_secret = stack.client("secretsmanager"), stack.outputs["lake_secret_arn"]
        empty = secrets.get_secret_value(SecretId=lake_secret)
        if "SecretString" not in empty:
            secrets.update_secret_version_stage(
                SecretId=lake_secret,
                VersionStage="AWSCURRENT",
                RemoveFromVersionId=empty["VersionId"],
            )

    def new_agent(self):
        org = next(self.unused_orgs)
        return Agent(self.stack, org, f"secret-of-{org}")

    def tables(self, org):
        root = f"{self.stack.outputs['lake']}/{org}/{PIPELINE}"
        return Tables(root, self.stack.emulator.variables())

    def settle(self):
        """Waits until no message and no task is left."""

        def quiet():
            seen = len(self.stack.requests)
            queues = self.stack.outputs["queue_urls"].values()
            busy = any(map(self.stack.messages_in, queues)) or not self.fargate.idle()
            return not busy and len(self.stack.requests) == seen

        eventually(quiet, f"the queues and tasks to drain; the logs are in {self.stack.directory}")


@pytest.fixture(scope="session")
def deployment(binaries, tmp_path_factory):
    directory = tmp_path_factory.mktemp("aws")
    with (
        local_aws.ministack(directory) as emulator,
        # Terraform fails for good if it loses the answer to a creation and the SDK sends it again.
        relay_to(emulator, replays_answers=True) as proxy,
        relay_to(emulator) as relay,
    ):
        stack = Stack(directory, emulator, proxy, relay, binaries)
        first_deploy = stack.deploy()
        with closing(Fargate(stack)) as fargate:
            yield Cloud(stack, fargate, first_deploy)
    # The logs stay; these are a gigabyte.
    for folder in ("build", "ministack", "infra/.terraform"):
        shutil.rmtree(directory / folder)


@pytest.fixture
def variables():
    """Terraform's variables, for a module or a class to override."""
    return {}


@pytest.fixture
def cloud(deployment, variables):
    """Also holds every AWS call that the test causes against its caller's policy."""
    stack = deployment.stack
    stack.configure(**variables)
    stack.requests.clear()
    yield deployment
    deployment.settle()
    assert stack.denials(stack.requests) == []
    assert not any(map(stack.messages_in, stack.outputs["dead_letter_queue_urls"].values()))


@pytest.fixture
def agent(cloud):
    return cloud.new_agent()
