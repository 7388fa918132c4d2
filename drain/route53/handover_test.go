package route53

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
)

// neighbour returns another instance with the same options.
func (s *scene) neighbour() *scene {
	other := newScene(s.t, faketest.InMemory(s.Cloud.AddInstance(fake.InstanceOptions{})), s.zone)
	*other.step = *s.step
	return other
}

// enterBefore has the instance enter, and something else happen a while after it has begun.
func (s *scene) enterBefore(lead time.Duration, other func() error) {
	s.t.Helper()
	var entering sync.WaitGroup
	var err error
	entering.Go(func() { err = s.enter() })
	time.Sleep(lead)
	s.must(other())
	entering.Wait()
	s.must(err)
}

func TestAnElasticIPThatMovesBetweenHostsStaysInDNS(t *testing.T) {
	for story, c := range map[string]struct {
		setID                       drain.Template
		unregistered, fresh, drains bool
	}{
		"a shared record":        {},
		"a set by value":         {setID: "{public_ip}"},
		"sets of their own":      {setID: "{instance_id}"},
		"without register":       {unregistered: true},
		"taken during the boot":  {fresh: true},
		"the first host is gone": {drains: true},
	} {
		t.Run(story, func(t *testing.T) {
			play(t, fake.ZoneOptions{}, func(from *scene) {
				from.step.Register, from.step.Value, from.step.SetIdentifier = !c.unregistered, "{public_ip}", c.setID
				to, elastic := from.neighbour(), from.attachElasticIP()
				if c.unregistered {
					from.shared(5, elastic, to.env.Instance.PublicIP)
				}
				if from.must(from.enter()); !c.fresh {
					to.must(to.enter())
				}

				from.env.Instance.PublicIP, to.env.Instance.PublicIP = "192.0.2.7", elastic
				if c.drains {
					to.enterBefore(time.Minute, from.run)
					to.wantValues(elastic)
				} else {
					to.enterBefore(time.Minute, from.enter)
					to.wantValues(elastic, "192.0.2.7")
				}
			})
		})
	}
}

func TestARestartDoesNotEndTheGuardOfAnAddressThatMoved(t *testing.T) {
	play(t, fake.ZoneOptions{}, func(from *scene) {
		from.step.Register, from.step.Value = true, "{public_ip}"
		to, elastic := from.neighbour(), from.attachElasticIP()
		from.must(from.enter())
		from.env.Instance.PublicIP, to.env.Instance.PublicIP = "192.0.2.7", elastic
		ctx, cancel := context.WithTimeout(to.t.Context(), 20*time.Second)
		defer cancel()
		if to.enterWith(ctx) == nil {
			to.t.Error("an entry that was cut short counts as done")
		}
		to.enterBefore(40*time.Second, from.enter)
		to.wantValues(elastic, "192.0.2.7")
	})
}

// Steps without a name are numbered, so a new first one inherits the record of the old.
func TestARecordThatPassesToAnotherStepKeepsTheAddress(t *testing.T) {
	play(t, fake.ZoneOptions{}, func(first *scene) {
		first.step.Register = true
		first.must(first.enter())
		second := newScene(first.t, first.Host, first.zone)
		second.step.Register, first.step.Record = true, "new.example.com"
		second.enterBefore(time.Second, first.enter)
		second.wantValues(second.ip)
	})
}

func TestAValueThatTheStepItselfAddedIsNotGuarded(t *testing.T) {
	play(t, fake.ZoneOptions{}, func(s *scene) {
		s.step.Register, s.step.Value = true, "{public_ip}"
		start := time.Now()
		s.must(s.enter())
		s.attachElasticIP()
		s.must(s.enter())
		if took := time.Since(start); took > 0 {
			s.t.Errorf("entering took %s", took)
		}
		time.Sleep(time.Hour)
		reads := s.Cloud.Count("ListResourceRecordSets")
		if s.must(s.enter()); s.Cloud.Count("ListResourceRecordSets") != reads+1 {
			s.t.Error("entering again read the record more than once")
		}
	})
}
