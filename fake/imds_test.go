package fake_test

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"

	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
)

func read(t *testing.T, host *faketest.Host, path string) string {
	return must(host.Session.Metadata().Get(t.Context(), path)).Body
}

func TestEachInstanceHasItsOwnIMDSOnLoopback(t *testing.T) {
	c := faketest.NewCloud(t, fake.Options{Region: "eu-west-1"})
	for _, opts := range []fake.InstanceOptions{{}, {OnDemand: true, NoPublicIP: true, Age: time.Hour}} {
		host := faketest.Loopback(t, c.AddInstance(opts))
		equal(t, "identity", must(host.Session.Metadata().Identify(t.Context())), host.Identity())

		resp := must(http.Get(host.Endpoint + "/latest/meta-data/instance-id"))
		resp.Body.Close()
		equal(t, "status without a token", resp.StatusCode, http.StatusUnauthorized)
		equal(t, "connection closed", resp.Close, true)

		role := ec2rolecreds.New(func(o *ec2rolecreds.Options) { o.Client = imds.New(imds.Options{Endpoint: host.Endpoint}) })
		keys := must(role.Retrieve(t.Context()))
		equal(t, "has keys", keys.HasKeys() && !keys.Expired(), true)
	}
}

func TestOnlyLoopbackIsServed(t *testing.T) {
	i := faketest.NewCloud(t, fake.Options{}).Standard()
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0", "host.invalid:0", "127.0.0.1", ""} {
		if _, err := i.Listen(address); err == nil || !strings.Contains(err.Error(), "loopback") {
			t.Errorf("%q: got %v, want a refusal", address, err)
		}
	}
}

func TestASpotNoticeKeepsItsTimeAndEndsWithTheNextStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := faketest.Standard(t)
		before := host.Identity()
		equal(t, "no notice", read(t, host, "spot/instance-action"), "")
		host.Cloud.SetClockSkew(time.Hour)
		host.Interrupt(fake.SpotStop, fake.SpotWarning)
		host.Rebalance()
		pass(time.Minute)
		item := must(host.Session.Metadata().Get(t.Context(), "spot/instance-action"))
		equal(t, "notice", item.Body, `{"action":"stop","time":"2000-01-01T01:02:00Z"}`)
		equal(t, "skew", time.Until(item.Date), time.Hour)
		equal(t, "rebalance", read(t, host, "events/recommendations/rebalance"), `{"noticeTime":"2000-01-01T01:00:00Z"}`)

		pass(time.Minute)
		equal(t, "power", host.State().Power, fake.Stopped)
		host.SetPower(fake.Running)
		after := must(host.Session.Metadata().Identify(t.Context()))
		equal(t, "new start and address", after.Started.After(before.Started) && after.PublicIP != before.PublicIP, true)
		equal(t, "notices", read(t, host, "spot/instance-action")+read(t, host, "events/recommendations/rebalance"), "")
	})
}

func TestMaintenanceMovesAndIsCanceled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		host := faketest.Standard(t)
		event := host.ScheduleMaintenance("instance-stop", time.Hour)
		event.Move(48 * time.Hour)
		event.Cancel()
		equal(t, "events", read(t, host, "events/maintenance/scheduled"),
			`[{"Code":"instance-stop","Description":"[Canceled] scheduled instance-stop","State":"canceled","NotBefore":"3 Jan 2000 00:00:00 GMT","EventId":"`+event.ID()+`"}]`)
		event.Remove()
		equal(t, "events", read(t, host, "events/maintenance/scheduled"), "[]")
	})
}

func TestTokensCanBeInvalidatedAndPathsOverridden(t *testing.T) {
	host := faketest.Standard(t)
	metadata := host.Session.Metadata()
	const path = "autoscaling/target-lifecycle-state"
	undo := host.Override(path, http.StatusNotFound, "")
	equal(t, "found", must(metadata.Get(t.Context(), path)).Found, false)
	undo()
	host.InvalidateTokens()
	equal(t, "target", must(metadata.Get(t.Context(), path)).Body, "InService")
	equal(t, "tokens asked for", host.Count("token"), 2)
}

func TestTagsAreOffUnlessAskedFor(t *testing.T) {
	const path = "tags/instance/aws:autoscaling:groupName"
	host := faketest.Standard(t)
	equal(t, "off", read(t, host, path), "")
	equal(t, "on", read(t, faketest.InMemory(host.Group().Launch(fake.InstanceOptions{TagsInIMDS: true})), path), "workers")
}
