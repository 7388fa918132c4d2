// Package crowd has many hosts leave one Route 53 record at once, under the account's
// rate limit. It runs the real step and the SDK in a testing/synctest bubble.
package crowd

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/drain/draintest"
	"github.com/lastcalld/lastcall/drain/route53"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
)

const (
	record = "workers.example.com"
	stays  = "10.255.255.254"
	// noticeSpread is how far apart hosts that poll IMDS learn of one notice.
	noticeSpread = 500 * time.Millisecond
	// limit is the step's default timeout.
	limit = 2 * time.Minute
)

// A Departure is what a run assumes.
type Departure struct {
	Hosts   int
	Latency time.Duration // of each call
	// Scattered gives the hosts random addresses in a /16. Otherwise they are neighbours,
	// which is the easier case.
	Scattered bool
	// OwnSets has each host register a set of its own, where otherwise all share one.
	OwnSets bool
}

// A Result is what a run measured.
type Result struct {
	Took time.Duration // until the last host was out of the record
	// Calls and Changes are averages for a host. Calls counts the refused ones too, and the
	// questions whether a change has propagated. Changes counts those that were not throttled.
	Calls, Changes float64
}

// Run plays a departure, and fails the test unless exactly the hosts' values go.
func (d Departure) Run(t *testing.T) (result Result) {
	synctest.Test(t, func(t *testing.T) {
		account := faketest.NewCloud(t, fake.Options{CallLog: 100 * d.Hosts})
		zone := account.AddZone(fake.ZoneOptions{Propagation: 30 * time.Second})
		leave := d.join(t, account, zone)
		before, start := len(account.Calls()), time.Now()
		account.SetRateLimit("route53", 50, 10)
		account.Inject(fake.Fault{On: "route53", Kind: fake.DelayAnswer, Delay: d.Latency})
		var hosts sync.WaitGroup
		for _, run := range leave {
			hosts.Go(run)
		}
		hosts.Wait()
		if left := zone.Values(record); !slices.Equal(left, []string{stays}) {
			t.Errorf("the record holds %d values, want only %s", len(left), stays)
		}
		for _, call := range account.Calls()[before:] {
			result.Calls++
			if call.Operation == "ChangeResourceRecordSets" && call.Error != "Throttling" {
				result.Changes++
				result.Took = call.Time.Sub(start)
			}
		}
	})
	result.Calls, result.Changes = result.Calls/float64(d.Hosts), result.Changes/float64(d.Hosts)
	return result
}

// join puts the hosts in the record, and returns each one's drain.
func (d Departure) join(t *testing.T, account *fake.Cloud, zone *fake.Zone) (leave []func()) {
	shared := fake.Record{Name: record, TTL: 10, Values: []string{stays}}
	if d.OwnSets {
		shared.SetIdentifier, shared.MultiValue = "stays", true
		zone.Put(shared)
	}
	for _, n := range rand.Perm(1 << 16)[:d.Hosts] {
		host := faketest.InMemory(account.AddInstance(fake.InstanceOptions{}))
		env, drain := draintest.NewEnv(t, host.Identity(), host.AWS)
		if env.Log = zap.NewNop(); d.Scattered {
			env.Instance.PrivateIP = fmt.Sprintf("10.1.%d.%d", n>>8, n&255)
		}
		step := route53.Type.New().(*route53.Step)
		step.ZoneID, step.Record = zone.ID(), record
		if d.OwnSets {
			step.SetIdentifier, step.Register = "{instance_id}", true
			if err := step.Enter(t.Context(), env); err != nil {
				t.Fatal(err)
			}
			env.Entry, env.Saved = env.Saved, nil
		} else {
			shared.Values = append(shared.Values, env.Instance.PrivateIP)
		}
		leave = append(leave, func() {
			time.Sleep(rand.N(noticeSpread))
			drain.Ends = time.Now().Add(limit)
			ctx, cancel := context.WithDeadline(t.Context(), drain.Ends)
			defer cancel()
			if err := step.Run(ctx, env); err != nil {
				t.Error(err)
			}
		})
	}
	zone.Put(shared)
	return leave
}
