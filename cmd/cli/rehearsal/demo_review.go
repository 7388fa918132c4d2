package rehearsal

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/lastcalld/lastcall/cmd/cli/timeline"
	"github.com/lastcalld/lastcall/fake"
)

// A claim is something that the demo says happened, with what the fake shows.
type claim struct {
	subject, text string
	holds         bool
	found         any
}

// review holds the story against the fake's own state, not the daemon's account.
func (d *demo) review(heading string, claims []claim) (err error) {
	d.heading(heading)
	for _, c := range claims {
		if !c.holds {
			c.text = fmt.Sprintf("not so: %s; found %+v", c.text, c.found)
			err = errors.New("the demo did not go as told: see the lines marked ✗")
		}
		d.verdict(c.holds, c.subject, c.text)
	}
	return err
}

func (d *demo) claims() []claim {
	left := map[string]fake.Message{}
	for _, message := range d.queue.Messages() {
		left[message.Body] = message
	}
	_, shortLeft := left[shortVideo]
	long := left[longVideo]
	late, lateLeft := left[lateVideo]
	state, values, hook := d.instance.State(), d.zone.Values(demoRecord), d.instance.Action(d.hook)
	files, logsErr := d.compareLogs()
	checkpoint := d.cloud.Bucket(demoCheckpoints).Objects(long.ID + "/data/")
	var lastWrite time.Time
	reported := false
	for _, object := range d.bucket.Objects("") {
		reported = reported || strings.HasSuffix(object.Key, "/report.json")
		if !strings.HasSuffix(object.Key, "/report.json") && object.Written.After(lastWrite) {
			lastWrite = object.Written
		}
	}
	return []claim{
		{"Auto Scaling", "was protected when each job started, and is not any more", d.startedProtected.Load() == 2 && !state.Protected, state},
		{"SQS", shortVideo + " was finished and deleted", !shortLeft && d.queue.Counts().Deleted == 1, d.queue.Counts()},
		{"SQS", longVideo + " is back in the queue for another worker", long.Receives == 1 && !long.InFlight, d.queue.Counts()},
		{"S3", "has its checkpoint", len(checkpoint) > 0, checkpoint},
		{"SQS", lateVideo + " came after the notice, and was never taken", lateLeft && late.Receives == 0, d.queue.Counts()},
		{"Route 53", fmt.Sprintf("%s has lost %s and kept %s", demoRecord, state.PrivateIP, demoPeer), slices.Equal(values, []string{demoPeer}), values},
		{"S3", "has both logs, byte for byte, and report.json", logsErr == nil && files == 2 && reported, logsErr},
		{
			"Auto Scaling", "hook completed after all that, with " + timeline.Short(d.deadline.Sub(hook.Closed)) + " to spare",
			hook.Completed && hook.Result == "CONTINUE" && hook.Closed.After(lastWrite) && hook.Closed.Before(d.deadline), hook,
		},
	}
}

func (d *demo) lastClaims(next *stage) []claim {
	frames, stopped := append(framesIn(d.dir), framesIn(next.dir)...), d.stoppedAt.Load()
	eachOnce := int64(len(frames)) >= stopped && d.resumedAt.Load() == stopped
	for i, frame := range frames {
		eachOnce = eachOnce && frame == strconv.Itoa(i+1)
	}
	return []claim{
		{longVideo, fmt.Sprintf("went on from frame %d: none was lost or encoded twice", stopped), eachOnce, d.resumedAt.Load()},
		{lateVideo, "was finished on the replacement", d.queue.Counts().Deleted == 2, d.queue.Counts()},
	}
}

// framesIn returns the numbers of the frames in an instance's log of the long video.
func framesIn(dir string) (frames []string) {
	log, _ := os.ReadFile(filepath.Join(dir, longVideo+".log"))
	for _, match := range regexp.MustCompile(`frame (\d+)\n`).FindAllStringSubmatch(string(log), -1) {
		frames = append(frames, match[1])
	}
	return frames
}

// compareLogs reads each of the worker's logs back from the bucket, as zcat would.
func (d *demo) compareLogs() (files int, err error) {
	paths, err := filepath.Glob(filepath.Join(d.dir, "*.log"))
	for _, path := range paths {
		var pieces bytes.Buffer
		for _, object := range d.bucket.Objects("") {
			if strings.Contains(object.Key, path+"/") {
				pieces.Write(object.Body)
			}
		}
		unzipped, err := gzip.NewReader(&pieces)
		if err != nil {
			return files, fmt.Errorf("no piece of %s: %w", path, err)
		}
		shipped, unzipErr := io.ReadAll(unzipped)
		written, readErr := os.ReadFile(path)
		if err := errors.Join(unzipErr, readErr); err != nil {
			return files, err
		}
		if !bytes.Equal(shipped, written) {
			return files, fmt.Errorf("%d bytes that differ from the %d in %s", len(shipped), len(written), path)
		}
		files++
	}
	return files, err
}
