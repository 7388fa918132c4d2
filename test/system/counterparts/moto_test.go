//go:build system

package counterparts

import (
	"context"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	scaling "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
	"github.com/lastcalld/lastcall/test/rig"
)

// A moto instance is the only one of the group "workers" in a moto server of its own,
// which gets all its AWS calls. The fake plays IMDS and the ECS agent.
type moto struct {
	*rig.Rig
	t       *testing.T
	url     string
	aws     aws.Config
	scaling *autoscaling.Client
}

func newMoto(t *testing.T) *moto {
	t.Parallel()
	port := freePort(t)
	serve(rig.New(t), tool("moto_server", "--host", "127.0.0.1", "--port", port), port)
	m := &moto{t: t, url: "http://127.0.0.1:" + port}
	m.aws = cloud.Local(m.url, nil).AWS("us-east-1")
	m.scaling = autoscaling.NewFromConfig(m.aws)

	image := call(t, ec2.NewFromConfig(m.aws).DescribeImages, nil).Images[0].ImageId
	call(t, m.scaling.CreateLaunchConfiguration, &autoscaling.CreateLaunchConfigurationInput{
		LaunchConfigurationName: new("workers"), ImageId: image, InstanceType: new("m5.large"),
	})
	call(t, m.scaling.CreateAutoScalingGroup, &autoscaling.CreateAutoScalingGroupInput{
		AutoScalingGroupName: new("workers"), LaunchConfigurationName: new("workers"), AvailabilityZones: []string{"us-east-1a"},
		MinSize: aws.Int32(0), MaxSize: aws.Int32(1), DesiredCapacity: aws.Int32(1),
	})
	call(t, m.scaling.PutLifecycleHook, &autoscaling.PutLifecycleHookInput{
		AutoScalingGroupName: new("workers"), LifecycleHookName: new("lastcall"),
		LifecycleTransition: new("autoscaling:EC2_INSTANCE_TERMINATING"), HeartbeatTimeout: aws.Int32(1800),
	})

	twin := fake.InstanceOptions{ID: *m.members()[0].InstanceId, Age: time.Hour}
	m.Rig = rig.On(t, faketest.NewCloud(t, fake.Options{}).AddGroup(fake.GroupOptions{}).Launch(twin))
	m.Env = append(m.Env, "AWS_ENDPOINT_URL="+m.url)
	t.Cleanup(func() {
		if n := m.Count("aws"); n > 0 {
			t.Errorf("%d AWS calls went to the fake", n)
		}
	})
	return m
}

// call makes an AWS call that has to succeed.
func call[In, Out, Options any](t *testing.T, operation func(context.Context, *In, ...func(*Options)) (*Out, error), in *In) *Out {
	t.Helper()
	out, err := operation(t.Context(), in)
	must(t, err)
	return out
}

func (m *moto) members() []scaling.AutoScalingInstanceDetails {
	return call(m.t, m.scaling.DescribeAutoScalingInstances, nil).AutoScalingInstances
}

// start starts the daemon with a config that doctor has no fault to find with.
func (m *moto) start(config string) {
	m.t.Helper()
	m.Configure(config)
	m.StartDaemon()
	m.WaitStatus("the group is known", func(s api.Status) bool { return s.Group == "workers" })
	m.MustRun("doctor", "--config", m.ConfigFile)
}

// resume returns once all is restored.
func (m *moto) resume() {
	m.t.Helper()
	m.MustRun("resume")
	m.WaitStatus("all is restored", func(s api.Status) bool { return s.State == api.Serving && len(s.Restoring) == 0 })
}

func TestMotoKeepsABusyInstanceThroughAScaleInAndTakesItWhenIdle(t *testing.T) {
	m := newMoto(t)
	m.start("protection: {linger: 0s}")
	scaleTo := func(n int32) {
		call(t, m.scaling.SetDesiredCapacity, &autoscaling.SetDesiredCapacityInput{AutoScalingGroupName: new("workers"), DesiredCapacity: &n})
	}

	job := startJob(m.Rig)
	scaleTo(0)
	if members := m.members(); len(members) != 1 || !*members[0].ProtectedFromScaleIn {
		t.Fatalf("while the job runs, the group has %+v", members)
	}

	job.Kill()
	m.Eventually("protection is cleared", func() bool { return !*m.members()[0].ProtectedFromScaleIn })
	scaleTo(0) // unlike AWS, moto does not come back to it by itself
	if members := m.members(); len(members) != 0 {
		t.Errorf("the idle instance is still in the group: %+v", members)
	}
}

func TestMotoReplacesAnInstanceThatRetiresItself(t *testing.T) {
	m := newMoto(t)
	m.start("")
	m.MustRun("drain", "--terminate")
	m.Eventually("another instance has its place", func() bool {
		members := m.members()
		return len(members) == 1 && *members[0].InstanceId != m.ID()
	})
}
