package systemd_test

import (
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/systemd"
)

// What needs a real systemd is tested in test/system.

func TestTheDaemonsStateReachesTheNotifySocket(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	socket, err := net.ListenPacket("unixgram", path)
	if err != nil {
		t.Fatal(err)
	}
	defer socket.Close()
	t.Setenv("NOTIFY_SOCKET", path)

	systemd.Ready()
	systemd.Status("serving\nSTOPPING=1") // a line break must not start a second message
	systemd.FeedWatchdog()
	systemd.Stopping()

	for _, want := range []string{"READY=1", "STATUS=serving STOPPING=1", "WATCHDOG=1", "STOPPING=1"} {
		got := make([]byte, 100)
		if n, _, err := socket.ReadFrom(got); err != nil || string(got[:n]) != want {
			t.Errorf("got %q, %v; want %q", got[:n], err, want)
		}
	}
}

func TestTheWatchdogIsFedWellWithinItsLimit(t *testing.T) {
	t.Setenv("WATCHDOG_PID", "")
	for limit, want := range map[string]time.Duration{"": 0, "30000000": 10 * time.Second} {
		t.Setenv("WATCHDOG_USEC", limit)
		if got := systemd.WatchdogInterval(); got != want {
			t.Errorf("WATCHDOG_USEC=%s gave %s, want %s", limit, got, want)
		}
	}
}

func TestUnitsAreNamedAsForSystemctl(t *testing.T) {
	for name, want := range map[string]systemd.Pattern{
		"worker": "worker.service", " worker.service ": "worker.service", "php8.2-fpm": "php8.2-fpm.service",
		"worker@1": "worker@1.service", "workers.target": "workers.target",
		"worker@*": "worker@*.service", "rq@[1-4].service": "rq@[1-4].service", `a\x2db`: `a\x2db.service`,
		"": "", "worker@.service": "", "worker@[1": "", "a b": "", "a,b": "", "../../etc/x": "",
	} {
		if got, err := systemd.ParsePattern(name); got != want || (err != nil) != (want == "") {
			t.Errorf("%q gave %q, %v; want %q", name, got, err, want)
		}
	}
}
