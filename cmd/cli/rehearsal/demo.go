package rehearsal

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/config/loader"
	"github.com/lastcalld/lastcall/cmd/cli/timeline"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
)

const demoConfig = `
imds: {interval: 100ms}
steps:
  - type: route53
    zone_id: Z0123456789
    record: workers.example.com
  - type: s3
    bucket: example-logs
    paths: [$DIR/*.log]
`

// What the config names, and the videos: one that there is time for, one that
// there is not, and one that comes too late to be started.
const (
	demoQueue       = "encodes"
	demoRecord      = "workers.example.com"
	demoPeer        = "10.0.0.99"
	demoBucket      = "example-logs"
	demoCheckpoints = "checkpoints"

	shortVideo = "trailer.mov"
	longVideo  = "feature.mov"
	lateVideo  = "teaser.mov"
)

const (
	// demoWarning stands in for a Spot notice's two minutes. Cordon gets 5 s of it.
	demoWarning = 12 * time.Second
	// demoGrace is short enough to leave the short video its time.
	demoGrace = 2 * time.Second
	// readingTime is the time to read a scene.
	readingTime = 1200 * time.Millisecond
)

// A demo is a stage with a worker on it.
type demo struct {
	*stage
	queue  *fake.Queue
	zone   *fake.Zone
	bucket *fake.Bucket
	hook   string
	// encoder holds the arguments with which this program calls [DemoEncode].
	encoder []string

	deadline time.Time // when EC2 takes the instance
	// What the worker has said, and what the fake showed at that moment.
	started, startedProtected atomic.Int32
	stoppedAt, resumedAt      atomic.Int64 // frames of the long video
}

// Demo tells the story of a Spot instance's last seconds, and of its job's next. It fails
// unless the fake's own state shows that all of it happened. encoder holds the arguments
// with which this program calls [DemoEncode].
func Demo(ctx context.Context, screen Screen, encoder []string) error {
	s, ctx, err := newStage(ctx, screen)
	if err != nil {
		return err
	}
	defer s.close()
	cfg, err := loader.Parse("the demo's config", []byte(strings.ReplaceAll(demoConfig, "$DIR", s.dir)))
	if err != nil {
		return err
	}
	if err := s.launch(cfg, fake.GroupOptions{CapacityRebalance: true, ShutdownDelay: time.Minute}); err != nil {
		return err
	}
	d := &demo{
		stage: s, hook: cfg.Hook.Name, encoder: encoder, queue: s.cloud.AddQueue(fake.QueueOptions{Name: demoQueue}),
		zone: s.cloud.AddZone(fake.ZoneOptions{}), bucket: s.cloud.AddBucket(fake.BucketOptions{Name: demoBucket}),
	}
	d.zone.Put(fake.Record{Name: demoRecord, TTL: 2, Values: []string{s.instance.State().PrivateIP, demoPeer}})

	d.scenes = map[drain.Phase]string{drain.Stop: "4. The long job cannot finish, so it is handed back in time"}
	var dnsChanged sync.Once // one swap is two changes
	d.cloud.Observe(func(change fake.Event) {
		if change.Kind == fake.RecordChanged {
			dnsChanged.Do(func() {
				d.sayAt(change.Time, byAWS, demoRecord+" now points only at "+strings.Join(d.zone.Values(demoRecord), ", "))
			})
		}
	})

	d.print(d.Palette.Paint(timeline.Bold, "lastcall demo: the last seconds of a Spot instance") + "\n")
	d.aside("The real daemon and AWS SDK, against a fake AWS. Nothing leaves this machine.")
	d.heading("1. A worker takes two videos from a queue")
	d.aside("It is: lastcall consume --queue URL --checkpoint s3://%s -- ./encode", demoCheckpoints)
	if err := d.start(ctx, cfg); err != nil {
		return err
	}
	stopWorker, err := d.startWorker(ctx, s)
	if err != nil {
		return err
	}
	defer stopWorker()
	if err := d.play(ctx); err != nil {
		return err
	}
	report, err := d.daemon.Report(ctx)
	if err != nil {
		return err
	}
	d.print("\n" + timeline.Draw(report, 0, time.Now(), d.Palette))
	if err := errors.Join(d.review("What the fake AWS shows now", d.claims()), failedSteps(report)); err != nil {
		return err
	}
	stopWorker()
	if err := d.moveOn(ctx); err != nil {
		return err
	}
	d.print("\n")
	d.aside("Next, try your own config and job in the same way:")
	d.print("  lastcall rehearse --config config.yaml -- ./your-job\n")
	return nil
}

func (d *demo) play(ctx context.Context) error {
	d.send(shortVideo)
	d.send(longVideo)
	if err := await(ctx, "the worker to start its jobs", func() bool { return d.started.Load() == 2 }); err != nil {
		return err
	}
	if err := pause(ctx, readingTime); err != nil {
		return err
	}

	d.heading("2. EC2 hints that it may want the instance back")
	d.instance.Rebalance()
	if d.instance.State().Lifecycle == fake.InService {
		d.say(byAWS, "only protection keeps it from ending this one")
	}
	if err := d.awaitNotice(ctx, drain.Rebalance); err != nil {
		return err
	}
	if err := pause(ctx, readingTime); err != nil {
		return err
	}

	d.heading(fmt.Sprintf("3. The Spot notice comes (%s here, two minutes on EC2)", demoWarning))
	d.deadline = time.Now().Add(demoWarning)
	d.instance.Interrupt(fake.SpotTerminate, demoWarning)
	if err := await(ctx, "the worker to stop receiving", func() bool {
		status, err := d.daemon.Status(ctx)
		return err == nil && status.State != api.Serving && status.Consumers == 0
	}); err != nil {
		return err
	}
	d.send(lateVideo)
	d.say(byAWS, "%s arrives in the queue", lateVideo)
	if err := await(ctx, "the drain to end", d.hasHeard(cue{event: api.EventDrained})); err != nil {
		return err
	}
	return d.awaitHook(ctx)
}

// send queues a video, and has the story call its job by its name.
func (d *demo) send(video string) { d.alias(d.queue.Send(video), video) }

// moveOn is the last act, on the instance that Auto Scaling launched at the hint.
func (d *demo) moveOn(ctx context.Context) (err error) {
	d.stopDaemon()
	if err := pause(ctx, readingTime); err != nil {
		return err
	}
	d.heading("5. The long job goes on, on the replacement")
	next := &stage{narrator: d.narrator, dir: filepath.Join(d.dir, "next"), cloud: d.cloud, fail: d.fail, stopDaemon: func() {}}
	defer func() { next.stopDaemon() }()
	for _, instance := range d.instance.Group().Instances() {
		if instance != d.instance {
			next.instance = instance
		}
	}
	if next.instance == nil {
		return errors.New("the group has launched no replacement")
	}
	if next.endpoint, err = next.instance.Listen("127.0.0.1:0"); err != nil {
		return err
	}
	cfg, err := loader.Parse("the replacement's config", nil)
	if err := errors.Join(err, os.Mkdir(next.dir, 0o700)); err != nil {
		return err
	}
	if err := next.start(ctx, cfg); err != nil {
		return err
	}
	stopWorker, err := d.startWorker(ctx, next)
	if err != nil {
		return err
	}
	defer stopWorker()
	err = await(ctx, "the replacement to take up both videos", func() bool {
		return next.hasHeard(cue{event: api.EventJobEnded})() && len(framesIn(next.dir)) > 0
	})
	if err != nil {
		return err
	}
	next.stopDaemon() // the hour that is left is not part of the story
	return d.review("What the two instances did", d.lastClaims(next))
}
