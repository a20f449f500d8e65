# A role for each function and task, with only what its jobs call. The keys follow
# shared/core/src/model/layout.rs, and tests/e2e holds the calls that are really made against these policies.

locals {
  # <org>/<pipeline>
  scope = "*/*"

  # Keys under the lake's prefix that each stage alone writes.
  stage_keys = {
    for stage, folders in {
      bronze = ["bronze", "control/processed_files", "control/state/bronze"]
      silver = ["silver", "quarantine", "control/state/silver", "control/state/quarantine"]
      gold   = ["gold", "control/state/gold"]
    } : stage => [for folder in folders : "${local.scope}/${folder}/*"]
  }

  incoming = "${local.scope}/incoming/*"
  uploads  = "${local.scope}/control/uploads/*"
  ticks    = "${local.scope}/control/ticks/*"
  outcomes = "${local.scope}/control/outcomes/*"
  journals = "${local.scope}/control/journal/*"
  stalls   = "${local.scope}/control/stalls/*"
  setbacks = "${local.scope}/control/setbacks/*"
  launches = "${local.scope}/control/launches/*"
  lineage  = "${local.scope}/control/lineage/*"
  events   = "${local.scope}/control/openlineage/*"
  outbox   = "_outbox/*"

  retries   = "${local.scope}/control/retries/*"
  corrected = "${local.scope}/control/corrected/*"
  erasures  = "${local.scope}/control/erasures/*"
  reference = "${local.scope}/control/reference/*"
  notices   = "${local.scope}/control/notices/*"

  # What says where a tick stands, and whether its org is still here.
  standing = ["_offboarded/*", local.retries, local.outcomes]

  markers = { for stage in ["bronze", "silver", "gold"] : stage => "_pending/${local.scope}/${stage}/*" }
  journal = { for stage in ["bronze", "silver", "gold"] : stage => "${local.scope}/control/journal/${stage}*" }

  # `write` only adds or replaces, and `delete` only deletes; `own` does both, and reads.
  # `never_read` takes back what a pattern gives by accident.
  jobs = {
    admit = {
      read  = concat(["_lake.json", local.incoming, local.corrected, local.ticks], local.standing)
      write = ["_lake.json", local.ticks, local.setbacks, "_pending/${local.scope}/bronze/tick.*", "_pending/${local.scope}/bronze/retry.*"]
      # The ZIP of an org that was offboarded.
      delete = [local.incoming]
    }
    announce = {
      send = ["bronze-ingest"]
    }
    serve = {
      read   = [local.journals, local.stalls]
      write  = [local.incoming]
      own    = [local.uploads]
      secret = [local.intake_secret_arn]
    }
    bronze = {
      read = concat(["_lake.json", "_definitions/*", local.incoming, local.corrected, local.erasures, local.ticks, local.journals, "${local.scope}/quarantine/*"], local.standing)
      # It writes a ZIP again without the rows of an erased key, and records a retry that was cut short.
      write    = ["_lake.json", local.incoming, local.corrected, local.retries, local.outcomes, local.journal.bronze, local.markers.silver, "${local.scope}/control/erasures/protected.json"]
      delete   = [local.launches]
      register = ["bronze"]
      own      = concat(local.stage_keys.bronze, [local.markers.bronze, local.setbacks])
      send     = ["bronze-completed"]
    }
    silver = {
      read     = concat(["_lake.json", "_definitions/*", local.journals], local.standing, local.stage_keys.bronze)
      write    = ["_lake.json", local.journal.silver, local.markers.gold, "_pending/${local.scope}/bronze/reference.*"]
      delete   = [local.launches]
      own      = concat(local.stage_keys.silver, [local.markers.silver, local.reference])
      send     = ["silver-completed"]
      register = ["silver"]
    }
    gold = {
      read     = concat(["_lake.json", "_definitions/*", local.journals, "${local.scope}/silver/*", "${local.scope}/control/state/silver/*", local.reference], local.standing)
      write    = ["_lake.json", local.journal.gold]
      delete   = [local.launches]
      own      = concat(local.stage_keys.gold, [local.markers.gold])
      register = ["gold"]
    }
    # A lake that had its secret in a file moves it to Secrets Manager.
    keep-secret = {
      read        = ["_secret_location.json", "_secret_check.json", "_secrets/lake.key"]
      write       = ["_secret_check.json"]
      delete      = ["_secrets/lake.key"]
      lake_secret = [aws_secretsmanager_secret.lake.arn]
    }
    extract = {
      read = ["${local.scope}/control/*"]
      own  = concat(["_pending/*", local.uploads, local.stalls], [for folder in ["sources", "digests", "extracts"] : "${local.scope}/control/${folder}/*"])
    }
    notify = {
      # The records, and not the rows and ZIPs that are kept beside them.
      read         = ["_lake.json", "_definitions/*", "_offboarded/*", "_pending/*", "${local.scope}/control/*.json", "${local.scope}/control/extracts/*"]
      own          = [local.notices]
      named_secret = tolist(var.definition_secret_arns)
    }
    share = {
      read  = ["_lake.json", "_definitions/*", "_offboarded/*", "${local.scope}/control/shares/*", local.journals, local.lineage, "${local.scope}/gold/*", "${local.scope}/control/shared_files/*"]
      write = ["${local.scope}/control/shared_files/*"]
      # A * crosses slashes, so the pattern of gold also fits any other folder of that name. Denying all of
      # bronze/ or silver/ would likewise deny their journals.
      never_read = concat(
        [for folder in ["bronze", "silver", "quarantine", "incoming"] : "${local.scope}/${folder}/gold/*"],
        [for folder in ["state", "digests", "pinned", "reference"] : "${local.scope}/control/${folder}/*"],
      )
    }
    export = {
      own = ["${local.scope}/bronze.duckdb.zip", "${local.scope}/control/stalls/bronze.json"]
    }
    maintain = {
      own      = ["*"]
      send     = ["bronze-ingest", "bronze-completed", "silver-completed"]
      register = ["bronze", "silver", "gold"]
    }
    record-lineage = {
      read  = [local.lineage]
      write = [local.lineage, local.events]
    }
    post-events = {
      read = [local.events]
      own  = [local.outbox]
    }
    check-lineage = {
      read = ["_definitions/*", local.journals, local.lineage, "${local.scope}/control/accepted_commits.json", "${local.scope}/_delta_log/*"]
    }
    watch = {
      read = ["_definitions/*", local.journals]
      own  = ["_pending/*", local.stalls]
    }
    # An executor stages files of rows. Only its coordinator commits them.
    execute = {
      read = ["_definitions/*", "${local.scope}/bronze/*.parquet", local.reference]
      own  = [for folder in ["silver", "quarantine", "gold"] : "${local.scope}/${folder}/*.parquet"]
    }
    launch-executors = { launch = keys(local.executor_tasks) }
    # A launch is claimed before RunTask, and the stage's worker deletes the claim. One that finds no room is queued.
    launch-bronze = { launch = ["bronze"], own = [local.launches, "_pending/${local.scope}/bronze/queued"] }
    launch-silver = { launch = ["silver"], own = [local.launches, "_pending/${local.scope}/silver/queued"] }
    launch-gold   = { launch = ["gold"], own = [local.launches, "_pending/${local.scope}/gold/queued"] }
  }

  role_jobs = {
    intake-api        = ["serve", "admit", "announce"]
    streaming-intake  = ["serve", "admit", "announce"]
    intake-validation = ["admit", "announce"]
    bronze-trigger    = ["admit", "launch-bronze"]
    silver-trigger    = ["launch-silver"]
    gold-refresh      = concat(["gold", "record-lineage", "post-events", "launch-gold"], var.notify == null ? [] : ["notify"])
    watchdog          = ["watch", "post-events", "launch-bronze", "launch-silver", "launch-gold"]
    express           = ["admit", "bronze", "keep-secret", "silver", "record-lineage", "post-events", "launch-bronze", "launch-silver"]
    bronze            = ["bronze", "keep-secret", "export", "record-lineage", "post-events"]
    silver            = ["silver", "record-lineage", "post-events", "launch-executors"]
    gold              = ["gold", "record-lineage", "post-events", "launch-executors"]
    executor          = ["execute"]
    lineage-check     = ["check-lineage"]
    maintain          = ["maintain", "keep-secret"]
    extract           = ["extract", "admit", "announce", "bronze", "keep-secret", "export", "silver", "gold", "record-lineage", "post-events", "notify"]
    sharing-api       = ["share"]
  }

  roles = toset(concat(keys(local.functions), local.task_names))

  needs = {
    for role in local.roles : role => {
      for kind in ["read", "write", "delete", "own", "never_read", "send", "secret", "lake_secret", "named_secret", "launch", "register"] :
      kind => flatten([for job in local.role_jobs[role] : try(local.jobs[job][kind], [])])
    }
  }

  # The layers that each role registers in Glue, and its notes of that.
  registers  = { for role, needs in local.needs : role => setintersection(needs.register, var.glue_layers) }
  glue_notes = { for role, layers in local.registers : role => [for layer in layers : "${local.scope}/control/glue/${layer}.json"] }

  asked_keys = {
    for role, needs in local.needs : role => {
      read   = concat(needs.read, local.glue_notes[role])
      write  = concat(needs.write, local.glue_notes[role])
      delete = needs.delete
      own    = needs.own
    }
  }

  # Without those that another of the role's patterns covers, since its policy's size is limited.
  granted_keys = {
    for role, kinds in local.asked_keys : role => {
      for kind, asked in kinds : kind => [
        for key in distinct(asked) : key if !anytrue([
          for other in concat([for it in asked : it if it != key], kind == "own" ? [] : kinds.own) :
          other == key || (endswith(other, "*") && startswith(key, trimsuffix(other, "*")))
        ])
      ]
    }
  }

  lake_secret_actions = ["secretsmanager:GetSecretValue", "secretsmanager:PutSecretValue"]

  # What RunTask names for each stage: any revision of the task definition, and its roles.
  launch_arns = merge(
    { for stage in local.worker_stages : stage => {
      task_definitions = ["${aws_ecs_task_definition.main[stage].arn_without_revision}:*"]
      roles            = [aws_iam_role.main[stage].arn, aws_iam_role.execution.arn]
    } },
    { for task in keys(local.executor_tasks) : task => {
      task_definitions = [for revision in ["", ":*"] : "${aws_ecs_task_definition.main[task].arn_without_revision}${revision}"]
      roles            = [aws_iam_role.main[task].arn, aws_iam_role.execution.arn]
    } },
    { for task in var.silver_task[*] : "silver" => {
      task_definitions = ["${replace(task.task_definition_arn, "/:[0-9]+$/", "")}:*"]
      roles            = task.role_arns
    } },
  )

  statements = {
    for role, needs in local.needs : role => [
      {
        # With no condition on the prefix: S3 answers 403 for a missing key unless this is allowed,
        # and "not there yet" is an everyday answer here.
        Sid      = "ListLake"
        Action   = ["s3:ListBucket"]
        Resource = ["arn:${local.partition}:s3:::${local.buckets["lake"]}"]
      },
      {
        Sid      = "Read"
        Action   = ["s3:GetObject"]
        Resource = [for key in local.granted_keys[role].read : "${local.lake_objects}${key}"]
      },
      {
        Sid      = "Write"
        Action   = ["s3:PutObject", "s3:AbortMultipartUpload"]
        Resource = [for key in local.granted_keys[role].write : "${local.lake_objects}${key}"]
      },
      {
        Sid      = "Delete"
        Action   = ["s3:DeleteObject"]
        Resource = [for key in local.granted_keys[role].delete : "${local.lake_objects}${key}"]
      },
      {
        # One statement, since a role's inline policies may have only 10,240 characters in all.
        Sid      = "Own"
        Action   = ["s3:GetObject", "s3:PutObject", "s3:AbortMultipartUpload", "s3:DeleteObject"]
        Resource = [for key in local.granted_keys[role].own : "${local.lake_objects}${key}"]
      },
      {
        # A * crosses slashes, so the pattern of a layer also fits its stage's journal.
        Sid      = "KeepJournals"
        Effect   = "Deny"
        Action   = ["s3:DeleteObject"]
        Resource = length(needs.own) == 0 || role == "maintain" ? [] : ["${local.lake_objects}${local.journals}"]
      },
      {
        Sid      = "NeverRead"
        Effect   = "Deny"
        Action   = ["s3:GetObject"]
        Resource = [for key in needs.never_read : "${local.lake_objects}${key}"]
      },
      {
        Sid      = "ExpireLanding"
        Action   = ["s3:DeleteObject", "s3:GetObject", "s3:ListBucket"]
        Resource = [for pair in setproduct(var.landing_buckets, ["", "/*"]) : "arn:${local.partition}:s3:::${join("", pair)}" if role == "maintain"]
      },
      {
        Sid      = "ReadCatalog"
        Action   = ["glue:GetDatabase", "glue:GetTables"]
        Resource = length(local.registers[role]) == 0 ? [] : concat(local.glue_parents, ["${local.glue_arn}:table/${local.glue_databases}/*"])
      },
      {
        Sid      = "Register"
        Action   = ["glue:CreateDatabase", "glue:CreateTable", "glue:DeleteTable", "glue:UpdateTable"]
        Resource = length(local.registers[role]) == 0 ? [] : concat(local.glue_parents, [for layer in local.registers[role] : local.glue_tables[layer]])
      },
      {
        Sid      = "Send"
        Action   = ["sqs:SendMessage"]
        Resource = [for queue in needs.send : aws_sqs_queue.main[queue].arn]
      },
      {
        Sid      = "Consume"
        Action   = ["sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"]
        Resource = [for queue, consumer in local.consumers : aws_sqs_queue.main[queue].arn if consumer == role]
      },
      {
        Sid      = "ReadSecret"
        Action   = ["secretsmanager:GetSecretValue"]
        Resource = concat(needs.secret, needs.named_secret)
      },
      {
        Sid      = "LakeSecret"
        Action   = local.lake_secret_actions
        Resource = needs.lake_secret
      },
      {
        # A wide pattern in definition_secret_arns must not give away the deployment's own.
        Sid      = "KeepOwnSecrets"
        Effect   = "Deny"
        Action   = ["secretsmanager:GetSecretValue"]
        Resource = length(needs.named_secret) == 0 ? [] : concat([local.intake_secret_arn], length(needs.lake_secret) == 0 ? [aws_secretsmanager_secret.lake.arn] : [])
      },
      {
        Sid       = "Launch"
        Action    = ["ecs:RunTask"]
        Resource  = flatten([for stage in needs.launch : local.launch_arns[stage].task_definitions])
        Condition = { ArnEquals = { "ecs:cluster" = aws_ecs_cluster.main.arn } }
      },
      {
        Sid       = "PassTaskRoles"
        Action    = ["iam:PassRole"]
        Resource  = flatten([for stage in needs.launch : local.launch_arns[stage].roles])
        Condition = { StringEquals = { "iam:PassedToService" = "ecs-tasks.amazonaws.com" } }
      },
      {
        Sid      = "Log"
        Action   = ["logs:CreateLogStream", "logs:PutLogEvents"]
        Resource = [for name, group in aws_cloudwatch_log_group.function : "${group.arn}:*" if name == role]
      },
    ]
  }

  lambda_trust = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "lambda.amazonaws.com" } }]
  })

  task_trust = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Action    = "sts:AssumeRole"
      Principal = { Service = "ecs-tasks.amazonaws.com" }
      Condition = { StringEquals = { "aws:SourceAccount" = local.account } }
    }]
  })
}

resource "aws_iam_role" "main" {
  for_each = local.roles

  name               = "${var.name}-${each.key}"
  assume_role_policy = contains(local.task_names, each.key) ? local.task_trust : local.lambda_trust
}

resource "aws_iam_role_policy" "main" {
  for_each = local.roles

  name = "ticklake"
  role = aws_iam_role.main[each.key].id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      for statement in local.statements[each.key] :
      merge({ Effect = "Allow" }, statement, { Resource = distinct(statement.Resource) })
      if length(statement.Resource) > 0
    ]
  })
}

# ECS itself uses this one, to pull the image and to ship the logs.
resource "aws_iam_role" "execution" {
  name               = "${var.name}-task-execution"
  assume_role_policy = local.task_trust
}

resource "aws_iam_role_policy" "execution" {
  name = "ticklake"
  role = aws_iam_role.execution.id
  policy = jsonencode({
    Version = "2012-10-17"
    Statement = [
      {
        # This action has no resource to name.
        Sid      = "SignIn"
        Effect   = "Allow"
        Action   = ["ecr:GetAuthorizationToken"]
        Resource = ["*"]
      },
      {
        Sid      = "Pull"
        Effect   = "Allow"
        Action   = ["ecr:BatchCheckLayerAvailability", "ecr:BatchGetImage", "ecr:GetDownloadUrlForLayer"]
        Resource = [aws_ecr_repository.worker.arn]
      },
      {
        Sid      = "Log"
        Effect   = "Allow"
        Action   = ["logs:CreateLogStream", "logs:PutLogEvents"]
        Resource = [for group in concat([aws_cloudwatch_log_group.tasks], values(local.own_log_groups)) : "${group.arn}:*"]
      },
    ]
  })
}
