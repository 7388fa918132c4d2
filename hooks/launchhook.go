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

const launching = "autoscaling:EC2_INSTANCE_LAUNCHING"

// LaunchHooks returns how long each of the group's launch hooks waits, by its name.
func (c *Client) LaunchHooks(ctx context.Context, group string) (map[string]time.Duration, error) {
	out, err := c.scaling.DescribeLifecycleHooks(ctx, &autoscaling.DescribeLifecycleHooksInput{AutoScalingGroupName: &group})
	if err != nil {
		return nil, cloud.Explain(err)
	}
	timeouts := map[string]time.Duration{}
	for _, hook := range out.LifecycleHooks {
		if aws.ToString(hook.LifecycleTransition) == launching {
			timeouts[aws.ToString(hook.LifecycleHookName)] = time.Duration(aws.ToInt32(hook.HeartbeatTimeout)) * time.Second
		}
	}
	return timeouts, nil
}

// PutLaunchHookCommand returns the command that adds our launch hook. An instance
// that is not ready in a quarter of an hour is then replaced.
func PutLaunchHookCommand(group, name string) string {
	return fmt.Sprintf("aws autoscaling put-lifecycle-hook --auto-scaling-group-name %s --lifecycle-hook-name %s"+
		" --lifecycle-transition %s --heartbeat-timeout 900 --default-result ABANDON", words.Quote(group), words.Quote(name), launching)
}
