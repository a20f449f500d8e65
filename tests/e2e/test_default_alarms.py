"""The deployed alarms, held against what AWS's documents say that each service reports.

The emulator publishes none of these metrics, so the tests supply them.
"""

import json
import operator

import pytest

from stack import NAME

MINUTE, HOUR, DAY = 60, 3600, 86400
STATISTICS = {"Sum": sum, "Minimum": min, "Maximum": max}
COMPARISONS = {"GreaterThanThreshold": operator.gt, "LessThanThreshold": operator.lt}


@pytest.fixture
def alarms(cloud):
    return cloud.stack.client("cloudwatch").describe_alarms()["MetricAlarms"]


def on(alarms, metric, dimension=None):
    """The alarms on a metric, of which there must be one at least."""
    found = [
        alarm
        for alarm in alarms
        if alarm["MetricName"] == metric
        and dimension in [None, *(each["Value"] for each in alarm["Dimensions"])]
    ]
    assert found, f"no alarm on {metric} of {dimension}"
    return found


def fires(alarms, samples, now):
    """`samples` are pairs of a second and a value. A period without any is missing data."""

    def breaches(alarm, periods_ago):
        end = now - periods_ago * alarm["Period"]
        values = [value for at, value in samples if end - alarm["Period"] <= at < end]
        if not values:
            return alarm["TreatMissingData"] == "breaching"
        compare = COMPARISONS[alarm["ComparisonOperator"]]
        return compare(STATISTICS[alarm["Statistic"]](values), alarm["Threshold"])

    return any(
        all(breaches(alarm, ago) for ago in range(alarm["EvaluationPeriods"])) for alarm in alarms
    )


def test_no_alarm_looks_back_further_than_cloudwatch_allows(alarms):
    for alarm in alarms:
        limit = 7 * DAY if alarm["Period"] >= HOUR else DAY
        assert alarm["Period"] * alarm["EvaluationPeriods"] <= limit, alarm["AlarmName"]


def test_a_message_that_keeps_failing_raises_the_age_alarm_and_one_retry_does_not(cloud, alarms):
    for url in cloud.stack.outputs["queue_urls"].values():
        found = cloud.stack.client("sqs").get_queue_attributes(QueueUrl=url, AttributeNames=["All"])
        timeout = int(found["Attributes"]["VisibilityTimeout"])
        age = on(alarms, "ApproximateAgeOfOldestMessage", url.rpartition("/")[2])
        # SQS reports once a minute, and leaves a message out from its third receipt.
        for counted_until, expected in [(2 * timeout, True), (timeout + 30, False)]:
            for first in range(MINUTE):
                samples = [(at, at) for at in range(first, counted_until, MINUTE)]
                assert fires(age, samples, counted_until) == expected, url


@pytest.mark.parametrize("metric", ["HTTPCode_ELB_5XX_Count", "HTTPCode_Target_5XX_Count"])
def test_5xx_of_the_load_balancer_or_of_its_targets_raise_an_alarm(alarms, metric):
    assert fires(on(alarms, metric), [(0, 3)], MINUTE)
    assert not fires(on(alarms, metric), [], MINUTE)


def test_a_watchdog_that_is_not_called_or_never_succeeds_raises_an_alarm(alarms):
    sweeps = range(0, HOUR, 5 * MINUTE)
    delivered = on(alarms, "SuccessfulInvocationAttempts", f"{NAME}-sweep")
    errors = on(alarms, "Errors", f"{NAME}-watchdog")
    for watching, success in [(delivered, 1), (errors, 0)]:
        samples = [(at, success) for at in sweeps]
        assert not fires(watching, samples, HOUR)
        assert not fires(watching, samples[:-1], HOUR)
        assert fires(watching, samples[:-3], HOUR)
    assert fires(errors, [(at, 1) for at in sweeps], HOUR)


@pytest.mark.parametrize(
    ("task", "interval"), [("maintain", DAY), ("lineage-check", 7 * DAY), ("extract", DAY)]
)
def test_a_scheduled_task_that_dies_or_never_starts_raises_an_alarm(cloud, alarms, task, interval):
    events, rule = cloud.stack.client("events"), f"{NAME}-{task}-succeeded"
    (target,) = events.list_targets_by_rule(Rule=f"{NAME}-{task}")["Targets"]
    pattern = events.describe_rule(Name=rule)["EventPattern"]

    def counts(container, definition=target["EcsParameters"]["TaskDefinitionArn"]):
        event = {
            "id": "7bf73129-1428-4cd3-a780-95db273d1602",
            "account": "000000000000",
            "region": "us-east-1",
            "time": "2026-05-08T04:05:00Z",
            "resources": [],
            "source": "aws.ecs",
            "detail-type": "ECS Task State Change",
            "detail": {
                "clusterArn": target["Arn"],
                "taskDefinitionArn": definition,
                "lastStatus": "STOPPED",
                "containers": [{"name": "worker", **container}],
            },
        }
        return events.test_event_pattern(EventPattern=pattern, Event=json.dumps(event))["Result"]

    assert counts({"exitCode": 0})
    # Failed, misused, panicked, killed, and never started.
    assert not any(counts({"exitCode": code}) for code in (1, 75, 2, 101, 137))
    assert not counts({})
    bronze = cloud.stack.task_definition(f"{NAME}-bronze")["taskDefinitionArn"]
    assert not counts({"exitCode": 0}, bronze)

    overdue = on(alarms, "TriggeredRules", rule)
    successes = [(5 * MINUTE, 1), (interval + 20 * MINUTE, 1)]
    hours = range(HOUR, 2 * interval, HOUR)
    assert not any(fires(overdue, successes, now) for now in hours)
    assert fires(overdue, successes[:1], interval + 7 * HOUR)
