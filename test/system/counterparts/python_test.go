//go:build system

package counterparts

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/manual"
	"github.com/lastcalld/lastcall/test/rig"
)

// python returns the interpreter that came with moto. It has Flask and boto3.
func python(t *testing.T) string {
	moto, err := filepath.EvalSymlinks(tool("moto_server").Path)
	must(t, err)
	return filepath.Join(filepath.Dir(moto), "python3")
}

func TestThePythonExampleHoldsAJobThroughARestartAndHearsItsStop(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.StartDaemon()
	script, err := filepath.Abs("../../../examples/python/hold.py")
	must(t, err)
	hold := func(seconds string) *rig.Process {
		return r.StartCommand(exec.Command(python(t), script, "encode 42/b", seconds))
	}
	if result := hold("0").Wait(); result.Code != 0 || !strings.Contains(result.Stdout, "finished") || len(r.Status().Jobs) != 0 {
		t.Fatalf("a job that finishes gave %+v", result)
	}

	job := hold("600")
	job.WaitOutput("working")
	r.WaitProtected(true)
	r.RestartDaemon()
	r.MustRun("drain", "--within", "5s")
	job.WaitOutput("stopped")
	if status := r.WaitState(api.Drained); len(status.CutOff) != 1 || status.CutOff[0] != "encode 42/b" {
		t.Errorf("the drain ended with %+v", status)
	}
	if result := hold("0").Wait(); result.Code != 75 || !strings.Contains(result.Stderr, "drained") {
		t.Errorf("a job on a drained instance gave %+v", result)
	}
}

func TestTheAPIPagesPythonSnippetWorksUntilItsStop(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.StartDaemon()
	client, err := os.ReadFile("../../../examples/python/hold.py")
	must(t, err)
	r.WriteFile("hold.py", string(client))
	const work = "parts = [1, 2, 3]\ndef encode(part):\n  print(part, flush=True)\n  if part == 2: job.stop.wait()\n"
	job := r.StartCommand(exec.Command(python(t), "-c", work+manual.Find(t, "docs/api.md", "with Job(")))
	if job.WaitOutput("2\n"); !r.Protected() {
		t.Error("the work began without protection")
	}
	r.MustRun("drain", "--within", "1s")
	if result, status := job.Wait(), r.WaitState(api.Drained); result != (rig.Result{Stdout: "1\n2\n"}) || !slices.Equal(status.CutOff, []string{"encode-42"}) {
		t.Errorf("the snippet gave %+v, and the drain ended with %+v", result, status)
	}
}

func TestTheCheckpointPagesPythonSnippetGoesOnWhereASpotNoticeStoppedIt(t *testing.T) {
	t.Parallel()
	first := rig.New(t)
	first.Cloud.AddBucket(fake.BucketOptions{Name: "bucket"})
	train := func(r *rig.Rig, work string) *rig.Process {
		r.StartDaemon()
		return r.Start("run", "--id", "train-42", "--checkpoint", "s3://bucket/checkpoints", "--",
			python(t), "-c", "import time\ndef work(step):\n  print(step, flush=True)\n  "+work+"\n"+manual.Find(t, "docs/checkpoints.md", "state.json"))
	}
	stopped := train(first, "if step == 990: time.sleep(60)")
	stopped.WaitOutput("990\n")
	first.Interrupt(fake.SpotTerminate, time.Minute)
	stopped.Wait()
	if result := train(rig.On(t, first.Group().Launch(fake.InstanceOptions{})), "pass").Wait(); result.Code != 0 || !strings.HasPrefix(result.Stdout, "990\n") {
		t.Errorf("the second instance gave %+v", result)
	}
}

func TestTheQueuePagesFlaskWorkerFinishesOneMessageAndHandsBackTheNext(t *testing.T) {
	t.Parallel()
	r, port := rig.New(t), freePort(t)
	r.StartDaemon()
	const before = `import os, time
from flask import Flask, request
app, frames = Flask("worker"), list
def render(frame):
    print(frame, flush=True)
    while frame == "slow" and not os.path.exists(request.headers["Lastcall-Notice-File"]):
        time.sleep(0.01)
`
	worker := serve(r, exec.Command(python(t), "-c", before+manual.Find(t, "docs/queues.md", "@app.post")+"app.run('127.0.0.1', "+port+")"), port)
	queue := r.Cloud.AddQueue(fake.QueueOptions{Visibility: time.Hour})
	queue.Send(`["quick"]`)
	r.Start("consume", "--queue", queue.URL(), "--poll", "1s", "--http", "http://127.0.0.1:"+port+"/work")
	r.Eventually("the first message is deleted", func() bool { return queue.Counts().Deleted == 1 })
	queue.Send(`["slow", "never"]`)
	worker.WaitOutput("slow")
	r.Interrupt(fake.SpotTerminate, fake.SpotWarning)
	if report := drained(t, r); report.Jobs.HandedBack != 1 || queue.Counts().Visible != 1 || strings.Contains(worker.Stdout(), "never") {
		t.Errorf("the jobs are %+v, and the queue has %+v", report.Jobs, queue.Counts())
	}
}

func TestBoto3NeedsNothingButFakeEnv(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	served := r.Start("fake")
	served.WaitOutput("FAKE_WEBHOOK_URL")
	r.WriteFile("fake.env", served.Stdout())
	r.WriteFile("worker.py", `import boto3, os
queue, bucket = os.environ["FAKE_QUEUE_URL"], os.environ["FAKE_BUCKET"]
sqs, s3 = boto3.client("sqs"), boto3.client("s3")
sqs.send_message(QueueUrl=queue, MessageBody="a video")
s3.put_object(Bucket=bucket, Key="result", Body=sqs.receive_message(QueueUrl=queue)["Messages"][0]["Body"])
print(s3.get_object(Bucket=bucket, Key="result")["Body"].read().decode())`)
	result := r.StartCommand(exec.Command("sh", "-ec", `unset AWS_DEFAULT_REGION AWS_REGION; . ./fake.env; "$0" worker.py`, python(t))).Wait()
	if result.Stdout != "a video\n" {
		t.Errorf("got %+v", result)
	}
}
