package hooks

import (
	"context"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/internal/words"
)

// The transitions that a hook can hold.
const (
	launching   = "autoscaling:EC2_INSTANCE_LAUNCHING"
	terminating = "autoscaling:EC2_INSTANCE_TERMINATING"
)

// A Hook is a lifecycle hook's settings.
type Hook struct {
	// Found is false if the group has no hook of that name for the transition that was
	// asked about. A launch hook never passes for a termination hook.
	Found            bool          `json:"found"`
	HeartbeatTimeout time.Duration `json:"heartbeat_timeout,omitempty"`
	GlobalTimeout    time.Duration `json:"global_timeout,omitempty"`
}

// Short reports whether an ordinary build or encode could outlast the hook.
func (h Hook) Short() bool { return h.Found && h.GlobalTimeout < 3*time.Hour }

// Hook looks up the termination hook with this name.
func (c *Client) Hook(ctx context.Context, group, name string) (Hook, error) {
	found, err := c.describeHooks(ctx, group, terminating, name)
	return found[name], err
}

// LaunchHooks returns the group's launch hooks, by name.
func (c *Client) LaunchHooks(ctx context.Context, group string) (map[string]Hook, error) {
	return c.describeHooks(ctx, group, launching)
}

// describeHooks returns the hooks for a transition: those with these names, or else all.
func (c *Client) describeHooks(ctx context.Context, group, transition string, names ...string) (map[string]Hook, error) {
	out, err := c.scaling.DescribeLifecycleHooks(ctx, &autoscaling.DescribeLifecycleHooksInput{
		AutoScalingGroupName: &group, LifecycleHookNames: names,
	})
	if err != nil {
		return nil, cloud.Explain(err)
	}
	byName := map[string]Hook{}
	for _, found := range out.LifecycleHooks {
		if aws.ToString(found.LifecycleTransition) == transition {
			byName[aws.ToString(found.LifecycleHookName)] = Hook{
				Found:            true,
				HeartbeatTimeout: time.Duration(aws.ToInt32(found.HeartbeatTimeout)) * time.Second,
				GlobalTimeout:    time.Duration(aws.ToInt32(found.GlobalTimeout)) * time.Second,
			}
		}
	}
	return byName, nil
}

// PutHookCommand returns the command that adds our hook, or lengthens it. Half an
// hour is the shortest round heartbeat timeout that allows AWS's full 48 hours.
func PutHookCommand(group, name string) string {
	return putCommand(group, name, terminating, 30*time.Minute, "CONTINUE")
}

// PutLaunchHookCommand returns the command that adds our launch hook. An instance
// that is not ready in a quarter of an hour is then replaced.
func PutLaunchHookCommand(group, name string) string {
	return putCommand(group, name, launching, 15*time.Minute, "ABANDON")
}

func putCommand(group, name, transition string, heartbeat time.Duration, result string) string {
	return fmt.Sprintf("aws autoscaling put-lifecycle-hook --auto-scaling-group-name %s --lifecycle-hook-name %s"+
		" --lifecycle-transition %s --heartbeat-timeout %.0f --default-result %s",
		words.Quote(group), words.Quote(name), transition, heartbeat.Seconds(), result)
}
