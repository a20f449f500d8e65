# The image, the cluster and the task definitions, and what a function needs to launch a worker.

locals {
  container_name = "worker"

  # The engine's pool gets half of the memory. The rest is for buffers that the pool does not count.
  engine_bytes_per_mib = 1024 * 1024 / 2

  # With the user's own silver task, ticks end at bronze, so ticklake needs no silver worker.
  worker_stages = var.silver_task == null ? ["bronze", "silver", "gold"] : ["bronze", "gold"]

  scheduled_tasks = concat(["lineage-check", "maintain"], var.extract == null ? [] : ["extract"])
  task_names      = concat(local.worker_stages, local.scheduled_tasks, keys(local.executor_tasks), var.streaming_intake == null ? [] : ["streaming-intake"])

  default_task_size = { vcpu = 1, memory_mib = 4096, disk_gib = 20 }

  own_log_groups = {
    lineage-check = aws_cloudwatch_log_group.lineage_check
    maintain      = aws_cloudwatch_log_group.maintain
  }

  task_logs = { for task in local.task_names : task => lookup(local.own_log_groups, task, aws_cloudwatch_log_group.tasks).name }

  worker_sizes = {
    for stage in local.worker_stages :
    stage => lookup(var.task_sizes, stage, local.default_task_size)
  }

  tasks = merge(
    { for stage, size in local.worker_sizes : stage => merge(size, {
      command = ["worker", stage]
      ports   = []
      environment = merge(
        { TICKLAKE_MEMORY_BYTES = tostring(size.memory_mib * local.engine_bytes_per_mib) },
        contains(local.coordinators, stage) ? local.coordinator_environment : {},
      )
    }) },
    local.executor_tasks,
    { maintain = merge(local.maintain_task, {
      environment = { TICKLAKE_MEMORY_BYTES = tostring(local.maintain_task.memory_mib * local.engine_bytes_per_mib) }
    }) },
    { for _ in range(local.extract_count) : "extract" => merge(local.extract_task, {
      environment = { TICKLAKE_MEMORY_BYTES = tostring(local.extract_task.memory_mib * local.engine_bytes_per_mib) }
    }) },
    { lineage-check = {
      vcpu        = 0.5
      memory_mib  = 2048
      disk_gib    = 20
      command     = ["lineage", "--check", "--all"]
      ports       = []
      environment = {}
    } },
    { for _ in range(local.streaming_count) : "streaming-intake" => {
      vcpu        = 0.5
      memory_mib  = 2048
      disk_gib    = 20
      command     = ["serve"]
      ports       = [local.streaming_port]
      environment = merge(local.credentials_environment, { HOST = "0.0.0.0", PORT = tostring(local.streaming_port) })
    } },
  )

  task_definition_arns = merge(
    { for stage in local.worker_stages : stage => aws_ecs_task_definition.main[stage].arn },
    var.silver_task == null ? {} : { silver = var.silver_task.task_definition_arn },
  )

  launch_environment = merge(
    { for stage, arn in local.task_definition_arns : "ECS_${upper(stage)}_TASK_DEFINITION" => arn },
    var.silver_task == null ? {} : { ECS_SILVER_CONTAINER_NAME = var.silver_task.container_name },
    local.placement_environment,
  )

  placement_environment = {
    ECS_CLUSTER           = aws_ecs_cluster.main.arn
    ECS_CONTAINER_NAME    = local.container_name
    ECS_CAPACITY_PROVIDER = var.use_spot ? "FARGATE_SPOT" : "FARGATE"
    ECS_SUBNETS           = join(",", local.vpc.subnet_ids)
    ECS_SECURITY_GROUPS   = join(",", concat([aws_security_group.workers.id], local.vpc.security_group_ids))
    ECS_ASSIGN_PUBLIC_IP  = tostring(local.vpc.assign_public_ip)
  }
}

resource "aws_ecr_repository" "worker" {
  name                 = "${var.name}-worker"
  image_tag_mutability = "IMMUTABLE"
  force_delete         = true

  image_scanning_configuration {
    scan_on_push = true
  }
}

resource "aws_ecr_lifecycle_policy" "worker" {
  repository = aws_ecr_repository.worker.name
  policy = jsonencode({
    rules = [{
      rulePriority = 1
      description  = "Keep the newest images"
      selection    = { tagStatus = "any", countType = "imageCountMoreThan", countNumber = 30 }
      action       = { type = "expire" }
    }]
  })
}

resource "aws_ecs_cluster" "main" {
  name = var.name
}

resource "aws_ecs_cluster_capacity_providers" "main" {
  cluster_name       = aws_ecs_cluster.main.name
  capacity_providers = ["FARGATE", "FARGATE_SPOT"]
}

resource "aws_cloudwatch_log_group" "tasks" {
  name              = "/ecs/${var.name}"
  retention_in_days = var.log_retention_days
}

resource "aws_ecs_task_definition" "main" {
  for_each = local.tasks

  family                   = "${var.name}-${each.key}"
  requires_compatibilities = ["FARGATE"]
  network_mode             = "awsvpc"
  cpu                      = each.value.vcpu * 1024
  memory                   = each.value.memory_mib
  task_role_arn            = aws_iam_role.main[each.key].arn
  execution_role_arn       = aws_iam_role.execution.arn

  runtime_platform {
    operating_system_family = "LINUX"
    cpu_architecture        = upper(var.architecture)
  }

  # 20 GiB is what Fargate gives, and refuses to be asked for.
  dynamic "ephemeral_storage" {
    for_each = each.value.disk_gib > 20 ? [each.value.disk_gib] : []

    content {
      size_in_gib = ephemeral_storage.value
    }
  }

  container_definitions = jsonencode([merge(each.key == "executor" ? { entryPoint = ["/usr/local/bin/ticklake-cluster"] } : {}, {
    name         = local.container_name
    image        = "${aws_ecr_repository.worker.repository_url}:${local.build.image_tag}"
    command      = each.value.command
    essential    = true
    stopTimeout  = 120
    portMappings = [for port in each.value.ports : { containerPort = port, protocol = "tcp" }]

    environment = [
      for name, value in merge(local.environment, each.value.environment, { AWS_REGION = local.region }) :
      { name = name, value = value }
    ]

    logConfiguration = {
      logDriver = "awslogs"
      options = {
        awslogs-group         = local.task_logs[each.key]
        awslogs-region        = local.region
        awslogs-stream-prefix = each.key
      }
    }
  })])

  # The functions launch the old revision until they have been given the new one.
  lifecycle {
    create_before_destroy = true
  }
}
