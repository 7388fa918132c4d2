package s3

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/fake"
)

// stored adds up the uploads that arrive from now on.
func (r *rig) stored() func() int64 {
	var total atomic.Int64
	r.cloud.Observe(func(e fake.Event) {
		if _, size, ok := strings.Cut(e.Text, " ("); ok && e.Kind == fake.ObjectChanged {
			var n int64
			_, _ = fmt.Sscan(size, &n)
			total.Add(n)
		}
	})
	return total.Load
}

func noise(size int) string {
	data := make([]byte, size)
	rand.Read(data)
	return string(data)
}

func TestOnASlowLinkTheMostValuableBytesArrive(t *testing.T) {
	for name, c := range map[string]struct {
		rate    float64
		backlog func() string
	}{
		"1 MB a second":       {1e6, func() string { return noise(56 << 20) }},
		"100 kB a second":     {1e5, func() string { return strings.Repeat(lines(1, pieceSize), 10) }},
		"noise at 200 kB a s": {2e5, func() string { return noise(16 << 20) }},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, func(r *rig) {
				backlog := c.backlog()
				r.append("big.log", backlog)
				link, stored := r.instance.LimitUplink(c.rate), r.stored()
				r.notice()
				var job strings.Builder
				for i := range 36 {
					line := fmt.Sprintln("line", i)
					r.append("job.log", line)
					job.WriteString(line)
					r.wait(time.Second)
				}
				time.AfterFunc(time.Second, func() { r.expect("job.log", job.String()) })
				time.AfterFunc(4*time.Second, func() {
					if lost := r.report().Logs.NotShipped; len(lost) == 0 || lost[0].Reason != "not sent yet" {
						r.Errorf("during the flush, report.json lacks %+v", lost)
					}
				})
				if err := r.flushWithin(12 * time.Second); err == nil || !strings.Contains(err.Error(), outOfTime) {
					r.Errorf("the step returned %v", err)
				}
				if sent := link.Carried(); stored() < sent*9/10 || float64(sent) < 0.9*48*c.rate {
					r.Errorf("%d bytes were sent, and %d stored", sent, stored())
				}
				logs, got := r.report().Logs, r.zcat(r.path("big.log"))
				if !strings.HasSuffix(got, backlog[len(backlog)-len(got)*8/10:]) || int(logs.BytesNotShipped) != len(backlog)-len(got) {
					r.Errorf("the %d bytes that arrived are not the newest, or not those that are reported: %+v", len(got), logs)
				}

				r.instance.LimitUplink(1e9)
				r.must(r.flush())
				r.expect("big.log", backlog)
			})
		})
	}
}

func TestAnUploadThatMovesIsNotAbandoned(t *testing.T) {
	story(t, func(r *rig) {
		r.loseLedger() // so the piece cannot be cut smaller
		text := noise(pieceSize)
		r.append("app.log", text)
		link := r.instance.LimitUplink(20e3)
		r.must(r.flushWithin(time.Hour))
		r.expect("app.log", text)
		if sent := link.Carried(); sent > pieceSize+20e3 {
			r.Errorf("%d bytes were sent for %d", sent, pieceSize)
		}
	})
}

func TestABucketThatIsSlowToAnswerStillGetsManyPiecesAtOnce(t *testing.T) {
	story(t, func(r *rig) {
		r.cloud.Inject(fake.Fault{On: "PutObject", Kind: fake.DelayAnswer, Delay: 2 * time.Second})
		r.append("app.log", strings.Repeat(lines(1, pieceSize), 8))
		r.must(r.flushWithin(time.Minute))
	})
}

func TestOnAFastLinkSmallLogsGoBesideALargeOne(t *testing.T) {
	if testing.Short() {
		t.Skip("compresses 96 MiB")
	}
	story(t, func(r *rig) {
		r.append("small.log", "old\n")
		r.must(os.Chtimes(r.path("small.log"), time.Time{}, time.Unix(1e9, 0)))
		r.append("large.log", strings.Repeat(noise(pieceSize), 24))
		r.cloud.Inject(fake.Fault{On: "PutObject", Kind: fake.DelayAnswer, Delay: 100 * time.Millisecond})
		stored := r.stored()
		var ahead atomic.Int64
		r.cloud.Observe(func(e fake.Event) {
			if e.Kind == fake.ObjectChanged && strings.Contains(e.Text, "small.log") {
				ahead.Store(stored())
			}
		})
		r.must(r.flush())
		if r.expect("small.log", "old\n"); ahead.Load() > stored()*3/4 {
			r.Errorf("the small log waited for %d of %d bytes", ahead.Load(), stored())
		}
	})
}

func TestALogThatOutrunsTheLinkDoesNotKeepTheFlushFromEnding(t *testing.T) {
	story(t, func(r *rig) {
		r.instance.LimitUplink(100e3)
		before := noise(2 << 20)
		r.append("app.log", before)
		ctx, stop := context.WithCancel(r.Context())
		defer stop()
		go func() {
			for tick := time.Tick(time.Second); ; {
				select {
				case <-ctx.Done():
					return
				case <-tick:
					r.append("app.log", noise(200_000))
				}
			}
		}()
		r.must(r.flushWithin(2 * time.Minute))
		if got := r.zcat(r.path("app.log")); !strings.HasPrefix(got, before) || len(got) == len(before) {
			r.Errorf("the bucket has %d bytes, want the first %d and some of the newest", len(got), len(before))
		}
	})
}

func TestACrowdOfFilesIsShippedOnceAndItsReportStaysSmall(t *testing.T) {
	if testing.Short() {
		t.Skip("writes 10,000 files")
	}
	story(t, func(r *rig) {
		const files = 10_000
		for i := range files {
			r.append(fmt.Sprint(i, ".log"), fmt.Sprintln(i))
			r.must(os.Chtimes(r.path(fmt.Sprint(i, ".log")), time.Time{}, time.Unix(1e9+int64(i), 0)))
		}
		heal := r.cloud.Inject(fake.Fault{On: "PutObject", Kind: fake.DelayAnswer, Delay: time.Second})
		if err := r.flushWithin(time.Second / 2); err == nil || !strings.Contains(err.Error(), "9999 other logs") {
			r.Errorf("the step returned %v", err)
		}
		object, _ := r.bucket.Object(r.folder + "/report.json")
		if logs := r.report().Logs; len(object.Body) > 256<<10 || len(logs.NotShipped)+logs.Unlisted.NotShipped != files || logs.BytesNotShipped != 48890 {
			r.Errorf("%d bytes of report list %d files, and count %d more and %d bytes", len(object.Body), len(logs.NotShipped), logs.Unlisted.NotShipped, logs.BytesNotShipped)
		}
		r.expect("9999.log", "9999\n")
		r.expect("0.log", "")

		heal()
		r.must(r.flush())
		r.append("0.log", "more\n")
		r.must(os.WriteFile(r.path("1.log"), []byte("anew\n"), 0o644))
		before := r.cloud.Count("PutObject")
		r.must(r.flush())
		r.expect("0.log", "0\nmore\n")
		r.expect("1.log", "1\nanew\n")
		if logs, puts := r.report().Logs, r.cloud.Count("PutObject")-before; len(r.pieces(r.dir)) != files+1 || logs.Files != files || logs.Bytes != 48900 || puts != 3 {
			r.Errorf("%d objects, the last run's %d among them; report.json: %+v", len(r.pieces(r.dir)), puts, logs)
		}
	})
}
