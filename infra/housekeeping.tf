# The scheduled `ticklake maintain`, and what an operator needs for `ticklake retry`.

locals {
  maintain_count = var.maintain_schedule == null ? 0 : 1

  # The longest gap between two runs is at least this. A cron that names days skips one or more.
  maintain_rate = try(regex("^rate\\(([0-9]+) (minute|hour|day)", var.maintain_schedule), null)
  maintain_gap_hours = (
    local.maintain_rate != null ? local.maintain_rate[0] * { minute = 1, hour = 60, day = 1440 }[local.maintain_rate[1]] / 60 :
    can(regex("^cron\\(\\S+ \\S+ ", var.maintain_schedule)) && !can(regex(" [*?] \\* [*?] \\S+$", var.maintain_schedule)) ? 48 : 0
  )

  maintain_task = merge(lookup(var.task_sizes, "maintain", local.default_task_size), {
    command = ["maintain", "--all-orgs", "--all-pipelines", "--yes", "--keep-days", tostring(var.maintain_keep_days)]
    ports   = []
  })
}

resource "aws_cloudwatch_event_rule" "maintain" {
  count = local.maintain_count

  name                = "${var.name}-maintain"
  schedule_expression = var.maintain_schedule
}

resource "aws_cloudwatch_event_target" "maintain" {
  count = local.maintain_count

  rule      = aws_cloudwatch_event_rule.maintain[0].name
  target_id = "maintain"
  arn       = aws_ecs_cluster.main.arn
  role_arn  = aws_iam_role.schedule.arn

  ecs_target {
    task_definition_arn = aws_ecs_task_definition.main["maintain"].arn
    task_count          = 1
    launch_type         = "FARGATE"

    network_configuration {
      subnets          = local.vpc.subnet_ids
      security_groups  = concat([aws_security_group.workers.id], local.vpc.security_group_ids)
      assign_public_ip = local.vpc.assign_public_ip
    }
  }
}

# A log of its own, so that any error in it is the task's.
resource "aws_cloudwatch_log_group" "maintain" {
  name              = "/ecs/${var.name}-maintain"
  retention_in_days = var.log_retention_days
}

resource "aws_cloudwatch_log_metric_filter" "maintain" {
  name           = "${var.name}-maintain"
  log_group_name = aws_cloudwatch_log_group.maintain.name
  pattern        = "?\"error:\" ?panicked"

  metric_transformation {
    namespace = "ticklake/${var.name}"
    name      = "MaintainFailed"
    value     = "1"
    unit      = "Count"
  }
}

resource "aws_iam_policy" "redrive" {
  name        = "${var.name}-redrive"
  description = "Moves dead letters back to their queues, as `ticklake retry` does."
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        # SQS moves the messages with the caller's own rights.
        Sid    = "TakeDeadLetters"
        Effect = "Allow"
        Action = [
          "sqs:DeleteMessage", "sqs:GetQueueAttributes", "sqs:GetQueueUrl", "sqs:ListMessageMoveTasks",
          "sqs:ReceiveMessage", "sqs:StartMessageMoveTask",
        ]
        Resource = [for queue in aws_sqs_queue.dead_letters : queue.arn]
      },
      {
        Sid      = "SendAgain"
        Effect   = "Allow"
        Action   = ["sqs:SendMessage"]
        Resource = [for queue in aws_sqs_queue.main : queue.arn]
      },
      {
        # A retry, an erasure or a run on the operator's machine runs bronze there.
        Sid      = "LakeSecret"
        Effect   = "Allow"
        Action   = local.lake_secret_actions
        Resource = [aws_secretsmanager_secret.lake.arn]
      },
      {
        Sid      = "FindLakeSecret"
        Effect   = "Allow"
        Action   = ["s3:GetObject"]
        Resource = [for key in local.jobs.keep-secret.read : "${local.lake_objects}${key}"]
      },
      {
        Sid      = "RecordLakeSecret"
        Effect   = "Allow"
        Action   = ["s3:PutObject"]
        Resource = [for key in local.jobs.keep-secret.write : "${local.lake_objects}${key}"]
      },
      {
        Sid      = "MoveLakeSecret"
        Effect   = "Allow"
        Action   = ["s3:DeleteObject"]
        Resource = [for key in local.jobs.keep-secret.delete : "${local.lake_objects}${key}"]
      },
    ]
  })
}
