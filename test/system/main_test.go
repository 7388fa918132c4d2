//go:build system

package system

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"
)

const checkout = "../.."

// The two builds: the one under test, and a later one to upgrade to.
const (
	version     = "1.0.0"
	nextVersion = "1.0.0+1.gabcdef0"
)

var (
	tools string // what setup.sh installed
	built string // a folder of packages for each version, and the stage
)

func TestMain(m *testing.M) {
	// Most tests wait for much of their time, and need no core meanwhile.
	_ = flag.Set("test.parallel", "4")
	code, err := buildAndRun(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	os.Exit(code)
}

func buildAndRun(m *testing.M) (code int, err error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return 1, err
	}
	tools = filepath.Join(cache, "lastcall")
	if built, err = os.MkdirTemp("", "lastcall-packages"); err != nil {
		return 1, err
	}
	defer os.RemoveAll(built)
	for _, v := range []string{version, nextVersion} {
		if out, err := runMake("deb-and-rpm-"+runtime.GOARCH, "VERSION="+v, "DIST="+filepath.Join(built, v)).CombinedOutput(); err != nil {
			return 1, fmt.Errorf("build the packages: %w\n%s", err, out)
		}
	}
	return m.Run(), nil
}

// runMake leaves the release flags out, so that it shares the tests' build cache.
func runMake(args ...string) *exec.Cmd {
	return exec.Command("make", append([]string{"-C", checkout, "-f", "packaging/packaging.mk", "RELEASE_FLAGS=", "STAGE=" + filepath.Join(built, "stage")}, args...)...)
}

// A format is a kind of package, with its commands. They take a version.
type format struct{ name, install, remove string }

var (
	deb = format{"deb", "dpkg --install /packages/%s/*.deb", "dpkg --remove lastcall"}
	// The container is Debian, so rpm knows of no other package.
	rpm = format{"rpm", "rpm --upgrade --nodeps /packages/%s/*.rpm", "rpm --erase lastcall"}
)

// forEachFormat tells a story twice, each time on a machine with the package just installed.
func forEachFormat(t *testing.T, story func(*testing.T, *machine)) {
	t.Parallel()
	for _, f := range []format{deb, rpm} {
		t.Run(f.name, func(t *testing.T) { story(t, installed(t, f)) })
	}
}

// installed returns a machine as an image builder leaves it: with the package, and never booted.
func installed(t *testing.T, f format) *machine {
	return newMachine(t, f).install()
}

func (m *machine) install() *machine {
	m.offline(fmt.Sprintf(m.format.install, version))
	return m
}

func eventually(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for limit := time.Now().Add(2 * time.Minute); !happened(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(limit) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// output runs a command that must succeed.
func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd.Args[len(cmd.Args)-1], err, out)
	}
	return strings.TrimSpace(string(out))
}

func wantIn(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}
