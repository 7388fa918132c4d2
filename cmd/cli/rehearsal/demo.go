package rehearsal

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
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
  - type: sqs
    queue_url: https://sqs.us-east-1.amazonaws.com/123456789012/encodes
    pid_file: $DIR/worker.pid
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
	demoQueue  = "encodes"
	demoRecord = "workers.example.com"
	demoPeer   = "10.0.0.99"
	demoBucket = "example-logs"

	shortVideo = "trailer.mov"
	longVideo  = "feature.mov"
	lateVideo  = "teaser.mov"
)

const (
	// demoWarning stands in for a Spot notice's two minutes. Cordon gets 5 s of it.
	demoWarning = 12 * time.Second
	// beat is the time to read a scene.
	beat = 1200 * time.Millisecond
)

// A demo is a stage with a worker on it.
type demo struct {
	*stage
	queue  *fake.Queue
	zone   *fake.Zone
	bucket *fake.Bucket
	hook   string

	deadline time.Time // when EC2 takes the instance
	// What the worker has said, and what the fake showed at that moment.
	started, startedProtected atomic.Int32
	stoppedReceiving          atomic.Bool
}

// Demo tells the story of a Spot instance's last seconds. It fails unless the
// fake's own state shows that all of it happened. worker holds the arguments with
// which this program calls [DemoWorker].
func Demo(ctx context.Context, screen Screen, worker []string) error {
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
		stage: s, hook: cfg.Hook.Name, queue: s.cloud.AddQueue(fake.QueueOptions{Name: demoQueue}),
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
	if err := d.start(ctx, cfg); err != nil {
		return err
	}
	stopWorker, err := d.startWorker(ctx, worker)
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
	if err := errors.Join(d.review(), failedSteps(report)); err != nil {
		return err
	}
	d.print("\n")
	d.aside("Next, try your own config and job in the same way:")
	d.print("  lastcall rehearse --config config.yaml -- ./your-job\n")
	return nil
}

func (d *demo) play(ctx context.Context) error {
	d.queue.Send(shortVideo)
	d.queue.Send(longVideo)
	if err := await(ctx, "the worker to start its jobs", func() bool { return d.started.Load() == 2 }); err != nil {
		return err
	}
	if err := pause(ctx, beat); err != nil {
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
	if err := pause(ctx, beat); err != nil {
		return err
	}

	d.heading(fmt.Sprintf("3. The Spot notice comes (%s here, two minutes on EC2)", demoWarning))
	d.deadline = time.Now().Add(demoWarning)
	d.instance.Interrupt(fake.SpotTerminate, demoWarning)
	if err := await(ctx, "the worker to stop receiving", d.stoppedReceiving.Load); err != nil {
		return err
	}
	d.queue.Send(lateVideo)
	d.say(byAWS, "%s arrives in the queue", lateVideo)
	if err := await(ctx, "the drain to end", d.hasHeard(cue{event: api.EventDrained})); err != nil {
		return err
	}
	return d.awaitHook(ctx)
}

// startWorker runs the worker as a process of its own, for the sqs step to signal.
func (d *demo) startWorker(ctx context.Context, args []string) (stop func(), err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	ctx, kill := context.WithCancel(ctx)
	cmd := exec.CommandContext(ctx, self, append(args, d.endpoint, d.queue.URL(), d.dir)...)
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	output, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		kill()
		return nil, fmt.Errorf("start the worker: %w", err)
	}
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		relay(output, d.hearWorker)
		if err := cmd.Wait(); err != nil {
			d.fail(fmt.Errorf("the worker failed: %w", err))
		}
	}()
	if err := os.WriteFile(filepath.Join(d.dir, "worker.pid"), []byte(strconv.Itoa(cmd.Process.Pid)), 0o600); err != nil {
		d.fail(err)
	}
	return func() {
		kill()
		<-gone
	}, nil
}

func (d *demo) hearWorker(line string) {
	d.say(byWorker, "%s", line)
	switch {
	case strings.HasPrefix(line, saysEncoding):
		if d.instance.Protected() {
			d.startedProtected.Add(1)
		}
		d.started.Add(1)
	case line == saysNotReceiving:
		d.stoppedReceiving.Store(true)
	}
}
