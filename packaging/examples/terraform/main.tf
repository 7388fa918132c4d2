# A group of Spot workers, with what lastcall needs: the hook and the role.

terraform {
  required_providers {
    aws = {
      source  = "registry.terraform.io/hashicorp/aws"
      version = "~> 6.0"
    }
  }
}

resource "aws_iam_role" "worker" {
  name = var.name
  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Action    = "sts:AssumeRole"
      Principal = { Service = "ec2.amazonaws.com" }
    }]
  })
}

# For a shell on an instance, through Session Manager.
resource "aws_iam_role_policy_attachment" "session_manager" {
  role       = aws_iam_role.worker.name
  policy_arn = "arn:aws:iam::aws:policy/AmazonSSMManagedInstanceCore"
}

resource "aws_iam_instance_profile" "worker" {
  name = var.name
  role = aws_iam_role.worker.name
}

resource "aws_launch_template" "worker" {
  name     = var.name
  image_id = var.ami

  iam_instance_profile {
    arn = aws_iam_instance_profile.worker.arn
  }

  metadata_options {
    http_tokens = "required"
  }

  user_data = base64encode(<<-SCRIPT
    #!/bin/sh
    echo 'QUEUE_URL=${var.queue_url}' >/etc/worker.env
    systemctl start --no-block worker.service
  SCRIPT
  )
}

resource "aws_autoscaling_group" "worker" {
  name                = var.name
  min_size            = 1
  max_size            = 10
  vpc_zone_identifier = var.subnet_ids
  capacity_rebalance  = true

  # lastcall protects an instance while it has a job, and only then.
  protect_from_scale_in = false

  mixed_instances_policy {
    instances_distribution {
      on_demand_percentage_above_base_capacity = 0
      spot_allocation_strategy                 = "price-capacity-optimized"
    }

    launch_template {
      launch_template_specification {
        launch_template_id = aws_launch_template.worker.id
        version            = aws_launch_template.worker.latest_version
      }

      dynamic "override" {
        for_each = var.instance_types
        content {
          instance_type = override.value
        }
      }
    }
  }

  # A busy worker is never unprotected. The hook lets its job finish.
  instance_refresh {
    strategy = "Rolling"
    preferences {
      scale_in_protected_instances = "Refresh"
    }
  }
}

# The policy and the termination hook. The same block works for a group that exists already.
module "lastcall" {
  source     = "../../terraform"
  group_name = aws_autoscaling_group.worker.name
  role_name  = aws_iam_role.worker.name
  policy     = file(var.policy_file)
}
