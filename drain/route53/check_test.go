package route53

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
)

func TestCheckReadsOnlyAndSaysWhatADrainWouldMeet(t *testing.T) {
	for want, arrange := range map[string]func(*scene){
		"ok a TTL of 1m0s leaves 25s":            func(s *scene) { s.shared(60, s.ip) },
		"warning " + name + " has a TTL of 5m0s": func(s *scene) { s.shared(300, s.ip) },
		"is not in the A record":                 func(s *scene) { s.shared(60, peer) },
		"will be added":                          func(s *scene) { s.step.Register = true },
		"lower the ttl of the step":              func(s *scene) { s.step.Register, s.step.TTL = true, time.Hour },
		"failure there is no hosted zone Z404":   func(s *scene) { s.step.ZoneID = "Z404" },
		"failure {public_ip} has no value":       func(s *scene) { s.step.Value, s.env.Instance.PublicIP = "{public_ip}", "" },
		`cache "no such name" for 15m0s`:         func(s *scene) { s.shared(60, s.ip) },
		"--start-record-name example.com. --start-record-type SOA": func(s *scene) {
			s.step.Register = true
			s.zone.Put(fake.Record{Name: "example.com", Values: []string{peer}})
		},
		"find the next one within 30s": func(s *scene) {
			s.shared(60, s.ip)
			s.zone.Put(fake.Record{Name: "example.com", Type: "SOA", TTL: 900, Values: []string{"ns. host. 1 7200 900 1209600 30"}})
		},
		"warning " + name + " has 101 values": func(s *scene) {
			values := []string{s.ip}
			for i := range crowdCeiling {
				values = append(values, fmt.Sprint("10.8.8.", i))
			}
			s.shared(5, values...)
		},
		"use an elb step":                      func(s *scene) { s.zone.Put(fake.Record{Name: name, Alias: &fake.Alias{DNSName: "lb."}}) },
		"allow route53:ListResourceRecordSets": func(s *scene) { s.Cloud.Inject(fake.Fault{On: "route53", Kind: fake.Deny}) },
		`--start-record-identifier 'it'\''s $(one)'`: func(s *scene) {
			s.zone.Put(fake.Record{Name: name, SetIdentifier: "it's $(one)", MultiValue: true, TTL: 300, Values: []string{s.ip}})
		},
	} {
		t.Run(want, func(t *testing.T) {
			play(t, fake.ZoneOptions{}, func(s *scene) {
				arrange(s)
				s.env.Host = nil
				if got := fmt.Sprint(s.step.Check(s.t.Context(), s.env)); !strings.Contains(got, want) {
					s.t.Errorf("found %s", got)
				}
				if s.Cloud.Count("ChangeResourceRecordSets") > 0 {
					s.t.Error("the check changed the zone")
				}
			})
		})
	}
}

func TestAWriteCheckFindsARoleThatMayOnlyReadAndChangesNothing(t *testing.T) {
	play(t, fake.ZoneOptions{}, func(s *scene) {
		s.shared(60, s.ip)
		s.env.Host = nil
		for actions, want := range map[string]string{
			"route53:*":     "ok the role may remove values from " + name,
			"route53:List*": "failure cannot change " + name + ": ChangeResourceRecordSets: access denied; allow route53:ChangeResourceRecordSets",
		} {
			s.must(s.Cloud.SetPolicy([]byte(`{"Statement":[{"Effect":"Allow","Action":"` + actions + `","Resource":"*"}]}`)))
			if got := fmt.Sprint(s.step.CheckWrite(s.t.Context(), s.env)); !strings.Contains(got, want) {
				s.t.Errorf("with %s: found %s", actions, got)
			}
			s.wantValues(s.ip)
		}
	})
}

func TestBadOptionsNameTheirKey(t *testing.T) {
	for want, spoil := range map[string]func(*Step){
		`zone_id: "example.com"`:                     func(s *Step) { s.ZoneID = "example.com" },
		`record: ""`:                                 func(s *Step) { s.Record = "" },
		`record: "https://example.com"`:              func(s *Step) { s.Record = "https://example.com" },
		`record_type: "NS"`:                          func(s *Step) { s.RecordType = "NS" },
		`value: "{private_ip}" is not an IPv6`:       func(s *Step) { s.RecordType = "AAAA" },
		`value: "host.example.com" is not an IPv4`:   func(s *Step) { s.Value = "host.example.com" },
		"ttl: 1.5s is not a whole number of seconds": func(s *Step) { s.TTL = 1500 * time.Millisecond },
	} {
		step := Type.New().(*Step)
		step.ZoneID, step.Record = "Z0123456789", name
		spoil(step)
		if err := step.Validate(); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestThePolicyNamesTheRecordAsIAMSpellsIt(t *testing.T) {
	for record, want := range map[drain.Template]string{
		"Workers.Example.com.":              name,
		"*.example.com":                     `\052.example.com`,
		"{instance_id}.{zone}.example.com":  "*.*.example.com",
		"web-{instance_id}-a.b.example.com": "web-*-a.b.example.com",
	} {
		if got := namePattern(record); got != want {
			t.Errorf("%s is %s in the policy, want %s", record, got, want)
		}
	}
}
