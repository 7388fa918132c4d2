package route53

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/draintest"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
)

const (
	name = "workers.example.com"
	peer = "10.9.9.9"
)

// A scene is one instance with a step for the record "name" in its zone.
type scene struct {
	*faketest.Host
	t     *testing.T
	zone  *fake.Zone
	step  *Step
	env   *drain.Env
	drain *draintest.Host
	ip    string
}

func play(t *testing.T, zone fake.ZoneOptions, story func(*scene)) {
	t.Helper()
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		host := faketest.Standard(t)
		story(newScene(t, host, host.Cloud.AddZone(zone)))
	})
}

func newScene(t *testing.T, host *faketest.Host, zone *fake.Zone) *scene {
	s := &scene{Host: host, t: t, zone: zone, step: Type.New().(*Step), ip: host.State().PrivateIP}
	s.step.ZoneID, s.step.Record = zone.ID(), name
	s.env, s.drain = draintest.NewEnv(t, host.Identity(), host.AWS)
	return s
}

func (s *scene) shared(ttl int64, values ...string) {
	s.zone.Put(fake.Record{Name: name, TTL: ttl, Values: values})
}

// run gives the step what a Spot notice would.
func (s *scene) run() error {
	s.drain.Ends = time.Now().Add(85 * time.Second)
	ctx, cancel := context.WithDeadline(s.t.Context(), s.drain.Ends)
	defer cancel()
	return s.step.Run(ctx, s.env)
}

func (s *scene) restore() { s.t.Helper(); s.must(s.step.Restore(s.t.Context(), s.env)) }

func (s *scene) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *scene) wantValues(want ...string) {
	s.t.Helper()
	if slices.Sort(want); !slices.Equal(s.zone.Values(name), want) {
		s.t.Errorf("the record holds %v, want %v", s.zone.Values(name), want)
	}
}

func (s *scene) wantDetail(phrase string) {
	s.t.Helper()
	if !strings.Contains(s.drain.Detail(), phrase) {
		s.t.Errorf("the detail is %q, want %q in it", s.drain.Detail(), phrase)
	}
}

func (s *scene) wantError(err error, phrase string) {
	s.t.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		s.t.Errorf("got error %v, want %q in it", err, phrase)
	}
}

func (s *scene) wantNothingToRestore() {
	s.t.Helper()
	if s.env.Saved != nil {
		s.t.Errorf("the step saved %s, though it changed nothing", s.env.Saved)
	}
}

func TestRemovesOnlyItsOwnValueAndWaitsUntilCachesHaveExpired(t *testing.T) {
	play(t, fake.ZoneOptions{Propagation: 20 * time.Second}, func(s *scene) {
		s.shared(30, peer, s.ip)
		start := time.Now()
		s.must(s.run())
		if took := time.Since(start); took < 50*time.Second || took > 70*time.Second {
			s.t.Errorf("took %s, want a little over 20s of propagation and 30s of TTL", took)
		}
		s.wantValues(peer)
		s.wantDetail("waited out its TTL of 30s")

		s.shared(30, "10.8.8.8") // the peer has left since, and another has come
		s.restore()
		s.restore()
		s.wantValues("10.8.8.8", s.ip)
	})
}

func TestAWaitThatIsCutShortIsASuccessThatSaysSo(t *testing.T) {
	for detail, propagation := range map[string]time.Duration{"of its TTL of 5m0s left": 0, "before the change had propagated": time.Hour} {
		t.Run(detail, func(t *testing.T) {
			play(t, fake.ZoneOptions{Propagation: propagation}, func(s *scene) {
				s.shared(300, s.ip)
				s.must(s.run())
				s.wantValues()
				s.wantDetail(detail)
			})
		})
	}
}

func TestARestartGoesOnWaitingWhereItLeftOff(t *testing.T) {
	play(t, fake.ZoneOptions{}, func(s *scene) {
		s.shared(60, peer, s.ip)
		start := time.Now()
		ctx, callOff := context.WithCancelCause(s.t.Context())
		time.AfterFunc(40*time.Second, func() { callOff(drain.ErrCalledOff) })
		if err := s.step.Run(ctx, s.env); !errors.Is(err, drain.ErrCalledOff) {
			s.t.Fatalf("a run that was called off returned %v", err)
		}
		s.must(s.run())
		if took := time.Since(start).Truncate(time.Second); took != time.Minute {
			s.t.Errorf("both runs took %s, want one TTL", took)
		}
		s.restore()
		s.wantValues(peer, s.ip)
	})
}

func TestAChangeWhoseAnswerWasLostIsStillRestored(t *testing.T) {
	play(t, fake.ZoneOptions{}, func(s *scene) {
		s.shared(5, peer, s.ip)
		s.Cloud.Inject(fake.Fault{On: "ChangeResourceRecordSets", Kind: fake.HangAnswer, Times: 1})
		s.must(s.run())
		s.wantValues(peer)
		s.wantDetail("waited out")
		s.restore()
		s.wantValues(peer, s.ip)
	})
}

func TestAPeerThatChangesTheRecordMeanwhileKeepsItsChange(t *testing.T) {
	for _, batchErrors := range []bool{false, true} {
		t.Run(fmt.Sprint("batch errors ", batchErrors), func(t *testing.T) {
			play(t, fake.ZoneOptions{BatchErrors: batchErrors}, func(s *scene) {
				s.shared(5, peer, s.ip)
				s.Cloud.Inject(fake.Fault{On: "ChangeResourceRecordSets", Kind: fake.Delay, Delay: 2 * time.Second, Times: 1})
				time.AfterFunc(time.Second, func() { s.shared(5, "10.8.8.8", s.ip) })
				s.must(s.run())
				s.wantValues("10.8.8.8")
			})
		})
	}
}

func TestAValueThatSomebodyElseRemovedIsNotOursToRestore(t *testing.T) {
	play(t, fake.ZoneOptions{}, func(s *scene) {
		s.shared(5, peer, s.ip)
		s.Cloud.Inject(fake.Fault{On: "ChangeResourceRecordSets", Kind: fake.Delay, Delay: 2 * time.Second})
		time.AfterFunc(time.Second, func() { s.shared(5, peer) })
		s.must(s.run())
		s.wantDetail("was not in " + name)
		s.wantNothingToRestore()
	})
}

func TestNotMakingTheChangeIsAnError(t *testing.T) {
	for kind, cause := range map[fake.FaultKind]string{fake.Deny: "allow route53:ChangeResourceRecordSets", fake.Throttle: "Rate exceeded"} {
		t.Run(string(kind), func(t *testing.T) {
			play(t, fake.ZoneOptions{}, func(s *scene) {
				s.shared(5, s.ip)
				s.Cloud.Inject(fake.Fault{On: "ChangeResourceRecordSets", Kind: kind})
				s.wantError(s.run(), cause)
				s.wantNothingToRestore()
			})
		})
	}
}

func TestWithoutLeaveToFollowTheChangeItWaitsTheUsualTime(t *testing.T) {
	play(t, fake.ZoneOptions{}, func(s *scene) {
		s.shared(5, s.ip)
		s.Cloud.Inject(fake.Fault{On: "GetChange", Kind: fake.Deny})
		start := time.Now()
		s.must(s.run())
		if took := time.Since(start); took != 65*time.Second {
			s.t.Errorf("took %s, want a minute and the TTL", took)
		}
	})
}

func TestASetComesBackWithItsRoutingPolicy(t *testing.T) {
	for _, setID := range []drain.Template{"{instance_id}", ""} {
		t.Run("set_identifier "+string(setID), func(t *testing.T) {
			play(t, fake.ZoneOptions{}, func(s *scene) {
				s.step.SetIdentifier = setID
				s.zone.Put(
					fake.Record{Name: name, SetIdentifier: "a-peer", Weight: new(int64(1)), TTL: 5, Values: []string{peer}},
					fake.Record{Name: name, SetIdentifier: s.ID(), Weight: new(int64(7)), HealthCheck: "check-1", TTL: 5, Values: []string{s.ip}},
					fake.Record{Name: "x." + name, SetIdentifier: s.ID(), MultiValue: true, TTL: 5, Values: []string{s.ip}},
				)
				before := s.zone.Records()
				s.must(s.run())
				s.wantValues(peer)
				if len(s.zone.Records()) != 2 {
					s.t.Errorf("the zone holds %v, want the other name untouched", s.zone.Records())
				}
				s.restore()
				if after := s.zone.Records(); !reflect.DeepEqual(after, before) {
					s.t.Errorf("restored %+v, want %+v", after, before)
				}
			})
		})
	}
}

func TestASetIdentifierLeavesOtherSetsAlone(t *testing.T) {
	play(t, fake.ZoneOptions{}, func(s *scene) {
		s.step.SetIdentifier = "green"
		s.zone.Put(
			fake.Record{Name: name, SetIdentifier: "blue", Weight: new(int64(1)), Values: []string{s.ip}},
			fake.Record{Name: name, SetIdentifier: "green", Weight: new(int64(1)), Values: []string{s.ip, peer}},
		)
		s.must(s.run())
		s.wantValues(s.ip, peer)
	})
}

func TestAnySpellingOfANameOrValueMatches(t *testing.T) {
	for _, c := range []struct{ record, recordType, value, stored string }{
		{"Workers.EXAMPLE.com.", "a", " 10.1.2.3 ", "10.1.2.3"},
		{"*.example.com", "A", "10.1.2.3", "10.1.2.3"},
		{`\052.example.com`, "A", "10.1.2.3", "10.1.2.3"},
		{name, "AAAA", "2001:db8::a", "2001:0DB8:0:0:0:0:0:000A"},
		{name, "CNAME", "host.example.com", "Host.Example.com."},
		{"_app._tcp.example.com", "SRV", "1 1  80 host.example.com", "1 1 80 host.example.com."},
		{name, "TXT", `say "hi"`, `"say \"hi\""`},
	} {
		t.Run(c.record+" "+c.recordType, func(t *testing.T) {
			play(t, fake.ZoneOptions{}, func(s *scene) {
				s.step.ZoneID = "/hostedzone/" + s.zone.ID()
				s.step.Record, s.step.RecordType, s.step.Value = drain.Template(c.record), c.recordType, drain.Template(c.value)
				s.must(s.step.Validate())
				s.zone.Put(fake.Record{Name: c.record, Type: strings.ToUpper(c.recordType), Values: []string{c.stored}})
				s.must(s.run())
				if left := s.zone.Records(); len(left) > 0 {
					s.t.Errorf("left %v", left)
				}
				s.restore()
				if got := s.zone.Values(c.record); !slices.Equal(got, []string{c.stored}) {
					s.t.Errorf("restored %q, want %q", got, c.stored)
				}
			})
		})
	}
}

func TestRestoreUsesTodaysAddress(t *testing.T) {
	play(t, fake.ZoneOptions{}, func(s *scene) {
		s.step.Value = "{public_ip}"
		s.shared(5, peer, s.State().PublicIP)
		s.must(s.run())
		s.SetPower(fake.Stopped)
		s.SetPower(fake.Running)
		s.env.Instance = s.Identity()
		s.restore()
		s.wantValues(peer, s.State().PublicIP)
	})
}

func TestALargeZoneCostsNoMoreCallsThanASmallOne(t *testing.T) {
	for _, size := range []int{10, 10_000} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			play(t, fake.ZoneOptions{}, func(s *scene) {
				for i := range size { // half before the record and half after
					s.zone.Put(fake.Record{Name: fmt.Sprintf("%c%05d.example.com", "az"[2*i/size], i), Values: []string{s.ip}})
				}
				s.shared(5, s.ip)
				s.must(s.run())
				if calls, left := s.Cloud.Count("route53"), len(s.zone.Records()); calls != 3 || left != size {
					s.t.Errorf("made %d calls and left %d records, want 3 and %d", calls, left, size)
				}
			})
		})
	}
}

func TestFiftyHostsLeaveOneRecordAtOnceUnderThrottling(t *testing.T) {
	for _, limit := range []struct {
		burst     int
		perSecond float64
		within    time.Duration
	}{{50, 10, 60 * time.Second}, {5, 5, 85 * time.Second}} {
		t.Run(fmt.Sprint(limit.perSecond, " calls a second"), func(t *testing.T) {
			play(t, fake.ZoneOptions{Propagation: 30 * time.Second, Busy: 100 * time.Millisecond}, func(s *scene) {
				s.Cloud.SetRateLimit("route53", limit.burst, limit.perSecond)
				s.Cloud.Inject(fake.Fault{On: "route53", Kind: fake.DelayAnswer, Delay: 80 * time.Millisecond})
				values, hosts := []string{peer, s.ip}, make([]*scene, 50)
				for i := range hosts {
					hosts[i] = newScene(s.t, faketest.InMemory(s.Group().Launch(fake.InstanceOptions{})), s.zone)
					values = append(values, hosts[i].ip)
				}
				s.shared(10, values...)
				start := time.Now()
				var all sync.WaitGroup
				for _, host := range hosts {
					all.Go(func() {
						if err := host.run(); err != nil {
							s.t.Error(err)
						}
					})
				}
				for len(s.zone.Values(name)) > 2 && time.Since(start) < limit.within {
					time.Sleep(time.Second)
				}
				s.t.Logf("all had left after %s and %d calls", time.Since(start), s.Cloud.Count("route53"))
				s.wantValues(peer, s.ip)
				all.Wait()
			})
		})
	}
}
