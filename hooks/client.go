// Package hooks speaks to Auto Scaling for one instance: finding its group,
// protection, heartbeats, completion and termination.
//
// Each method is one attempt. The caller sets the deadline and decides when to
// try again.
package hooks

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/lastcalld/lastcall/cloud"
)

// Answers that say something about the instance and not about the call. The
// lifecycle state tells what to make of them.
var (
	// ErrWrongState means that the instance is pending, leaving or not in the group.
	ErrWrongState = errors.New("the instance is not in service")
	// ErrNoAction means that the hook is not open: not yet, or no longer.
	ErrNoAction = errors.New("the hook is not open")
)

// A Client acts for one instance.
type Client struct {
	ec2        func() *ec2.Client // most daemons never need it
	scaling    *autoscaling.Client
	instanceID string
}

// New returns the client for an instance.
func New(cfg aws.Config, instanceID string) *Client {
	return &Client{
		scaling: autoscaling.NewFromConfig(cfg), instanceID: instanceID,
		ec2: sync.OnceValue(func() *ec2.Client { return ec2.NewFromConfig(cfg) }),
	}
}

// Protect sets or clears the instance's scale-in protection.
func (c *Client) Protect(ctx context.Context, group string, protected bool) error {
	_, err := c.scaling.SetInstanceProtection(ctx, &autoscaling.SetInstanceProtectionInput{
		AutoScalingGroupName: &group, InstanceIds: []string{c.instanceID}, ProtectedFromScaleIn: &protected,
	})
	return classify(err)
}

// Heartbeat restarts the timer of the named hook.
func (c *Client) Heartbeat(ctx context.Context, group, hook string) error {
	_, err := c.scaling.RecordLifecycleActionHeartbeat(ctx, &autoscaling.RecordLifecycleActionHeartbeatInput{
		AutoScalingGroupName: &group, LifecycleHookName: &hook, InstanceId: &c.instanceID,
	})
	return classify(err)
}

// Complete lets the instance go on, as far as the named hook is concerned.
func (c *Client) Complete(ctx context.Context, group, hook string) error {
	return c.answer(ctx, group, hook, "CONTINUE")
}

// Abandon ends the named hook as failed. That cuts other owners' hooks short, and has a
// group with a retention policy keep the instance.
func (c *Client) Abandon(ctx context.Context, group, hook string) error {
	return c.answer(ctx, group, hook, "ABANDON")
}

func (c *Client) answer(ctx context.Context, group, hook, result string) error {
	_, err := c.scaling.CompleteLifecycleAction(ctx, &autoscaling.CompleteLifecycleActionInput{
		AutoScalingGroupName: &group, LifecycleHookName: &hook, InstanceId: &c.instanceID,
		LifecycleActionResult: &result,
	})
	return classify(err)
}

// Terminate has the instance replaced: through Auto Scaling, with the desired
// capacity left as it is, or through EC2 if group is empty, as in a fleet.
func (c *Client) Terminate(ctx context.Context, group string) error {
	if group == "" {
		_, err := c.ec2().TerminateInstances(ctx, &ec2.TerminateInstancesInput{
			InstanceIds: []string{c.instanceID},
		})
		return cloud.Explain(err)
	}
	_, err := c.scaling.TerminateInstanceInAutoScalingGroup(ctx, &autoscaling.TerminateInstanceInAutoScalingGroupInput{
		InstanceId: &c.instanceID, ShouldDecrementDesiredCapacity: aws.Bool(false),
	})
	return classify(err)
}

// classify tells apart the causes that Auto Scaling reports under one code.
func classify(err error) error {
	says := func(phrase string) bool { return cloud.Says(err, "ValidationError", phrase) }
	switch {
	case says("No active Lifecycle Action"):
		return fmt.Errorf("%w (%w)", ErrNoAction, cloud.Explain(err))
	case says("is not in InService"), says("is not part of"), says("No managed instance"):
		return fmt.Errorf("%w (%w)", ErrWrongState, cloud.Explain(err))
	default:
		return cloud.Explain(err)
	}
}
