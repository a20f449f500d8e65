# The weekly `ticklake lineage --check`, and the way to the OpenLineage collector.

locals {
  collector_environment = var.openlineage_url == null ? {} : { OPENLINEAGE_URL = var.openlineage_url }

  collector_ports = [
    for url in var.openlineage_url[*] :
    try(regex("^https?://[^/]+:([0-9]+)(?:/|$)", url)[0], startswith(url, "https:") ? "443" : "80")
  ]
}

resource "aws_vpc_security_group_egress_rule" "collector" {
  for_each = setsubtract(local.collector_ports, ["443"])

  security_group_id = aws_security_group.workers.id
  cidr_ipv4         = "0.0.0.0/0"
  ip_protocol       = "tcp"
  from_port         = each.key
  to_port           = each.key
}

resource "aws_cloudwatch_event_rule" "lineage_check" {
  name                = "${var.name}-lineage-check"
  schedule_expression = "cron(0 6 ? * MON *)"
}

# A task and not a function, since the check reads every commit of every org.
resource "aws_cloudwatch_event_target" "lineage_check" {
  rule      = aws_cloudwatch_event_rule.lineage_check.name
  target_id = "lineage-check"
  arn       = aws_ecs_cluster.main.arn
  role_arn  = aws_iam_role.schedule.arn

  ecs_target {
    task_definition_arn = aws_ecs_task_definition.main["lineage-check"].arn
    task_count          = 1
    launch_type         = "FARGATE"

    network_configuration {
      subnets          = local.vpc.subnet_ids
      security_groups  = concat([aws_security_group.workers.id], local.vpc.security_group_ids)
      assign_public_ip = local.vpc.assign_public_ip
    }
  }
}

resource "aws_iam_role" "schedule" {
  name = "${var.name}-schedule"
  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Action    = "sts:AssumeRole"
      Principal = { Service = "events.amazonaws.com" }
      Condition = { StringEquals = { "aws:SourceAccount" = local.account } }
    }]
  })
}

resource "aws_iam_role_policy" "schedule" {
  name = "ticklake"
  role = aws_iam_role.schedule.id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        Sid       = "Launch"
        Effect    = "Allow"
        Action    = ["ecs:RunTask"]
        Resource  = [for task in local.scheduled_tasks : "${aws_ecs_task_definition.main[task].arn_without_revision}:*"]
        Condition = { ArnEquals = { "ecs:cluster" = aws_ecs_cluster.main.arn } }
      },
      {
        Sid       = "PassTaskRoles"
        Effect    = "Allow"
        Action    = ["iam:PassRole"]
        Resource  = concat([for task in local.scheduled_tasks : aws_iam_role.main[task].arn], [aws_iam_role.execution.arn])
        Condition = { StringEquals = { "iam:PassedToService" = "ecs-tasks.amazonaws.com" } }
      },
    ]
  })
}

# A log of its own, so that any error in it is the check's: a gap that it found, or its own failure.
resource "aws_cloudwatch_log_group" "lineage_check" {
  name              = "/ecs/${var.name}-lineage-check"
  retention_in_days = var.log_retention_days
}

# A filter on plain text can give no dimension, so the namespace names the deployment.
resource "aws_cloudwatch_log_metric_filter" "lineage_check" {
  name           = "${var.name}-lineage-check"
  log_group_name = aws_cloudwatch_log_group.lineage_check.name
  pattern        = "?\"error:\" ?panicked"

  metric_transformation {
    namespace = "ticklake/${var.name}"
    name      = "LineageCheckFailed"
    value     = "1"
    unit      = "Count"
  }
}
