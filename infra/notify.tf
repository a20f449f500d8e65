# Optional: the schedule on which gold-refresh tells the definitions' webhooks of each org's health.

locals {
  notify_count = var.notify == null ? 0 : 1
}

resource "aws_cloudwatch_event_rule" "notify" {
  count = local.notify_count

  name                = "${var.name}-notify"
  schedule_expression = "rate(${var.notify.every_minutes} minute${var.notify.every_minutes == 1 ? "" : "s"})"
}

resource "aws_lambda_permission" "notify" {
  count = local.notify_count

  statement_id  = "notify"
  function_name = aws_lambda_function.main["gold-refresh"].function_name
  action        = "lambda:InvokeFunction"
  principal     = "events.amazonaws.com"
  source_arn    = aws_cloudwatch_event_rule.notify[0].arn
}

resource "aws_cloudwatch_event_target" "notify" {
  count = local.notify_count

  rule      = aws_cloudwatch_event_rule.notify[0].name
  target_id = "notify"
  arn       = aws_lambda_function.main["gold-refresh"].arn
  input     = jsonencode({ action = "notify" })

  depends_on = [aws_lambda_permission.notify]
}
