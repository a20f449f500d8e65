# What wakes the watchdog. The schedule also makes up for any task-stopped event that is lost.

locals {
  watchdog_rules = toset(["task-stopped", "sweep"])
}

resource "aws_cloudwatch_event_rule" "watchdog" {
  for_each = local.watchdog_rules

  name                = "${var.name}-${each.key}"
  schedule_expression = each.key == "sweep" ? "rate(5 minutes)" : null

  event_pattern = each.key != "task-stopped" ? null : jsonencode({
    source      = ["aws.ecs"]
    detail-type = ["ECS Task State Change"]
    detail = {
      clusterArn = [aws_ecs_cluster.main.arn]
      lastStatus = ["STOPPED"]
      startedBy  = ["ticklake"]
    }
  })
}

resource "aws_lambda_permission" "watchdog" {
  for_each = local.watchdog_rules

  statement_id  = each.key
  function_name = aws_lambda_function.main["watchdog"].function_name
  action        = "lambda:InvokeFunction"
  principal     = "events.amazonaws.com"
  source_arn    = aws_cloudwatch_event_rule.watchdog[each.key].arn
}

resource "aws_cloudwatch_event_target" "watchdog" {
  for_each = local.watchdog_rules

  rule      = aws_cloudwatch_event_rule.watchdog[each.key].name
  target_id = "watchdog"
  arn       = aws_lambda_function.main["watchdog"].arn

  depends_on = [aws_lambda_permission.watchdog]
}
