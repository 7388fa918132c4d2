# Finds the instances of the group "workers", and scrapes lastcall on each.
# Prometheus's own role needs ec2:DescribeInstances and ec2:DescribeAvailabilityZones.
global:
  # A Spot drain lasts two minutes at most.
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: lastcall
    ec2_sd_configs:
      - region: us-east-1
        port: 9753
        filters:
          - {name: "tag:aws:autoscaling:groupName", values: [workers]}
          - {name: instance-state-name, values: [running]}
    relabel_configs:
      # Addresses are reused, so name each instance by its id.
      - {source_labels: [__meta_ec2_instance_id], target_label: instance}
      - {source_labels: [__meta_ec2_tag_aws_autoscaling_groupName], target_label: group}
      - {source_labels: [__meta_ec2_availability_zone], target_label: zone}
