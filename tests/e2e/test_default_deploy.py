"""What scripts/deploy.py leaves in the account."""

import json

import local_aws
from deploy import DOCKERFILE, FUNCTIONS
from stack import NAME


def test_a_second_plan_is_empty(cloud):
    options = ["-detailed-exitcode", "-no-color", "-parallelism=32"]
    plan = cloud.stack.terraform.run("plan", *options, check=False, capture_output=True)
    assert plan.returncode == 0, plan.stdout.rpartition("Refreshing state")[2] + plan.stderr


def test_a_first_deploy_builds_release_zips_and_pushes_the_image_that_tasks_run(cloud):
    calls = [call for call in cloud.first_deploy if "--version" not in call]
    assert [call[:2] for call in calls] == [
        ["docker", "info"],
        ["cargo", "build"],
        ["cargo-lambda", "lambda"],
        ["docker", "build"],
        ["docker", "login"],
        ["docker", "push"],
    ]
    _, _, zips, image, _, (*_, pushed) = calls
    assert {"--release", "--x86-64", *(f"--bin={name}" for name in FUNCTIONS)} <= set(zips)
    assert "--exclude=ticklake-cluster" in zips
    assert {"--platform=linux/amd64", f"--file={DOCKERFILE}", f"--tag={pushed}"} <= set(image)
    for task in ("bronze", "silver", "gold", "streaming-intake"):
        (container,) = cloud.stack.task_definition(f"{NAME}-{task}")["containerDefinitions"]
        assert container["image"] == pushed


def test_deploying_again_pushes_nothing_and_replaces_nothing(cloud):
    def resources():
        state = json.loads((cloud.stack.terraform.directory / "terraform.tfstate").read_text())
        found = [each for resource in state["resources"] for each in resource["instances"]]
        return {each["attributes"].get("arn") for each in found}

    before = resources()
    assert [call[1] for call in cloud.stack.deploy() if call[0] == "docker"] == ["info"]
    assert resources() == before


def test_the_streaming_intake_is_healthy_before_its_secret_has_a_value(cloud, tmp_path):
    stack, port = cloud.stack, local_aws.free_port()
    (group,) = stack.client("elbv2").describe_target_groups()["TargetGroups"]
    definition = stack.task_definition(f"{NAME}-streaming-intake")
    (container,) = definition["containerDefinitions"]
    # ECS would wait for either.
    assert not container.get("secrets")
    assert not container.get("healthCheck")

    empty = stack.client("secretsmanager").create_secret(Name=f"{NAME}-no-value")["ARN"]
    variables = {"HOST": local_aws.LOOPBACK, "PORT": str(port), "CREDENTIALS_SECRET_ARN": empty}
    command, environment = cloud.fargate.command(definition, variables)
    # Past the relay, since this secret is not the one in the role's policy.
    environment |= stack.emulator.variables()
    health = f"http://{local_aws.LOOPBACK}:{port}{group['HealthCheckPath']}"
    with local_aws.serve(command, environment, health, tmp_path / "intake.log"):
        assert local_aws.http.open(health).status == 200


def test_the_bucket_is_private_encrypted_tls_only_and_clears_abandoned_uploads(cloud):
    s3, bucket = cloud.stack.client("s3"), {"Bucket": cloud.stack.bucket}
    blocks = s3.get_public_access_block(**bucket)["PublicAccessBlockConfiguration"]
    assert list(blocks.values()) == [True] * 4
    (rule,) = s3.get_bucket_encryption(**bucket)["ServerSideEncryptionConfiguration"]["Rules"]
    assert rule["ApplyServerSideEncryptionByDefault"]["SSEAlgorithm"] == "AES256"
    (statement,) = json.loads(s3.get_bucket_policy(**bucket)["Policy"])["Statement"]
    assert statement["Effect"] == "Deny"
    assert statement["Condition"]["Bool"]["aws:SecureTransport"] == "false"
    rules = s3.get_bucket_lifecycle_configuration(**bucket)["Rules"]
    assert {"DaysAfterInitiation": 1} in [r.get("AbortIncompleteMultipartUpload") for r in rules]


def test_a_deleted_zip_can_be_recovered(cloud, ticks):
    s3 = cloud.stack.client("s3")
    where = {"Bucket": cloud.stack.bucket, "Key": cloud.stack.key("someone", "kept.zip")}
    s3.put_object(**where, Body=ticks[0].read_bytes())
    marker = s3.delete_object(**where)["VersionId"]
    s3.delete_object(**where, VersionId=marker)
    assert s3.get_object(**where)["Body"].read() == ticks[0].read_bytes()


def test_every_queue_and_dead_letter_queue_has_an_alarm_on_the_topic(cloud):
    outputs = cloud.stack.outputs
    alarms = cloud.stack.client("cloudwatch").describe_alarms()["MetricAlarms"]
    watched = {(a["MetricName"], d["Value"]) for a in alarms for d in a["Dimensions"]}
    for urls, metric in [
        (outputs["queue_urls"], "ApproximateAgeOfOldestMessage"),
        (outputs["dead_letter_queue_urls"], "ApproximateNumberOfMessagesVisible"),
    ]:
        assert len(urls) == 4
        assert {(metric, url.rpartition("/")[2]) for url in urls.values()} <= watched
    assert {("TicksRejected", NAME), ("TicksFailed", NAME)} <= watched
    assert all(alarm["AlarmActions"] == [outputs["alarm_topic_arn"]] for alarm in alarms)
