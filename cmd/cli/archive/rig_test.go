package archive_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	awss3 "github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cmd/cli/archive"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/draintest"
	"github.com/lastcalld/lastcall/drain/s3"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
)

const instance = "drains/i-0abc"

// A rig is a folder of logs, and a bucket that the real step ships them to.
type rig struct {
	*testing.T
	host    *faketest.Host
	bucket  *fake.Bucket
	dir     string
	env     *drain.Env // of the last drain
	written strings.Builder
	lines   int
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	host := faketest.Standard(t)
	return &rig{T: t, host: host, bucket: host.Cloud.AddBucket(fake.BucketOptions{}), dir: t.TempDir()}
}

func (r *rig) must(errs ...error) {
	r.Helper()
	if err := errors.Join(errs...); err != nil {
		r.Fatal(err)
	}
}

// tick lets the clock move on that gives files their birth times.
func tick() { time.Sleep(12 * time.Millisecond) }

func (r *rig) sh(script string) {
	r.Helper()
	tick()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = r.dir
	if out, err := cmd.CombinedOutput(); err != nil {
		r.Fatalf("%s: %v: %s", script, err, out)
	}
	tick()
}

func (r *rig) append(text string) {
	file, err := os.OpenFile(filepath.Join(r.dir, "app.log"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	r.must(err)
	_, err = io.WriteString(io.MultiWriter(file, &r.written), text)
	r.must(err, file.Close())
}

func numbered(from, to int) string {
	var text strings.Builder
	for i := from; i <= to; i++ {
		fmt.Fprintln(&text, "line", i)
	}
	return text.String()
}

func (r *rig) log(lines int) {
	r.append(numbered(r.lines+1, r.lines+lines))
	r.lines += lines
}

type startedHost struct{ drain.Host }

func (h startedHost) Report(ctx context.Context) api.Report {
	report := h.Host.Report(ctx)
	report.Started = time.Now()
	return report
}

// drain ships the logs in a new drain.
func (r *rig) drain() {
	tick()
	r.env, _ = draintest.NewEnv(r.T, cloud.Instance{ID: "i-0abc"}, r.host.AWS)
	r.env.DrainID, r.env.Host = time.Now().UTC().Format("20060102T150405.000Z-spot"), startedHost{r.env.Host}
	r.ship()
}

// ship goes on with the last drain.
func (r *rig) ship() {
	r.Helper()
	step := &s3.Step{Bucket: r.bucket.Name(), Prefix: "drains", Paths: []string{r.dir}}
	r.must(step.Run(r.Context(), r.env))
}

func (r *rig) open(prefix string) *archive.Archive {
	r.Helper()
	a, err := archive.Open(r.Context(), r.host.AWS, r.bucket.Name(), prefix)
	r.must(err)
	return a
}

func (r *rig) choose(prefix string, asked ...string) (*archive.Catalog, []*archive.Log, *strings.Builder) {
	r.Helper()
	problems := new(strings.Builder)
	catalog, err := r.open(prefix).Catalog(r.Context(), func(problem string) { fmt.Fprintln(problems, problem) })
	r.must(err)
	logs, err := catalog.Select(asked)
	r.must(err)
	return catalog, logs, problems
}

func (r *rig) read(prefix string, asked ...string) (text, problems string) {
	r.Helper()
	var out strings.Builder
	catalog, logs, told := r.choose(prefix, asked...)
	r.must(catalog.Print(r.Context(), &out, logs))
	return out.String(), told.String()
}

// expect reads a log, and wants this text and a problem for each of these words.
func (r *rig) expect(asked, want string, problems ...string) {
	r.Helper()
	got, told := r.read(instance, asked)
	if got != want {
		r.Errorf("%s has %d bytes, %.300q; want %d, %.300q", asked, len(got), got, len(want), want)
	}
	if strings.Count(told, "\n") != len(problems) || slices.ContainsFunc(problems, func(p string) bool { return !strings.Contains(told, p) }) {
		r.Errorf("want the problems %q, and got:\n%s", problems, told)
	}
}

// plant stores a piece as a step would.
func (r *rig) plant(key, text string) {
	var zipped bytes.Buffer
	zip := gzip.NewWriter(&zipped)
	_, err := io.WriteString(zip, text)
	r.must(err, zip.Close())
	r.bucket.Put(key, zipped.Bytes())
}

func (r *rig) remove(key string) {
	_, err := awss3.NewFromConfig(r.host.AWS).DeleteObject(r.Context(), &awss3.DeleteObjectInput{Bucket: new(r.bucket.Name()), Key: &key})
	r.must(err)
}

// plantReleased fills the bucket with what version 0.1.0 stored in three drains, while 306
// lines were written to a log that was renamed, compressed, and copied and truncated.
func (r *rig) plantReleased() (prefix string) {
	stored := os.DirFS("testdata/0.1.0")
	r.must(fs.WalkDir(stored, ".", func(key string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		body, err := fs.ReadFile(stored, key)
		r.bucket.Put(key, body)
		prefix = strings.Join(strings.Split(key, "/")[:2], "/")
		return err
	}))
	return prefix
}
