# Optional: a scheduled `ticklake extract`, of the databases that the definitions register.

locals {
  extract_count = var.extract == null ? 0 : 1

  extract_task = merge(lookup(var.task_sizes, "extract", local.default_task_size), {
    command = ["extract", "--all-orgs", "--all-pipelines", "--due"]
    ports   = []
  })

  # What the workers may reach, and the databases.
  extract_egress = {
    for pair in distinct(concat([], [for extract in var.extract[*] : concat(
      [for port in concat(["443"], local.collector_ports) : "0.0.0.0/0 ${port}"],
      [for pair in setproduct(extract.cidrs, extract.ports) : "${pair[0]} ${pair[1]}"],
    )]...)) : pair => { cidr = split(" ", pair)[0], port = split(" ", pair)[1] }
  }
}

# In place of the workers' group, since a task takes five at most and four may be the operator's.
resource "aws_security_group" "extract" {
  count = local.extract_count

  name_prefix = "${var.name}-extract-"
  description = "ticklake: nothing in, HTTPS and databases out"
  vpc_id      = local.vpc.id
}

resource "aws_vpc_security_group_egress_rule" "extract" {
  for_each = local.extract_egress

  security_group_id = aws_security_group.extract[0].id
  cidr_ipv4         = each.value.cidr
  ip_protocol       = "tcp"
  from_port         = each.value.port
  to_port           = each.value.port
}

resource "aws_cloudwatch_event_rule" "extract" {
  count = local.extract_count

  name                = "${var.name}-extract"
  schedule_expression = "rate(${var.extract.every_minutes} minute${var.extract.every_minutes == 1 ? "" : "s"})"
}

resource "aws_cloudwatch_event_target" "extract" {
  count = local.extract_count

  rule      = aws_cloudwatch_event_rule.extract[0].name
  target_id = "extract"
  arn       = aws_ecs_cluster.main.arn
  role_arn  = aws_iam_role.schedule.arn

  ecs_target {
    task_definition_arn = aws_ecs_task_definition.main["extract"].arn
    task_count          = 1
    launch_type         = "FARGATE"

    network_configuration {
      subnets          = length(var.extract.private_subnet_ids) == 0 ? local.vpc.subnet_ids : var.extract.private_subnet_ids
      security_groups  = concat([aws_security_group.extract[0].id], local.vpc.security_group_ids)
      assign_public_ip = length(var.extract.private_subnet_ids) == 0 && local.vpc.assign_public_ip
    }
  }
}
