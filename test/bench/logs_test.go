//go:build bench

package bench

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lastcalld/lastcall/test/loggen"
	"github.com/lastcalld/lastcall/test/rig"
)

const (
	largeLogs, smallLogs = 4, 2000
	pieceSize            = 4 << 20
)

// A folder holds generated logs.
type folder struct {
	t    *testing.T
	path string
	want contents
	text *loggen.Generator
}

func newFolder(t *testing.T) *folder { return &folder{t, t.TempDir(), contents{}, loggen.New(1)} }

// writeLogs makes small logs of 0.5 to 32 KiB, and large ones that bring the total to size.
func writeLogs(t *testing.T, size int64) *folder {
	f, sizes := newFolder(t), rand.New(rand.NewPCG(1, 1))
	for i := range smallLogs {
		small := 512 + sizes.Int64N(32<<10-512)
		f.append(fmt.Sprintf("small-%d.log", i), small)
		size -= small
	}
	f.grow(size / largeLogs)
	unix.Sync() // or writing them back would slow whoever ships first
	return f
}

// grow adds to each large log.
func (f *folder) grow(size int64) {
	for i := range largeLogs {
		f.append(fmt.Sprintf("large-%d.log", i), size)
	}
}

func (f *folder) append(name string, size int64) {
	file, err := os.OpenFile(filepath.Join(f.path, name), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	must(f.t, err)
	_, err = io.CopyN(io.MultiWriter(file, f.want.log(name)), f.text, size)
	must(f.t, err)
	must(f.t, file.Close())
}

func (f *folder) pieces() (n int) {
	for _, log := range f.want {
		n += int((log.size + pieceSize - 1) / pieceSize)
	}
	return n
}

func (f *folder) step(prefix string) string {
	return fmt.Sprintf("{type: s3, bucket: %s, prefix: %s, paths: [%s]}", bucketName, prefix, f.path)
}

// serveLogs starts a daemon that will ship the folder to an S3 endpoint.
func serveLogs(t *testing.T, logs *folder, endpoint, prefix string) *rig.Rig {
	r := withKeys(rig.New(t))
	r.Env = append(r.Env, "AWS_ENDPOINT_URL_S3="+endpoint)
	return serve(r, logs.step(prefix))
}

// A shipper is a tool that uploads a folder.
type shipper struct {
	name string
	ship func(logs *folder, endpoint, prefix string) (took, cpu time.Duration)
}

func (s shipper) String() string { return s.name }

// shippers returns lastcall, and then its peers.
func shippers(t *testing.T) []shipper {
	all := []shipper{{"lastcall", func(logs *folder, endpoint, prefix string) (took, cpu time.Duration) {
		r := serveLogs(t, logs, endpoint, prefix)
		defer r.StopDaemon()
		return untilDrained(t, r, func() { startDrain(t, r) }), cpuTime(t, r.Daemon)
	}}}
	for _, peer := range []struct {
		name     string
		programs []string // the first is "$@"
		script   string
	}{
		{"`s5cmd cp`", []string{"s5cmd"}, `"$@" --log error cp "$LOGS/" "$TO/"`},
		{"`tar`, `zstd -T0`, `s5cmd pipe`", []string{"s5cmd", "zstd"}, `tar cf - -C "$LOGS" . | zstd -T0 | "$@" --log error pipe "$TO/logs.tar.zst"`},
		{"`aws s3 cp --recursive`", []string{"aws"}, `"$@" s3 cp --recursive --only-show-errors "$LOGS" "$TO/"`},
		{"`tar`, `gzip`, `aws s3 cp`", []string{"aws"}, `tar czf - -C "$LOGS" . | "$@" s3 cp --only-show-errors - "$TO/logs.tar.gz"`},
	} {
		if !installed(t, peer.programs...) {
			continue
		}
		all = append(all, shipper{peer.name, func(logs *folder, endpoint, prefix string) (took, cpu time.Duration) {
			r := withKeys(rig.New(t))
			r.Env = append(r.Env, "PATH="+os.Getenv("PATH"), "LOGS="+logs.path, "TO=s3://"+bucketName+"/"+prefix)
			took = timed(func() { cpu = execute(t, r, script(peer.script, client(t, peer.programs[0], endpoint))...) })
			return took, cpu
		}})
	}
	return all
}

// A shipment is one tool's results.
type shipment struct{ took, cpu, serverCPU, stored samples }

func measureLogs(t *testing.T) {
	b, logs, all := startMinIO(t), writeLogs(t, 512<<20), shippers(t)
	// The tools take turns, so that a slow minute is not one tool's alone.
	shipAll := func(route, endpoint string) []shipment {
		results := make([]shipment, len(all))
		for round := range unlessShort(3, 1) {
			for i, tool := range all {
				prefix, result := fmt.Sprint(route, "-", round, "-", i), &results[i]
				unix.Sync()
				serverCPU := cpuTime(t, b.server)
				took, cpu := tool.ship(logs, endpoint, prefix)
				result.took.add(took)
				result.cpu.add(cpu)
				result.serverCPU.add(cpuTime(t, b.server) - serverCPU)
				result.stored = append(result.stored, float64(b.check(prefix, logs.want)))
			}
		}
		for i, tool := range all {
			t.Logf("%s, %s: %.2f s, with %.2f s of its own CPU and %.2f s of MinIO's", route, tool.name, results[i].took, results[i].cpu, results[i].serverCPU)
		}
		return results
	}
	near, far := shipAll("loopback", b.endpoint), shipAll("link", slowLink(t, b.endpoint))
	record(
		compare(row{measure: "512 MiB of logs with no early pass, loopback", unit: seconds},
			all, func(i int) float64 { return near[i].took.median() }),
		compare(row{measure: "The same at 1 Gbit/s and 20 ms", unit: seconds},
			all, func(i int) float64 { return far[i].took.median() }),
		compare(row{measure: "CPU time for them, loopback", unit: seconds}, all, func(i int) float64 { return near[i].cpu.median() }),
		compare(row{measure: "Their size in the bucket", unit: mebibytes}, all, func(i int) float64 { return near[i].stored.median() }),
	)
}

// measureFlush lets a job run until the early pass has caught up. As the job ends, each large log gains 256 KiB.
func measureFlush(t *testing.T) {
	for _, size := range unlessShort([]int64{50, 512, 5120}, []int64{50}) {
		t.Run(fmt.Sprint(size, "MiB"), func(t *testing.T) {
			b, logs := startMinIO(t), writeLogs(t, size<<20)
			r := serveLogs(t, logs, slowLink(t, b.endpoint), "flush")
			startJob(t, r, "last")
			startDrain(t, r)
			stored := 0
			await(t, "the early pass has caught up", 2*time.Second, func() bool {
				keys, _ := b.list("flush")
				before := stored
				stored = len(keys)
				return stored >= logs.pieces() && stored == before
			})
			logs.grow(256 << 10)
			took := untilDrained(t, r, func() { must(t, r.API.EndJob(t.Context(), "last")) })
			b.check("flush", logs.want)
			record(
				row{measure: fmt.Sprintf("Flush after the early pass, %d MiB of logs", size), unit: seconds, ours: took.Seconds(), atMost: new(1.0)},
				row{measure: "Peak RSS of that drain", unit: mebibytes, ours: memory(t, r.Daemon, "VmHWM"), atMost: new(100.0 * (1 << 20))},
			)
		})
	}
}
