"""The roles give what is called, and little else.

The `cloud` fixture holds every test's calls against the policies. These tests show that it sees the
calls, that it can fail, and what the roles are refused.
"""

import pytest

from permissions import Need, allows, applies
from stack import NAME

ADMITTERS = {"intake-api", "streaming-intake", "intake-validation", "bronze-trigger"}
LAUNCHERS = {"bronze-trigger", "silver-trigger", "gold-refresh", "watchdog"}


def test_each_caller_is_allowed_its_calls_and_would_not_be_with_a_statement_less(
    cloud, agent, ticks
):
    stack = cloud.stack
    assert agent.post(ticks[0])[0] == 202
    agent.wait_for(ticks[0])
    cloud.settle()
    assert stack.denials(stack.requests) == []

    made = stack.needs(stack.requests)
    expected = {
        "intake-api": {"ListLake", "Read", "Write", "Send"},
        "intake-validation": {"ListLake", "Read"},
        "bronze-trigger": {"ListLake", "Launch", "PassTaskRoles"},
        "bronze": {"ListLake", "Read", "Write", "Own", "Send"},
        "silver-trigger": {"ListLake", "Launch", "PassTaskRoles"},
        "silver": {"ListLake", "Read", "Write", "Own", "Send"},
        "gold-refresh": {"ListLake", "Read", "Write", "Own"},
        "watchdog": {"ListLake"},
    }
    assert set(made) == {f"{NAME}-{caller}" for caller in expected}
    for caller, statement_ids in expected.items():
        policy, needs = stack.policy(f"{NAME}-{caller}"), made[f"{NAME}-{caller}"]
        for statement_id in statement_ids:
            less = [statement for statement in policy if statement["Sid"] != statement_id]
            assert not all(allows(less, need) for need in needs), (caller, statement_id)


def test_a_call_outside_the_policy_is_reported(cloud):
    stack, key = cloud.stack, cloud.stack.key("someone", "gold/fato_receita/part.parquet")
    stack.client_as(f"{NAME}-bronze", "s3").put_object(Bucket=stack.bucket, Key=key, Body=b"")
    denials = stack.denials(stack.requests)
    stack.requests.clear()
    assert denials == [f"{NAME}-bronze: s3:PutObject arn:aws:s3:::{stack.bucket}/{key}"]


def callers(stack):
    tasks = [f"{NAME}-{task}" for task in ("bronze", "silver", "gold", "streaming-intake")]
    return [*stack.outputs["function_names"].values(), *tasks]


@pytest.mark.parametrize(
    ("action", "key", "holders"),
    [
        ("s3:DeleteObject", "incoming/tick.zip", ADMITTERS),
        ("s3:DeleteObjectVersion", "bronze/reservas/part.parquet", set()),
        ("s3:DeleteObject", "control/journal/bronze/1.json", set()),
        ("s3:PutObject", "incoming/tick.zip", {"intake-api", "streaming-intake", "bronze"}),
        ("s3:GetObject", "control/launches/bronze.json", LAUNCHERS),
        ("s3:PutObject", "control/launches/bronze.json", LAUNCHERS),
        ("s3:DeleteObject", "control/launches/gold.json", LAUNCHERS | {"bronze", "silver", "gold"}),
        ("s3:PutObject", "control/digests/reservas/1.parquet", set()),
        ("s3:PutObject", "bronze.duckdb.zip", {"bronze"}),
        ("s3:PutObject", "bronze/reservas/part.parquet", {"bronze"}),
        ("s3:PutObject", "silver/reservas/part.parquet", {"silver"}),
        ("s3:PutObject", "gold/fato_receita/part.parquet", {"gold", "gold-refresh"}),
        (
            "s3:GetObject",
            "control/state/silver/reservas/part.parquet",
            {"silver", "gold", "gold-refresh"},
        ),
        ("s3:GetObject", "bronze/reservas/part.parquet", {"bronze", "silver"}),
        ("s3:GetObject", "gold/fato_receita/part.parquet", {"gold", "gold-refresh", "sharing-api"}),
        ("s3:PutObject", "control/reference/rates/part.parquet", {"silver"}),
        (
            "s3:GetObject",
            "control/reference/rates/part.parquet",
            {"silver", "gold", "gold-refresh"},
        ),
        ("s3:PutObject", "control/notices/1.json", {"gold-refresh"}),
        ("s3:PutObject", "control/shared_files/part.parquet", {"sharing-api"}),
    ],
)
def test_only_the_roles_that_need_a_key_can_reach_it(cloud, action, key, holders):
    stack = cloud.stack
    need = Need(action, f"arn:aws:s3:::{stack.bucket}/{stack.key('someone', key)}")
    allowed = {caller for caller in callers(stack) if allows(stack.policy(caller), need)}
    assert allowed == {f"{NAME}-{holder}" for holder in holders}


@pytest.mark.parametrize("action", ["GetSecretValue", "PutSecretValue"])
def test_only_what_runs_bronze_reaches_the_lakes_secret(cloud, action):
    stack = cloud.stack
    need = Need(f"secretsmanager:{action}", stack.outputs["lake_secret_arn"])
    scheduled = [f"{NAME}-{task}" for task in ("maintain", "extract", "lineage-check")]
    allowed = {each for each in callers(stack) + scheduled if allows(stack.policy(each), need)}
    assert allowed == {f"{NAME}-{holder}" for holder in ("bronze", "maintain", "extract")}


def test_housekeeping_reaches_the_digests(cloud):
    stack = cloud.stack
    key = stack.key("someone", "control/digests/reservas/1.parquet")
    for action in ("s3:GetObject", "s3:PutObject", "s3:DeleteObject"):
        need = Need(action, f"arn:aws:s3:::{stack.bucket}/{key}")
        assert allows(stack.policy(f"{NAME}-maintain"), need)


def test_no_role_has_a_wildcard_action_or_reaches_outside_the_deployment(cloud):
    stack = cloud.stack
    for caller in callers(stack):
        for statement in stack.policy(caller):
            assert all(NAME in resource for resource in statement["Resource"]), statement
            for action in statement["Action"]:
                assert "*" not in action
                assert not applies(
                    statement, Need(action, f"arn:aws:s3:::{stack.bucket}/other/key")
                )
