package probe

import (
	"context"
	"errors"
	"os"
	"regexp"
	"sync"
	"time"

	"github.com/lastcalld/lastcall/internal/proc"
	"github.com/lastcalld/lastcall/internal/when"
)

const (
	// gather is how long a scan waits for the other probes that are due about now.
	gather = 20 * time.Millisecond
	// scanGap is the least time between scans, however many probes there are.
	scanGap = 200 * time.Millisecond
)

// processes is shared by all process probes, so that ten cost little more than one.
var processes processTable

type processTable struct {
	mu      sync.Mutex
	scanned time.Time // when the last scan began
	byPID   map[int]*process
}

type process struct {
	cpu     time.Duration // what it had used just before line was read
	line    string
	matches map[*regexp.Regexp]bool // the patterns that were tried on line
}

// anyMatches answers from a scan that began after the call.
func (t *processTable) anyMatches(ctx context.Context, pattern *regexp.Regexp) (bool, error) {
	asked := time.Now()
	when.Sleep(ctx, gather)
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.scanned.After(asked) {
		when.Sleep(ctx, time.Until(t.scanned.Add(scanGap)))
		t.scan()
	}
	if len(t.byPID) == 0 { // not even this process was listed
		return false, errors.New("cannot list the processes in /proc")
	}
	for _, p := range t.byPID {
		matches, tried := p.matches[pattern]
		if !tried {
			matches = p.line != "" && pattern.MatchString(p.line)
			p.matches[pattern] = matches
		}
		if matches {
			return true, nil
		}
	}
	return false, nil
}

// scan reads only the command lines that can have changed. A process has to run in
// order to exec or to set its title, and its CPU clock is far cheaper to read.
func (t *processTable) scan() {
	t.scanned = time.Now()
	current, self := make(map[int]*process, len(t.byPID)), os.Getpid()
	for _, pid := range proc.PIDs() {
		p, cpu := t.byPID[pid], proc.CPUTime(pid)
		if p == nil || p.cpu != cpu || cpu == 0 || p.line == "" {
			var line string
			if pid != self {
				line = proc.CommandLine(pid)
			}
			if p == nil || p.line != line {
				p = &process{line: line, matches: map[*regexp.Regexp]bool{}}
			}
			p.cpu = cpu
		}
		current[pid] = p
	}
	t.byPID = current
}
