# Alarms, all to one topic. docs/deployment.md says what to do about each.

locals {
  tick_metrics = { ticks-rejected = "TicksRejected", ticks-failed = "TicksFailed" }

  alarms = merge(
    { for queue in keys(local.consumers) : "${queue}-dead-letters" => {
      description = "A message failed five times and is in ${var.name}-${queue}-dlq. The log of ${var.name}-${local.consumers[queue]} says why."
      namespace   = "AWS/SQS"
      metric      = "ApproximateNumberOfMessagesVisible"
      dimensions  = { QueueName = aws_sqs_queue.dead_letters[queue].name }
      statistic   = "Maximum"
      above       = 0
    } },
    { for queue in keys(local.consumers) : "${queue}-age" => {
      description = "A message has failed twice, or is waiting behind a backlog. Look for errors or throttles of ${var.name}-${local.consumers[queue]}."
      namespace   = "AWS/SQS"
      metric      = "ApproximateAgeOfOldestMessage"
      dimensions  = { QueueName = aws_sqs_queue.main[queue].name }
      statistic   = "Maximum"
      # A message leaves this metric at its third receipt, when it is two timeouts old.
      above = 1.5 * local.visibility_seconds[queue]
    } },
    { for name, metric in local.tick_metrics : name => {
      description = "A tick was not loaded in full, and its ZIP is kept. Search the logs for ${metric} to find the org; `ticklake status` gives the reason."
      namespace   = "ticklake"
      metric      = metric
      dimensions  = { Deployment = var.name }
      statistic   = "Sum"
      above       = 0
    } },
    {
      intake-errors = {
        description = "The intake is answering 5xx, so agents are holding on to their ticks."
        namespace   = "AWS/Lambda"
        metric      = "Url5xxCount"
        dimensions  = { FunctionName = aws_lambda_function.main["intake-api"].function_name }
        statistic   = "Sum"
        above       = 2
      }
      lineage-check = {
        description = "The weekly lineage check found a gap, or could not finish. ${aws_cloudwatch_log_group.lineage_check.name} says which."
        namespace   = aws_cloudwatch_log_metric_filter.lineage_check.metric_transformation[0].namespace
        metric      = aws_cloudwatch_log_metric_filter.lineage_check.metric_transformation[0].name
        dimensions  = {}
        statistic   = "Sum"
        above       = 0
      }
      lineage-check-launch = {
        description = "The weekly lineage check could not be launched. Run `ticklake lineage --check --all` yourself."
        namespace   = "AWS/Events"
        metric      = "FailedInvocations"
        dimensions  = { RuleName = aws_cloudwatch_event_rule.lineage_check.name }
        statistic   = "Sum"
        above       = 0
      }
      maintain = {
        description = "Housekeeping did not finish, so storage grows and nothing expires. ${aws_cloudwatch_log_group.maintain.name} says why."
        namespace   = aws_cloudwatch_log_metric_filter.maintain.metric_transformation[0].namespace
        metric      = aws_cloudwatch_log_metric_filter.maintain.metric_transformation[0].name
        dimensions  = {}
        statistic   = "Sum"
        above       = 0
      }
      tables-stale = {
        description = "A table has gone without a tick for longer than its contract allows. Search the watchdog's log for \"table stale\", or run `ticklake status --all-orgs`."
        namespace   = "ticklake"
        metric      = "TablesStale"
        dimensions  = { Deployment = var.name }
        statistic   = "Sum"
        above       = 0
        # Three sweeps, so that one which runs a little late does not clear the alarm.
        period_seconds = 900
      }
      watchdog-errors = {
        description = "The watchdog is failing, so the work of a dead task may not be retried."
        namespace   = "AWS/Lambda"
        metric      = "Errors"
        dimensions  = { FunctionName = aws_lambda_function.main["watchdog"].function_name }
        statistic   = "Sum"
        above       = 1
      }
    },
    { for _ in range(local.maintain_count) : "maintain-launch" => {
      description = "Housekeeping could not be launched. Run `ticklake maintain --all-orgs --all-pipelines --yes` yourself."
      namespace   = "AWS/Events"
      metric      = "FailedInvocations"
      dimensions  = { RuleName = aws_cloudwatch_event_rule.maintain[0].name }
      statistic   = "Sum"
      above       = 0
    } },
    { for _ in range(local.streaming_count) : "streaming-intake-errors" => {
      description = "The load balancer is answering 5xx: no intake task is healthy, or they are dropping connections."
      namespace   = "AWS/ApplicationELB"
      metric      = "HTTPCode_ELB_5XX_Count"
      dimensions  = { LoadBalancer = aws_lb.streaming[0].arn_suffix }
      statistic   = "Sum"
      above       = 2
    } },
    # The load balancer's own count leaves these out.
    { for _ in range(local.streaming_count) : "streaming-intake-task-errors" => {
      description = "The streaming intake's tasks are answering 5xx, so agents are holding on to their ticks. ${aws_cloudwatch_log_group.tasks.name} says why."
      namespace   = "AWS/ApplicationELB"
      metric      = "HTTPCode_Target_5XX_Count"
      dimensions  = { LoadBalancer = aws_lb.streaming[0].arn_suffix }
      statistic   = "Sum"
      above       = 2
    } },
    # Only the schedule calls it asynchronously, so this leaves out the errors of gold.
    { for _ in range(local.notify_count) : "notify-failed" => {
      description = "A check of the orgs' health failed three times, so webhooks may not hear of trouble. The log of ${var.name}-gold-refresh says why."
      namespace   = "AWS/Lambda"
      metric      = "AsyncEventsDropped"
      dimensions  = { FunctionName = aws_lambda_function.main["gold-refresh"].function_name }
      statistic   = "Sum"
      above       = 0
    } },
    { for _ in range(local.sharing_count) : "sharing-errors" => {
      description = "Delta Sharing is answering 5xx, so customers cannot read their gold. The log of ${var.name}-sharing-api says why."
      namespace   = "AWS/Lambda"
      metric      = "Url5xxCount"
      dimensions  = { FunctionName = aws_lambda_function.main["sharing-api"].function_name }
      statistic   = "Sum"
      above       = 2
    } },
    local.overdue_alarms,
  )
}

# Not encrypted: CloudWatch cannot use the AWS-managed key, and an alarm holds no data of an org.
resource "aws_sns_topic" "alarms" {
  name = "${var.name}-alarms"
}

resource "aws_sns_topic_policy" "alarms" {
  arn = aws_sns_topic.alarms.arn
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Sid       = "AlarmsPublish"
      Effect    = "Allow"
      Principal = { Service = "cloudwatch.amazonaws.com" }
      Action    = "sns:Publish"
      Resource  = aws_sns_topic.alarms.arn
      Condition = { StringEquals = { "aws:SourceAccount" = local.account } }
    }]
  })
}

resource "aws_sns_topic_subscription" "email" {
  for_each = var.alarm_emails

  topic_arn = aws_sns_topic.alarms.arn
  protocol  = "email"
  endpoint  = each.key
}

# Lambda turns the metric lines of a function's log into metrics. These do it for the tasks' log.
resource "aws_cloudwatch_log_metric_filter" "tasks" {
  for_each = local.tick_metrics

  name           = "${var.name}-${each.key}"
  log_group_name = aws_cloudwatch_log_group.tasks.name
  pattern        = "{ $.${each.value} > 0 }"

  metric_transformation {
    namespace  = "ticklake"
    name       = each.value
    value      = "$.${each.value}"
    unit       = "Count"
    dimensions = { Deployment = "$.Deployment" }
  }
}

resource "aws_cloudwatch_metric_alarm" "main" {
  for_each = local.alarms

  alarm_name          = "${var.name}-${each.key}"
  alarm_description   = each.value.description
  namespace           = each.value.namespace
  metric_name         = each.value.metric
  dimensions          = each.value.dimensions
  statistic           = each.value.statistic
  comparison_operator = can(each.value.below) ? "LessThanThreshold" : "GreaterThanThreshold"
  threshold           = try(each.value.below, each.value.above)
  period              = try(each.value.period_seconds, 300)
  evaluation_periods  = try(each.value.periods, 1)
  treat_missing_data  = try(each.value.missing, "notBreaching")
  alarm_actions       = [aws_sns_topic.alarms.arn]
}
