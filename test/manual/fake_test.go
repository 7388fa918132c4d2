package manual

import (
	"regexp"
	"strings"
	"testing"
)

// startFake runs a block that writes fake.env.
func (r reader) startFake(script string) {
	r.t.Helper()
	r.WriteFile("etc/config.yaml", "imds: {interval: 20ms}")
	r.start(script)
	r.Eventually("fake.env is written", func() bool { return strings.Contains(r.ReadFile("fake.env"), "FAKE_WEBHOOK_URL") })
}

// leaveRunning runs a block that starts daemons, and keeps its shell so that they end with the test.
func (r reader) leaveRunning(script, until string) string {
	r.t.Helper()
	shell := r.start(script + "\necho the block has ended; wait")
	shell.WaitOutput("the block has ended")
	shell.WaitOutput(until)
	return shell.Stdout()
}

func TestTheFakesPageDrainsAnInstanceByHand(t *testing.T) {
	t.Parallel()
	r := newReader(t)
	r.startFake(Find(t, "docs/fake.md", "lastcall fake > fake.env"))
	r.install("sleep", `case $1 in 20) : >working; lastcall wait draining ;; *) until [ -e working ]; do /bin/sleep 0.01; done ;; esac`)
	if out := r.leaveRunning(Find(t, "docs/fake.md", "lastcall wait drained"), "1 finished"); !regexp.MustCompile(`Protected +yes`).MatchString(out) {
		t.Errorf("status does not show what the page says:\n%s", out)
	}
}

func TestTheFakesPageMovesAJob(t *testing.T) {
	t.Parallel()
	r := newReader(t)
	r.startFake(Find(t, "docs/fake.md", "--instances 2"))
	// The reader's pause lasts until the first instance has counted to 3, where it stays.
	r.install("sleep", `case $1 in
		0.5) if [ ! -e counted ] && [ "$(cat "$LASTCALL_CHECKPOINT_DIR/n" 2>/dev/null)" = 3 ]; then : >counted; exec /bin/sleep 60; fi ;;
		*) until [ -e counted ]; do /bin/sleep 0.01; done ;;
		esac`)
	counts := regexp.MustCompile(`(i-\w+) counts \d+`).FindAllStringSubmatch(r.leaveRunning(Find(t, "docs/fake.md", "cat > count"), "counts 20"), -1)
	if len(counts) != 20 || counts[2][1] == counts[3][1] {
		t.Errorf("want 20 numbers, the fourth from another instance, and got %q", counts)
	}
}

func TestTheFakesPageControlsItWithCurl(t *testing.T) {
	t.Parallel()
	r := newReader(t)
	r.startFake("lastcall fake >fake.env")
	state := r.run(`. ./fake.env; curl() { command curl --fail "$@" >/dev/null; }` + "\n" + Find(t, "docs/fake.md", "curl ") +
		"lastcall daemon & lastcall wait draining; kill $!; lastcall fake state").Stdout
	if !regexp.MustCompile(`(?i)"visible": 1`).MatchString(state) {
		t.Errorf("the queue has no message:\n%s", state)
	}
}
