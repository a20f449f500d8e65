# Alarms on the absence of success. What is killed, or never starts, logs no error.

locals {
  # For how many hours each scheduled task may go without a success. CloudWatch looks back 168 at most.
  overdue_hours = merge(
    { lineage-check = 168 },
    { for _ in range(local.maintain_count) : "maintain" => var.maintain_alarm_hours if var.maintain_alarm_hours > 0 },
    { for extract in var.extract[*] : "extract" => ceil(extract.every_minutes / 60) + 1 },
  )

  # Three sweeps in a row.
  three_sweeps = { period_seconds = 300, periods = 3, missing = "breaching" }

  overdue_alarms = merge(
    { for task, hours in local.overdue_hours : "${task}-overdue" => {
      description = "No ${task} task has exited 0 in ${hours} hours: it fails, is killed or does not start. See the rule ${var.name}-${task} and the log ${local.task_logs[task]}."
      namespace   = "AWS/Events"
      metric      = "TriggeredRules"
      dimensions  = { RuleName = aws_cloudwatch_event_rule.succeeded[task].name }
      statistic   = "Sum"
      below       = 1
      # With shorter periods, CloudWatch looks back only a day.
      period_seconds = 3600
      periods        = hours
      missing        = "breaching"
    } },
    { for notify in var.notify[*] : "notify-overdue" => {
      description    = "The schedule has not reached ${var.name}-gold-refresh, so no webhook hears of an org in trouble. See the rule ${var.name}-notify."
      namespace      = "AWS/Events"
      metric         = "SuccessfulInvocationAttempts"
      dimensions     = { RuleName = aws_cloudwatch_event_rule.notify[0].name }
      statistic      = "Sum"
      below          = 1
      period_seconds = 3600
      periods        = ceil(notify.every_minutes / 60) + 1
      missing        = "breaching"
    } },
    {
      # Stopped tasks call the watchdog too, so its own metrics cannot show that the schedule works.
      sweep-overdue = merge(local.three_sweeps, {
        description = "The schedule has not reached the watchdog in 15 minutes, so stalled work and stale tables go unnoticed. See the rule ${var.name}-sweep."
        namespace   = "AWS/Events"
        metric      = "SuccessfulInvocationAttempts"
        dimensions  = { RuleName = aws_cloudwatch_event_rule.watchdog["sweep"].name }
        statistic   = "Sum"
        below       = 1
      })
      # Each run reports 0 or 1, and a throttled call nothing, so the minimum is 0 only after a success.
      watchdog-overdue = merge(local.three_sweeps, {
        description = "No run of the watchdog has succeeded in 15 minutes: it fails, times out, is throttled or is not called."
        namespace   = "AWS/Lambda"
        metric      = "Errors"
        dimensions  = { FunctionName = aws_lambda_function.main["watchdog"].function_name }
        statistic   = "Minimum"
        above       = 0
      })
    },
  )
}

# It has no target: the alarm reads EventBridge's count of its matches.
resource "aws_cloudwatch_event_rule" "succeeded" {
  for_each = local.overdue_hours

  name = "${var.name}-${each.key}-succeeded"
  event_pattern = jsonencode({
    source      = ["aws.ecs"]
    detail-type = ["ECS Task State Change"]
    detail = {
      clusterArn        = [aws_ecs_cluster.main.arn]
      taskDefinitionArn = [{ prefix = "${aws_ecs_task_definition.main[each.key].arn_without_revision}:" }]
      lastStatus        = ["STOPPED"]
      containers        = { exitCode = [0] }
    }
  })
}
