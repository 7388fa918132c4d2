package upgrade

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
	"github.com/lastcalld/lastcall/test/rig"
)

const (
	logFile    = "logs/app.log"
	recordName = "workers.example.com"
	neighbour  = "10.9.9.9"
)

// A host has a step of each type that saves a record and needs no systemd.
type host struct {
	*rig.Rig
	t       *testing.T
	bucket  *fake.Bucket
	zone    *fake.Zone
	web     *fake.TargetGroup
	queue   *fake.Queue
	message fake.Message // received, for a job to work on

	shippedBefore map[string][]byte
}

func newHost(t *testing.T, age time.Duration) *host {
	c := faketest.NewCloud(t, fake.Options{})
	instance := c.AddGroup(fake.GroupOptions{Hooks: []fake.Hook{{Name: "lastcall"}}, NoReplacements: true}).Launch(fake.InstanceOptions{ID: "i-0123456789abcdef0", Age: age})
	h := &host{
		Rig: rig.On(t, instance), t: t, bucket: c.AddBucket(fake.BucketOptions{}), zone: c.AddZone(fake.ZoneOptions{}),
		web:   c.AddTargetGroup(fake.TargetGroupOptions{Name: "arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/web/0123456789abcdef", Delay: -1}),
		queue: c.AddQueue(fake.QueueOptions{Visibility: time.Hour}),
	}
	h.zone.Put(fake.Record{Name: recordName, TTL: 1, Values: []string{neighbour}})
	h.queue.Send("encode")
	h.message, _ = h.queue.Receive()
	h.WriteFile(logFile, lines(0, 4500)) // a whole piece of 4 MiB, and part of the next
	h.Configure(fmt.Sprintf(`
protection: {linger: 0s}
steps:
  - {type: route53, name: dns, zone_id: %s, record: %s}
  - {type: elb, name: web, target_group_arns: [%q]}
  - {type: sqs, name: queue, queue_url: %q}
  - {type: command, name: leave, phase: cordon, run: [mkdir, $DIR/left], restore: [rmdir, $DIR/left]}
  - {type: command, name: worker, run: [mkdir, $DIR/stopped], restore: [rmdir, $DIR/stopped]}
  - {type: s3, name: logs, bucket: example-logs, prefix: "drains/{reason}", paths: [$DIR/logs]}
`, h.zone.ID(), recordName, h.web.ARN(), h.queue.URL()))
	return h
}

func lines(from, to int) string {
	var text strings.Builder
	for n := from; n < to; n++ {
		fmt.Fprintf(&text, "%06d %s\n", n, strings.Repeat("x", 1000))
	}
	return text.String()
}

func (h *host) takeTraffic() {
	h.zone.Put(fake.Record{Name: recordName, TTL: 1, Values: []string{neighbour, h.State().PrivateIP}})
	h.web.Register(h.ID(), 8080)
}

func (h *host) report() api.Report { return must(h.API.Report(h.t.Context())) }

func (h *host) waitSteps(names ...string) {
	h.Eventually(fmt.Sprint(names, " are done"), func() bool {
		return !slices.ContainsFunc(h.report().Steps, func(step api.StepReport) bool {
			return slices.Contains(names, step.Name) && step.Status != api.StepDone
		})
	})
}

func TestJobsOutliveAnUpgrade(t *testing.T) {
	story{
		begin: func(h *host) {
			must(h.API.StartJob(h.t.Context(), "encode", api.JobRequest{
				TTL: api.Duration(time.Hour), SQS: &api.Message{QueueURL: h.queue.URL(), ReceiptHandle: h.message.Handle},
			}))
			h.MustRun("run", "--id", "over", "--", "true")
			h.Start("run", "--id", "build", "--", "sleep", "60")
			h.WaitStatus("both jobs run", func(s api.Status) bool { return len(s.Jobs) == 2 })
		},
		stage: func(h *host) { h.SetProtected(true) },
		finish: func(h *host) {
			h.WaitStatus("both jobs are back", func(s api.Status) bool { return len(s.Jobs) == 2 && s.Protected })
			h.Eventually("the message is kept hidden", func() bool {
				return h.Count("ChangeMessageVisibility")+h.Count("ChangeMessageVisibilityBatch") > 0
			})
			h.MustRun("run", "--id", "build", "--", "true") // its holder is back, and ends it
			h.WaitStatus("the job with a TTL is left", func(s api.Status) bool { return len(s.Jobs) == 1 && s.Jobs[0].ID == "encode" })
			if !h.Protected() || h.queue.Counts().InFlight != 1 {
				h.t.Errorf("protected: %t; the queue: %+v", h.Protected(), h.queue.Counts())
			}
			h.MustRun("job", "end", "encode")
			h.WaitProtected(false)
		},
	}.tell(t, "mid-job")
}

func TestADrainOutlivesAnUpgradeAndShipsEachLineOnce(t *testing.T) {
	story{
		begin: func(h *host) {
			h.takeTraffic()
			h.MustRun("job", "start", "build", "--ttl", "1h")
			h.ForceTerminate()
			h.WaitState(api.Draining)
			h.waitSteps("dns", "web", "queue", "leave")
			h.Eventually("both pieces are shipped", func() bool { return len(h.pieces()) == 2 })
			h.WaitCalls("spot/instance-action", 10) // and noted as shipped
		},
		stage: func(h *host) {
			check(os.Mkdir(h.Path("left"), 0o755)) // a second run of that step would fail
			h.SetProtected(true)
			h.ForceTerminate()
		},
		finish: func(h *host) {
			h.WaitStatus("the drain waits for the job", func(s api.Status) bool { return s.WaitingFor == "1 job" })
			log := must(os.OpenFile(h.Path(logFile), os.O_WRONLY|os.O_APPEND, 0))
			must(log.WriteString(lines(4500, 4600)))
			check(log.Close())
			h.MustRun("job", "end", "build")
			h.Eventually("our hook is completed", func() bool { return h.Action("lastcall").Completed })
			h.waitSteps("dns", "web", "queue", "leave", "worker", "logs")
			h.expectWholeLog()
		},
	}.tell(t, "mid-drain")
}

func (h *host) expectWholeLog() {
	if _, again := h.pieces()[slices.Min(slices.Collect(maps.Keys(h.shippedBefore)))]; again {
		h.t.Error("the first piece was sent again")
	}
	for _, object := range h.bucket.Objects("") {
		if folder := "drains/lifecycle/" + h.ID() + "/" + h.report().ID + "/"; !strings.HasPrefix(object.Key, folder) {
			h.t.Errorf("%s is not in %s", object.Key, folder)
		}
	}
	pieces := maps.Clone(h.shippedBefore)
	maps.Copy(pieces, h.pieces())
	var log []byte
	for _, name := range slices.Sorted(maps.Keys(pieces)) {
		log = append(log, must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(pieces[name])))))...)
	}
	if want := lines(0, 4600); string(log) != want {
		h.t.Errorf("the pieces %v hold %d bytes, and the log %d", slices.Sorted(maps.Keys(pieces)), len(log), len(want))
	}
}

func TestPendingRestoresOutliveAnUpgrade(t *testing.T) {
	story{
		begin: func(h *host) {
			h.takeTraffic()
			h.MustRun("drain")
			h.WaitState(api.Drained)
			h.WriteFile("stopped/busy", "") // the worker's restore fails, and traffic waits for it
			must(h.API.Resume(h.t.Context()))
			h.WaitStatus("a restore has failed", func(s api.Status) bool { return len(s.Problems) > 0 })
		},
		stage: func(h *host) {
			check(os.Mkdir(h.Path("left"), 0o755))
			check(os.Mkdir(h.Path("stopped"), 0o755))
		},
		finish: func(h *host) {
			h.Eventually("all is back", func() bool {
				return !h.Exists("left") && !h.Exists("stopped") && len(h.zone.Values(recordName)) == 2 && len(h.web.Targets()) == 1
			})
			h.WaitStatus("nothing is left to restore", func(s api.Status) bool { return s.State == api.Serving && len(s.Restoring) == 0 })
			if target := h.web.Targets()[0]; target.Port != 8080 || !slices.Contains(h.zone.Values(recordName), h.State().PrivateIP) {
				h.t.Errorf("the target is %+v, and the record %v", target, h.zone.Values(recordName))
			}
		},
	}.tell(t, "restores-pending")
}
