package loop_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap/zaptest"

	"github.com/lastcalld/lastcall/agent/loop"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
	"github.com/lastcalld/lastcall/test/sim"
)

func TestCredentialsAreFetchedAheadOfNeedAndAfreshAfterAWakeUp(t *testing.T) {
	host := faketest.Loopback(t, faketest.NewCloud(t, fake.Options{}).Standard())
	node := sim.NewNode(host.Instance)
	node.Config.IMDS.Interval = 10 * time.Millisecond
	running := loop.New(loop.Options{Config: node.Config, Session: faketest.Load(t, host), Log: zaptest.NewLogger(t), Store: &node.Disk, Host: node})
	ctx, stop := context.WithTimeout(t.Context(), 30*time.Second)
	var daemon sync.WaitGroup
	daemon.Go(func() { running.Run(ctx) })
	defer daemon.Wait()
	defer stop()

	const role = "iam/security-credentials"
	await := func(name string, count int) {
		t.Helper()
		for host.Count(name) < count {
			if time.Sleep(5 * time.Millisecond); ctx.Err() != nil {
				t.Fatalf("%d requests for %s, want %d", host.Count(name), name, count)
			}
		}
	}
	await(role, 1)
	await("aws", 3) // all that an idle instance makes
	fetches := host.Count(role)
	node.Wake(10 * time.Minute)
	await(role, fetches+1)
}
