package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/rig"
)

const checkpointURL = "s3://example-logs/check points"

// A checkpointRig is an instance whose role has only what iam-policy gives it.
type checkpointRig struct {
	*rig.Rig
	t      *testing.T
	bucket *fake.Bucket
}

func newCheckpointRig(t *testing.T, policyFlags ...string) checkpointRig {
	t.Parallel()
	r := rig.New(t)
	policy := r.MustRun(append([]string{"iam-policy", "--config", r.ConfigFile, "--checkpoint", checkpointURL}, policyFlags...)...)
	if err := r.Cloud.SetPolicy([]byte(policy)); err != nil {
		t.Fatal(err)
	}
	r.StartDaemon()
	return checkpointRig{r, t, r.Cloud.AddBucket(fake.BucketOptions{Region: "eu-west-1"})}
}

// next returns another instance of the group.
func (r checkpointRig) next() checkpointRig {
	r.Rig = rig.On(r.t, r.Group().Launch(fake.InstanceOptions{}))
	r.StartDaemon()
	return r
}

// start runs a script in which $STATE is a file in the checkpoint folder.
func (r checkpointRig) start(script string, flags ...string) *rig.Process {
	return r.Start(append(append([]string{"run", "--id", "train/42", "--checkpoint", checkpointURL}, flags...),
		"--", "sh", "-c", `STATE=$LASTCALL_CHECKPOINT_DIR/state; `+script)...)
}

func (r checkpointRig) expect(p *rig.Process, code int, phrase string) {
	r.t.Helper()
	if result := p.Wait(); result.Code != code || !strings.Contains(result.Stderr, phrase) {
		r.t.Fatalf("exited with %d, want %d and %q", result.Code, code, phrase)
	}
}

// expectState looks at the checkpoint, and leaves it as it is.
func (r checkpointRig) expectState(want string) {
	r.t.Helper()
	if result := r.start(`cat "$STATE"; exit 1`).Wait(); result.Code != 1 || strings.TrimSpace(result.Stdout) != want {
		r.t.Fatalf("the next run got %q and exited with %d, want %q", result.Stdout, result.Code, want)
	}
}

func (r checkpointRig) folders() []string {
	found, _ := filepath.Glob(r.Path("lastcall-checkpoint-*"))
	return found
}

const untilStopped = `; touch started; exec sleep 600`

func TestACheckpointFollowsAJobWithoutASignalHandler(t *testing.T) {
	r := newCheckpointRig(t)
	job := r.start(`echo one > "$STATE"` + untilStopped)
	r.WaitFile("started")
	r.Interrupt(fake.SpotTerminate, time.Minute)
	r.expect(job, 76, "stored: 1 file, 4 bytes")
	r.MustRun("wait", "drained")
	if report, err := r.API.Report(t.Context()); err != nil || report.Jobs.HandedBack != 1 {
		t.Errorf("the report has %+v (%v)", report.Jobs, err)
	}

	next := r.next()
	next.expect(next.start(`grep -q one "$STATE"`), 0, "restored: 1 file")
	if left := r.bucket.Objects(""); len(left)+len(r.folders())+len(next.folders()) > 0 {
		t.Errorf("success left %d objects, and the folders %v %v", len(left), r.folders(), next.folders())
	}
}

func TestADrainWaitsForTheCheckpointsUpload(t *testing.T) {
	r := newCheckpointRig(t)
	job := r.start(`echo one > "$STATE"` + untilStopped)
	r.WaitFile("started")
	mend := r.Cloud.Inject(fake.Fault{On: "PutObject", Kind: fake.Throttle})
	r.Interrupt(fake.SpotTerminate, time.Minute)
	r.WaitCalls("PutObject", 3)
	if status := r.Status(); status.JobCount != 1 || job.Exited() {
		t.Errorf("the job is over before its upload: %+v", status)
	}
	mend()
	r.expect(job, 76, "stored: 1 file")
	r.next().expectState("one")
}

func TestOnlyAnUnfinishedJobsCheckpointIsStored(t *testing.T) {
	r := newCheckpointRig(t)
	r.expect(r.start(`echo one > "$STATE"; exit 75`), 75, "stored")
	r.expect(r.start(`echo two > "$STATE"; exit 3`), 3, "was not stored: the command failed")
	r.expect(r.start(`echo three > "$STATE"; kill -KILL $$`), 137, "was not stored")
	r.expectState("one")

	job := r.start(`echo four > "$STATE"` + untilStopped)
	r.WaitFile("started")
	job.Signal(syscall.SIGTERM)
	r.expect(job, 143, "stored")
	r.expectState("four")
}

func TestACheckpointThatASignalCaughtHalfWrittenIsNotStored(t *testing.T) {
	for name, script := range map[string]string{
		"by the stop signal":   `exec 3> "$STATE"; printf tw >&3` + untilStopped,
		"in a child":           `(exec 3> "$STATE"; printf tw >&3` + untilStopped + `); echo over`,
		"by the kill, in save": `trap 'exec 3> "$STATE"; printf tw >&3; trap "" TERM; exec sleep 600' TERM; touch started; while :; do sleep 0.05; done`,
	} {
		t.Run(name, func(t *testing.T) {
			r := newCheckpointRig(t)
			job := r.start(`echo one > "$STATE"; lastcall checkpoint; ` + script)
			r.WaitFile("started")
			r.Interrupt(fake.SpotTerminate, 8*time.Second)
			r.expect(job, 76, "was not stored")
			r.next().expectState("one")
		})
	}
}

func TestLastcallCheckpointOutlastsAHostThatDiesWithoutNotice(t *testing.T) {
	r := newCheckpointRig(t)
	job := r.start(`echo one > "$STATE"; lastcall checkpoint && echo two > "$STATE"` + untilStopped)
	r.WaitFile("started")
	job.Kill()
	r.next().expectState("one")

	r.MustRun("run", "--id", "other", "--checkpoint", checkpointURL, "--", "true")
	if left := r.folders(); len(left) > 0 {
		t.Errorf("the killed job's folder is still there: %v", left)
	}
}

func TestAJobWhoseCheckpointCannotBeRestoredDoesNotStart(t *testing.T) {
	r := newCheckpointRig(t)
	r.expect(r.start(`echo one > "$STATE"; exit 75`), 75, "stored")
	mend := r.Cloud.Inject(fake.Fault{On: "GetObject", Kind: fake.Deny})
	r.expect(r.start("touch ran"), 75, "cannot be restored")
	mend()
	r.bucket.Put(r.bucket.Objects("")[0].Key, []byte("two\n"))
	r.expect(r.start("touch ran"), 75, "does not match its checksum")
	if r.Exists("ran") || len(r.folders()) > 0 {
		t.Errorf("the command ran, or these are left: %v", r.folders())
	}
}

func TestCheckpointsMeetABucketsDemandForEncryption(t *testing.T) {
	const key = "arn:aws:kms:us-east-1:123456789012:key/1234abcd"
	for sse, header := range map[string]string{"AES256": "AES256", key: "aws:kms"} {
		t.Run(header, func(t *testing.T) {
			r := newCheckpointRig(t, "--checkpoint-sse", sse)
			r.Cloud.AddBucket(fake.BucketOptions{DemandedHeaders: map[string]string{"X-Amz-Server-Side-Encryption": header}})
			r.expect(r.start("true"), 75, "cannot be restored")
			r.expect(r.start(`echo one > "$STATE"; exit 75`, "--checkpoint-sse", sse), 75, "stored: 1 file")
			r.expect(r.start(`grep -q one "$STATE"`, "--checkpoint-sse", sse), 0, "restored")
		})
	}
}

func TestCheckpointFlagsAreChecked(t *testing.T) {
	r := newCheckpointRig(t)
	for phrase, args := range map[string][]string{
		"--checkpoint needs --id":            {"run", "--checkpoint", checkpointURL, "true"},
		`"" is not a URL`:                    {"run", "--id", "a", "--checkpoint", "", "true"},
		`"/mnt/efs" is not a URL`:            {"iam-policy", "--checkpoint", "/mnt/efs"},
		"--checkpoint-dir needs":             {"run", "--checkpoint-dir", "/mnt", "true"},
		"LASTCALL_CHECKPOINT_DIR is not set": {"checkpoint"},
	} {
		r.expect(r.Start(args...), 2, phrase)
	}
	r.expect(r.Start("checkpoint", r.Dir), 1, "is not the checkpoint folder of a running job")
	r.expect(r.start("true", "--checkpoint-dir", os.DevNull+"/x"), 1, "cannot make checkpoint folders")
	r.expect(r.start(fmt.Sprintf(`case $STATE in %s/*) ;; *) exit 1; esac`, r.Path("big/volume")), "--checkpoint-dir", "big/volume"), 0, "")
}
