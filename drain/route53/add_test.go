package route53

import (
	"reflect"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
)

func TestEnteringServiceChangesNothingUnlessAsked(t *testing.T) {
	play(t, fake.ZoneOptions{}, func(s *scene) {
		s.must(s.enter())
		if calls := s.Cloud.Count("route53"); calls > 0 {
			s.t.Errorf("made %d calls", calls)
		}
	})
}

func TestRegisterJoinsWhatIsThere(t *testing.T) {
	const own = "10.1.2.3"
	for story, c := range map[string]struct {
		setID  drain.Template
		before []fake.Record
		want   fake.Record
	}{
		"a new record":    {"", nil, fake.Record{TTL: 30, Values: []string{own}}},
		"a shared record": {"", []fake.Record{{TTL: 10, Values: []string{peer}}}, fake.Record{TTL: 10, Values: []string{peer, own}}},
		"a new set":       {"b", nil, fake.Record{SetIdentifier: "b", MultiValue: true, TTL: 30, Values: []string{own}}},
		"weighted sets": {
			"b", []fake.Record{{SetIdentifier: "a", Weight: new(int64(40)), TTL: 10, Values: []string{peer}}},
			fake.Record{SetIdentifier: "b", Weight: new(int64(40)), TTL: 10, Values: []string{own}},
		},
	} {
		t.Run(story, func(t *testing.T) {
			play(t, fake.ZoneOptions{}, func(s *scene) {
				s.step.Register, s.step.SetIdentifier, s.step.Value = true, c.setID, own
				for _, record := range c.before {
					record.Name = name
					s.zone.Put(record)
				}
				s.Cloud.Inject(fake.Fault{On: "ChangeResourceRecordSets", Kind: fake.LoseAnswer, Times: 1})
				s.must(s.enter())
				s.must(s.enter())
				records := s.zone.Records()
				if c.want.Name, c.want.Type = name+".", "A"; !reflect.DeepEqual(records[len(records)-1], c.want) {
					s.t.Errorf("the zone holds %+v, want %+v", records, c.want)
				}
			})
		})
	}
}

func TestRegisterReplacesTheOldAddressInTheInstancesOwnSet(t *testing.T) {
	play(t, fake.ZoneOptions{}, func(s *scene) {
		s.step.Register, s.step.SetIdentifier, s.step.Value = true, "{instance_id}", "{public_ip}"
		s.zone.Put(fake.Record{Name: name, SetIdentifier: s.ID(), MultiValue: true, Values: []string{"192.0.2.1"}})
		s.must(s.enter())
		s.wantValues(s.State().PublicIP)
	})
}

func TestRegisterSaysWhyItCannot(t *testing.T) {
	for cause, record := range map[string]fake.Record{
		"give the step a set_identifier": {Name: name, SetIdentifier: "a", MultiValue: true, Values: []string{peer}},
		"it is an alias":                 {Name: name, Alias: &fake.Alias{ZoneID: "Z1", DNSName: "lb.example.com."}},
	} {
		t.Run(cause, func(t *testing.T) {
			play(t, fake.ZoneOptions{}, func(s *scene) {
				s.step.Register = true
				s.zone.Put(record)
				s.wantError(s.enter(), cause)
			})
		})
	}
}

func TestRegisterReplacesTheValueOfANamedSetThatHoldsOnlyOneAndLogsIt(t *testing.T) {
	play(t, fake.ZoneOptions{}, func(s *scene) {
		core, logs := observer.New(zap.InfoLevel)
		s.step.Register, s.step.SetIdentifier, s.env.Log = true, "blue", zap.New(core)
		s.zone.Put(fake.Record{Name: name, SetIdentifier: "blue", MultiValue: true, Values: []string{peer}})
		s.must(s.enter())
		s.must(s.enter())
		s.wantValues(s.ip)
		if logs.FilterField(zap.String("value", s.ip)).Len() != 1 {
			s.t.Errorf("logged %v", logs.All())
		}
	})
}

func TestARestoreDoesNotPushAnotherHostOutOfASetThatItDoesNotName(t *testing.T) {
	play(t, fake.ZoneOptions{}, func(s *scene) {
		s.zone.Put(fake.Record{Name: name, SetIdentifier: "blue", MultiValue: true, Values: []string{s.ip}})
		s.must(s.run())
		s.zone.Put(fake.Record{Name: name, SetIdentifier: "blue", MultiValue: true, Values: []string{peer}})
		s.wantError(s.step.Restore(s.t.Context(), s.env), "only one value, and has "+peer)
		s.wantValues(peer)
	})
}

func TestARestoreIntoAZoneThatIsGoneIsDone(t *testing.T) {
	play(t, fake.ZoneOptions{}, func(s *scene) {
		s.must(drain.Save(s.env, removal{Entry: Entry{Zone: "ZGONE", Name: name, Type: "A", Value: s.ip}}))
		s.restore()
	})
}
