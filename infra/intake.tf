# The public HTTP intake, and where it finds the agents' credentials. It checks them itself, and is
# only ever told a secret's ARN.

locals {
  intake_secret_arn = var.hub == null ? aws_secretsmanager_secret.agent_credentials[0].arn : var.hub.token_secret_arn

  credentials_environment = var.hub == null ? { CREDENTIALS_SECRET_ARN = local.intake_secret_arn } : {
    HUB_URL                     = var.hub.url
    HUB_TOKEN_SECRET_ARN        = local.intake_secret_arn
    HUB_CREDENTIALS_TTL_SECONDS = tostring(var.hub.credentials_ttl_seconds)
  }
}

# Created without a value, which keeps the list out of Terraform's state. Nobody gets in until then.
resource "aws_secretsmanager_secret" "agent_credentials" {
  count = var.hub == null ? 1 : 0

  # A deleted secret holds on to its name for weeks.
  name_prefix = "${var.name}-agent-credentials-"
  description = "The agents that may send ticks, as JSON: [{\"org_id\": \"...\", \"api_secret\": \"...\"}]"
}

resource "aws_lambda_function_url" "intake" {
  function_name      = aws_lambda_function.main["intake-api"].function_name
  authorization_type = "NONE"
}

# A function URL answers 403 unless it has both of these.
resource "aws_lambda_permission" "intake_url" {
  statement_id           = "PublicUrl"
  function_name          = aws_lambda_function_url.intake.function_name
  action                 = "lambda:InvokeFunctionUrl"
  principal              = "*"
  function_url_auth_type = "NONE"
}

resource "aws_lambda_permission" "intake_invoke" {
  statement_id             = "PublicInvokeThroughUrl"
  function_name            = aws_lambda_function_url.intake.function_name
  action                   = "lambda:InvokeFunction"
  principal                = "*"
  invoked_via_function_url = true
}
