# What Athena needs beside the Glue databases, which the workers make themselves: one for each org and
# pipeline, as it first has a table. Nothing here exists while glue_layers is empty.

locals {
  athena_count     = length(var.glue_layers) == 0 ? 0 : 1
  glue_environment = length(var.glue_layers) == 0 ? {} : { TICKLAKE_GLUE_LAYERS = join(",", var.glue_layers) }

  # As database_name in shared/core/src/ports/metastore.rs. No deployment's name has two hyphens in a row.
  glue_databases = "${replace(var.name, "-", "_")}__*"
  glue_arn       = "arn:${local.partition}:glue:${local.region}:${local.account}"
  glue_parents   = ["${local.glue_arn}:catalog", "${local.glue_arn}:database/${local.glue_databases}"]
  glue_tables    = { for layer in var.glue_layers : layer => "${local.glue_arn}:table/${local.glue_databases}/${layer}_*" }

  unread_folders = concat(
    ["control", "incoming", "quarantine"],
    tolist(setsubtract(["bronze", "silver", "gold"], var.glue_layers)),
  )
}

resource "aws_athena_workgroup" "main" {
  count = local.athena_count

  name          = var.name
  force_destroy = true

  configuration {
    enforce_workgroup_configuration = true

    # No earlier engine reads Delta.
    engine_version {
      selected_engine_version = "Athena engine version 3"
    }

    result_configuration {
      output_location = "s3://${aws_s3_bucket.main["results"].bucket}/"

      encryption_configuration {
        encryption_option = "SSE_S3"
      }
    }
  }
}

# Results are copies of rows, which an erasure does not reach.
resource "aws_s3_bucket_lifecycle_configuration" "results" {
  count = local.athena_count

  bucket = aws_s3_bucket.main["results"].id

  rule {
    id     = "query-results"
    status = "Enabled"

    filter {}

    expiration {
      days = 1
    }

    abort_incomplete_multipart_upload {
      days_after_initiation = 1
    }
  }
}

resource "aws_iam_policy" "reader" {
  count = local.athena_count

  name        = "${var.name}-reader"
  description = "Queries the registered tables of every org through Athena, and changes none."
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [for statement in [
      {
        Sid = "Query"
        Action = [
          "athena:BatchGetQueryExecution", "athena:CreatePreparedStatement", "athena:DeletePreparedStatement",
          "athena:GetPreparedStatement", "athena:GetQueryExecution", "athena:GetQueryResults",
          "athena:GetQueryResultsStream", "athena:GetWorkGroup", "athena:ListQueryExecutions",
          "athena:StartQueryExecution", "athena:StopQueryExecution",
        ]
        Resource = ["arn:${local.partition}:athena:${local.region}:${local.account}:workgroup/${aws_athena_workgroup.main[0].name}"]
      },
      {
        Sid      = "Browse"
        Action   = ["athena:GetDataCatalog", "athena:GetDatabase", "athena:GetTableMetadata", "athena:ListDatabases", "athena:ListTableMetadata"]
        Resource = ["arn:${local.partition}:athena:${local.region}:${local.account}:datacatalog/AwsDataCatalog"]
      },
      {
        # These have no resource to name.
        Sid      = "FindCatalogs"
        Action   = ["athena:ListDataCatalogs", "athena:ListWorkGroups"]
        Resource = ["*"]
      },
      {
        Sid    = "ReadCatalog"
        Action = ["glue:GetDatabase", "glue:GetDatabases", "glue:GetPartitions", "glue:GetTable", "glue:GetTables"]
        # Athena's drivers connect to the database `default` unless they are told another.
        Resource = concat(local.glue_parents, ["${local.glue_arn}:database/default", "${local.glue_arn}:table/${local.glue_databases}/*"])
      },
      {
        # A Delta reader asks for the next commit until S3 says that there is none, which takes this.
        Sid      = "List"
        Action   = ["s3:GetBucketLocation", "s3:ListBucket"]
        Resource = [for bucket in ["lake", "results"] : "arn:${local.partition}:s3:::${local.buckets[bucket]}"]
      },
      {
        Sid      = "ReadTables"
        Action   = ["s3:GetObject"]
        Resource = [for layer in var.glue_layers : "${local.lake_objects}${local.scope}/${layer}/*"]
      },
      {
        # A * crosses slashes, so the pattern of gold also fits control/state/gold/ and bronze/gold/.
        Sid      = "NothingElse"
        Effect   = "Deny"
        Action   = ["s3:GetObject"]
        Resource = concat(["${local.lake_objects}_*"], [for folder in local.unread_folders : "${local.lake_objects}${local.scope}/${folder}/*"])
      },
      {
        Sid      = "KeepResults"
        Action   = ["s3:AbortMultipartUpload", "s3:GetObject", "s3:ListMultipartUploadParts", "s3:PutObject"]
        Resource = ["arn:${local.partition}:s3:::${local.buckets["results"]}/*"]
      },
    ] : merge({ Effect = "Allow" }, statement)]
  })
}
