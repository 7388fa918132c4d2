package route53

import (
	"context"
	"testing"

	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
)

func (s *scene) enter() error { return s.enterWith(s.t.Context()) }

// enterWith calls Enter as the daemon does, with the entry record in place of the drain's.
func (s *scene) enterWith(ctx context.Context) error {
	env := *s.env
	env.Saved = env.Entry
	err := s.step.Enter(ctx, &env)
	s.env.Entry = env.Saved
	return err
}

func (s *scene) attachElasticIP() string {
	s.AttachElasticIP()
	s.env.Instance = s.Identity()
	return s.env.Instance.PublicIP
}

func TestDNSFollowsAnElasticIPAndADrainRemovesIt(t *testing.T) {
	for story, c := range map[string]struct {
		setID drain.Template
		peer  fake.Record
	}{
		"a shared record": {"", fake.Record{}},
		"a shared set":    {"blue", fake.Record{SetIdentifier: "blue", Weight: new(int64(1))}},
		"its own set":     {"{instance_id}", fake.Record{SetIdentifier: "a", MultiValue: true}},
		"a set by value":  {"{public_ip}", fake.Record{SetIdentifier: "a", MultiValue: true}},
	} {
		t.Run(story, func(t *testing.T) {
			play(t, fake.ZoneOptions{}, func(s *scene) {
				s.step.Register, s.step.Value, s.step.SetIdentifier = true, "{public_ip}", c.setID
				c.peer.Name, c.peer.Values = name, []string{peer}
				s.zone.Put(c.peer)
				s.must(s.enter())
				elastic := s.attachElasticIP()
				s.must(s.enter())
				s.wantValues(peer, elastic)
				s.must(s.run())
				s.wantValues(peer)
			})
		})
	}
}

func TestADrainRemovesTheRegisteredAddressBeforeEnterHasFollowed(t *testing.T) {
	for _, address := range []string{"192.0.2.7", ""} {
		t.Run("now "+address, func(t *testing.T) {
			play(t, fake.ZoneOptions{}, func(s *scene) {
				s.step.Register, s.step.Value = true, "{public_ip}"
				s.shared(5, peer)
				s.must(s.enter())
				s.env.Instance.PublicIP = address
				s.must(s.run())
				s.wantValues(peer)
				s.wantDetail("waited out its TTL")

				s.env.Instance.PublicIP = "192.0.2.8"
				s.restore()
				s.wantValues(peer, "192.0.2.8")
			})
		})
	}
}

func TestAnAddressThatIsLostLeavesDNS(t *testing.T) {
	play(t, fake.ZoneOptions{}, func(s *scene) {
		s.step.Register, s.step.Value = true, "{public_ip}"
		s.must(s.enter())
		s.env.Instance.PublicIP = ""
		s.wantError(s.enter(), "{public_ip} has no value")
		s.wantValues()
	})
}

func TestAnAddressThatSomebodyElseAddedIsFollowedToo(t *testing.T) {
	play(t, fake.ZoneOptions{}, func(s *scene) {
		s.step.Value = "{public_ip}"
		s.shared(5, peer, s.State().PublicIP)
		s.must(s.enter())
		elastic := s.attachElasticIP()
		s.must(s.enter())
		s.wantValues(peer, elastic)

		s.shared(5, peer) // and one that is not in the record is not put there
		s.attachElasticIP()
		s.must(s.enter())
		s.wantValues(peer)
	})
}

func TestARecordThatTheConfigNoLongerNamesIsLeft(t *testing.T) {
	for story, next := range map[string]func(*scene) error{"on entering": (*scene).enter, "in a drain": (*scene).run} {
		t.Run(story, func(t *testing.T) {
			play(t, fake.ZoneOptions{}, func(s *scene) {
				s.step.Register = true
				s.must(s.enter())
				s.step.Record = "renamed.example.com"
				s.must(next(s))
				s.wantValues()
			})
		})
	}
}

func TestARegistrationWhoseAnswerWasLostIsStillRemoved(t *testing.T) {
	play(t, fake.ZoneOptions{}, func(s *scene) {
		s.step.Register, s.step.Value = true, "{public_ip}"
		s.Cloud.Inject(fake.Fault{On: "ChangeResourceRecordSets", Kind: fake.LoseAnswer, Times: 1})
		s.Cloud.Inject(fake.Fault{On: "ListResourceRecordSets", Kind: fake.Deny, Skip: 1, Times: 1})
		s.wantError(s.enter(), "access denied")
		s.attachElasticIP()
		s.must(s.run())
		s.wantValues()
	})
}

func TestAnAddressThatADrainGaveUpMayBeAPeersByTheNextEntry(t *testing.T) {
	play(t, fake.ZoneOptions{}, func(s *scene) {
		s.step.Register, s.step.Value = true, "{public_ip}"
		first := s.env.Instance.PublicIP
		s.must(s.enter())
		s.must(s.run())
		s.shared(5, first)
		second := s.attachElasticIP()
		s.restore()
		s.must(s.enter())
		s.wantValues(first, second)
	})
}

func TestItsOwnSetIsDeletedWithoutAReadUnlessThatHasChanged(t *testing.T) {
	play(t, fake.ZoneOptions{}, func(s *scene) {
		s.step.Register, s.step.SetIdentifier = true, "{instance_id}"
		s.must(s.enter())
		reads := s.Cloud.Count("ListResourceRecordSets")
		s.must(s.run())
		if s.wantValues(); s.Cloud.Count("ListResourceRecordSets") != reads {
			s.t.Error("the drain read the record")
		}

		s.restore()
		s.env.Saved = nil
		s.must(s.enter())
		s.zone.Put(fake.Record{Name: name, SetIdentifier: s.ID(), MultiValue: true, HealthCheck: "added-since", Values: []string{s.ip}})
		s.must(s.run())
		s.wantValues()
		if s.restore(); s.zone.Records()[0].HealthCheck != "added-since" {
			s.t.Errorf("restored %+v", s.zone.Records())
		}
	})
}

func TestARecordSavedByVersion010IsRestored(t *testing.T) {
	play(t, fake.ZoneOptions{}, func(s *scene) {
		s.env.Saved = []byte(`{"entry":{"zone":"Z0123456789","name":"workers.example.com","type":"A","value":"10.7.7.7"},` +
			`"sets":[{"Name":"workers.example.com.","Type":"A","AliasTarget":null,"ResourceRecords":[{"Value":"10.7.7.7"}],"SetIdentifier":"a","TTL":7,"Weight":3}],` +
			`"change_id":"/change/C1","removed":"1999-12-31T23:00:00Z","in_sync":"1999-12-31T23:01:00Z"}`)
		s.restore()
		if s.wantValues(s.ip); *s.zone.Records()[0].Weight != 3 {
			s.t.Errorf("restored %+v", s.zone.Records())
		}
	})
}

func TestASetNamedAfterTheAddressIsRestoredUnderTheNewOne(t *testing.T) {
	play(t, fake.ZoneOptions{}, func(s *scene) {
		s.step.Register, s.step.Value, s.step.SetIdentifier = true, "{public_ip}", "{public_ip}"
		s.must(s.enter())
		s.must(s.run())
		elastic := s.attachElasticIP()
		s.restore()
		s.env.Saved = nil
		s.must(s.enter())
		s.wantValues(elastic)
		s.must(s.run())
		s.wantValues()
	})
}
