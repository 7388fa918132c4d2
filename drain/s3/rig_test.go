package s3

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/draintest"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
)

// What docs/logs.md promises.
const (
	pieceSize, minPiece = 4 << 20, 256 << 10
	maxHeld             = 512
	deletedGrace        = time.Minute
	journalPoll         = 5 * time.Second
	ownUnit             = "lastcall.service"
	entryTime           = "2006-01-02T15:04:05.000000Z"
	outOfTime           = "time ran out"
)

// A rig is a step, a folder of logs and a bucket, on simulated time.
type rig struct {
	*testing.T
	cloud    *fake.Cloud
	instance *fake.Instance
	bucket   *fake.Bucket
	step     *Step
	env      *drain.Env
	host     *draintest.Host
	dir      string
	folder   string

	turn    chan struct{}
	cancel  context.CancelCauseFunc
	endKill context.CancelFunc
	result  chan error
}

func story(t *testing.T, tell func(*rig)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		host := faketest.Standard(t)
		r := &rig{T: t, cloud: host.Cloud, instance: host.Instance, bucket: host.Cloud.AddBucket(fake.BucketOptions{}), dir: t.TempDir()}
		r.step = &Step{Bucket: r.bucket.Name(), Prefix: "drains", Paths: []string{r.path("*.log")}}
		r.env, r.host = draintest.NewEnv(t, cloud.Instance{ID: "i-0abc"}, host.AWS)
		r.folder = "drains/i-0abc/" + r.env.DrainID
		tell(r)
	})
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) path(name string) string { return filepath.Join(r.dir, name) }

func (r *rig) open(name string, flag int) *os.File {
	r.Helper()
	r.must(os.MkdirAll(filepath.Dir(r.path(name)), 0o755))
	file, err := os.OpenFile(r.path(name), os.O_WRONLY|os.O_CREATE|flag, 0o644)
	r.must(err)
	return file
}

func (r *rig) write(file *os.File, text string) {
	r.Helper()
	_, err := file.WriteString(text)
	r.must(err)
}

func (r *rig) append(name, text string) {
	r.Helper()
	file := r.open(name, os.O_APPEND)
	defer file.Close()
	r.write(file, text)
}

func (r *rig) rename(from, to string) { r.must(os.Rename(r.path(from), r.path(to))) }

func (r *rig) copyTruncate(to string) {
	const from = "app.log"
	text, err := os.ReadFile(r.path(from))
	r.must(err)
	r.must(os.WriteFile(r.path(to), text, 0o644))
	r.must(os.Truncate(r.path(from), 0))
}

// loseLedger leaves the step no place for its progress, as on a read-only disk.
func (r *rig) loseLedger() { r.env.Dir = os.DevNull + "/step" }

// notice starts the step ahead of its turn, and lets it do what it can at once.
func (r *rig) notice() {
	r.turn = make(chan struct{})
	r.start()
	synctest.Wait()
}

func (r *rig) start() {
	r.must(r.step.Validate())
	var ctx context.Context
	ctx, r.cancel = context.WithCancelCause(r.Context())
	r.env.Kill, r.endKill = context.WithCancel(r.Context())
	r.env.Turn, r.result = r.turn, make(chan error, 1)
	go func() { r.result <- r.step.Run(ctx, r.env) }()
}

func (r *rig) wait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// kill ends the step as a restart of the daemon does.
func (r *rig) kill() {
	r.Helper()
	r.cancel(drain.ErrCalledOff)
	r.turn = nil
	if err := <-r.result; !errors.Is(err, drain.ErrCalledOff) {
		r.Errorf("called off, the step returned %v", err)
	}
}

// flush gives the step its turn, with 15 s and 3 s more for the report.
func (r *rig) flush() error { return r.flushWithin(15 * time.Second) }

func (r *rig) flushWithin(limit time.Duration) error {
	if r.turn == nil {
		r.turn = make(chan struct{})
		close(r.turn)
		r.start()
	} else {
		close(r.turn)
	}
	r.turn = nil
	defer time.AfterFunc(limit, func() { r.cancel(context.DeadlineExceeded) }).Stop()
	defer time.AfterFunc(limit+3*time.Second, r.endKill).Stop()
	return <-r.result
}

// follow starts the step's Follow, and returns the function that ends it.
func (r *rig) follow() (end func() error) {
	ctx, cancel := context.WithCancel(r.Context())
	result := make(chan error, 1)
	r.env.Kill = r.Context()
	r.host.Reports <- r.host.Report(ctx)
	go func() { result <- r.step.Follow(ctx, r.env) }()
	synctest.Wait()
	return func() error {
		cancel()
		return <-result
	}
}

func (r *rig) pieces(name string) []fake.Object {
	return r.bucket.Objects(path.Join(r.folder, name) + "/")
}

func (r *rig) zcat(name string) string {
	r.Helper()
	var text bytes.Buffer
	for _, object := range r.pieces(name) {
		unzip, err := gzip.NewReader(bytes.NewReader(object.Body))
		r.must(err)
		_, err = io.Copy(&text, unzip)
		r.must(err)
	}
	return text.String()
}

func (r *rig) expect(name, want string) {
	r.Helper()
	r.expectAt(r.path(name), want)
}

func (r *rig) expectAt(name, want string) {
	r.Helper()
	if got := r.zcat(name); got != want {
		r.Errorf("%s: the bucket has %d bytes, %.80q; want %d, %.80q", name, len(got), got, len(want), want)
	}
}

func (r *rig) report() (stored Report) {
	r.Helper()
	object, ok := r.bucket.Object(r.folder + "/report.json")
	if !ok {
		r.Fatal("the bucket has no report.json")
	}
	r.must(json.Unmarshal(object.Body, &stored))
	return stored
}

// puts returns the keys that are stored from now on, in order.
func (r *rig) puts() func() []string {
	keys := make(chan string, 10_000)
	r.cloud.Observe(func(e fake.Event) {
		if e.Kind == fake.ObjectChanged {
			keys <- e.Subject
		}
	})
	return func() (all []string) {
		for len(keys) > 0 {
			all = append(all, <-keys)
		}
		return all
	}
}
