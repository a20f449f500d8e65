# Private, encrypted, TLS-only buckets: the lake, the functions' code, which no role can write, and
# Athena's results.

locals {
  buckets = merge(
    {
      lake = coalesce(var.bucket_name, "${var.name}-lake-${local.account}-${local.region}")
      code = "${var.name}-code-${local.account}-${local.region}"
    },
    { for _ in range(local.athena_count) : "results" => "${var.name}-results-${local.account}-${local.region}" },
  )

  lake       = aws_s3_bucket.main["lake"]
  key_prefix = var.lake_prefix == "" ? "" : "${var.lake_prefix}/"
  lake_url   = "s3://${local.lake.bucket}/${var.lake_prefix}"

  # Starts the ARN of every object in the lake.
  lake_objects = "arn:${local.partition}:s3:::${local.buckets["lake"]}/${local.key_prefix}"

  # S3's filter minds letter case, and a tick's extension may have any.
  zip_suffixes = [for letters in setproduct(["z", "Z"], ["i", "I"], ["p", "P"]) : ".${join("", letters)}"]
}

resource "aws_s3_bucket" "main" {
  for_each = local.buckets

  bucket = each.value
  # `terraform destroy` stops at a lake that holds data.
  force_destroy = each.key != "lake"
}

resource "aws_s3_bucket_public_access_block" "main" {
  for_each = local.buckets

  bucket                  = aws_s3_bucket.main[each.key].id
  block_public_acls       = true
  block_public_policy     = true
  ignore_public_acls      = true
  restrict_public_buckets = true
}

resource "aws_s3_bucket_server_side_encryption_configuration" "main" {
  for_each = local.buckets

  bucket = aws_s3_bucket.main[each.key].id

  rule {
    apply_server_side_encryption_by_default {
      sse_algorithm = "AES256"
    }
  }
}

resource "aws_s3_bucket_policy" "main" {
  for_each = local.buckets

  # Through the access block, because S3 refuses the two changes at once.
  bucket = aws_s3_bucket_public_access_block.main[each.key].bucket
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Sid       = "TlsOnly"
      Effect    = "Deny"
      Principal = "*"
      Action    = "s3:*"
      Resource  = [aws_s3_bucket.main[each.key].arn, "${aws_s3_bucket.main[each.key].arn}/*"]
      Condition = { Bool = { "aws:SecureTransport" = "false", "aws:PrincipalIsAWSService" = "false" } }
    }]
  })
}

# An agent deletes its copy of an accepted tick, so a mistake here must not be final. No role may
# delete a version.
resource "aws_s3_bucket_versioning" "lake" {
  bucket = local.lake.id

  versioning_configuration {
    status = "Enabled"
  }
}

resource "aws_s3_bucket_lifecycle_configuration" "lake" {
  bucket = aws_s3_bucket_versioning.lake.bucket

  rule {
    id     = "old-versions-and-abandoned-uploads"
    status = "Enabled"

    filter {}

    abort_incomplete_multipart_upload {
      days_after_initiation = 1
    }

    noncurrent_version_expiration {
      noncurrent_days = var.recovery_days
    }

    expiration {
      expired_object_delete_marker = true
    }
  }

  # Markers come and go with every tick, and their old versions slow the watchdog's listing.
  rule {
    id     = "old-markers"
    status = "Enabled"

    filter {
      prefix = "${local.key_prefix}_pending/"
    }

    noncurrent_version_expiration {
      noncurrent_days = 1
    }
  }
}

# A filter has no wildcard for <org>/<pipeline>/incoming/, so every ZIP in the lake is announced, and
# intake-validation ignores those that are not ticks. It writes no ZIP, so it cannot wake itself.
resource "aws_s3_bucket_notification" "lake" {
  bucket = local.lake.id

  dynamic "queue" {
    for_each = local.zip_suffixes

    content {
      id            = "zip-${queue.key}"
      queue_arn     = aws_sqs_queue.main["uploads"].arn
      events        = ["s3:ObjectCreated:*"]
      filter_prefix = local.key_prefix
      filter_suffix = queue.value
    }
  }
}
