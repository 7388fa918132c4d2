//go:build bench

package bench

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/klauspost/compress/gzip"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/rig"
)

const chattyJob = `trap 'echo last line >>job.log; exit' TERM; while :; do echo working >>job.log; sleep 1 & wait; done`

// measureSlowLink gives several instances a Spot notice, each with a link of 1 MB/s to
// itself and far more logs than that can carry. At the deadline the daemons are killed.
func measureSlowLink(t *testing.T) {
	b, logs := startMinIO(t), newFolder(t)
	size, notice := unlessShort[int64](2<<30, 512<<20), unlessShort(2*time.Minute, 30*time.Second)
	logs.grow(size / largeLogs)
	type run struct {
		*rig.Rig
		uplink *wire
	}
	runs := make([]run, unlessShort(10, 2))
	for i := range runs {
		r := withKeys(rig.New(t))
		endpoint, uplink := relay(t, b.endpoint, 1e6)
		r.Env = append(r.Env, "AWS_ENDPOINT_URL_S3="+endpoint)
		serve(r, fmt.Sprintf("{type: s3, bucket: %s, prefix: run-%d, paths: [%s, %s]}", bucketName, i, logs.path, r.Path("job.log")))
		r.Start("run", "--", "sh", "-c", chattyJob)
		r.WaitFile("job.log")
		runs[i] = run{r, uplink}
	}
	for _, r := range runs {
		r.ShowSpotNotice(fake.SpotTerminate, notice)
	}
	time.Sleep(notice - time.Second) // a notice gives its deadline in whole seconds
	for _, r := range runs {
		r.KillDaemon()
	}
	cutOff := time.Now()

	var failed, wasted, skipped, rate float64
	for i, r := range runs {
		sent := r.uplink.carried()
		objects, stored := b.storedBefore(fmt.Sprint("run-", i), cutOff)
		job, hasReport, pieces := "", false, map[string][]string{}
		for _, key := range objects {
			switch name := path.Base(path.Dir(key)); {
			case path.Base(key) == "report.json":
				hasReport = true
			case name == "job.log":
				job += b.unzip(key)
			default:
				pieces[name] = append(pieces[name], key)
			}
		}
		if !hasReport || !strings.HasSuffix(job, "last line\n") || job != r.ReadFile("job.log") {
			failed++
		}
		// Of all that is newer than the oldest byte that arrived, how much did not?
		var arrived, newer int64
		for name, keys := range pieces {
			oldest, err := strconv.ParseInt(strings.TrimSuffix(keys[0][strings.LastIndex(keys[0], "-")+1:], ".gz"), 10, 64)
			must(t, err)
			newer += logs.want[name].size - oldest
			for _, key := range keys {
				arrived += int64(len(b.unzip(key)))
			}
		}
		wasted, skipped = max(wasted, 1-float64(stored)/float64(sent)), max(skipped, 1-float64(arrived)/float64(newer))
		rate += float64(stored) / notice.Seconds() / float64(len(runs))
	}
	record(
		row{measure: fmt.Sprintf("At 1 MB/s with %d MiB of logs: runs of %d that lost a job's line or the report", size>>20, len(runs)), unit: count, ours: failed, atMost: new(0.0)},
		row{measure: "Bytes sent and not stored, worst run", unit: percent, ours: wasted, atMost: new(0.1)},
		row{measure: "Bytes missing after the oldest that arrived, worst run", unit: percent, ours: skipped, atMost: new(0.1)},
		row{measure: "Stored in each second of the notice", unit: megabytes, ours: rate},
	)
}

// storedBefore is list without what was still crossing the link at that time.
func (b *bucket) storedBefore(prefix string, end time.Time) (keys []string, size int64) {
	pages := s3.NewListObjectsV2Paginator(b.client, &s3.ListObjectsV2Input{Bucket: aws.String(bucketName), Prefix: aws.String(prefix + "/")})
	for pages.HasMorePages() {
		page, err := pages.NextPage(b.t.Context())
		must(b.t, err)
		for _, object := range page.Contents {
			if object.LastModified.Before(end) {
				keys, size = append(keys, *object.Key), size+*object.Size
			}
		}
	}
	return keys, size
}

func (b *bucket) unzip(key string) string {
	object, err := b.client.GetObject(b.t.Context(), &s3.GetObjectInput{Bucket: aws.String(bucketName), Key: &key})
	must(b.t, err)
	defer object.Body.Close()
	zipped, err := gzip.NewReader(object.Body)
	must(b.t, err)
	text, err := io.ReadAll(zipped)
	must(b.t, err)
	return string(text)
}

// A sink answers as S3 would, and keeps only what measureCrowd asks about. MinIO would
// take most of the cores and ten times as long.
type sink struct {
	mu            sync.Mutex
	first         time.Time
	pieces        map[string]bool
	largestReport int64
}

func (s *sink) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	size, err := io.Copy(io.Discard, r.Body)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case err != nil:
	case path.Base(r.URL.Path) == "report.json":
		s.largestReport = max(s.largestReport, size)
	default:
		if s.pieces[r.URL.Path] = true; s.first.IsZero() {
			s.first = time.Now()
		}
	}
}

// measureCrowd ships very many small files. A short deadline cuts the first run off, and
// the step then follows the logs until all have arrived.
func measureCrowd(t *testing.T) {
	files, logs := unlessShort(500_000, 100_000), newFolder(t)
	for i := range files {
		must(t, os.WriteFile(filepath.Join(logs.path, fmt.Sprintf("request-%07d.log", i)), logs.text.Line(), 0o644))
	}
	store := &sink{pieces: map[string]bool{}}
	server := httptest.NewServer(store)
	defer server.Close()
	r := serveLogs(t, logs, server.URL, "crowd")
	defer r.KillDaemon()
	began := time.Now()
	_, err := r.API.Drain(t.Context(), api.DrainRequest{Within: api.Duration(unlessShort(20*time.Second, 8*time.Second))})
	must(t, err)
	await(t, "every file has arrived", time.Second, func() bool {
		store.mu.Lock()
		defer store.mu.Unlock()
		return len(store.pieces) >= files
	})
	took := time.Since(began)
	report, err := r.API.Report(t.Context())
	must(t, err)
	if !slices.ContainsFunc(report.Steps, func(s api.StepReport) bool { return s.Error != "" }) {
		t.Log("the step was not cut off, so no report had much to list")
	}
	store.mu.Lock()
	defer store.mu.Unlock()
	if len(store.pieces) != files {
		t.Errorf("%d files arrived as %d pieces", files, len(store.pieces))
	}
	record(
		row{measure: fmt.Sprintf("With %d small logs: first upload", files), unit: seconds, ours: store.first.Sub(began).Seconds(), atMost: new(2.0)},
		row{measure: "Peak RSS until all have arrived", unit: mebibytes, ours: memory(t, r.Daemon, "VmHWM"), atMost: new(256.0 * (1 << 20))},
		row{measure: "Largest `report.json`", unit: mebibytes, ours: float64(store.largestReport), atMost: new(1.0 * (1 << 20))},
		row{measure: "Time until all have arrived", unit: seconds, ours: took.Seconds()},
	)
}
