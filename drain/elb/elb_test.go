package elb

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/draintest"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
)

const missingARN = "arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/gone/0123456789abcdef"

// A scene is one instance whose Auto Scaling group has the target group "web".
type scene struct {
	*faketest.Host
	t     *testing.T
	web   *fake.TargetGroup
	step  *Step
	env   *drain.Env
	drain *draintest.Host
}

func play(t *testing.T, delay time.Duration, story func(*scene)) {
	t.Helper()
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		c := faketest.NewCloud(t, fake.Options{})
		s := &scene{t: t, step: new(Step), web: c.AddTargetGroup(fake.TargetGroupOptions{Delay: delay})}
		s.Host = faketest.InMemory(c.AddGroup(fake.GroupOptions{TargetGroups: []*fake.TargetGroup{s.web}}).Launch(fake.InstanceOptions{}))
		s.env, s.drain = draintest.NewEnv(t, s.Identity(), s.AWS)
		story(s)
	})
}

// run gives the step what a Spot notice would.
func (s *scene) run() error {
	ctx, cancel := context.WithTimeout(s.t.Context(), 85*time.Second)
	defer cancel()
	return s.step.Run(ctx, s.env)
}

func (s *scene) wantRun(detail string) {
	s.t.Helper()
	if err := s.run(); err != nil || s.drain.Detail() != detail {
		s.t.Errorf("the run said %q with error %v, want %q", s.drain.Detail(), err, detail)
	}
}

func (s *scene) wantRestored(group *fake.TargetGroup, want []fake.Target) {
	s.t.Helper()
	if err := s.step.Restore(s.t.Context(), s.env); err != nil || !slices.Equal(group.Targets(), want) {
		s.t.Errorf("restored %v with error %v, want %v", group.Targets(), err, want)
	}
}

func (s *scene) wantNothingToRestore() {
	s.t.Helper()
	if s.env.Saved != nil {
		s.t.Errorf("the step saved %s, though it changed nothing", s.env.Saved)
	}
}

func TestLeavesItsGroupsTargetGroupsOnEveryPortAndComesBack(t *testing.T) {
	play(t, 30*time.Second, func(s *scene) {
		s.env.Instance.Group = "" // not known yet
		s.web.Register(s.ID(), 8080)
		s.web.Register("i-peer")
		before, start := s.web.Targets(), time.Now()
		s.wantRun("web: deregistered ports 80, 8080, connections drained")
		if took := time.Since(start); took < 30*time.Second || took > 40*time.Second {
			s.t.Errorf("took %s, want a little over the delay of 30s", took)
		}
		if left := s.web.Targets(); len(left) != 1 || left[0].ID != "i-peer" {
			s.t.Errorf("left %v, want only the peer", left)
		}
		s.wantRestored(s.web, before)
	})
}

func TestLeavesOnlyTheTargetGroupsThatAreNamed(t *testing.T) {
	play(t, time.Second, func(s *scene) {
		byIP := s.Cloud.AddTargetGroup(fake.TargetGroupOptions{Name: "api", ByIP: true, Delay: time.Second})
		byIP.Register(s.State().PrivateIP, 9000)
		empty := s.Cloud.AddTargetGroup(fake.TargetGroupOptions{Name: "empty"})
		s.step.TargetGroupARNs = []string{empty.ARN(), byIP.ARN(), byIP.ARN()}
		before := byIP.Targets()
		s.wantRun("api: deregistered port 9000, connections drained; empty: this instance is not registered")
		if len(byIP.Targets()) != 0 || len(s.web.Targets()) != 1 {
			s.t.Errorf("api holds %v and web %v", byIP.Targets(), s.web.Targets())
		}
		s.wantRestored(byIP, before)
		s.wantRestored(empty, nil)
	})
}

func TestADelayLongerThanTheNoticeIsASuccessThatSaysSo(t *testing.T) {
	play(t, 5*time.Minute, func(s *scene) {
		s.wantRun("web: deregistered port 80, time ran out while connections were draining")
	})
}

func TestSaysSoIfItFindsNoTargetGroup(t *testing.T) {
	play(t, 0, func(s *scene) {
		s.env.Instance = s.Cloud.AddInstance(fake.InstanceOptions{}).Identity()
		s.wantRun(noTargetGroups)
	})
}

func TestWhatAutoScalingDeregisteredIsWaitedForAndNotRestored(t *testing.T) {
	play(t, 30*time.Second, func(s *scene) {
		s.ScaleIn()
		s.wantRun("web: found port 80 already deregistered, connections drained")
		if left := s.web.Targets(); len(left) > 0 {
			s.t.Errorf("ended while %v was draining", left)
		}
		s.wantNothingToRestore()
	})
}

func TestALostAnswerAndARestartForgetNothing(t *testing.T) {
	play(t, 30*time.Second, func(s *scene) {
		before := s.web.Targets()
		s.Cloud.Inject(fake.Fault{On: "DeregisterTargets", Kind: fake.HangAnswer})
		ctx, callOff := context.WithCancelCause(s.t.Context())
		time.AfterFunc(time.Second, func() { callOff(drain.ErrCalledOff) })
		if err := s.step.Run(ctx, s.env); err == nil {
			s.t.Error("a run that was called off succeeded")
		}
		s.wantRun("web: deregistered port 80, connections drained")
		s.wantRestored(s.web, before)
	})
}

func TestAWaitThatIsCalledOffIsNotDone(t *testing.T) {
	play(t, time.Minute, func(s *scene) {
		ctx, callOff := context.WithCancelCause(s.t.Context())
		time.AfterFunc(time.Second, func() { callOff(drain.ErrCalledOff) })
		if err := s.step.Run(ctx, s.env); !errors.Is(err, drain.ErrCalledOff) {
			s.t.Errorf("got %v", err)
		}
	})
}

func TestOneBadTargetGroupDoesNotKeepTheInstanceInTheOthers(t *testing.T) {
	play(t, time.Second, func(s *scene) {
		s.step.TargetGroupARNs = []string{missingARN, s.web.ARN()}
		s.Cloud.Inject(fake.Fault{On: "aws", Kind: fake.Throttle, Times: 6})
		if err := s.run(); err == nil || !strings.Contains(err.Error(), "target group gone") || len(s.web.Targets()) > 0 {
			s.t.Errorf("got %v, and web holds %v", err, s.web.Targets())
		}
	})
}

func TestARefusalIsAnErrorThatLeavesNothingToRestore(t *testing.T) {
	play(t, time.Second, func(s *scene) {
		s.Cloud.Inject(fake.Fault{On: "DeregisterTargets", Kind: fake.Deny})
		if err := s.run(); err == nil || !strings.Contains(err.Error(), "allow elasticloadbalancing:DeregisterTargets") {
			s.t.Errorf("got %v", err)
		}
		s.wantNothingToRestore()
	})
}

func TestADeletedTargetGroupNeedsNoRestoring(t *testing.T) {
	play(t, time.Second, func(s *scene) {
		s.env.Saved = fmt.Appendf(nil, `{"targets":{%q:[{"Id":%q,"Port":80}]}}`, missingARN, s.ID())
		s.wantRestored(s.web, s.web.Targets())
	})
}

func TestCheckReadsOnlyAndDoesTheArithmetic(t *testing.T) {
	for want, c := range map[string]struct {
		delay   time.Duration
		arrange func(*scene)
	}{
		"ok target group web drains connections for 1m0s":                    {time.Minute, func(*scene) {}},
		"Key=deregistration_delay.timeout_seconds,Value=60":                  {5 * time.Minute, func(*scene) {}},
		"this instance is On-Demand":                                         {5 * time.Minute, func(s *scene) { s.env.Instance.OnDemand = true }},
		"warning this instance is not registered":                            {time.Minute, func(s *scene) { s.env.Instance.ID = "i-other" }},
		"failure cannot read target group gone":                              {time.Minute, func(s *scene) { s.step.TargetGroupARNs = []string{missingARN} }},
		"Key=deregistration_delay.connection_termination.enabled,Value=true": {time.Minute, func(s *scene) { s.behindNLB(false) }},
		"lastcall iam-policy}":                                               {time.Minute, func(s *scene) { s.Cloud.Inject(fake.Fault{Kind: fake.Deny}) }},
	} {
		t.Run(want, func(t *testing.T) {
			play(t, c.delay, func(s *scene) {
				c.arrange(s)
				s.env.Host = nil
				if got := fmt.Sprint(s.step.Check(s.t.Context(), s.env)); !strings.Contains(got, want) || s.web.Targets()[0].State != "healthy" {
					s.t.Errorf("found %s, and left %v", got, s.web.Targets())
				}
			})
		})
	}
}

func TestALoadBalancersARNIsRefused(t *testing.T) {
	step := Step{TargetGroupARNs: []string{missingARN, strings.Replace(missingARN, "targetgroup", "loadbalancer/app", 1)}}
	if err := step.Validate(); err == nil || !strings.HasPrefix(err.Error(), "target_group_arns: ") || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v, want one error that names the key", err)
	}
}

func (s *scene) behindNLB(endConnections bool) {
	tcp := s.Cloud.AddTargetGroup(fake.TargetGroupOptions{Name: "tcp", Delay: time.Second, Network: true, EndConnections: endConnections})
	tcp.Register(s.ID())
	s.step.TargetGroupARNs = []string{tcp.ARN()}
}

func TestAnNLBsConnectionsAreCalledDrainedOnlyIfItEndsThem(t *testing.T) {
	play(t, time.Second, func(s *scene) {
		s.behindNLB(false)
		s.wantRun("tcp: deregistered port 80, waited out the deregistration delay, but this Network Load Balancer leaves connections open")
		s.behindNLB(true)
		s.wantRun("tcp: deregistered port 80, connections drained")
	})
}

func TestTheReportNamesBalancersThatAreNotCovered(t *testing.T) {
	play(t, time.Second, func(s *scene) {
		s.env.Instance = s.Cloud.AddGroup(fake.GroupOptions{Name: "old", ClassicBalancers: []string{"front"}}).Launch(fake.InstanceOptions{}).Identity()
		s.wantRun("not covered, so traffic may still come from Classic Load Balancer front")
	})
}

func TestAPanicInOneTargetGroupFailsOnlyTheStep(t *testing.T) {
	play(t, time.Second, func(s *scene) {
		s.step.TargetGroupARNs = []string{s.web.ARN()}
		s.env.AWS.HTTPClient = smithyhttp.ClientDoFunc(func(*http.Request) (*http.Response, error) { panic("a bug") })
		if _ = s.run(); s.drain.Told().Panic == nil {
			s.t.Error("the drain was not told")
		}
	})
}
