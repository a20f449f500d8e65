"""Options that change a tick's way, each applied to the running deployment."""

import json
import os
import signal
import threading

import pytest

from lakes import origins, padded
from stack import DEADLINE_SECONDS, NAME, eventually


class TestExpressLane:
    LIMIT_BYTES = 1 << 20

    @pytest.fixture
    def variables(self):
        return {"express_max_bytes": self.LIMIT_BYTES, "use_spot": True}

    def test_small_ticks_reach_gold_without_a_task(self, cloud, agent, ticks, local_run):
        assert agent.post(ticks[0])[0] == 202
        agent.wait_for(ticks[0])
        for tick in ticks[1:]:
            agent.drop(tick)
        for tick in ticks[1:]:
            agent.wait_for(tick)
        cloud.settle()
        assert cloud.stack.launchers() == []
        cloud.tables(agent.org).assert_holds(ticks, local_run(*ticks))

    def test_the_largest_policy_fits_in_iam(self, cloud):
        policy = {"Version": "2012-10-17", "Statement": cloud.stack.policy(f"{NAME}-express")}
        assert len(json.dumps(policy, separators=(",", ":"))) <= 10_240

    def test_a_large_tick_goes_to_a_spot_task(self, cloud, agent, ticks, local_run, tmp_path):
        agent.drop(padded(ticks[0], tmp_path, 2 * self.LIMIT_BYTES))
        agent.wait_for(ticks[0])
        cloud.settle()
        first = cloud.fargate.tasks_of(agent.org)[0]
        assert first.stage == "bronze"
        assert first.description["capacityProviderName"] == "FARGATE_SPOT"
        assert set(cloud.stack.launchers()) == {f"{NAME}-express"}
        cloud.tables(agent.org).assert_holds(ticks[:1], local_run(ticks[0]))

    def test_work_that_kills_the_function_goes_to_a_task(self, cloud, agent, ticks, local_run):
        stack, killed = cloud.stack, threading.Event()

        def kill_at_first_commit(request):
            if request.credential[0] == f"{NAME}-bronze":
                # On a slow machine the message comes again early, and its task must not get ahead.
                killed.wait(DEADLINE_SECONDS)
            elif request.is_delta_commit and not killed.is_set():
                killed.set()
                os.kill(int(request.headers["x-amz-security-token"]), signal.SIGKILL)
                return True
            return False

        with stack.relay.watching(kill_at_first_commit), stack.redelivering("bronze-ingest", 8):
            agent.drop(ticks[0])
            agent.wait_for(ticks[0])
        cloud.settle()
        assert killed.is_set()
        assert cloud.fargate.tasks_of(agent.org)[0].stage == "bronze"
        cloud.tables(agent.org).assert_holds(ticks[:1], local_run(ticks[0]))


class TestCluster:
    @pytest.fixture
    def variables(self):
        return {
            "cluster": {"executors": 2, "min_bytes": 0},
            "task_sizes": {"executor": {"vcpu": 1}},
            # So that gold has a worker too.
            "gold_max_bytes": 1,
        }

    def test_workers_start_executors_which_stop_with_them(self, cloud, agent, ticks, local_run):
        agent.drop(ticks[0])
        agent.wait_for(ticks[0])
        cloud.settle()
        cloud.tables(agent.org).assert_holds(ticks[:1], local_run(ticks[0]))

        assert {f"{NAME}-silver", f"{NAME}-gold"} <= set(cloud.stack.launchers())
        executors = cloud.fargate.executors()
        assert len(executors) == 4
        assert all(task.process.returncode is not None for task in executors)
        needs = cloud.stack.needs(cloud.stack.requests)[f"{NAME}-executor"]
        written = [need.resource for need in needs if need.action == "s3:PutObject"]
        for layer in ("silver", "gold"):
            assert any(f"/{agent.org}/hotel/{layer}/" in key for key in written)


class TestOwnSilverTask:
    @pytest.fixture(scope="class")
    @classmethod
    def variables(cls, deployment):
        stack = deployment.stack
        ecs_tasks = {"Service": "ecs-tasks.amazonaws.com"}
        trust = {"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": ecs_tasks}
        role = stack.client("iam").create_role(
            RoleName="our-dbt",
            AssumeRolePolicyDocument=json.dumps({"Version": "2012-10-17", "Statement": [trust]}),
        )["Role"]["Arn"]
        task = stack.client("ecs").register_task_definition(
            family="our-dbt",
            taskRoleArn=role,
            containerDefinitions=[{"name": "dbt", "image": "our-dbt:1", "memory": 512}],
        )["taskDefinition"]["taskDefinitionArn"]
        silver_task = {"task_definition_arn": task, "container_name": "dbt", "role_arns": [role]}
        return {"silver_task": silver_task}

    def test_it_is_launched_with_the_key_of_bronze(self, cloud, agent, ticks):
        agent.drop(ticks[0])
        eventually(lambda: len(cloud.fargate.tasks_of(agent.org)) > 1, "the silver task")
        cloud.settle()
        bronze, silver = cloud.fargate.tasks_of(agent.org)
        assert (bronze.stage, silver.definition["family"]) == ("bronze", "our-dbt")
        assert silver.overrides["BRONZE_DB_KEY"] == cloud.stack.key(agent.org, "bronze")
        assert cloud.tables(agent.org).bronze_origins() == origins(ticks[:1])
