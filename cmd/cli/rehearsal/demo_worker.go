package rehearsal

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/lastcalld/lastcall/cloud/checkpoint"
	"github.com/lastcalld/lastcall/cmd/cli/timeline"
	"github.com/lastcalld/lastcall/internal/when"
)

// The lines of the encoder's that the demo listens for.
const (
	saysEncoding = "encoding %s which takes %s"
	saysStopped  = "told to stop: leaves %s at frame %d"
	saysResumed  = "goes on with %s from frame %d"
)

const frameTime = 10 * time.Millisecond

// DemoEncode is the demo's stand-in for a user's program, which knows nothing of lastcall but
// its folder. It only writes a log in dir, until the video's frames are done or ctx ends.
func DemoEncode(ctx context.Context, out io.Writer, video, dir string) (finished bool, err error) {
	log, err := os.Create(filepath.Join(dir, video+".log"))
	if err != nil {
		return false, err
	}
	defer log.Close()
	takes := map[string]time.Duration{shortVideo: 3500 * time.Millisecond, longVideo: time.Hour, lateVideo: time.Second}[video]
	progress, frame := filepath.Join(os.Getenv(checkpoint.Variable), "frame"), 1
	if saved, err := os.ReadFile(progress); err == nil {
		frame, _ = strconv.Atoi(string(saved)) // the demo checks it
		fmt.Fprintf(out, saysResumed+"\n", video, frame)
	} else {
		fmt.Fprintf(out, saysEncoding+"\n", video+",", timeline.Short(takes))
	}
	for start := time.Now(); time.Since(start) < takes; frame++ {
		if !when.Sleep(ctx, frameTime) {
			fmt.Fprintf(out, saysStopped+"\n", video, frame)
			return false, os.WriteFile(progress, []byte(strconv.Itoa(frame)), 0o600)
		}
		fmt.Fprintf(log, "%s %s: encoded frame %d\n", time.Now().Format(time.RFC3339Nano), video, frame)
	}
	fmt.Fprintln(out, "finished", video)
	return true, nil
}

// startWorker runs `lastcall consume` on a stage. It finds that through the environment, so
// the stage must be the one that was started last.
func (d *demo) startWorker(ctx context.Context, on *stage) (stop func(), err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	ctx, kill := context.WithCancel(ctx)
	cmd := exec.CommandContext(ctx, self, "consume", "--queue", d.queue.URL(), "--concurrency", "2", "--poll", "1s",
		"--checkpoint", "s3://"+demoCheckpoints, "--checkpoint-dir", on.dir, "--grace", demoGrace.String(), "--", self)
	cmd.Args = append(append(cmd.Args, d.encoder...), on.dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	output, err := cmd.StdoutPipe()
	if cmd.Stderr = cmd.Stdout; err == nil {
		err = cmd.Start()
	}
	if err != nil {
		kill()
		return nil, fmt.Errorf("start the worker: %w", err)
	}
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		relay(output, func(line string) { d.hearWorker(on, line) }) // until its commands have ended too
		if err := cmd.Wait(); ctx.Err() == nil {
			d.fail(fmt.Errorf("the worker failed: %w", err))
		}
	}()
	return func() {
		kill()
		<-gone
	}, nil
}

func (d *demo) hearWorker(on *stage, line string) {
	if own, ok := strings.CutPrefix(line, "lastcall: "); ok {
		// The daemon's events tell the rest of what goes well.
		if !strings.HasPrefix(own, "consuming ") && !strings.HasPrefix(own, "not receiving") && !strings.HasPrefix(own, "message ") {
			d.say(byDaemon, "%s", own)
		}
		return
	}
	d.say(byWorker, "%s", line)
	var video, takes string
	var frame int64
	says := func(format string, rest any) bool {
		_, err := fmt.Sscanf(line, format, &video, rest)
		return err == nil
	}
	switch {
	case says(saysEncoding, &takes):
		if on.instance.Protected() {
			d.startedProtected.Add(1)
		}
		d.started.Add(1)
	case says(saysStopped, &frame):
		d.stoppedAt.Store(frame)
	case says(saysResumed, &frame):
		d.resumedAt.Store(frame)
	}
}
