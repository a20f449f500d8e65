# The Lambda functions and their code. None is in the VPC, so none needs a NAT gateway.

locals {
  short_timeout_seconds = 30

  small  = { memory_mib = 256, disk_mib = 512, timeout_seconds = local.short_timeout_seconds }
  engine = { memory_mib = var.engine_memory_mib, disk_mib = 4096, binary = "gold-refresh" }

  # Apart from their environments, which depend on the queues, which depend on these timeouts.
  all_functions = {
    intake-api        = merge(local.small, { binary = "intake-api", memory_mib = 512 })
    intake-validation = merge(local.small, { binary = "intake-validation" })
    bronze-trigger    = merge(local.small, { binary = "bronze-trigger" })
    silver-trigger    = merge(local.small, { binary = "silver-trigger" })
    watchdog          = merge(local.small, { binary = "watchdog", timeout_seconds = 240 })
    gold-refresh      = merge(local.engine, { timeout_seconds = 600 })
    express           = merge(local.engine, { timeout_seconds = 120 })
    sharing-api       = merge(local.small, { binary = "sharing-api", memory_mib = 1024, timeout_seconds = 60 })
  }
  optional_functions = { express = local.express, sharing-api = var.sharing }
  functions          = { for name, function in local.all_functions : name => function if lookup(local.optional_functions, name, true) }

  engine_environment = merge(local.launch_environment, {
    TICKLAKE_MEMORY_BYTES = tostring(var.engine_memory_mib * local.engine_bytes_per_mib)
    GOLD_MAX_BYTES        = tostring(var.gold_max_bytes)
  })

  function_environments = {
    intake-api        = local.credentials_environment
    intake-validation = {}
    sharing-api       = {}
    bronze-trigger    = local.launch_environment
    silver-trigger    = local.launch_environment
    gold-refresh      = local.engine_environment
    express           = merge(local.engine_environment, { EXPRESS_MAX_BYTES = tostring(var.express_max_bytes) })
    watchdog = merge(local.launch_environment, {
      WATCHDOG_IDLE_SECONDS = tostring(var.watchdog_idle_seconds)
      WATCHDOG_MAX_WAKES    = tostring(var.watchdog_max_wakes)
    })
  }

  zips = {
    for binary in distinct([for function in local.functions : function.binary]) :
    binary => "${var.build_dir}/${binary}/bootstrap.zip"
  }
}

# Through S3, since the engine's zip is over the 50 MB that Lambda takes directly.
resource "aws_s3_object" "code" {
  for_each = local.zips

  bucket = aws_s3_bucket.main["code"].id
  key    = "${each.key}/${try(filesha256(each.value), "none")}.zip"
  source = each.value

  # An object takes ten tags at most, and its bucket has them all.
  override_provider {
    default_tags {
      tags = {}
    }
  }

  lifecycle {
    create_before_destroy = true

    precondition {
      condition     = fileexists(each.value) && local.build.architecture == var.architecture
      error_message = "${each.value} is missing, or was not built for ${var.architecture}: run `make deploy`."
    }
  }
}

resource "aws_cloudwatch_log_group" "function" {
  for_each = local.functions

  name              = "/aws/lambda/${var.name}-${each.key}"
  retention_in_days = var.log_retention_days
}

resource "aws_lambda_function" "main" {
  for_each = local.functions

  function_name = "${var.name}-${each.key}"
  role          = aws_iam_role.main[each.key].arn
  runtime       = "provided.al2023"
  handler       = "bootstrap"
  architectures = [var.architecture]
  s3_bucket     = aws_s3_object.code[each.value.binary].bucket
  s3_key        = aws_s3_object.code[each.value.binary].key
  memory_size   = each.value.memory_mib
  timeout       = each.value.timeout_seconds

  ephemeral_storage {
    size = each.value.disk_mib
  }

  environment {
    variables = merge(local.environment, local.function_environments[each.key])
  }

  # Lambda checks that the role can read a queue when the queue is mapped to the function. And a
  # worker that finds no location would put the lake's secret in the bucket.
  depends_on = [aws_iam_role_policy.main, aws_s3_object.secret_location]
}
