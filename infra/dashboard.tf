# One page: the alarms, then the flow of ticks, then the functions.

locals {
  queue_chart = {
    for metric in ["NumberOfMessagesSent", "ApproximateAgeOfOldestMessage"] :
    metric => [for queue in aws_sqs_queue.main : ["AWS/SQS", metric, "QueueName", queue.name]]
  }

  function_chart = {
    for metric in ["Invocations", "Duration", "Errors", "Throttles", "RecursiveInvocationsDropped"] :
    metric => [
      for name, function in aws_lambda_function.main : ["AWS/Lambda", metric, "FunctionName", function.function_name]
      if name != "sharing-api" || metric == "Invocations"
    ]
  }

  # 50 metrics with the express lane and one of sharing: a dashboard is free up to 50.
  charts = [
    { title = "Messages sent", stat = "Sum", metrics = local.queue_chart.NumberOfMessagesSent },
    { title = "Oldest message (seconds)", stat = "Maximum", metrics = local.queue_chart.ApproximateAgeOfOldestMessage },
    {
      title   = "Dead letters"
      stat    = "Maximum"
      metrics = [for queue in aws_sqs_queue.dead_letters : ["AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName", queue.name]]
    },
    {
      title   = "Rejected and failed ticks"
      stat    = "Sum"
      metrics = [for metric in local.tick_metrics : ["ticklake", metric, "Deployment", var.name]]
    },
    { title = "Invocations", stat = "Sum", metrics = local.function_chart.Invocations },
    { title = "Duration, 95th percentile (ms)", stat = "p95", metrics = local.function_chart.Duration },
    { title = "Errors", stat = "Sum", metrics = local.function_chart.Errors },
    { title = "Throttles", stat = "Sum", metrics = local.function_chart.Throttles },
    { title = "Dropped as a recursive loop", stat = "Sum", metrics = local.function_chart.RecursiveInvocationsDropped },
  ]
}

resource "aws_cloudwatch_dashboard" "main" {
  dashboard_name = var.name
  dashboard_body = jsonencode({
    widgets = concat(
      [{
        type       = "alarm"
        width      = 24
        height     = 4
        properties = { title = "Alarms", alarms = [for alarm in aws_cloudwatch_metric_alarm.main : alarm.arn] }
      }],
      [for chart in local.charts : {
        type       = "metric"
        width      = 8
        height     = 6
        properties = merge(chart, { region = local.region, period = 300, view = "timeSeries" })
      }],
    )
  })
}
