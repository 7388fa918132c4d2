variable "group_name" {
  description = "The Auto Scaling group."
  type        = string
}

variable "role_name" {
  description = "The role of the group's instances."
  type        = string
}

variable "policy" {
  description = "What lastcall iam-policy printed for this config and group."
  type        = string
}

variable "termination_hook" {
  description = "Add the termination hook. An instance without lastcall waits 30 minutes in it."
  type        = bool
  default     = true
}

variable "termination_hook_name" {
  description = "The same as hook.name in lastcall's config."
  type        = string
  default     = "lastcall"
}

variable "launch_hook" {
  description = "Add the launch hook. Do so only once every new instance has lastcall: any other is replaced."
  type        = bool
  default     = false
}

variable "launch_hook_name" {
  description = "The same as hook.launch_name in lastcall's config."
  type        = string
  default     = "lastcall-launch"
}

variable "launch_timeout" {
  description = "How many seconds a new instance has to become ready."
  type        = number
  default     = 900
}

variable "termination_policy" {
  description = "Creates the Lambda function that offers only idle instances for scale-in."
  type = object({
    zip                        = string # dist/termination-policy_VERSION_arm64.zip
    vpc_id                     = string
    subnet_ids                 = list(string) # from which the EC2 API can be reached
    instance_security_group_id = string
    port                       = optional(number, 9753)
  })
  default = null
}
