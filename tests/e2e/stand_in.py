"""Plays `cargo`, `cargo-lambda` and `docker` for scripts/deploy.py, and records how it was called.

    stand_in.py PROGRAM ARGUMENT...

`cargo lambda build` zips a launcher of each unoptimised binary, since the engine's is larger than
Lambda takes. `docker push` registers an empty image with the emulator, which refuses it if the
repository is not there, or if the tag is immutable and taken.
"""

import json
import os
import shlex
import sys
import zipfile
from pathlib import Path


def option(arguments, name):
    return [given.partition("=")[2] for given in arguments if given.startswith(f"{name}=")]


def launcher(name, binary):
    """Sends a function's calls through the relay, under a key that tells whose they are."""
    variables = {
        "AWS_ENDPOINT_URL": shlex.quote(os.environ["STAND_IN_RELAY"]),
        "AWS_ACCESS_KEY_ID": '"$AWS_LAMBDA_FUNCTION_NAME"',
        # The process's id, for the test that kills one.
        "AWS_SESSION_TOKEN": "$$",
    }
    if issued := json.loads(os.environ["STAND_IN_ISSUED_KEYS"]).get(name):
        # The emulator checks a presigned URL's signature, so this key is one that it issued.
        del variables["AWS_SESSION_TOKEN"]
        key, secret = map(shlex.quote, issued)
        variables |= {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret}
    exports = "".join(f"export {variable}={value}\n" for variable, value in variables.items())
    return f"#!/bin/sh\nunset AWS_SESSION_TOKEN\n{exports}exec {shlex.quote(str(binary))}\n"


def zip_binaries(arguments):
    (out,) = option(arguments, "--lambda-dir")
    for name in option(arguments, "--bin"):
        Path(out, name).mkdir(parents=True, exist_ok=True)
        binary = Path(os.environ["CARGO_TARGET_DIR"], "debug", name)
        with zipfile.ZipFile(Path(out, name, "bootstrap.zip"), "w") as archive:
            if name == "ticklake":
                archive.write(binary, "bootstrap")
            else:
                archive.writestr(zipfile.ZipInfo("bootstrap"), launcher(name, binary))


def image_store():
    return Path(os.environ["STAND_IN_CALLS"]).with_name("manifests.json")


def build_image(arguments):
    """As docs.docker.com/build/metadata/attestations says, with the containerd image store.

    Provenance is attested unless it is turned off, and an attested image is an index of the image's
    own manifest and the attestation's.
    """
    by_default = os.environ.get("BUILDX_NO_DEFAULT_ATTESTATIONS", "0") in ("0", "false")
    provenance = option(arguments, "--provenance") or [str(by_default).lower()]
    asked = provenance + option(arguments, "--sbom") + option(arguments, "--attest")
    attested = set(asked) != {"false"}
    image_store().write_text(json.dumps(["image", "attestation", "index"][: 3 if attested else 1]))


def push(image):
    """Puts every manifest under the tag, as github.com/docker/buildx/issues/663 reports."""
    import boto3

    repository, tag = image.split("/", 1)[1].split(":")
    for kind in json.loads(image_store().read_text()):
        manifest = {"schemaVersion": 2, "config": {"digest": f"{kind}-{tag}"}, "layers": []}
        boto3.client("ecr").put_image(
            repositoryName=repository, imageTag=tag, imageManifest=json.dumps(manifest)
        )


if __name__ == "__main__":
    with open(os.environ["STAND_IN_CALLS"], "a") as calls:
        print(json.dumps(sys.argv[1:]), file=calls)
    match sys.argv[1:]:
        case ["cargo-lambda", "lambda", "build", *arguments]:
            zip_binaries(arguments)
        case ["docker", "build", *arguments]:
            build_image(arguments)
        case ["docker", "login", *_]:
            assert sys.stdin.read(), "no password on standard input"
        case ["docker", "push", image]:
            push(image)
