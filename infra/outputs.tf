output "intake_url" {
  description = "The address for agents and for `ticklake send --url`."
  value       = trimsuffix(aws_lambda_function_url.intake.function_url, "/")
}

output "streaming_intake_dns_name" {
  description = "The load balancer, at which to point the name on the certificate."
  value       = one(aws_lb.streaming[*].dns_name)
}

output "lake" {
  description = "The value for `ticklake --lake`."
  value       = local.lake_url
}

output "region" {
  description = "The deployment's region."
  value       = aws_ecr_repository.worker.region
}

output "credentials_secret_arn" {
  description = "The secret in which to put the agents' credentials, where there is no Hub."
  value       = one(aws_secretsmanager_secret.agent_credentials[*].arn)
}

output "queue_urls" {
  description = "Each queue, for other publishers."
  value       = { for name, queue in aws_sqs_queue.main : name => queue.url }
}

output "dead_letter_queue_urls" {
  description = "Each queue's dead-letter queue."
  value       = { for name, queue in aws_sqs_queue.dead_letters : name => queue.url }
}

output "dead_letter_queue_arns" {
  description = "The dead-letter queues, separated by commas: the value of TICKLAKE_DEAD_LETTER_QUEUES for `ticklake retry`."
  value       = join(",", [for queue in aws_sqs_queue.dead_letters : queue.arn])
}

output "redrive_policy_arn" {
  description = "The policy to attach to operators who redrive dead letters, or need the lake's secret."
  value       = aws_iam_policy.redrive.arn
}

output "athena_workgroup" {
  description = "The workgroup for Athena and Power BI, with glue_layers."
  value       = one(aws_athena_workgroup.main[*].name)
}

output "reader_policy_arn" {
  description = "The policy to attach to those who query through Athena, with glue_layers."
  value       = one(aws_iam_policy.reader[*].arn)
}

output "function_names" {
  description = "Each function, for logs and for invoking gold-refresh directly."
  value       = { for name, function in aws_lambda_function.main : name => function.function_name }
}

output "cluster_arn" {
  description = "The ECS cluster in which tasks run."
  value       = aws_ecs_cluster.main.arn
}

output "repository_url" {
  description = "The ECR repository of the worker's image."
  value       = aws_ecr_repository.worker.repository_url
}

output "alarm_topic_arn" {
  description = "The SNS topic that every alarm notifies."
  value       = aws_sns_topic.alarms.arn
}

output "lake_secret_arn" {
  description = "The lake's secret, which belongs in every backup of the lake."
  value       = aws_secretsmanager_secret.lake.arn
}

output "sharing_url" {
  description = "The value for `ticklake share --url`, with sharing."
  value       = one([for url in aws_lambda_function_url.sharing : trimsuffix(url.function_url, "/")])
}

output "extract_security_group_id" {
  description = "The group that a database in your VPC must let in, with extract."
  value       = one(aws_security_group.extract[*].id)
}
