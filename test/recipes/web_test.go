package recipes

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/internal/when"
	"github.com/lastcalld/lastcall/test/sim"
)

// slowPropagation is the longest that Route 53 usually takes.
const slowPropagation = time.Minute

// A tier is a group with the page's load balancer and record.
type tier struct {
	*story
	scaling            *fake.Group
	targets            *fake.TargetGroup
	zone               *fake.Zone
	record             string
	delay, propagation time.Duration
}

func newTier(s *story, zone fake.ZoneOptions, tags map[string]string) *tier {
	s.poll, zone.ID = time.Second, s.find(`zone_id: (\S+)`)
	w := &tier{story: s, zone: s.cloud.AddZone(zone), record: s.find(`record: (\S+)`), delay: s.seconds("timeout_seconds,Value="), propagation: zone.Propagation}
	w.targets = s.cloud.AddTargetGroup(fake.TargetGroupOptions{Delay: w.delay})
	opts := s.group()
	opts.TargetGroups, opts.Tags, opts.NoReplacements = []*fake.TargetGroup{w.targets}, tags, true
	w.scaling = s.cloud.AddGroup(opts)
	return w
}

func (w *tier) launch() *fake.Instance { return w.scaling.Launch(fake.InstanceOptions{Age: time.Hour}) }

func (w *tier) listed(node *sim.Node) bool {
	return slices.Contains(w.zone.Values(w.record), node.State().PrivateIP)
}

// watchTraffic returns a function that says when the last request could have
// reached a node: through the load balancer, or from a resolver's cache.
func (w *tier) watchTraffic(node *sim.Node) func() time.Time {
	ttl, id := time.Duration(w.zone.Records()[0].TTL)*time.Second, node.ID()
	var mu sync.Mutex
	var drained, expired time.Time
	w.cloud.Observe(func(e fake.Event) {
		mu.Lock()
		defer mu.Unlock()
		switch {
		case e.Kind == fake.RecordChanged && expired.IsZero() && !w.listed(node):
			expired = e.Time.Add(w.propagation + ttl)
		case e.Kind == fake.TargetChanged && e.Subject == id && drained.IsZero():
			drained = e.Time.Add(w.delay)
		}
	})
	return func() time.Time {
		w.Helper()
		mu.Lock()
		defer mu.Unlock()
		w.expect(!drained.IsZero() && !expired.IsZero(), "%s to have left the target group and the record", id)
		return when.Latest(drained, expired)
	}
}

// departures are the two ways in which an instance is taken away.
var departures = map[string]func(*sim.Node){
	"Spot notice": func(node *sim.Node) { node.Interrupt(fake.SpotTerminate, fake.SpotWarning) },
	"scale-in":    (*sim.Node).ScaleIn,
}

func TestTheWebServiceIsStoppedOnlyAfterTrafficHasLeft(t *testing.T) {
	for name, depart := range departures {
		// DNS is the slower way out in one, and the load balancer in the other.
		for _, propagation := range []time.Duration{slowPropagation, time.Second} {
			t.Run(name+"/"+propagation.String(), func(t *testing.T) {
				webServers.tell(t, func(s *story) {
					w := newTier(s, fake.ZoneOptions{Propagation: propagation}, nil)
					service := &sim.Step{Length: 10 * time.Second}
					node := s.boot(w.launch(), service)
					s.within(time.Minute, "the instance is in the record", func() bool { return w.listed(node) })
					trafficLeft := w.watchTraffic(node)

					depart(node)
					s.pass(fake.SpotWarning - time.Second)
					s.cleanReport(node)
					stop := service.Runs()[0]
					s.expect(!stop.Started.Before(trafficLeft()), "no stop before %s: %+v", trafficLeft(), stop)
					if name == "scale-in" {
						s.expectHookCompleted(node, stop.Ended)
					}
				})
			})
		}
	}
}

func TestANewWebServerGetsNoTrafficUntilItIsReady(t *testing.T) {
	webServers.tell(t, func(s *story) {
		w := newTier(s, fake.ZoneOptions{}, nil)
		s.unready.Store(true)
		node := s.boot(w.launch(), new(sim.Step))

		s.pass(5 * time.Minute)
		s.expect(!w.listed(node) && len(w.targets.Targets()) == 0 && node.Action("lastcall-launch").Open(), "no traffic yet: %+v", node.State())

		s.unready.Store(false)
		s.within(15*time.Second, "traffic comes both ways", func() bool { return w.listed(node) && len(w.targets.Targets()) == 1 })
	})
}

func TestECSTasksAreStoppedOnlyAfterTrafficHasLeft(t *testing.T) {
	const ecsHook = "ecs-managed-draining-termination-hook"
	for name, depart := range departures {
		t.Run(name, func(t *testing.T) {
			ecsHosts.tell(t, func(s *story) {
				w := newTier(s, fake.ZoneOptions{Propagation: slowPropagation}, map[string]string{"AmazonECSManaged": ""})
				w.scaling.SetHooks(append(s.group().Hooks, fake.Hook{Name: ecsHook})...)
				instance := w.launch()
				member := instance.JoinCluster(s.find(`cluster: (\S+)`))
				member.RunTask(fake.TaskOptions{Service: "web", MoveAfter: 20 * time.Second, StopTakes: 10 * time.Second})
				if name == "Spot notice" { // a scale-in would wait for this one
					member.RunTask(fake.TaskOptions{Service: "full", Stuck: true, StopTakes: 20 * time.Second})
				}
				member.RunTask(fake.TaskOptions{Service: "proxy", Daemon: true, StopTakes: time.Second})
				s.ecsAgent.relay(instance)
				node := s.boot(instance)
				s.within(time.Minute, "the instance is in the record", func() bool { return w.listed(node) })
				trafficLeft := w.watchTraffic(node)

				depart(node)
				s.pass(fake.SpotWarning - time.Second)
				report := s.cleanReport(node)
				for _, task := range member.Tasks() {
					s.expect(!task.StopAsked.Before(trafficLeft()) && !task.Stopped.IsZero() && !task.Stopped.After(report.Ended),
						"each task to stop between %s and %s: %+v", trafficLeft(), report.Ended, task)
				}
				s.expect(node.Count("SetInstanceProtection") == 0, "protection to be left to ECS")
				if name == "scale-in" {
					s.expectHookCompleted(node, report.Ended)
					theirs := node.Action(ecsHook)
					s.expect(theirs.Open() && len(theirs.Heartbeats) == 0, "ECS's hook to be untouched: %+v", theirs)
				}
			})
		})
	}
}

func TestFiftyHostsLeaveOneRecordAtOnceUnderThrottlingAndRemoveOnlyTheirOwnValues(t *testing.T) {
	webServers.tell(t, func(s *story) {
		w := newTier(s, fake.ZoneOptions{Propagation: 20 * time.Second, Busy: 100 * time.Millisecond}, nil)
		s.poll = 5 * time.Second
		staying := []string{"10.9.0.1", "10.9.0.2", "10.9.0.3"}
		values, instances := slices.Clone(staying), []*fake.Instance{}
		for range 50 {
			instances = append(instances, w.launch())
			values = append(values, instances[len(instances)-1].State().PrivateIP)
		}
		w.zone.Put(fake.Record{Name: w.record, TTL: 10, Values: values})

		type server struct {
			*sim.Node
			service     *sim.Step
			trafficLeft func() time.Time
		}
		var servers []server
		for _, instance := range instances {
			service := &sim.Step{Length: 5 * time.Second}
			node := s.boot(instance, service)
			servers = append(servers, server{node, service, w.watchTraffic(node)})
		}
		s.cloud.Observe(func(e fake.Event) {
			for _, value := range staying {
				if e.Kind == fake.RecordChanged && !slices.Contains(w.zone.Values(w.record), value) {
					s.Errorf("%s has left the record", value)
				}
			}
		})

		s.cloud.SetRateLimit("route53", 50, 10) // Route 53's own, for the whole account
		for _, server := range servers {
			server.Interrupt(fake.SpotTerminate, fake.SpotWarning)
		}
		s.pass(10 * time.Second)
		throttled := slices.ContainsFunc(s.cloud.Calls(), func(call fake.Call) bool { return call.Error == "Throttling" })
		s.pass(fake.SpotWarning - 11*time.Second)

		s.expect(throttled, "Route 53 to have throttled")
		s.expect(slices.Equal(w.zone.Values(w.record), staying), "only the other hosts in the record: %v", w.zone.Values(w.record))
		for _, server := range servers {
			s.expect(s.state(server.Node) == api.Drained, "%s to be drained", server.ID())
			stop := server.service.Runs()[0]
			s.expect(stop.Completed && !stop.Started.Before(server.trafficLeft()), "no stop before %s: %+v", server.trafficLeft(), stop)
		}
	})
}
