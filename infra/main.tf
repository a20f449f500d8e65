# One ticklake deployment, in one account and region. docs/deployment.md is the manual.

terraform {
  required_version = ">= 1.9"

  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = "~> 6.46"
    }
  }
}

provider "aws" {
  region = var.region

  default_tags {
    tags = merge({ Deployment = var.name }, var.tags)
  }
}

data "aws_caller_identity" "current" {}

data "aws_partition" "current" {}

data "aws_region" "current" {}

locals {
  account   = data.aws_caller_identity.current.account_id
  partition = data.aws_partition.current.partition
  region    = data.aws_region.current.region

  # What `make deploy` built. Its absence is reported by the resources that need it, so that the
  # image repository can be created before the first build, and everything destroyed without one.
  build = try(jsondecode(file("${var.build_dir}/build.json")), { architecture = "", image_tag = "none" })

  # Every function and task gets these.
  environment = merge(
    {
      TICKLAKE_DEPLOYMENT = var.name
      TICKLAKE_LAKE       = local.lake_url
      LOG_LEVEL           = var.log_level
      MAX_ZIP_BYTES       = tostring(var.max_zip_bytes)

      SQS_BRONZE_INGEST_URL    = aws_sqs_queue.main["bronze-ingest"].url
      SQS_BRONZE_COMPLETED_URL = aws_sqs_queue.main["bronze-completed"].url
      SQS_SILVER_COMPLETED_URL = aws_sqs_queue.main["silver-completed"].url
    },
    var.silver_task == null ? {} : { TICKLAKE_EXTERNAL_SILVER = "true" },
    local.collector_environment,
    local.glue_environment,
  )
}
