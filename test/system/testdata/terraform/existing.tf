# A group that was there before lastcall, beside the example's own.

terraform {
  required_providers {
    aws = { source = "registry.terraform.io/hashicorp/aws" }
  }
}

variable "add_lastcall" { default = false }

data "aws_vpc" "default" { default = true }

data "aws_subnet" "default" {
  availability_zone = "us-east-1a"
  default_for_az    = true
}

resource "aws_security_group" "builders" {}

resource "aws_iam_role" "builders" {
  name = "builders"
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ec2.amazonaws.com" } }]
  })
}

resource "aws_launch_template" "builders" {
  image_id      = "ami-12c6146b"
  instance_type = "m5.large"
}

resource "aws_autoscaling_group" "builders" {
  name                      = "builders"
  min_size                  = 1
  max_size                  = 1
  vpc_zone_identifier       = [data.aws_subnet.default.id]
  wait_for_capacity_timeout = "0"
  termination_policies      = concat(module.lastcall[*].termination_policy_arn, ["Default"])

  launch_template { id = aws_launch_template.builders.id }
}

module "lastcall" {
  count       = var.add_lastcall ? 1 : 0
  source      = "./packaging/terraform"
  group_name  = "builders"
  role_name   = aws_iam_role.builders.name
  policy      = file("policy.json")
  launch_hook = true
  termination_policy = {
    zip                        = "policy.zip"
    vpc_id                     = data.aws_vpc.default.id
    subnet_ids                 = [data.aws_subnet.default.id]
    instance_security_group_id = aws_security_group.builders.id
  }
}

module "example" {
  source      = "./packaging/examples/terraform"
  ami         = "ami-12c6146b"
  subnet_ids  = [data.aws_subnet.default.id]
  queue_url   = "https://sqs.us-east-1.amazonaws.com/123456789012/encodes"
  policy_file = "policy.json"
}
