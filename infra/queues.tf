# Each queue, its dead-letter queue and its consumer. They are standard queues: a message only wakes a
# stage, so order and duplicates do not matter.
#
# Lambda drops an event once a function has run about 16 times in one chain of S3 and SQS events.
# Messages here only move down this list, so no function runs more than twice in a chain, and that
# guard stays on. Retries come from redelivery and the watchdog, never from a message to oneself.

locals {
  express = var.express_max_bytes > 0

  consumers = {
    uploads          = "intake-validation"
    bronze-ingest    = local.express ? "express" : "bronze-trigger"
    bronze-completed = local.express ? "express" : "silver-trigger"
    silver-completed = "gold-refresh"
  }

  # Six times a short function's timeout leaves room for throttling. The engine's functions get a
  # minute over theirs instead, so that work which killed one reaches Fargate soon.
  visibility_seconds = {
    for queue, function in local.consumers :
    queue => max(6 * local.short_timeout_seconds, local.functions[function].timeout_seconds + 60)
  }

  day_seconds = 24 * 60 * 60
}

resource "aws_sqs_queue" "dead_letters" {
  for_each = local.consumers

  name                      = "${var.name}-${each.key}-dlq"
  message_retention_seconds = 14 * local.day_seconds
  sqs_managed_sse_enabled   = true
}

resource "aws_sqs_queue" "main" {
  for_each = local.consumers

  name                       = "${var.name}-${each.key}"
  visibility_timeout_seconds = local.visibility_seconds[each.key]
  # Shorter than the dead-letter queue's, where a message keeps its age.
  message_retention_seconds = 7 * local.day_seconds
  sqs_managed_sse_enabled   = true

  redrive_policy = jsonencode({
    deadLetterTargetArn = aws_sqs_queue.dead_letters[each.key].arn
    maxReceiveCount     = 5
  })

  policy = each.key != "uploads" ? null : jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Sid       = "LakeAnnouncesUploads"
      Effect    = "Allow"
      Principal = { Service = "s3.amazonaws.com" }
      Action    = "sqs:SendMessage"
      Resource  = "arn:${local.partition}:sqs:${local.region}:${local.account}:${var.name}-${each.key}"
      Condition = {
        ArnEquals    = { "aws:SourceArn" = local.lake.arn }
        StringEquals = { "aws:SourceAccount" = local.account }
      }
    }]
  })
}

resource "aws_lambda_event_source_mapping" "main" {
  for_each = local.consumers

  event_source_arn        = aws_sqs_queue.main[each.key].arn
  function_name           = aws_lambda_function.main[each.value].arn
  batch_size              = 10
  function_response_types = ["ReportBatchItemFailures"]

  # Unlike reserved concurrency, this cap throttles nothing, so it uses up no message's receives.
  scaling_config {
    maximum_concurrency = var.queue_max_concurrency
  }
}
