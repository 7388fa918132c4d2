// Package ecs is the step that drains this ECS container instance, and waits
// until its tasks have really stopped.
package ecs

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"time"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
)

// Type is the step type "ecs". It has no default timeout, since a task may rightly run
// for as long as the drain allows.
var Type = drain.Type{
	Name:  "ecs",
	Phase: drain.Cordon,
	New:   func() drain.Step { return &Step{AgentURL: "http://localhost:51678", StopTimeout: 30 * time.Second} },
}

// A Step holds the options of an "ecs" step.
type Step struct {
	// AgentURL is the ECS agent's introspection endpoint.
	AgentURL string `mapstructure:"agent_url"`
	// Cluster only narrows the IAM policy: the agent says which cluster this is.
	Cluster string `mapstructure:"cluster"`
	// StopTimeout is the agent's ECS_CONTAINER_STOP_TIMEOUT, which no API tells.
	StopTimeout time.Duration `mapstructure:"stop_timeout"`

	agentClient *http.Client // nil, except under simulated time
}

var clusterName = regexp.MustCompile(`^[\w-]*$`)

// Validate implements drain.Validator.
func (s *Step) Validate() error {
	var errs []error
	if u, err := url.Parse(s.AgentURL); err != nil || u.Scheme != "http" || u.Host == "" {
		errs = append(errs, fmt.Errorf("agent_url: %q is not a URL such as http://localhost:51678", s.AgentURL))
	}
	if len(s.Cluster) > 255 || !clusterName.MatchString(s.Cluster) {
		errs = append(errs, fmt.Errorf("cluster: %q is not a cluster's name; give the name, not the ARN", s.Cluster))
	}
	return errors.Join(errs...)
}

// Permissions implements drain.AWSCaller.
func (s *Step) Permissions() []cloud.Permission {
	allow := func(resource string, actions ...string) cloud.Permission {
		within := cmp.Or(s.Cluster, "*")
		if s.Cluster != "" {
			within += "/*"
		}
		return cloud.Permission{Actions: actions, Resources: []string{"arn:*:ecs:*:*:" + resource + "/" + within}}
	}
	return []cloud.Permission{
		allow("container-instance", "ecs:DescribeContainerInstances", "ecs:UpdateContainerInstancesState"),
		allow("task", "ecs:DescribeTasks", "ecs:StopTask"),
		allow("service", "ecs:DescribeServices"),
		// AWS scopes neither of these to a resource.
		{Actions: []string{"ecs:DescribeTaskDefinition", "elasticloadbalancing:DescribeTargetGroupAttributes"}, Resources: []string{"*"}},
	}
}
