# Where tasks run. The VPC made here costs nothing at rest: a task has a public address while it runs,
# in place of a NAT gateway, and its security group lets nothing in from outside.

locals {
  network_count = var.vpc == null ? 1 : 0

  vpc = var.vpc != null ? var.vpc : {
    id                 = aws_vpc.main[0].id
    subnet_ids         = aws_route_table_association.public[*].subnet_id
    assign_public_ip   = true
    security_group_ids = []
  }
}

data "aws_availability_zones" "main" {
  count = local.network_count

  # Fargate has no arm64 there.
  exclude_zone_ids = ["use1-az3"]

  filter {
    name   = "opt-in-status"
    values = ["opt-in-not-required"]
  }
}

resource "aws_vpc" "main" {
  count = local.network_count

  cidr_block           = "10.83.0.0/16"
  enable_dns_hostnames = true
  tags                 = { Name = var.name }
}

resource "aws_subnet" "public" {
  count = 2 * local.network_count

  vpc_id            = aws_vpc.main[0].id
  cidr_block        = cidrsubnet(aws_vpc.main[0].cidr_block, 4, count.index)
  availability_zone = data.aws_availability_zones.main[0].names[count.index]
  tags              = { Name = "${var.name}-${count.index}" }

  # A zone that AWS adds later must not move a subnet.
  lifecycle {
    ignore_changes = [availability_zone]
  }
}

resource "aws_internet_gateway" "main" {
  count = local.network_count

  vpc_id = aws_vpc.main[0].id
}

resource "aws_route_table" "public" {
  count = local.network_count

  vpc_id = aws_vpc.main[0].id
}

resource "aws_route" "internet" {
  count = local.network_count

  route_table_id         = aws_route_table.public[0].id
  destination_cidr_block = "0.0.0.0/0"
  gateway_id             = aws_internet_gateway.main[0].id
}

resource "aws_route_table_association" "public" {
  count = 2 * local.network_count

  subnet_id      = aws_subnet.public[count.index].id
  route_table_id = aws_route.internet[0].route_table_id
}

# A gateway endpoint is free, and keeps the lake's traffic off the internet gateway.
resource "aws_vpc_endpoint" "s3" {
  count = local.network_count

  vpc_id            = aws_vpc.main[0].id
  service_name      = "com.amazonaws.${local.region}.s3"
  vpc_endpoint_type = "Gateway"
  route_table_ids   = [aws_route_table.public[0].id]
}

resource "aws_security_group" "workers" {
  name_prefix = "${var.name}-workers-"
  description = "ticklake: nothing in, HTTPS out"
  vpc_id      = local.vpc.id
}

resource "aws_vpc_security_group_egress_rule" "workers" {
  security_group_id = aws_security_group.workers.id
  cidr_ipv4         = "0.0.0.0/0"
  ip_protocol       = "tcp"
  from_port         = 443
  to_port           = 443
}
