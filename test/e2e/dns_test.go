package e2e

import (
	"net/http"
	"slices"
	"testing"

	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/rig"
)

func TestDNSFollowsAnElasticIPThatIsAttachedLater(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	zone := r.Cloud.AddZone(fake.ZoneOptions{})
	r.Configure(`steps: [{type: route53, zone_id: ` + zone.ID() + `, record: web.example.com, value: "{public_ip}", register: true, ttl: 0s}]`)
	followed := func() bool { return slices.Equal(zone.Values("web.example.com"), []string{r.State().PublicIP}) }
	r.StartDaemon()
	r.Eventually("the first address", followed)
	r.AttachElasticIP()
	r.Eventually("the Elastic IP alone", followed)

	r.Daemon.Stop()
	r.AttachElasticIP()
	r.StartDaemon()
	r.Eventually("the address that came while the daemon was away", followed)

	r.MustRun("drain", "--wait")
	if left := zone.Values("web.example.com"); len(left) > 0 {
		t.Errorf("the drain left %v", left)
	}
}

func TestDNSDropsAnAddressThatIsLostButNotOneThatCannotBeRead(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	zone := r.Cloud.AddZone(fake.ZoneOptions{})
	r.Configure(`steps: [{type: route53, zone_id: ` + zone.ID() + `, record: web.example.com, value: "{public_ip}", register: true}]`)
	r.StartDaemon()
	r.Eventually("the address", func() bool { return len(zone.Values("web.example.com")) == 1 })

	r.Override("public-ipv4", http.StatusServiceUnavailable, "")
	reads := r.Count("public-ipv4")
	r.Eventually("failed reads", func() bool { return r.Count("public-ipv4") > reads+2 })
	if changes := r.Count("ChangeResourceRecordSets"); changes != 1 {
		t.Errorf("made %d changes, want only the registration", changes)
	}
	r.Override("public-ipv4", http.StatusNotFound, "")
	r.Eventually("the address to go", func() bool { return len(zone.Values("web.example.com")) == 0 })
}

func TestDNSFollowsTheConfigAtARestart(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	zone := r.Cloud.AddZone(fake.ZoneOptions{})
	configure := func(record string) {
		r.Configure(`steps: [{type: route53, zone_id: ` + zone.ID() + `, record: ` + record + `, register: true}]`)
	}
	configure("old.example.com")
	r.StartDaemon()
	r.Eventually("the first record", func() bool { return len(zone.Values("old.example.com")) == 1 })
	r.WaitCalls("spot/instance-action", 3) // for the daemon to save that the step has entered
	configure("new.example.com")
	r.RestartDaemon()
	r.Eventually("the second record alone", func() bool {
		return len(zone.Values("old.example.com")) == 0 && len(zone.Values("new.example.com")) == 1
	})
}
