# The group takes this function only when its own termination_policies name it: see the output.

locals {
  policies      = var.termination_policy == null ? 0 : 1
  function_name = "lastcall-policy-${substr(sha256(var.group_name), 0, 8)}"
}

data "aws_partition" "current" {}

data "aws_caller_identity" "current" {}

resource "aws_iam_role" "policy" {
  count = local.policies
  name  = local.function_name
  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Action    = "sts:AssumeRole"
      Principal = { Service = "lambda.amazonaws.com" }
    }]
  })
}

resource "aws_iam_role_policy_attachment" "vpc_access" {
  count      = local.policies
  role       = aws_iam_role.policy[0].name
  policy_arn = "arn:${data.aws_partition.current.partition}:iam::aws:policy/service-role/AWSLambdaVPCAccessExecutionRole"
}

resource "aws_iam_role_policy" "find_instances" {
  count = local.policies
  name  = "find-instances"
  role  = aws_iam_role.policy[0].id
  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "ec2:DescribeInstances", Resource = "*" }]
  })
}

resource "aws_security_group" "policy" {
  count       = local.policies
  name        = local.function_name
  description = "The termination policy of lastcall"
  vpc_id      = var.termination_policy.vpc_id

  egress {
    description     = "The instances"
    protocol        = "tcp"
    from_port       = var.termination_policy.port
    to_port         = var.termination_policy.port
    security_groups = [var.termination_policy.instance_security_group_id]
  }

  egress {
    description = "The EC2 API"
    protocol    = "tcp"
    from_port   = 443
    to_port     = 443
    cidr_blocks = ["0.0.0.0/0"]
  }
}

resource "aws_vpc_security_group_ingress_rule" "from_policy" {
  count                        = local.policies
  description                  = "The termination policy of lastcall"
  security_group_id            = var.termination_policy.instance_security_group_id
  referenced_security_group_id = aws_security_group.policy[0].id
  ip_protocol                  = "tcp"
  from_port                    = var.termination_policy.port
  to_port                      = var.termination_policy.port
}

resource "aws_lambda_function" "policy" {
  count            = local.policies
  function_name    = local.function_name
  description      = "Offers the idle instances of ${var.group_name} for scale-in"
  role             = aws_iam_role.policy[0].arn
  filename         = var.termination_policy.zip
  source_code_hash = filebase64sha256(var.termination_policy.zip)
  runtime          = "provided.al2023"
  architectures    = ["arm64"]
  handler          = "bootstrap"
  memory_size      = 1769 # one whole core
  timeout          = 3
  publish          = true

  environment {
    variables = { AGENT_PORT = var.termination_policy.port }
  }

  vpc_config {
    subnet_ids         = var.termination_policy.subnet_ids
    security_group_ids = [aws_security_group.policy[0].id]
  }

  depends_on = [aws_iam_role_policy_attachment.vpc_access, aws_iam_role_policy.find_instances]
}

# The group names the alias, so a new version needs no change to it.
resource "aws_lambda_alias" "live" {
  count            = local.policies
  name             = "live"
  function_name    = aws_lambda_function.policy[0].function_name
  function_version = aws_lambda_function.policy[0].version
}

resource "aws_lambda_permission" "auto_scaling" {
  count         = local.policies
  action        = "lambda:InvokeFunction"
  function_name = aws_lambda_function.policy[0].function_name
  qualifier     = aws_lambda_alias.live[0].name
  principal     = "arn:${data.aws_partition.current.partition}:iam::${data.aws_caller_identity.current.account_id}:role/aws-service-role/autoscaling.amazonaws.com/AWSServiceRoleForAutoScaling"
}

output "termination_policy_arn" {
  description = "Put this first in the group's termination_policies. It is null without termination_policy."
  value       = one(aws_lambda_alias.live[*].arn)
  depends_on  = [aws_lambda_permission.auto_scaling]
}
