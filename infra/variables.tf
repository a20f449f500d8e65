# Everything has a default, and with the defaults nothing runs between ticks but the watchdog.

variable "name" {
  description = "Starts the name of every resource. Deployments in one account need different names."
  type        = string
  default     = "ticklake"
  nullable    = false

  validation {
    condition     = can(regex("^[a-z][a-z0-9-]{1,20}[a-z0-9]$", var.name)) && !strcontains(var.name, "--")
    error_message = "Use 3 to 22 of a-z, 0-9 and single hyphens, starting with a letter and not ending with a hyphen."
  }
}

variable "region" {
  description = "The AWS region. By default, that of AWS_REGION or of the profile."
  type        = string
  default     = null

  validation {
    condition     = var.region == null || can(regex("^[a-z]+(-[a-z]+)+-[0-9]+$", var.region))
    error_message = "Use a region's code, such as us-east-1."
  }
}

variable "tags" {
  description = "Tags for every resource, beside Deployment = name."
  type        = map(string)
  default     = {}
  nullable    = false
}

variable "architecture" {
  description = "The processor of the functions and tasks: x86_64, or arm64, which costs a fifth less."
  type        = string
  default     = "x86_64"
  nullable    = false

  validation {
    condition     = contains(["x86_64", "arm64"], var.architecture)
    error_message = "Use x86_64 or arm64."
  }
}

variable "build_dir" {
  description = "Where `make deploy` leaves the functions' zips and build.json, relative to infra/."
  type        = string
  default     = "../build/deploy"
  nullable    = false
}

# The lake

variable "bucket_name" {
  description = "The name of the bucket to create for the lake. By default, <name>-lake-<account>-<region>."
  type        = string
  default     = null

  validation {
    condition     = var.bucket_name == null || can(regex("^[a-z0-9][a-z0-9-]{1,61}[a-z0-9]$", var.bucket_name))
    error_message = "Use 3 to 63 of a-z, 0-9 and hyphens, starting and ending with a letter or digit."
  }
}

variable "lake_prefix" {
  description = "The lake's folder in the bucket, or \"\" for its root. Changing it starts an empty lake."
  type        = string
  default     = "lake"
  nullable    = false

  validation {
    condition     = can(regex("^([A-Za-z0-9_-]+(/[A-Za-z0-9_-]+)*)?$", var.lake_prefix))
    error_message = "Use folder names of A-Z, a-z, 0-9, _ and -, with no slash at either end."
  }
}

variable "recovery_days" {
  description = "How long an overwritten or deleted object, such as a tick's ZIP, can be recovered."
  type        = number
  default     = 14
  nullable    = false

  validation {
    condition     = var.recovery_days >= 1 && var.recovery_days % 1 == 0
    error_message = "Use a whole number of days, 1 or more."
  }
}

# Intake

variable "max_zip_bytes" {
  description = "The largest tick that is accepted."
  type        = number
  default     = 524288000
  nullable    = false

  validation {
    condition     = var.max_zip_bytes >= 1024 && var.max_zip_bytes <= 5000000000 && var.max_zip_bytes % 1 == 0
    error_message = "Use a whole number of bytes from 1024 to 5000000000, which is what one S3 PUT takes."
  }
}

variable "hub" {
  description = "The Hub that lists the agents' credentials, and the Secrets Manager secret that holds its token. Without one, a secret is created for you to put the list in."
  type = object({
    url                     = string
    token_secret_arn        = string
    credentials_ttl_seconds = optional(number, 300)
  })
  default = null

  validation {
    condition     = var.hub == null || can(regex("^https://[^/@?#\\s]+(/[^?#\\s]*)?$", var.hub.url))
    error_message = "hub.url must start with https://, and hold no password and no query."
  }

  validation {
    condition     = var.hub == null || can(regex("^arn:[a-z-]+:secretsmanager:[a-z0-9-]+:[0-9]{12}:secret:[^*?]+$", var.hub.token_secret_arn))
    error_message = "hub.token_secret_arn must be the full ARN of a Secrets Manager secret, not the token itself."
  }

  validation {
    condition     = try(var.hub.credentials_ttl_seconds >= 1 && var.hub.credentials_ttl_seconds % 1 == 0, true)
    error_message = "hub.credentials_ttl_seconds must be a whole number, 1 or more."
  }
}

variable "streaming_intake" {
  description = "Also runs the intake on Fargate behind an HTTPS load balancer, for agents that POST more than a Lambda takes. Billed by the hour. public_subnet_ids is for the load balancer, with your own vpc."
  type = object({
    certificate_arn   = string
    public_subnet_ids = optional(list(string), [])
    allowed_cidrs     = optional(set(string), ["0.0.0.0/0"])
    task_count        = optional(number, 2)
  })
  default = null

  validation {
    condition     = var.streaming_intake == null || can(regex("^arn:[a-z-]+:acm:", var.streaming_intake.certificate_arn))
    error_message = "streaming_intake.certificate_arn must be the ARN of an ACM certificate in the deployment's region."
  }

  validation {
    condition     = try(var.vpc == null ? length(var.streaming_intake.public_subnet_ids) == 0 : length(var.streaming_intake.public_subnet_ids) >= 2, true)
    error_message = "With your own vpc, streaming_intake.public_subnet_ids needs subnets in two zones or more; without one, leave it out."
  }

  validation {
    condition     = try(length(var.streaming_intake.allowed_cidrs) > 0 && alltrue([for cidr in var.streaming_intake.allowed_cidrs : can(cidrnetmask(cidr))]), true)
    error_message = "streaming_intake.allowed_cidrs needs one IPv4 range or more, such as 203.0.113.0/24."
  }

  validation {
    condition     = try(var.streaming_intake.task_count >= 1 && var.streaming_intake.task_count % 1 == 0, true)
    error_message = "streaming_intake.task_count must be a whole number, 1 or more."
  }
}

variable "extract" {
  description = "Runs `ticklake extract` on a schedule, for the databases that the definitions register; {} takes the defaults. The task may reach ports at cidrs. private_subnet_ids, with your own vpc, is for a way out through a NAT gateway."
  type = object({
    every_minutes      = optional(number, 5)
    ports              = optional(set(number), [5432])
    cidrs              = optional(set(string), ["0.0.0.0/0"])
    private_subnet_ids = optional(list(string), [])
  })
  default = null

  validation {
    condition     = try(var.extract.every_minutes >= 1 && var.extract.every_minutes <= 1440 && var.extract.every_minutes % 1 == 0, true)
    error_message = "extract.every_minutes must be a whole number from 1 to 1440."
  }

  validation {
    condition     = try(length(var.extract.ports) > 0 && alltrue([for port in var.extract.ports : port >= 1 && port <= 65535 && port % 1 == 0]), true)
    error_message = "extract.ports needs one port or more, such as 5432."
  }

  validation {
    condition     = try(length(var.extract.cidrs) > 0 && alltrue([for cidr in var.extract.cidrs : can(cidrnetmask(cidr))]), true)
    error_message = "extract.cidrs needs one IPv4 range or more, such as 203.0.113.0/24."
  }

  validation {
    condition     = try(length(var.extract.private_subnet_ids) <= (var.vpc == null ? 0 : 16) && alltrue([for id in var.extract.private_subnet_ids : can(regex("^subnet-[0-9a-f]+$", id))]), true)
    error_message = "extract.private_subnet_ids takes up to 16 subnet ids of your own vpc; without one, leave it out."
  }
}

variable "definition_secret_arns" {
  description = "The secrets that definitions may name as {secret: ...}, for extract and notify. Each is an ARN, in whose name * and ? are wildcards."
  type        = set(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for arn in var.definition_secret_arns : can(regex("^arn:[a-z-]+:secretsmanager:[a-z0-9-]+:[0-9]{12}:secret:[A-Za-z0-9/_+=.@*?-]+$", arn))])
    error_message = "Use secrets' ARNs or patterns of them, such as arn:aws:secretsmanager:us-east-1:123456789012:secret:customers/*."
  }
}

# Processing

variable "express_max_bytes" {
  description = "Pending work up to this size runs bronze and silver in a Lambda, without waiting for Fargate. 0 turns the express lane off."
  type        = number
  default     = 0
  nullable    = false

  validation {
    condition     = var.express_max_bytes >= 0 && var.express_max_bytes % 1 == 0
    error_message = "Use a whole number of bytes, or 0 to turn the express lane off."
  }
}

variable "gold_max_bytes" {
  description = "The input above which gold-refresh hands its work to a Fargate task."
  type        = number
  default     = 268435456
  nullable    = false

  validation {
    condition     = var.gold_max_bytes >= 1 && var.gold_max_bytes % 1 == 0
    error_message = "Use a whole number of bytes, 1 or more."
  }
}

variable "engine_memory_mib" {
  description = "The memory of the functions that run the engine, gold-refresh and express. Lambda gives one vCPU for each 1769 MiB."
  type        = number
  default     = 2048
  nullable    = false

  validation {
    condition     = var.engine_memory_mib >= 1024 && var.engine_memory_mib <= 10240 && var.engine_memory_mib % 1 == 0
    error_message = "Use a whole number from 1024 to 10240."
  }
}

variable "queue_max_concurrency" {
  description = "How many invocations each queue may drive at once. Keep four times this below the account's Lambda concurrency."
  type        = number
  default     = 20
  nullable    = false

  validation {
    condition     = var.queue_max_concurrency >= 2 && var.queue_max_concurrency <= 1000 && var.queue_max_concurrency % 1 == 0
    error_message = "Use a whole number from 2 to 1000."
  }
}

variable "task_sizes" {
  description = "The size of the bronze, silver, gold, maintain or extract task, where it is not 1 vCPU, 4096 MiB and 20 GiB of disk; and of an executor, where it is not 4 vCPUs, 16384 MiB and 200 GiB."
  type = map(object({
    vcpu       = optional(number, 1)
    memory_mib = optional(number, 4096)
    disk_gib   = optional(number, 20)
  }))
  default  = {}
  nullable = false

  validation {
    condition     = length(setsubtract(keys(var.task_sizes), ["bronze", "silver", "gold", "maintain", "extract", "executor"])) == 0
    error_message = "The keys of task_sizes are bronze, silver, gold, maintain, extract and executor."
  }

  validation {
    condition = alltrue([for size in values(var.task_sizes) : contains(lookup({
      "0.25" = [0.5, 1, 2]
      "0.5"  = range(1, 5)
      "1"    = range(2, 9)
      "2"    = range(4, 17)
      "4"    = range(8, 31)
      "8"    = range(16, 61, 4)
      "16"   = range(32, 121, 8)
    }, tostring(size.vcpu), []), size.memory_mib / 1024)])
    error_message = "Fargate takes, as vCPU: GiB of memory, 0.25: 0.5, 1 or 2; 0.5: 1 to 4; 1: 2 to 8; 2: 4 to 16; 4: 8 to 30; 8: 16 to 60 in steps of 4; 16: 32 to 120 in steps of 8."
  }

  validation {
    condition     = alltrue([for size in values(var.task_sizes) : contains(range(20, 201), size.disk_gib)])
    error_message = "disk_gib must be a whole number from 20 to 200."
  }
}

variable "cluster" {
  description = "Lets a silver or gold worker start so many executors on Fargate, for a rebuild or a whole run that reads min_bytes or more; {} takes the defaults. They stop with their worker, and after deadline_minutes at the latest."
  type = object({
    executors        = optional(number, 4)
    min_bytes        = optional(number, 21474836480)
    deadline_minutes = optional(number, 360)
  })
  default = null

  validation {
    condition     = try(contains(range(1, 101), var.cluster.executors), true)
    error_message = "cluster.executors must be a whole number from 1 to 100."
  }

  validation {
    condition     = try(var.cluster.min_bytes >= 0 && var.cluster.min_bytes % 1 == 0, true)
    error_message = "cluster.min_bytes must be a whole number of bytes."
  }

  validation {
    condition     = try(var.cluster.deadline_minutes >= 10 && var.cluster.deadline_minutes <= 10080 && var.cluster.deadline_minutes % 1 == 0, true)
    error_message = "cluster.deadline_minutes must be a whole number from 10 to 10080."
  }
}

variable "use_spot" {
  description = "Runs the workers on Fargate Spot. The watchdog relaunches one that is interrupted."
  type        = bool
  default     = false
  nullable    = false
}

variable "silver_task" {
  description = "Your own ECS task definition, launched with BRONZE_DB_KEY in place of ticklake's silver. role_arns are its task and execution roles."
  type = object({
    task_definition_arn = string
    container_name      = string
    role_arns           = list(string)
  })
  default = null

  validation {
    condition     = var.silver_task == null || can(regex("^arn:[a-z-]+:ecs:[a-z0-9-]+:[0-9]{12}:task-definition/[A-Za-z0-9_-]+(:[0-9]+)?$", var.silver_task.task_definition_arn))
    error_message = "silver_task.task_definition_arn must be a task definition's ARN; without a revision, the newest one runs."
  }

  validation {
    condition     = var.silver_task == null || can(regex("^[A-Za-z0-9_-]{1,255}$", var.silver_task.container_name))
    error_message = "silver_task.container_name must name the container that gets BRONZE_DB_KEY."
  }

  validation {
    condition     = try(length(var.silver_task.role_arns) > 0 && alltrue([for arn in var.silver_task.role_arns : can(regex("^arn:[a-z-]+:iam::[0-9]{12}:role/[^*?]+$", arn))]), true)
    error_message = "silver_task.role_arns must list the ARNs of the task's roles, without wildcards."
  }
}

variable "vpc" {
  description = "Your own VPC for the tasks, whose subnets must reach S3, SQS, ECR, CloudWatch Logs and Secrets Manager. By default a small one is created, with public subnets and no NAT gateway."
  type = object({
    id                 = string
    subnet_ids         = list(string)
    assign_public_ip   = optional(bool, false)
    security_group_ids = optional(list(string), [])
  })
  default = null

  validation {
    condition     = var.vpc == null || can(regex("^vpc-[0-9a-f]+$", var.vpc.id))
    error_message = "vpc.id must be a VPC's id, such as vpc-0a1b2c3d."
  }

  validation {
    condition     = try(contains(range(1, 17), length(var.vpc.subnet_ids)) && alltrue([for id in var.vpc.subnet_ids : can(regex("^subnet-[0-9a-f]+$", id))]), true)
    error_message = "vpc.subnet_ids needs 1 to 16 subnet ids, such as subnet-0a1b2c3d."
  }

  validation {
    condition     = try(length(var.vpc.security_group_ids) <= 4 && alltrue([for id in var.vpc.security_group_ids : can(regex("^sg-[0-9a-f]+$", id))]), true)
    error_message = "vpc.security_group_ids takes up to 4 security group ids, such as sg-0a1b2c3d."
  }
}

# Reading

variable "glue_layers" {
  description = "The layers to register in Glue, for Athena and Power BI: gold, and if you wish silver and bronze. With any, there is also a workgroup and a read-only policy."
  type        = set(string)
  default     = []
  nullable    = false

  validation {
    condition     = length(setsubtract(var.glue_layers, ["bronze", "silver", "gold"])) == 0
    error_message = "Use any of gold, silver and bronze."
  }
}

variable "sharing" {
  description = "Serves each org's gold by Delta Sharing, at a public URL, to those who have a token from `ticklake share`."
  type        = bool
  default     = false
  nullable    = false
}

# Housekeeping

variable "maintain_schedule" {
  description = "When `ticklake maintain` runs, as an EventBridge expression in UTC. null turns it off."
  type        = string
  default     = "cron(0 4 * * ? *)"

  validation {
    condition     = var.maintain_schedule == null || can(regex("^(cron\\((\\S+ ){5}\\S+|rate\\([0-9]+ (minute|hour|day)s?)\\)$", var.maintain_schedule))
    error_message = "Use cron(...) with six fields, or rate(...), such as rate(1 day); or null to turn it off."
  }
}

variable "maintain_alarm_hours" {
  description = "After how long without a successful `ticklake maintain` an alarm fires. 0 turns the alarm off."
  type        = number
  default     = 30
  nullable    = false

  validation {
    condition     = contains(range(169), var.maintain_alarm_hours)
    error_message = "Use a whole number of hours up to 168, the most that CloudWatch looks back; or 0 to turn the alarm off."
  }

  validation {
    condition     = var.maintain_alarm_hours == 0 || var.maintain_alarm_hours >= local.maintain_gap_hours
    error_message = "The alarm would fire between two runs of maintain_schedule. Use the longest gap between them plus the time that a run takes, or 0 to turn the alarm off."
  }
}

variable "maintain_keep_days" {
  description = "For how long `ticklake maintain` keeps a table's earlier versions."
  type        = number
  default     = 7
  nullable    = false

  validation {
    condition     = var.maintain_keep_days >= 1 && var.maintain_keep_days % 1 == 0
    error_message = "Use a whole number of days, 1 or more, so that no running query loses its files."
  }
}

variable "landing_buckets" {
  description = "The buckets in which `ticklake maintain` may delete landing files that were loaded and have expired."
  type        = set(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for name in var.landing_buckets : can(regex("^[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]$", name))])
    error_message = "Use buckets' names, without s3:// or a folder."
  }
}

# Operations

variable "watchdog_idle_seconds" {
  description = "How long work may wait before a sweep wakes its stage. Keep it above your longest task."
  type        = number
  default     = 900
  nullable    = false

  validation {
    condition     = var.watchdog_idle_seconds >= 60 && var.watchdog_idle_seconds % 1 == 0
    error_message = "Use a whole number of seconds, 60 or more: a Fargate task takes that long to start."
  }
}

variable "watchdog_max_wakes" {
  description = "How often the watchdog wakes a stage that makes no progress before it marks the ticks failed."
  type        = number
  default     = 8
  nullable    = false

  validation {
    condition     = var.watchdog_max_wakes >= 1 && var.watchdog_max_wakes % 1 == 0
    error_message = "Use a whole number, 1 or more."
  }
}

variable "openlineage_url" {
  description = "An OpenLineage collector, such as Marquez, to post run events to. They are kept in the lake either way."
  type        = string
  default     = null

  validation {
    condition     = var.openlineage_url == null || can(regex("^https?://[^/@\\s]+(/\\S*)?$", var.openlineage_url))
    error_message = "Use the collector's address without a password, such as https://marquez.example.com."
  }
}

variable "notify" {
  description = "Checks every org's health on a schedule, and posts each change to the definitions' webhooks; {} takes the default."
  type = object({
    every_minutes = optional(number, 5)
  })
  default = null

  validation {
    condition     = try(var.notify.every_minutes >= 1 && var.notify.every_minutes <= 1440 && var.notify.every_minutes % 1 == 0, true)
    error_message = "notify.every_minutes must be a whole number from 1 to 1440."
  }
}

variable "alarm_emails" {
  description = "Addresses to subscribe to the alarm topic. Each gets a link to confirm."
  type        = set(string)
  default     = []
  nullable    = false

  validation {
    condition     = alltrue([for address in var.alarm_emails : can(regex("^[^@\\s]+@[^@\\s]+$", address))])
    error_message = "Each entry must be one email address."
  }
}

variable "log_level" {
  description = "The least severe log lines that are written."
  type        = string
  default     = "info"
  nullable    = false

  validation {
    condition     = contains(["error", "warn", "info", "debug"], var.log_level)
    error_message = "Use error, warn, info or debug."
  }
}

variable "log_retention_days" {
  description = "How long CloudWatch keeps logs."
  type        = number
  default     = 30
  nullable    = false

  validation {
    condition     = contains([1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922, 3288, 3653], var.log_retention_days)
    error_message = "Use a period that CloudWatch offers, such as 7, 14, 30, 90, 365 or 731."
  }
}
