"""Runs Terraform on `infra/`, or on a copy of it. As a program, it lints `infra/`."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import local_aws
import tools

INFRA = tools.ROOT / "infra"


@dataclass(frozen=True)
class Terraform:
    directory: Path
    environment: Mapping[str, str]

    def run(self, *arguments: str, **options: Any) -> "subprocess.CompletedProcess[str]":
        """Runs a subcommand. `options` are those of `subprocess.run`, with `check` on."""
        command = [str(tools.find("terraform")), *arguments]
        environment = {**self.environment, "CHECKPOINT_DISABLE": "1"}
        check = options.pop("check", True)
        return subprocess.run(
            command, cwd=self.directory, env=environment, text=True, check=check, **options
        )

    def init(self) -> None:
        self.run("init", *tools.terraform_init_options(), stdout=subprocess.DEVNULL)

    def outputs(self) -> dict[str, Any]:
        printed = self.run("output", "-json", stdout=subprocess.PIPE).stdout
        return {name: output["value"] for name, output in json.loads(printed).items()}


def copy_of_infra(directory: Path) -> Path:
    """Copies the configuration alone, so the operator's state and backend stay out of reach."""
    directory.mkdir(parents=True, exist_ok=True)
    for file in INFRA.glob("*.tf"):
        if file.name != "backend.tf" and not file.name.endswith("override.tf"):
            shutil.copy(file, directory)
    return directory


def lint() -> None:
    Terraform(INFRA, os.environ).run("fmt", "-check", "-diff")
    with tempfile.TemporaryDirectory() as scratch:
        copy = Terraform(copy_of_infra(Path(scratch)), os.environ)
        copy.init()
        Terraform(copy.directory, local_aws.clean_environment()).run("validate")
    environment = {**os.environ, "TFLINT_DISABLE_VERSION_CHECK": "1"}
    subprocess.run([tools.find("tflint")], cwd=INFRA, env=environment, check=True)


if __name__ == "__main__":
    try:
        lint()
    except (tools.ToolError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
