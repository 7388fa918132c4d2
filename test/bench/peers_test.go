//go:build bench

package bench

import (
	"net/netip"
	"os/exec"
	"strings"
	"testing"

	"github.com/lastcalld/lastcall/test/rig"
)

// installed reports whether these programs are all on PATH.
func installed(t *testing.T, programs ...string) bool {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			t.Logf("%s is not on PATH, and is left out", program)
			return false
		}
	}
	return true
}

func locate(t *testing.T, program string) string {
	t.Helper()
	path, err := exec.LookPath(program)
	must(t, err)
	return path
}

// client is the only way to the command line of aws or s5cmd. It names the
// endpoint in a flag, as some versions ignore AWS_ENDPOINT_URL.
func client(t *testing.T, program, endpoint string) []string {
	t.Helper()
	if address, err := netip.ParseAddrPort(strings.TrimPrefix(endpoint, "http://")); err != nil || !address.Addr().IsLoopback() {
		t.Fatalf("refusing to run %s against %q, which is not on loopback", program, endpoint)
	}
	return []string{locate(t, program), "--endpoint-url", endpoint}
}

// script returns the command line of a shell script in which "$@" is a client.
func script(text string, client []string) []string {
	return append([]string{"bash", "-euo", "pipefail", "-c", text, "bash"}, client...)
}

// withKeys gives the rig's processes the credentials that MinIO takes.
func withKeys(r *rig.Rig) *rig.Rig {
	r.Env = append(r.Env, "AWS_ACCESS_KEY_ID="+accessKey, "AWS_SECRET_ACCESS_KEY="+secretKey,
		"AWS_DEFAULT_REGION="+r.Cloud.Region(), "AWS_PAGER=")
	return r
}

// A watcher is a daemon that runs a handler at a Spot notice.
type watcher struct {
	name  string
	polls string // the IMDS path
	// start leaves the process in r.Daemon.
	start func(r *rig.Rig, handler string)
}

func (w watcher) String() string { return w.name }

const eagerLifecycled = "lifecycled at 500 ms"

// watchers returns lastcall, and then its peers. The rig starts none of them
// unless its IMDS endpoint is on loopback.
func watchers(t *testing.T) []watcher {
	all := []watcher{{"lastcall", "spot/instance-action", func(r *rig.Rig, handler string) {
		serve(r, "{type: command, run: ["+handler+"]}")
	}}}
	lifecycled := func(name string, flags ...string) watcher {
		return watcher{name, "spot/termination-time", func(r *rig.Rig, handler string) {
			r.Daemon = r.StartCommand(exec.Command("lifecycled", append(flags, "--handler", handler)...))
		}}
	}
	if installed(t, "lifecycled") {
		all = append(all, lifecycled(eagerLifecycled, "--spot-listener-interval=500ms"), lifecycled("lifecycled"))
	}
	return all
}
