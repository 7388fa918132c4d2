package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/fake"
)

// countsTries adds its try to a file in the folder, and finishes at the third.
const countsTries = `cd "$LASTCALL_CHECKPOINT_DIR"; printf $LASTCALL_RECEIVE_COUNT >>tries; cp tries "$HOME"
case $LASTCALL_RECEIVE_COUNT in
1) until [ -e "$LASTCALL_NOTICE_FILE" ]; do sleep 0.02; done; exit 75 ;;
2) exec sleep 60 ;;
esac`

func TestAMessagesCheckpointIsStoredBeforeItsReturnAndDeletedAfterIt(t *testing.T) {
	for name, start := range map[string]func(*testing.T, consumeRig){
		"command": func(_ *testing.T, r consumeRig) { r.consume(countsTries, "--checkpoint", "s3://saves/c") },
		"http": func(t *testing.T, r consumeRig) {
			r.consumeWith(t, func(w http.ResponseWriter, req *http.Request) {
				file, try := filepath.Join(req.Header.Get("Lastcall-Checkpoint-Dir"), "tries"), req.Header.Get("X-Aws-Sqsd-Receive-Count")
				before, _ := os.ReadFile(file)
				if err := os.WriteFile(file, append(before, try...), 0o644); err != nil {
					t.Error(err)
				}
				r.WriteFile("tries", string(before)+try)
				switch bodyOf(req); try {
				case "1":
					awaitNotice(req)
					w.WriteHeader(http.StatusServiceUnavailable)
				case "2":
					<-req.Context().Done()
				}
			}, "--checkpoint", "s3://saves/c")
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newConsumeRig(t, fake.QueueOptions{})
			bucket := r.Cloud.AddBucket(fake.BucketOptions{Name: "saves"})
			r.Cloud.Inject(fake.Fault{On: "PutObject", Kind: fake.Delay, Delay: 100 * time.Millisecond})
			var outOfOrder atomic.Int32
			r.Cloud.Observe(func(e fake.Event) {
				if e.Kind == fake.ObjectChanged && r.queue.Counts().Visible > 0 {
					outOfOrder.Add(1)
				}
			})
			r.queue.Send("work")
			start(t, r)

			for n, drain := range [][]string{{"drain"}, {"drain", "--within", "20s"}} {
				r.Eventually(fmt.Sprint("try ", n+1, " has begun"), func() bool { return r.ReadFile("tries") == "12"[:n+1] })
				r.MustRun(drain...)
				if jobs := r.drainedJobs(t); jobs.HandedBack != 1 || jobs.MessagesReturned != 1 {
					t.Fatalf("after try %d the report says %#v", n+1, jobs)
				}
				r.MustRun("resume")
			}
			r.waitCounts(fake.QueueCounts{Deleted: 1})
			r.Eventually("the checkpoint is deleted", func() bool { return len(bucket.Objects("")) == 0 })
			if tries := r.ReadFile("tries"); tries != "123" || outOfOrder.Load() != 0 {
				t.Errorf("the last try saw %q, and %d objects changed while the message was visible", tries, outOfOrder.Load())
			}
		})
	}
}

func TestAMessageWhoseCheckpointCannotBeFetchedIsNotStartedOver(t *testing.T) {
	r := newConsumeRig(t, fake.QueueOptions{Visibility: time.Hour})
	r.Cloud.AddBucket(fake.BucketOptions{Name: "saves"})
	r.Cloud.Inject(fake.Fault{On: "GetObject", Kind: fake.Deny})
	r.Cloud.Inject(fake.Fault{On: "PutObject", Kind: fake.Deny})
	r.queue.Send("work")
	r.consume("touch ran", "--checkpoint", "s3://saves/c").WaitOutput("cannot be restored")
	r.Eventually("the message waits for the queue's timeout", func() bool { return time.Until(r.queue.Messages()[0].VisibleAt) > 55*time.Minute })
	if r.Exists("ran") {
		t.Error("the command ran")
	}
}
