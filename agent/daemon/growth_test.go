package daemon

import (
	"context"
	"io"
	"os"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/config/loader"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
)

type usage struct{ goroutines, files, heap int }

func measure() usage {
	var memory runtime.MemStats
	runtime.GC()
	runtime.GC() // the first leaves what pools hold
	runtime.ReadMemStats(&memory)
	files, _ := os.ReadDir("/proc/self/fd")
	return usage{runtime.NumGoroutine(), len(files), int(memory.HeapAlloc)}
}

// The daemon runs in this process, where its goroutines and heap can be counted.
func TestNothingGrowsOverTenThousandJobs(t *testing.T) {
	if testing.Short() {
		t.Skip("it is heavy")
	}
	host := faketest.Loopback(t, faketest.NewCloud(t, fake.Options{CallLog: -1}).Standard())
	queue := host.Cloud.AddQueue(fake.QueueOptions{})
	queue.Send("work")
	cfg, err := loader.Parse("config", []byte("log: {level: debug}\nsteps: [{type: sqs, queue_url: "+queue.URL()+"}]"))
	if err != nil {
		t.Fatal(err)
	}
	t.Chdir(t.TempDir())
	cfg.Socket, cfg.StateDir = "socket", "state"
	ctx, stop := context.WithTimeout(t.Context(), 5*time.Minute)
	session := faketest.Load(t, host)
	var daemon sync.WaitGroup
	daemon.Go(func() {
		defer stop()
		if err := Run(ctx, Options{Config: cfg, Session: session, Log: NewLog(cfg.Log, io.Discard, false)}); err != nil {
			t.Error(err)
		}
	})
	defer daemon.Wait()
	defer stop()
	client := api.NewClient(cfg.Socket)
	for _, err := client.Status(ctx); err != nil && ctx.Err() == nil; _, err = client.Status(ctx) {
		time.Sleep(time.Millisecond)
	}

	cycle := func(n int) (err error) {
		id, request := strconv.Itoa(n), api.JobRequest{}
		var stream *api.Stream
		switch n % 4 {
		case 0: // it expires
			_, err = client.StartJob(ctx, id, api.JobRequest{TTL: api.Duration(time.Millisecond)})
			return err
		case 1: // it is ended
			if _, stream, err = client.Hold(ctx, id, request); err == nil {
				err = client.EndJob(ctx, id)
			}
		default: // its holder dies, now and then with a message
			if n%100 == 2 {
				if message, visible := queue.Receive(); visible {
					request.SQS = &api.Message{QueueURL: queue.URL(), ReceiptHandle: message.Handle}
				}
			}
			_, stream, err = client.Hold(ctx, id, request)
		}
		if stream != nil {
			stream.Close()
		}
		if n%100 == 3 && err == nil {
			if stream, err = client.Events(ctx); err == nil {
				stream.Close()
			}
		}
		return err
	}
	const warmUp = 500
	var before usage
	for n := range warmUp + 10_000 {
		if err := cycle(n); err != nil {
			t.Fatal(err)
		}
		if n == warmUp {
			before = measure()
		}
	}
	for began := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		// A leak of 32 bytes a job would show.
		after := measure()
		if after.goroutines <= before.goroutines+10 && after.files <= before.files+10 && after.heap <= before.heap+300<<10 {
			t.Logf("from %+v to %+v", before, after)
			return
		}
		if time.Since(began) > 20*time.Second {
			t.Fatalf("from %+v to %+v", before, after)
		}
	}
}
