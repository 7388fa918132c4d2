//go:build bench

package bench

import (
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lastcalld/lastcall/test/rig"
)

const s5cmd = "`s5cmd`"

// A checkpointShape is a folder of equal files of random bytes, a thousand to a subfolder.
type checkpointShape struct {
	name, title string
	files       int
	size        int64
	rounds      int
	lead        float64 // the target; zero is none
}

func measureCheckpoints(t *testing.T) {
	for _, shape := range []checkpointShape{
		{"tiny", "one file of 100 bytes", 1, 100, 9, 0},
		{"large", "2 GiB in four files", 4, 512 << 20, 3, 1},
		{"small", "10,000 files of 8 KiB", 10_000, 8 << 10, 3, 4},
		{"many", "100,000 files of 8 KiB", 100_000, 8 << 10, 1, 0},
	} {
		t.Run(shape.name, shape.measure)
	}
}

// A checkpointTrial gathers the results of one shape.
type checkpointTrial struct {
	checkpointShape
	*rig.Rig
	t      *testing.T
	peer   []string // nil without s5cmd
	random *rand.ChaCha8
	want   contents

	store, again, restore, peerStore, peerRestore, rss samples
}

func (shape checkpointShape) measure(t *testing.T) {
	b := startMinIO(t)
	c := &checkpointTrial{checkpointShape: shape, Rig: withKeys(rig.New(t)), t: t, random: rand.NewChaCha8([32]byte{})}
	c.Env = append(c.Env, "AWS_ENDPOINT_URL_S3="+b.endpoint)
	serve(c.Rig)
	startJob(t, c.Rig, "keeps-the-protection")
	if installed(t, "s5cmd") {
		c.peer = append(client(t, "s5cmd", b.endpoint), "--log", "error")
	}
	for round := range unlessShort(shape.rounds, 1) {
		c.round(fmt.Sprint("s3://", bucketName, "/", round))
	}

	beside := func(measure string, ours, peers samples) row {
		r := row{measure: measure, unit: seconds, ours: ours.median()}
		if c.peer != nil {
			r.peers = []figure{{s5cmd, peers.median()}}
		}
		if shape.lead > 0 {
			r.lead = lead{s5cmd, shape.lead}
		}
		return r
	}
	record(beside("Store a checkpoint: "+shape.title, c.store, c.peerStore), beside("Restore it", c.restore, c.peerRestore))
	if c.again != nil {
		const first = "its first store"
		record(row{measure: "Store it again, a tenth of the files changed", unit: seconds, ours: c.again.median(),
			peers: []figure{{first, c.store.median()}}, lead: lead{first, 5}})
	}
	rss := row{measure: "Peak RSS of those", unit: mebibytes, ours: c.rss.quantile(1)}
	if shape.lead > 0 { // the other shapes are timed, and have no targets
		rss.atMost = new(256.0 * (1 << 20))
	}
	record(rss)
}

// round has both tools store the same folder, and then restore it.
func (c *checkpointTrial) round(url string) {
	job, dir := c.startJob(url)
	c.want = contents{}
	c.write(dir, 1)
	c.store.add(c.timeCommand(rig.Binary(c.t), "checkpoint", dir))
	c.t.Logf("lastcall has used %s of CPU to store", cpuTime(c.t, job))
	if c.files >= 10 {
		c.write(dir, 10)
		c.again.add(c.timeCommand(rig.Binary(c.t), "checkpoint", dir))
	}
	if c.peer != nil {
		c.peerStore.add(c.timeCommand(append(c.peer, "cp", dir+"/", url+"-peer/")...))
	}
	c.endJob(job, "1") // a failure leaves the checkpoint as it is

	// Each tool restores twice, and the second time counts. In a virtual machine the first use
	// of memory can cost more than the restore, which would count against whichever went first.
	job, _ = c.startJob(url)
	c.endJob(job, "1")
	unix.Sync()
	c.restore.add(timed(func() { job, dir = c.startJob(url) }))
	c.t.Logf("lastcall has used %s of CPU to restore", cpuTime(c.t, job))
	c.check(dir)
	c.endJob(job, "0")
	if c.peer != nil {
		c.restoreWithPeer(url)
		c.peerRestore.add(c.restoreWithPeer(url))
	}
}

func (c *checkpointTrial) restoreWithPeer(url string) time.Duration {
	took := c.timeCommand(append(c.peer, "cp", url+"-peer/*", c.Path("peer")+"/")...)
	c.check(c.Path("peer"))
	must(c.t, os.RemoveAll(c.Path("peer")))
	return took
}

func (c *checkpointTrial) timeCommand(argv ...string) time.Duration {
	unix.Sync() // or writing back what came before would slow it
	var cpu time.Duration
	took := timed(func() { cpu = execute(c.t, c.Rig, argv...) })
	c.t.Logf("%s took %s, and %s of CPU", filepath.Base(argv[0]), took, cpu)
	return took
}

// startJob returns once the job's command runs, which waits to be told its exit status.
func (c *checkpointTrial) startJob(url string) (job *rig.Process, dir string) {
	_ = unix.Mkfifo(c.Path("status"), 0o600) // it is there after the first job
	job = c.Start("run", "--id", "bench", "--checkpoint", url, "--", "sh", "-c", `echo "$LASTCALL_CHECKPOINT_DIR"; exit $(cat status)`)
	await(c.t, "the job starts", time.Millisecond, func() bool { return job.Stdout() != "" || job.Exited() })
	return job, strings.TrimSpace(job.Stdout())
}

func (c *checkpointTrial) endJob(job *rig.Process, status string) {
	c.rss = append(c.rss, memory(c.t, job, "VmHWM"))
	c.WriteFile("status", status)
	await(c.t, "the job ends", 10*time.Millisecond, job.Exited)
}

// write gives every nth file new content.
func (c *checkpointTrial) write(dir string, nth int) {
	for i := 0; i < c.files; i += nth {
		path := filepath.Join(dir, fmt.Sprint(i/1000), fmt.Sprint("file-", i))
		must(c.t, os.MkdirAll(filepath.Dir(path), 0o755))
		file, err := os.Create(path)
		must(c.t, err)
		delete(c.want, filepath.Base(path))
		_, err = io.CopyN(io.MultiWriter(file, c.want.log(path)), c.random, c.size)
		must(c.t, err)
		must(c.t, file.Close())
	}
}

func (c *checkpointTrial) check(dir string) {
	got := contents{}
	must(c.t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		_, err = io.Copy(got.log(path), file)
		return err
	}))
	must(c.t, got.match(c.want))
}
