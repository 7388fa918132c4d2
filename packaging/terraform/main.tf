# What lastcall needs of an Auto Scaling group and a role that exist already. It only adds
# to them, so applying or destroying it replaces nothing.

terraform {
  required_providers {
    aws = {
      source  = "registry.terraform.io/hashicorp/aws"
      version = "~> 6.0"
    }
  }
}

resource "aws_iam_role_policy" "lastcall" {
  name   = "lastcall-${substr(sha256(var.group_name), 0, 8)}" # groups may share a role
  role   = var.role_name
  policy = var.policy
}

# Heartbeats hold the hook open for up to 100 timeouts, and 48 hours at most.
resource "aws_autoscaling_lifecycle_hook" "termination" {
  count                  = var.termination_hook ? 1 : 0
  name                   = var.termination_hook_name
  autoscaling_group_name = var.group_name
  lifecycle_transition   = "autoscaling:EC2_INSTANCE_TERMINATING"
  heartbeat_timeout      = 1800
  default_result         = "CONTINUE"

  depends_on = [aws_iam_role_policy.lastcall]
}

# An instance that is not ready in time is replaced.
resource "aws_autoscaling_lifecycle_hook" "launch" {
  count                  = var.launch_hook ? 1 : 0
  name                   = var.launch_hook_name
  autoscaling_group_name = var.group_name
  lifecycle_transition   = "autoscaling:EC2_INSTANCE_LAUNCHING"
  heartbeat_timeout      = var.launch_timeout
  default_result         = "ABANDON"

  depends_on = [aws_iam_role_policy.lastcall]
}
