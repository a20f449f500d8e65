"""Plans for an empty account: the options that the emulator cannot show at work, and bad values."""

import json
from itertools import product

import pytest

import local_aws
from deploy import FUNCTIONS
from permissions import Need, allows
from relay import relay_to
from stack import terraform_on

ACCOUNT = "us-east-1:000000000000"
MAINTAIN_OVERDUE = 'aws_cloudwatch_metric_alarm.main["maintain-overdue"]'
BILLED_BY_THE_HOUR = {"aws_ecs_service", "aws_eip", "aws_instance", "aws_lb", "aws_nat_gateway"}
LAKE_SECRET_HOLDERS = {"bronze", "express", "maintain", "extract"}
# The longest name and a long region's share of a bucket's name make the largest policies.
LONG_NAME = "lakehouse-production-1"
LONG_BUCKET = f"{LONG_NAME}-lake-000000000000-ap-southeast-2"
# Stands for an ARN that only AWS can tell, and is as long as the longest.
UNKNOWN = "u" * 130


@pytest.fixture(scope="module")
def terraform(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plans")
    for architecture in ("x86_64", "arm64"):
        for function in FUNCTIONS:
            (directory / architecture / function).mkdir(parents=True)
            (directory / architecture / function / "bootstrap.zip").write_text(function)
        built = {"architecture": architecture, "image_tag": "tag"}
        (directory / architecture / "build.json").write_text(json.dumps(built))
    with local_aws.ministack(directory) as emulator, relay_to(emulator) as proxy:
        terraform = terraform_on(proxy, directory)
        # A policy is unknown as a whole until it is applied, and its statements only in part.
        probe = 'output "statements" {\n  value = local.statements\n}\n'
        (terraform.directory / "probe.tf").write_text(probe)
        terraform.init()
        yield terraform


def run_plan(terraform, **variables):
    text = json.dumps({"build_dir": "../x86_64"} | variables)
    (terraform.directory / "terraform.tfvars.json").write_text(text)
    return terraform.run("plan", "-out=plan", "-no-color", check=False, capture_output=True)


def plan_of(terraform, **variables):
    done = run_plan(terraform, **variables)
    assert done.returncode == 0, done.stderr
    return json.loads(terraform.run("show", "-json", "plan", capture_output=True).stdout)


def resources_of(plan):
    """What is known of each resource that would be created, by address."""
    return {change["address"]: change["change"]["after"] for change in plan["resource_changes"]}


def planned(terraform, **variables):
    return resources_of(plan_of(terraform, **variables))


def policies_of(plan):
    """Each role's statements."""

    def filled(statement):
        # What is unknown is null in a list, and left out of an object.
        arns = statement.get("Resource", [None])
        return {"Effect": "Allow"} | statement | {"Resource": [arn or UNKNOWN for arn in arns]}

    roles = plan["output_changes"]["statements"]["after"]
    return {
        role: [statement for statement in map(filled, statements) if statement["Resource"]]
        for role, statements in roles.items()
    }


def types(resources):
    return {address.partition(".")[0] for address in resources}


@pytest.fixture(scope="module")
def default_plan(terraform):
    """Made once, since a plan takes seconds."""
    return planned(terraform)


@pytest.fixture(scope="module")
def fleet_plan(terraform):
    return plan_of(
        terraform,
        name=LONG_NAME,
        bucket_name=LONG_BUCKET,
        express_max_bytes=1 << 24,
        glue_layers=["bronze", "silver", "gold"],
        openlineage_url="http://marquez.example.com:5000",
        extract={},
        notify={},
        sharing=True,
        definition_secret_arns=[f"arn:aws:secretsmanager:{ACCOUNT}:secret:customers/*"],
    )


def test_by_default_nothing_is_billed_by_the_hour(default_plan):
    resources = default_plan
    assert not types(resources) & BILLED_BY_THE_HOUR
    assert resources["aws_vpc_endpoint.s3[0]"]["vpc_endpoint_type"] == "Gateway"
    functions = [
        found for key, found in resources.items() if key.startswith("aws_lambda_function.")
    ]
    expected = {f"ticklake-{name}" for name in FUNCTIONS if name != "sharing-api"}
    assert {found["function_name"] for found in functions} == expected
    for option in ("extract", "notify", "sharing", "executor", "_rule.cluster"):
        assert not [address for address in resources if option in address]


def test_the_lakes_secret_has_no_value_in_the_state_and_is_hard_to_lose(default_plan):
    assert default_plan["aws_secretsmanager_secret.lake"]["recovery_window_in_days"] == 30
    assert "aws_secretsmanager_secret_version" not in types(default_plan)
    assert default_plan["aws_s3_object.secret_location"]["key"] == "lake/_secret_location.json"


@pytest.mark.parametrize(
    ("actions", "key", "holders"),
    [
        ("Get", "_secret_location.json", LAKE_SECRET_HOLDERS),
        ("Put Delete", "_secret_location.json", {"maintain"}),
        ("Get Put", "_secret_check.json", LAKE_SECRET_HOLDERS),
        ("Get Delete", "_secrets/lake.key", LAKE_SECRET_HOLDERS),
        ("Put Delete", "a/p/control/reference/t/part.parquet", {"silver", "express", "extract"}),
        (
            "Get",
            "a/p/control/reference/t/part.parquet",
            {"silver", "express", "extract", "gold", "gold-refresh"},
        ),
        (
            "Put",
            "_pending/a/p/bronze/reference.1",
            {"silver", "express", "extract", "bronze", "watchdog"},
        ),
        ("Get Put Delete", "a/p/control/digests/t/1.parquet", {"extract"}),
        ("Put Delete", "a/p/control/sources/extract.json", {"extract"}),
        ("Put Delete", "a/p/control/extracts/1.json", {"extract"}),
        ("Get", "a/p/control/extracts/1.json", {"extract", "gold-refresh"}),
        ("Get Put Delete", "a/p/control/notices/1.json", {"extract", "gold-refresh"}),
        ("Get", "a/p/control/damage.json", {"extract", "gold-refresh"}),
        ("Put", "a/p/control/shared_files/part.parquet", {"sharing-api"}),
        ("Delete", "a/p/control/shared_files/part.parquet", set()),
        ("Put", "a/p/control/shares/1.json", set()),
        ("Delete", "a/p/control/journal/gold/1.json", set()),
    ],
)
def test_only_housekeeping_and_the_roles_that_need_a_key_reach_it(
    fleet_plan, actions, key, holders
):
    policies = policies_of(fleet_plan)
    for action in actions.split():
        need = Need(f"s3:{action}Object", f"arn:aws:s3:::{LONG_BUCKET}/lake/{key}")
        allowed = {role for role, policy in policies.items() if allows(policy, need)}
        assert allowed == holders | {"maintain"}, action


def test_only_the_roles_that_need_a_secret_have_it(fleet_plan):
    policies = policies_of(fleet_plan)

    def having(statement_id):
        return {role for role in policies for each in policies[role] if each["Sid"] == statement_id}

    assert having("LakeSecret") == LAKE_SECRET_HOLDERS
    named = f"arn:aws:secretsmanager:{ACCOUNT}:secret:customers/acme-a1b2c3"
    read = Need("secretsmanager:GetSecretValue", named)
    readers = {role for role, policy in policies.items() if allows(policy, read)}
    assert readers == having("KeepOwnSecrets") == {"extract", "gold-refresh"}


def test_the_extract_task_may_do_in_the_lake_all_that_admission_and_the_stages_do(fleet_plan):
    policies = policies_of(fleet_plan)
    for role in ("intake-validation", "bronze", "silver", "gold"):
        for statement in policies[role]:
            if statement["Effect"] == "Allow" and statement["Action"][0].startswith("s3:"):
                for action, pattern in product(statement["Action"], statement["Resource"]):
                    need = Need(action, pattern.replace("*", "x"))
                    assert allows(policies["extract"], need), (role, need)


def test_sharing_reads_gold_and_no_other_rows(fleet_plan):
    policy = policies_of(fleet_plan)["sharing-api"]

    def may_read(key):
        return allows(policy, Need("s3:GetObject", f"arn:aws:s3:::{LONG_BUCKET}/lake/{key}"))

    assert allows(policy, Need("s3:ListBucket", f"arn:aws:s3:::{LONG_BUCKET}"))
    assert may_read("_definitions/hotel/current.json")
    for name in ("sales", "bronze", "silver", "gold"):
        for folder in ("gold", "control/journal", "control/shared_files"):
            assert may_read(f"acme/hotel/{folder}/{name}/1"), (folder, name)
        for folder in ("bronze", "silver", "quarantine", "incoming", "control/state/silver"):
            assert not may_read(f"acme/hotel/{folder}/{name}/1"), (folder, name)
    assert may_read("acme/hotel/control/shares/1.json")
    assert may_read("acme/hotel/control/lineage/1.json")
    assert not may_read("acme/hotel/bronze.duckdb.zip")


def test_every_policy_fits_in_iam(fleet_plan):
    for role, statements in policies_of(fleet_plan).items():
        policy = {"Version": "2012-10-17", "Statement": statements}
        # The cluster's ARN, in a condition, is unknown too.
        size = len(json.dumps(policy, separators=(",", ":"))) + len(UNKNOWN)
        assert size <= 10_240, role


def test_extracts_and_notifications_run_every_five_minutes_and_are_watched(fleet_plan):
    resources = resources_of(fleet_plan)
    for job in ("extract", "notify"):
        rule = resources[f"aws_cloudwatch_event_rule.{job}[0]"]
        assert rule["schedule_expression"] == "rate(5 minutes)"
        alarm = resources[f'aws_cloudwatch_metric_alarm.main["{job}-overdue"]']
        assert (alarm["period"], alarm["evaluation_periods"]) == (3600, 2)
    target = resources["aws_cloudwatch_event_target.notify[0]"]
    assert json.loads(target["input"]) == {"action": "notify"}
    assert extract_egress(resources) == {("0.0.0.0/0", port) for port in (443, 5000, 5432)}


def extract_egress(resources):
    return {
        (rule["cidr_ipv4"], rule["to_port"])
        for address, rule in resources.items()
        if address.startswith("aws_vpc_security_group_egress_rule.extract")
    }


def test_executors_commit_nothing_and_hear_only_the_deployments_tasks(terraform):
    plan = plan_of(terraform, bucket_name="ours", cluster={})
    resources, policy = resources_of(plan), policies_of(plan)["executor"]
    assert not types(resources) & BILLED_BY_THE_HOUR
    (ingress,) = (rule for address, rule in resources.items() if "ingress_rule" in address)
    assert (ingress["cidr_ipv4"], ingress["cidr_ipv6"], ingress["prefix_list_id"]) == (None,) * 3

    def may(action, key):
        return allows(policy, Need(f"s3:{action}Object", f"arn:aws:s3:::ours/lake/a/p/{key}"))

    assert may("Put", "gold/sales/part.parquet")
    assert may("Get", "bronze/orders/part.parquet")
    assert may("Get", "control/reference/rates/part.parquet")
    assert not may("Put", "bronze/orders/part.parquet")
    assert not may("Put", "gold/sales/_delta_log/00000000000000000001.json")
    assert not may("Put", "control/journal/gold/1.json")
    assert not may("Get", "incoming/tick.zip")


def test_sharing_is_a_public_function(fleet_plan):
    resources = resources_of(fleet_plan)
    function = resources['aws_lambda_function.main["sharing-api"]']
    assert (function["memory_size"], function["timeout"]) == (1024, 60)
    assert resources["aws_lambda_function_url.sharing[0]"]["authorization_type"] == "NONE"
    assert resources["aws_lambda_permission.sharing_url[0]"]["function_url_auth_type"] == "NONE"
    assert resources["aws_lambda_permission.sharing_invoke[0]"]["invoked_via_function_url"]


def test_every_option_plans_together(terraform):
    resources = planned(
        terraform,
        name=LONG_NAME,
        architecture="arm64",
        build_dir="../arm64",
        bucket_name="our-lake",
        lake_prefix="",
        express_max_bytes=1 << 24,
        use_spot=True,
        glue_layers=["bronze", "silver", "gold"],
        maintain_schedule="rate(12 hours)",
        task_sizes={"bronze": {"vcpu": 0.5, "memory_mib": 1024, "disk_gib": 50}},
        alarm_emails=["operator@example.com"],
        extract={
            "every_minutes": 1,
            "ports": [5432, 6432],
            "cidrs": ["10.0.0.0/8"],
            "private_subnet_ids": ["subnet-02"],
        },
        notify={"every_minutes": 60},
        sharing=True,
        cluster={},
        vpc={"id": "vpc-01", "subnet_ids": ["subnet-01"], "security_group_ids": ["sg-01"]},
        hub={
            "url": "https://hub.example.com:8443",
            "token_secret_arn": f"arn:aws:secretsmanager:{ACCOUNT}:secret:hub-a1b2c3",
        },
        streaming_intake={
            "certificate_arn": f"arn:aws:acm:{ACCOUNT}:certificate/1",
            "public_subnet_ids": ["subnet-0a", "subnet-0b"],
        },
        silver_task={
            "task_definition_arn": f"arn:aws:ecs:{ACCOUNT}:task-definition/dbt",
            "container_name": "dbt",
            "role_arns": ["arn:aws:iam::000000000000:role/dbt"],
        },
    )
    assert not types(resources) & {"aws_vpc", "aws_subnet"}
    assert "aws_secretsmanager_secret.agent_credentials[0]" not in resources
    assert resources["aws_s3_object.secret_location"]["key"] == "_secret_location.json"
    rule = resources["aws_cloudwatch_event_rule.extract[0]"]
    assert rule["schedule_expression"] == "rate(1 minute)"
    (task,) = resources["aws_cloudwatch_event_target.extract[0]"]["ecs_target"]
    assert task["network_configuration"][0]["subnets"] == ["subnet-02"]
    databases = {("10.0.0.0/8", 5432), ("10.0.0.0/8", 6432)}
    assert extract_egress(resources) == {("0.0.0.0/0", 443), *databases}
    assert resources['aws_lambda_function.main["express"]']["architectures"] == ["arm64"]
    bronze = resources['aws_ecs_task_definition.main["bronze"]']
    assert (bronze["cpu"], bronze["memory"]) == ("512", "1024")
    assert bronze["ephemeral_storage"] == [{"size_in_gib": 50}]
    assert bronze["runtime_platform"][0]["cpu_architecture"] == "ARM64"
    assert 'aws_ecs_task_definition.main["silver"]' not in resources
    assert resources["aws_lb.streaming[0]"]["subnets"] == ["subnet-0a", "subnet-0b"]
    (network,) = resources["aws_ecs_service.streaming[0]"]["network_configuration"]
    assert (network["subnets"], network["assign_public_ip"]) == (["subnet-01"], False)
    assert resources['aws_vpc_security_group_egress_rule.streaming["8443"]']["to_port"] == 8443


def test_housekeeping_runs_daily_unless_it_is_turned_off(terraform, default_plan):
    rule = "aws_cloudwatch_event_rule.maintain[0]"
    assert default_plan[rule]["schedule_expression"] == "cron(0 4 * * ? *)"
    assert not types(default_plan) & {"aws_athena_workgroup"}
    resources = planned(terraform, maintain_schedule=None)
    assert rule not in resources
    assert MAINTAIN_OVERDUE not in resources
    assert 'aws_ecs_task_definition.main["maintain"]' in resources


@pytest.mark.parametrize("schedule", ["rate(2 days)", "cron(0 4 ? * SUN *)"])
def test_a_schedule_that_would_always_raise_its_alarm_is_refused(terraform, schedule):
    done = run_plan(terraform, maintain_schedule=schedule)
    assert "would fire between two runs" in " ".join(done.stderr.split())


def test_an_alarm_that_cloudwatch_would_not_take_is_refused(terraform):
    done = run_plan(terraform, maintain_alarm_hours=169)
    assert "the most that CloudWatch looks back" in " ".join(done.stderr.split())


def test_the_alarm_of_a_rare_schedule_waits_longer_or_is_off(terraform):
    resources = planned(terraform, maintain_schedule="rate(2 days)", maintain_alarm_hours=54)
    assert resources[MAINTAIN_OVERDUE]["evaluation_periods"] == 54
    resources = planned(terraform, maintain_schedule="rate(30 days)", maintain_alarm_hours=0)
    assert MAINTAIN_OVERDUE not in resources


def test_readers_reach_the_registered_layers_and_nothing_else(terraform):
    resources = planned(
        terraform, glue_layers=["gold", "silver"], bucket_name="ours", landing_buckets=["landing"]
    )
    assert resources["aws_athena_workgroup.main[0]"]["name"] == "ticklake"
    policy = json.loads(resources["aws_iam_policy.reader[0]"]["policy"])["Statement"]

    def may(action, key):
        return allows(policy, Need(action, f"arn:aws:s3:::ours/lake/{key}"))

    for key in ("gold/sales/_delta_log/0.json", "silver/guests/part.parquet"):
        assert may("s3:GetObject", f"acme/hotel/{key}")
        assert not may("s3:PutObject", f"acme/hotel/{key}")
    for key in (
        "acme/hotel/incoming/tick.zip",
        "acme/hotel/bronze.duckdb.zip",
        "acme/hotel/bronze/gold/part.parquet",
        "acme/hotel/quarantine/silver/part.parquet",
        "acme/hotel/control/state/gold/sales/part.parquet",
        "acme/hotel/control/journal/gold/1.json",
        "acme/hotel/control/reference/gold/part.parquet",
        "_pending/acme/hotel/gold/batch.1",
        "_secrets/lake.key",
    ):
        assert not may("s3:GetObject", key), key


def test_each_bad_value_is_refused_with_its_remedy(terraform):
    bad = {
        "name": ("Tick Lake", "Use 3 to 22 of a-z"),
        "lake_prefix": ("/lake/*", "no slash at either end"),
        "express_max_bytes": (-1, "0 to turn the express lane off"),
        "task_sizes": ({"silver": {"vcpu": 4}}, "Fargate takes"),
        "hub": ({"url": "https://hub.example.com", "token_secret_arn": "x"}, "not the token"),
        "vpc": ({"id": "vpc-01", "subnet_ids": []}, "needs 1 to 16 subnet ids"),
        "glue_layers": (["control"], "any of gold, silver and bronze"),
        "maintain_schedule": ("0 4 * * *", "null to turn it off"),
        "landing_buckets": (["s3://landing/in"], "without s3://"),
        "notify": ({"every_minutes": 0.5}, "a whole number from 1 to 1440"),
        "definition_secret_arns": (["*"], "ARNs or patterns of them"),
        "log_retention_days": (10, "a period that CloudWatch offers"),
    }
    done = run_plan(terraform, **{name: value for name, (value, _) in bad.items()})
    assert done.returncode == 1
    for _, remedy in bad.values():
        assert remedy in " ".join(done.stderr.split())


def test_each_bad_value_of_extract_is_refused_with_its_remedy(terraform):
    """Apart from the others, since Terraform does not check it while `vpc` is bad."""
    bad = {
        "every_minutes": (0, "a whole number from 1 to 1440"),
        "ports": ([0], "needs one port or more"),
        "cidrs": (["db.example.com"], "needs one IPv4 range or more"),
        "private_subnet_ids": (["subnet-01"], "of your own vpc"),
    }
    done = run_plan(terraform, extract={name: value for name, (value, _) in bad.items()})
    for _, remedy in bad.values():
        assert remedy in " ".join(done.stderr.split())


def test_zips_of_another_architecture_are_refused(terraform):
    done = run_plan(terraform, architecture="arm64")
    assert done.returncode == 1
    assert "was not built for arm64: run `make deploy`" in " ".join(done.stderr.split())
