# Executors, which a silver or gold worker starts for its large work. The worker runs their scheduler,
# so nothing is there between ticks.

locals {
  cluster_count = var.cluster == null ? 0 : 1

  # The stages whose workers may start executors.
  coordinators = var.cluster == null ? [] : ["silver", "gold"]

  # The disk holds the shuffle files.
  executor_size = lookup(var.task_sizes, "executor", { vcpu = 4, memory_mib = 16384, disk_gib = 200 })

  executor_tasks = { for cluster in var.cluster[*] : "executor" => merge(local.executor_size, {
    command = [
      "executor",
      # A container sees its host's cores.
      "--cores=${ceil(local.executor_size.vcpu)}",
      "--deadline=${cluster.deadline_minutes * 60}",
    ]
    ports       = []
    environment = { TICKLAKE_MEMORY_BYTES = tostring(local.executor_size.memory_mib * local.engine_bytes_per_mib) }
  }) }

  coordinator_environment = merge([for cluster in var.cluster[*] : merge(local.placement_environment, {
    TICKLAKE_EXECUTORS     = tostring(cluster.executors)
    TICKLAKE_CLUSTER_BYTES = tostring(cluster.min_bytes)
    # The limits of one machine's step would stop the work that a cluster is for. A step that
    # runs away is to meet its own limit, which is recorded, before the executors meet theirs.
    TICKLAKE_STEP_SECONDS = tostring(cluster.deadline_minutes * 60 / 2)
    TICKLAKE_STEP_BYTES   = tostring(cluster.executors * 100 * pow(2, 30))
    # Its newest revision. One task definition cannot name another's that is made with it.
    ECS_EXECUTOR_TASK_DEFINITION = "arn:${local.partition}:ecs:${local.region}:${local.account}:task-definition/${var.name}-executor"
  })]...)
}

# The scheduler and the executors take any port that is free, and ask nobody who they are.
resource "aws_vpc_security_group_ingress_rule" "cluster" {
  count = local.cluster_count

  security_group_id            = aws_security_group.workers.id
  referenced_security_group_id = aws_security_group.workers.id
  ip_protocol                  = "tcp"
  from_port                    = 1024
  to_port                      = 65535
}

resource "aws_vpc_security_group_egress_rule" "cluster" {
  count = local.cluster_count

  security_group_id            = aws_security_group.workers.id
  referenced_security_group_id = aws_security_group.workers.id
  ip_protocol                  = "tcp"
  from_port                    = 1024
  to_port                      = 65535
}
