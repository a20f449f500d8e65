# The lake's secret, from which the keys of hashed columns and of erasures are derived.

# Created without a value: ticklake gives it its first, so that it is never in Terraform's state.
resource "aws_secretsmanager_secret" "lake" {
  # A deleted secret holds on to its name for weeks.
  name_prefix             = "${var.name}-lake-secret-"
  description             = "The secret of the lake ${local.lake_url}. Never change, rotate or delete it: the lake stops without it."
  recovery_window_in_days = 30
}

# In the lake and not in an environment, so that an operator's `ticklake` finds it too.
resource "aws_s3_object" "secret_location" {
  bucket       = aws_s3_bucket_versioning.lake.bucket
  key          = "${local.key_prefix}_secret_location.json"
  content      = jsonencode({ format = 1, secret_id = aws_secretsmanager_secret.lake.arn })
  content_type = "application/json"

  # An object takes ten tags at most, and its bucket has them all.
  override_provider {
    default_tags {
      tags = {}
    }
  }
}
