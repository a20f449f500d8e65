"""Deploys to the AWS account of your credentials: builds, pushes, applies, deploys a definition.

Whatever can fail quickly comes before the long build. Every step can be repeated, so after a
failure, run it again.
"""

import argparse
import base64
import hashlib
import json
import os
import shutil
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

import boto3
import botocore.exceptions

import tools
from terraform import INFRA, Terraform

FUNCTIONS = [
    "intake-api",
    "intake-validation",
    "bronze-trigger",
    "silver-trigger",
    "gold-refresh",
    "watchdog",
    "sharing-api",
]
# The last is the worker.
PROGRAMS = [*FUNCTIONS, "ticklake"]
CLUSTER = "ticklake-cluster"
DOCKERFILE = tools.ROOT / "Dockerfile"
CARGO_LAMBDA_FLAG = {"x86_64": "--x86-64", "arm64": "--arm64"}
DOCKER_PLATFORM = {"x86_64": "linux/amd64", "arm64": "linux/arm64"}


@dataclass(frozen=True)
class Target:
    """What the build has to know of the operator's Terraform variables."""

    architecture: str
    build_dir: Path
    has_cluster: bool = False

    @staticmethod
    def of(terraform: Terraform) -> "Target":
        question = "jsonencode([var.architecture, var.build_dir, var.cluster != null])\n"
        answer = terraform.run("console", input=question, stdout=subprocess.PIPE).stdout
        # A remote backend may print a line about its lock first.
        quoted = next((line for line in answer.splitlines() if line.startswith('"')), None)
        if quoted is None:
            raise tools.ToolError("Terraform cannot read its variables: see the messages above")
        architecture, build_dir, has_cluster = json.loads(json.loads(quoted))
        if architecture not in DOCKER_PLATFORM:
            raise tools.ToolError(f"architecture is {architecture!r}: use x86_64 or arm64")
        return Target(architecture, (terraform.directory / build_dir).resolve(), has_cluster)

    def program(self, name: str) -> bytes:
        with zipfile.ZipFile(self.build_dir / name / "bootstrap.zip") as archive:
            return archive.read("bootstrap")


def deploy(infra: Path, definition: Path | None, pipeline: str) -> None:
    require_docker()
    if definition:
        step("Check the definition")
        run("cargo", "build", "--workspace", "--bin", "ticklake")
        ticklake("check", definition)

    # The task definitions name an image, so its repository has to exist before the rest does.
    step("Create the image repository")
    terraform = Terraform(infra, os.environ)
    terraform.init()
    target = Target.of(terraform)
    terraform.run("apply", "-target=aws_ecr_repository.worker", "-compact-warnings")
    outputs = terraform.outputs()

    step(f"Build for {target.architecture}")
    tag = build(target)

    step("Push the worker's image")
    push(target, outputs["repository_url"], outputs["region"], tag)
    # Only now, so that Terraform is never given the tag of an image that is not there.
    built = {"architecture": target.architecture, "image_tag": tag}
    (target.build_dir / "build.json").write_text(json.dumps(built) + "\n")

    step("Apply")
    terraform.run("apply")
    outputs = terraform.outputs()

    if definition:
        step(f"Deploy the definition of pipeline {pipeline}")
        where = ["--lake", outputs["lake"], "--pipeline", pipeline]
        ticklake("deploy", definition, *where, AWS_REGION=outputs["region"])
    else:
        print("\nNo definition was deployed: for that, add DEFINITION=DIR PIPELINE=NAME.")
    print(f"\nAgents send ticks to {outputs['intake_url']}")


def require_docker() -> None:
    if shutil.which("docker") is None:
        raise tools.ToolError("docker is not on PATH: install it, to build the worker's image")
    if subprocess.run(["docker", "info"], capture_output=True, check=False).returncode != 0:
        raise tools.ToolError("`docker info` fails: start Docker, to build the worker's image")


def build_zips(target: Target, names: list[str]) -> None:
    cargo_lambda = tools.find("cargo-lambda")
    run(
        *(cargo_lambda, "lambda", "build", "--release", "--locked", "--workspace"),
        # Its libraries turn on features of DataFusion's that would be compiled for every program.
        *([] if CLUSTER in names else [f"--exclude={CLUSTER}"]),
        *(f"--bin={name}" for name in names),
        *(CARGO_LAMBDA_FLAG[target.architecture], "--output-format=zip"),
        f"--lambda-dir={target.build_dir}",
        # It links with the Zig that is installed beside it, against the older glibc of Lambda.
        PATH=f"{cargo_lambda.parent}{os.pathsep}{os.environ['PATH']}",
    )


def write_program(path: Path, content: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content)
    path.chmod(0o755)


def build(target: Target) -> str:
    """Builds the zips and the image's folder, and returns a tag that follows from its content."""
    duckdb = tools.duckdb_for_linux(target.architecture).read_bytes()
    (target.build_dir / "build.json").unlink(missing_ok=True)
    cluster = [CLUSTER] if target.has_cluster else []
    build_zips(target, [*PROGRAMS, *cluster])
    shutil.rmtree(target.build_dir / "image", ignore_errors=True)
    programs = {name: target.program(name) for name in ["ticklake", *cluster]}
    digest = hashlib.sha256(DOCKERFILE.read_bytes())
    for name, program in (programs | {"duckdb": duckdb}).items():
        write_program(target.build_dir / "image" / name, program)
        digest.update(program)
    return f"{target.architecture}-{digest.hexdigest()[:20]}"


def push(target: Target, repository_url: str, region: str, tag: str) -> None:
    registry, repository = repository_url.split("/", 1)
    image = f"{repository_url}:{tag}"
    ecr = boto3.client("ecr", region_name=region)
    if ecr.batch_get_image(repositoryName=repository, imageIds=[{"imageTag": tag}])["images"]:
        print(f"{image} is there already")
        return
    platform = f"--platform={DOCKER_PLATFORM[target.architecture]}"
    context = target.build_dir / "image"
    run(
        *("docker", "build", "--pull", platform, f"--file={DOCKERFILE}", f"--tag={image}", context),
        # An attestation turns the image into several manifests, and an immutable tag takes one.
        # Unlike --provenance=false, this does not fail a Docker that has no buildx.
        BUILDX_NO_DEFAULT_ATTESTATIONS="1",
    )
    token = ecr.get_authorization_token()["authorizationData"][0]["authorizationToken"]
    user, password = base64.b64decode(token).split(b":", 1)
    login = ["docker", "login", f"--username={user.decode()}", "--password-stdin", registry]
    subprocess.run(login, input=password, check=True)
    run("docker", "push", image)


def ticklake(*arguments: str | Path, **variables: str) -> None:
    run(tools.target_dir() / "debug" / "ticklake", *arguments, **variables)


def run(*command: str | Path, **variables: str) -> None:
    environment = {**os.environ, "CARGO_TARGET_DIR": str(tools.target_dir()), **variables}
    subprocess.run(command, cwd=tools.ROOT, env=environment, check=True)


def step(title: str) -> None:
    print(f"\n== {title}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--definition", type=Path, help="a definition's folder, to deploy last")
    parser.add_argument("--pipeline", default="default", help="the pipeline that it is for")
    parser.add_argument("--infra", type=Path, default=INFRA, help="a copy of infra/ to apply")
    given = parser.parse_args()
    try:
        deploy(
            given.infra.resolve(), given.definition and given.definition.resolve(), given.pipeline
        )
    except subprocess.CalledProcessError as error:
        command = " ".join([Path(error.cmd[0]).name, error.cmd[1]])
        sys.exit(f"error: `{command}` failed: mend what it reports, and run this again")
    except (
        tools.ToolError,
        FileNotFoundError,
        botocore.exceptions.BotoCoreError,
        botocore.exceptions.ClientError,
    ) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
