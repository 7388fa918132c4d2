package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/rig"
)

// warmWorker serves on this loopback address until it is closed or the test ends.
func warmWorker(t *testing.T, address string, handle http.HandlerFunc) *httptest.Server {
	t.Helper()
	listener, err := net.Listen("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handle}}
	server.Start()
	t.Cleanup(func() { _ = server.Config.Close() }) // without waiting for open requests
	return server
}

// ownAddress is on a loopback address of its own, so its port stays free while a worker is down.
func ownAddress(t *testing.T, host int) string {
	t.Helper()
	server := warmWorker(t, fmt.Sprintf("127.0.13.%d:0", host), nil)
	server.Close()
	return server.Listener.Addr().String()
}

func (r consumeRig) consumeTo(url string, flags ...string) *rig.Process {
	return r.Start(slices.Concat([]string{"consume", "--queue", r.queue.URL(), "--poll", "1s", "--http", url}, flags)...)
}

func (r consumeRig) consumeWith(t *testing.T, handle http.HandlerFunc, flags ...string) *rig.Process {
	t.Helper()
	return r.consumeTo(warmWorker(t, "127.0.0.1:0", handle).URL+"/work", flags...)
}

func bodyOf(req *http.Request) string {
	body, _ := io.ReadAll(req.Body)
	return string(body)
}

// awaitNotice returns the notice, or nothing if the request is closed first.
func awaitNotice(req *http.Request) string {
	for bodyOf(req); req.Context().Err() == nil; time.Sleep(10 * time.Millisecond) {
		if notice, err := os.ReadFile(req.Header.Get("Lastcall-Notice-File")); err == nil {
			return string(notice)
		}
	}
	return ""
}

func TestAWarmWorkerGetsAMessageAsFromSQSD(t *testing.T) {
	r := newConsumeRig(t, fake.QueueOptions{})
	body := "größe\r\n\r\n" + strings.Repeat("x", 1000<<10)
	id := r.queue.SendMessage(fake.Message{Body: body, Group: "g", Attributes: map[string]fake.Attribute{
		"Trace": {DataType: "String", StringValue: "größe: `a`"},
		"trace": {DataType: "String", StringValue: "the same header"},
		"size":  {DataType: "Number", StringValue: "7"},
		"key":   {DataType: "Binary", BinaryValue: []byte{0, 1, 2}},
		"lines": {DataType: "String", StringValue: "a\r\nContent-Type: b"},
		"pad":   {DataType: "String", StringValue: " a"},
	}})
	requests := make(chan http.Header, 1)
	r.consumeWith(t, func(w http.ResponseWriter, req *http.Request) {
		if req.Method != http.MethodPost || req.URL.Path != "/work" || bodyOf(req) != body {
			t.Errorf("%s %s did not bring the body as it was sent", req.Method, req.URL)
		}
		requests <- req.Header
		w.WriteHeader(http.StatusNoContent)
	})
	r.waitCounts(fake.QueueCounts{Deleted: 1})

	header := <-requests
	for name, want := range map[string]string{
		"Content-Type": "application/json", "User-Agent": "aws-sqsd/1.1", "Lastcall-Message-Group-Id": "g",
		"X-Aws-Sqsd-Msgid": id, "X-Aws-Sqsd-Queue": "jobs", "X-Aws-Sqsd-Receive-Count": "1",
		"X-Aws-Sqsd-Attr-Trace": "größe: `a`", "X-Aws-Sqsd-Attr-Size": "7", "X-Aws-Sqsd-Attr-Key": "", "X-Aws-Sqsd-Attr-Lines": "",
		"Lastcall-Base64-Attr-Lines": "YQ0KQ29udGVudC1UeXBlOiBi", "Lastcall-Base64-Attr-Pad": "IGE=",
	} {
		if got := strings.Join(header.Values(name), ","); got != want {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
	if at, err := time.Parse(time.RFC3339, header.Get("X-Aws-Sqsd-First-Received-At")); err != nil || time.Since(at).Abs() > time.Minute {
		t.Errorf("it was first received at %s: %v", at, err)
	}
}

func TestAnyOtherAnswerOfAWarmWorkerIsAFailure(t *testing.T) {
	for want, handle := range map[string]http.HandlerFunc{
		"answered 202": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusAccepted) },
		"answered 503": func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) },
		"answered 302": func(w http.ResponseWriter, req *http.Request) {
			if req.URL.Path == "/work" {
				http.Redirect(w, req, "/login", http.StatusFound)
			}
		},
		"did not answer within 2s": func(_ http.ResponseWriter, req *http.Request) { awaitNotice(req) },
		"gave no whole answer": func(w http.ResponseWriter, _ *http.Request) {
			w.(http.Flusher).Flush() // 200, and then it crashes
			panic(http.ErrAbortHandler)
		},
	} {
		t.Run(want, func(t *testing.T) {
			r := newConsumeRig(t, fake.QueueOptions{Visibility: time.Hour})
			r.queue.Send("work")
			r.consumeWith(t, handle, "--timeout", "2s").WaitOutput(want)
			r.Eventually("the message waits for the queue's timeout", func() bool { return time.Until(r.queue.Messages()[0].VisibleAt) > 55*time.Minute })
		})
	}
}

func TestASpotNoticeSettlesEachOfAWarmWorkersMessagesByItsAnswer(t *testing.T) {
	r := newConsumeRig(t, fake.QueueOptions{Visibility: time.Hour})
	var ids []string
	for _, body := range []string{"finish", "leave", "leave", "hang"} {
		ids = append(ids, r.queue.Send(body))
	}
	var closed atomic.Bool
	r.consumeWith(t, func(w http.ResponseWriter, req *http.Request) {
		body := bodyOf(req)
		if notice := awaitNotice(req); !strings.Contains(notice, `"spot"`) {
			t.Errorf("the notice is %q", notice)
		}
		switch body {
		case "leave":
			w.WriteHeader(http.StatusServiceUnavailable)
		case "hang":
			<-req.Context().Done()
			closed.Store(true)
		}
	}, "--concurrency", "4", "--grace", "5s")
	r.WaitStatus("each message is a job", func(s api.Status) bool {
		return s.Protected && !slices.ContainsFunc(ids, func(id string) bool { return !strings.Contains(fmt.Sprint(s.Jobs), id) })
	})
	r.ShowSpotNotice(fake.SpotTerminate, 12*time.Second)
	jobs := r.drainedJobs(t)
	r.Eventually("the last request is closed", closed.Load)
	r.waitCounts(fake.QueueCounts{Visible: 3, Deleted: 1})
	if jobs.Finished != 1 || jobs.HandedBack != 2 || len(jobs.CutOff) != 1 || jobs.MessagesReturned != 3 {
		t.Errorf("the report says %#v", jobs)
	}
}

func TestAWarmWorkersSlowStartCostsNoTry(t *testing.T) {
	r := newConsumeRig(t, fake.QueueOptions{})
	r.queue.Send("work")
	address := ownAddress(t, 1)
	r.consumeTo("http://"+address+"/work", "--health", "/health").WaitOutput("connection refused")

	var checks, posts atomic.Int32
	warmWorker(t, address, func(w http.ResponseWriter, req *http.Request) {
		switch {
		case req.URL.Path == "/work":
			posts.Add(1)
		case checks.Add(1) <= 3:
			if n := r.Count("ReceiveMessage"); n != 0 {
				t.Errorf("%d receives before the worker was healthy", n)
			}
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	r.waitCounts(fake.QueueCounts{Deleted: 1})
	if checks.Load() < 4 || posts.Load() != 1 {
		t.Errorf("%d checks and %d posts", checks.Load(), posts.Load())
	}
}

func TestAMessageWaitsInHandWhileItsWorkerRestarts(t *testing.T) {
	r := newConsumeRig(t, fake.QueueOptions{})
	address := ownAddress(t, 2)
	first := warmWorker(t, address, nil)
	consumer := r.consumeTo(first.URL, "--poll", "20s", "--concurrency", "5")
	r.waitCounts(fake.QueueCounts{Polls: 1})
	first.Close()
	r.queue.Send("to the open poll")
	consumer.WaitOutput("connection refused")

	warmWorker(t, address, func(_ http.ResponseWriter, req *http.Request) {
		if try := req.Header.Get("X-Aws-Sqsd-Receive-Count"); try != "1" {
			t.Errorf("this is try %s", try)
		}
		if bodyOf(req) != "next" {
			r.queue.Send("next")
			awaitNotice(req)
		}
	})
	r.waitCounts(fake.QueueCounts{InFlight: 1, Deleted: 1}) // receiving goes on beside it
}

func TestABusyWarmWorkerGetsNoMoreThanItsSlotsAndEachMessageOnce(t *testing.T) {
	const n, slots = 1000, 50
	r := newConsumeRig(t, fake.QueueOptions{})
	r.send(n, "work")
	r.Cloud.Inject(fake.Fault{On: "DeleteMessage", Kind: fake.FailEntry, Times: 5})
	var posts, now atomic.Int32
	r.consumeWith(t, func(http.ResponseWriter, *http.Request) {
		defer now.Add(-1)
		if posts.Add(1); now.Add(1) > slots || !r.Protected() {
			t.Errorf("%d messages at once; protected: %t", now.Load(), r.Protected())
		}
		time.Sleep(time.Millisecond)
	}, "--concurrency", fmt.Sprint(slots))
	r.waitCounts(fake.QueueCounts{Deleted: n})
	// The benchmark has the figure. This only tells batches from none, on any machine.
	if calls := r.Count("sqs"); posts.Load() != n || calls > n {
		t.Errorf("%d posts and %d calls for %d messages", posts.Load(), calls, n)
	}
	r.WaitProtected(false)
}

func TestASlotIsFreeBeforeItsDeleteAndTheHookWaitsForEveryDelete(t *testing.T) {
	const n = 30
	r := newConsumeRig(t, fake.QueueOptions{})
	queueThen := r.atHookCompletion()
	mend := r.Cloud.Inject(fake.Fault{On: "DeleteMessage", Kind: fake.Hang})
	r.send(n, "work")
	var posts atomic.Int32
	r.consumeWith(t, func(http.ResponseWriter, *http.Request) { posts.Add(1) }, "--concurrency", "10")
	r.Eventually("all are done", func() bool { return posts.Load() == n })
	r.ForceTerminate()
	r.WaitStatus("only the deletes are left", func(s api.Status) bool { return s.State == api.Draining && s.Consumers == 0 })
	mend()
	if counts, jobs := queueThen(), r.drainedJobs(t); counts != (fake.QueueCounts{Deleted: n}) || jobs.Finished != n {
		t.Errorf("the hook was completed with %+v, and the report says %#v", counts, jobs)
	}
}

func TestAtALimitOnFilesAWarmWorkerGetsLessAndLosesNothing(t *testing.T) {
	r := newConsumeRig(t, fake.QueueOptions{})
	worker := warmWorker(t, "127.0.0.1:0", func(http.ResponseWriter, *http.Request) { time.Sleep(300 * time.Millisecond) })
	r.consumeUnderLimit(t, "ulimit -n 150", "--http", worker.URL)
}

func TestConsumeNamesTheMistakeInItsFlags(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	const worker = "--http http://127.0.0.1:9/ "
	for flags, want := range map[string]string{
		"--http 127.0.0.1:9/work":        "--http needs a URL",
		"--http http://127.0.0.1:99999/": "--http needs a URL",
		worker + "-- true":               "not both",
		worker + "--health 127.0.0.1:9":  "--health needs a URL",
		worker + "--content-type json":   "--content-type needs a type",
		worker + "--timeout -1s":         "--timeout cannot be negative",
		worker + "--notice-signal USR1":  "--notice-signal needs a command",
		"--timeout 1s -- true":           "--timeout needs --http",
	} {
		result := r.Run(append([]string{"consume", "--queue", "http://127.0.0.1:9/1/jobs"}, strings.Fields(flags)...)...)
		if result.Code != 2 || !strings.Contains(result.Stderr, want) {
			t.Errorf("%s: got %+v, want %q", flags, result, want)
		}
	}
}
