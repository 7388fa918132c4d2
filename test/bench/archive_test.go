//go:build bench

package bench

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sync/errgroup"

	"github.com/lastcalld/lastcall/test/rig"
)

// laptop returns a rig with no daemon, whose commands reach the bucket at endpoint.
func laptop(t *testing.T, endpoint string) *rig.Rig {
	r := withKeys(rig.New(t))
	r.Env = append(r.Env, "AWS_ENDPOINT_URL_S3="+endpoint, "PATH="+os.Getenv("PATH"))
	return r
}

// measureHistory stores one real drain's report under many instances, each beside a piece of a log.
func measureHistory(t *testing.T) {
	b, drains := startMinIO(t), unlessShort(10_000, 1000)
	r := serveLogs(t, newFolder(t), b.endpoint, "sample")
	untilDrained(t, r, func() { startDrain(t, r) })
	report := r.MustRun("report", "--json")
	r.StopDaemon()
	var storing errgroup.Group
	storing.SetLimit(8)
	for i := range drains {
		started := time.Now().UTC().Add(-time.Duration(i) * time.Minute)
		folder := fmt.Sprintf("drains/i-%017x/%s-manual/", uint32(i)*2654435761, started.Format("20060102T150405.000Z"))
		for key, body := range map[string]string{"report.json": report, "var/log/app.log/0000000000000000001-00000000-000000000000000.gz": "piece"} {
			storing.Go(func() error {
				_, err := b.client.PutObject(t.Context(), &s3.PutObjectInput{Bucket: aws.String(bucketName), Key: aws.String(folder + key), Body: strings.NewReader(body)})
				return err
			})
		}
	}
	must(t, storing.Wait())

	r = laptop(t, slowLink(t, b.endpoint))
	var cpu time.Duration
	serverCPU := cpuTime(t, b.server)
	took := timed(func() {
		cpu = execute(t, r, "sh", "-c", `"$0" history "$1" --since 30d --json >history.json`, rig.Binary(t), "s3://"+bucketName+"/drains")
	})
	t.Logf("%.2f s of its own CPU and %.2f s of MinIO's", cpu.Seconds(), (cpuTime(t, b.server) - serverCPU).Seconds())
	var history struct {
		Totals []struct {
			Drains        int
			WithoutReport int `json:"without_report"`
		}
	}
	must(t, json.Unmarshal([]byte(r.ReadFile("history.json")), &history))
	if len(history.Totals) != 1 || history.Totals[0].Drains != drains || history.Totals[0].WithoutReport > 0 {
		t.Errorf("history has %+v", history)
	}
	record(row{measure: fmt.Sprintf("`history` of %d drains, at 1 Gbit/s and 20 ms", drains), unit: seconds, ours: took.Seconds(), atMost: new(10.0)})
}

// measureReadBack saves all of one drain's logs to a folder, through the link.
func measureReadBack(t *testing.T) {
	size := unlessShort[int64](1<<30, 128<<20)
	b, logs := startMinIO(t), writeLogs(t, size)
	r := serveLogs(t, logs, b.endpoint, "back")
	untilDrained(t, r, func() { startDrain(t, r) })
	r.StopDaemon()
	place, endpoint := "s3://"+bucketName+"/back/"+r.ID(), slowLink(t, b.endpoint)

	r = laptop(t, endpoint)
	ours := exec.Command(rig.Binary(t), "logs", place, "--to", "saved")
	var peak float64
	took := timed(func() {
		reader := r.StartCommand(ours)
		// Its rusage would count the memory of this process, from which it was forked.
		for status := fmt.Sprintf("/proc/%d/status", reader.PID()); !reader.Exited(); time.Sleep(20 * time.Millisecond) {
			text, _ := os.ReadFile(status)
			_, value, _ := bytes.Cut(text, []byte("VmHWM:"))
			_, _ = fmt.Sscan(string(value), &peak)
		}
		if result := reader.Wait(); result.Code != 0 {
			t.Fatalf("%+v", result)
		}
	})
	checkSaved(t, r.Path("saved"), logs.want)
	t.Logf("lastcall: %.2f s of CPU", (ours.ProcessState.UserTime() + ours.ProcessState.SystemTime()).Seconds())
	const peer = "`aws s3 sync`, `zcat`"
	result := row{measure: fmt.Sprintf("`logs --to`, %d MiB at 1 Gbit/s and 20 ms", size>>20), unit: seconds, ours: took.Seconds(), lead: lead{peer, 2}}
	if installed(t, "aws", "zcat") {
		r = laptop(t, endpoint)
		r.Env = append(r.Env, "FROM="+place, "LOGS="+logs.path)
		const sync = `"$@" s3 sync --only-show-errors "$FROM" pieces && mkdir saved && for log in pieces/*"$LOGS"/*; do zcat "$log"/*.gz >"saved/${log##*/}"; done`
		took = timed(func() {
			t.Logf("%s: %.2f s of CPU", peer, execute(t, r, script(sync, client(t, "aws", endpoint))...).Seconds())
		})
		checkSaved(t, r.Path("saved"), logs.want)
		result.peers = []figure{{peer, took.Seconds()}}
	}
	record(result, row{measure: "Peak RSS of that", unit: mebibytes, ours: peak * 1024, atMost: new(256.0 * (1 << 20))})
}

func checkSaved(t *testing.T, dir string, want contents) {
	got := contents{}
	must(t, filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		file, err := os.Open(name)
		if err == nil {
			defer file.Close()
			_, err = io.Copy(got.log(name), file)
		}
		return err
	}))
	must(t, got.match(want))
	must(t, os.RemoveAll(dir))
}
