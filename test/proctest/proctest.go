// Package proctest runs shell scripts as stand-ins for users' programs.
package proctest

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/internal/proc"
	"github.com/lastcalld/lastcall/internal/words"
)

// A Script talks to its test through a folder, where it also runs. It may use
// "say WORD", and "work", which says "working" and lasts until Finish.
type Script struct {
	Argv []string
	Dir  string
	t    testing.TB
}

// New prepares a script, for the caller to run.
func New(t testing.TB, body string) *Script {
	dir := t.TempDir()
	return &Script{t: t, Dir: dir, Argv: []string{"sh", "-c", "cd " + words.Quote(dir) + `
		say() { echo "$1" >>said; }
		work() { say working; while [ -e said ] && [ ! -e finish ]; do sleep 0.02; done; }
		` + body}}
}

// Start runs the script in its own process group, until the test ends, and
// returns once it is working.
func (s *Script) Start() proc.Group {
	s.t.Helper()
	cmd := exec.Command(s.Argv[0], s.Argv[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		s.t.Fatal(err)
	}
	group, err := proc.GroupOf(cmd.Process.Pid)
	if err != nil {
		s.t.Fatal(err)
	}
	s.t.Cleanup(func() {
		group.Tree().Kill()
		_ = cmd.Wait()
	})
	s.Await("working")
	return group
}

// Said returns the words so far.
func (s *Script) Said() []string {
	said, _ := os.ReadFile(filepath.Join(s.Dir, "said"))
	return strings.Fields(string(said))
}

// Await returns once the script has said word.
func (s *Script) Await(word string) {
	s.t.Helper()
	for limit := time.Now().Add(time.Minute); !slices.Contains(s.Said(), word); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(limit) {
			s.t.Fatalf("the script never said %q, only %q", word, s.Said())
		}
	}
}

// Finish ends the script's work.
func (s *Script) Finish() { s.Write("finish", "") }

// Write puts a file in the script's folder, and returns its path.
func (s *Script) Write(name, text string) string {
	s.t.Helper()
	path := filepath.Join(s.Dir, name)
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		s.t.Fatal(err)
	}
	return path
}

// PIDFile writes a pid file for the process, and returns its path.
func (s *Script) PIDFile(id proc.ID) string { return s.Write("pid", strconv.Itoa(id.PID)+"\n") }

// Process returns the running process whose pid the script wrote to a file.
func (s *Script) Process(file string) proc.ID {
	s.t.Helper()
	text, _ := os.ReadFile(filepath.Join(s.Dir, file))
	pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	id, err := proc.Identify(pid)
	if err != nil {
		s.t.Fatalf("the process in %s: %v", file, err)
	}
	return id
}
