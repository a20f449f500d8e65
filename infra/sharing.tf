# Optional: the public Delta Sharing endpoint. The function checks the bearer tokens itself.

locals {
  sharing_count = var.sharing ? 1 : 0
}

resource "aws_lambda_function_url" "sharing" {
  count = local.sharing_count

  function_name      = aws_lambda_function.main["sharing-api"].function_name
  authorization_type = "NONE"
}

# A function URL answers 403 unless it has both of these.
resource "aws_lambda_permission" "sharing_url" {
  count = local.sharing_count

  statement_id           = "PublicUrl"
  function_name          = aws_lambda_function_url.sharing[0].function_name
  action                 = "lambda:InvokeFunctionUrl"
  principal              = "*"
  function_url_auth_type = "NONE"
}

resource "aws_lambda_permission" "sharing_invoke" {
  count = local.sharing_count

  statement_id             = "PublicInvokeThroughUrl"
  function_name            = aws_lambda_function_url.sharing[0].function_name
  action                   = "lambda:InvokeFunction"
  principal                = "*"
  invoked_via_function_url = true
}
