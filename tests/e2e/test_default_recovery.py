"""SQS does not retry a task that died. The watchdog does."""

import itertools
import signal
from contextlib import contextmanager

import pytest

from stack import NAME, eventually

WATCHDOG = f"{NAME}-watchdog"


@contextmanager
def stopping(cloud, org, stage, how):
    """Signals a stage's first task at its third Delta commit: some tables have it, and some not."""
    commits = itertools.count(1)

    def watch(request):
        is_its_own = request.credential[0] == f"{NAME}-{stage}"
        if not (is_its_own and request.is_delta_commit and next(commits) == 3):
            return False
        task = next(task for task in cloud.fargate.tasks_of(org) if task.stage == stage)
        task.process.send_signal(how)
        task.process.wait()
        return True

    with cloud.stack.relay.watching(watch):
        yield


@pytest.mark.parametrize(
    ("stage", "how", "exit_code"),
    [
        ("bronze", signal.SIGKILL, -signal.SIGKILL),
        ("silver", signal.SIGKILL, -signal.SIGKILL),
        ("bronze", signal.SIGTERM, 75),
    ],
    ids=["bronze-killed", "silver-killed", "bronze-interrupted"],
)
def test_the_watchdog_recovers_a_worker_stopped_between_commits(
    cloud, agent, ticks, local_run, stage, how, exit_code
):
    with stopping(cloud, agent.org, stage, how):
        agent.drop(ticks[0])
        agent.wait_for(ticks[0])
    cloud.settle()
    tasks = [task for task in cloud.fargate.tasks_of(agent.org) if task.stage == stage]
    assert [task.process.returncode for task in tasks] == [exit_code, 0]
    assert cloud.stack.launchers().count(WATCHDOG) == 1
    cloud.tables(agent.org).assert_holds(ticks[:1], local_run(ticks[0]))


def test_a_sweep_recovers_a_task_whose_event_was_lost(cloud, agent, ticks):
    cloud.fargate.failing_to_start.add(agent.org)
    cloud.fargate.losing_events.add(agent.org)
    agent.drop(ticks[0])
    eventually(lambda: cloud.fargate.tasks_of(agent.org), "a task")
    cloud.settle()
    assert agent.look_up(ticks[0])[1]["status"] == "queued"

    cloud.fargate.failing_to_start.remove(agent.org)
    cloud.stack.sweep()
    agent.wait_for(ticks[0])


def test_a_tick_whose_tasks_never_start_fails_visibly_and_a_later_tick_clears_it(
    cloud, agent, ticks
):
    cloud.fargate.failing_to_start.add(agent.org)
    agent.drop(ticks[0])
    failed = agent.wait_for(ticks[0], "failed")
    assert failed["stage"] == "bronze"
    assert "CannotPullContainerError" in failed["reason"]
    cloud.settle()
    wakes = cloud.stack.base_variables["watchdog_max_wakes"]
    assert cloud.stack.launchers().count(WATCHDOG) == wakes
    counted = f'"Deployment":"{NAME}","TicksFailed":1,"org":"{agent.org}"'
    eventually(lambda: cloud.stack.logged("watchdog", counted), "the metric")

    cloud.fargate.failing_to_start.remove(agent.org)
    agent.drop(ticks[1])
    agent.wait_for(ticks[1])
    assert agent.look_up(ticks[0])[1]["status"] == "done"
