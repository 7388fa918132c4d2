// Package store keeps the agent's state in one file, state.jsonl.
//
// The file is a log of JSON lines. The first gives the format's version; each
// other replaces the state, or one job, or ends a job. Saving is thus one append,
// however many jobs there are, and it outlives a crash of the process at once. A
// background fsync makes the state outlive the machine too, which no job does. When
// the log has grown it is rewritten and renamed into place.
//
// Empty files, which even a full disk has room for, say what the log may have missed.
package store

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/google/renameio/v2"

	"github.com/lastcalld/lastcall/agent"
)

// Version is the format's version. Change it with any change to agent.State or
// agent.Job that an older file would be misread under, and migrate in upgrade.
const Version = 2

const (
	fileName = "state.jsonl"
	// temporary starts the name of every temporary file, renameio's too.
	temporary = "." + fileName
	// protectingMark, with the instance's id, exists once the daemon owns the scale-in flag.
	protectingMark = "protecting-"
	// behindMark exists while a job with a ttl could not be saved. Other jobs come back by themselves.
	behindMark = "jobs-not-saved"
	// endedMark, with a drain's id, exists while the end of that drain could not be saved.
	endedMark = "ended-"
	// slack is how far the log may outgrow twice its live content.
	slack = 1 << 20
	// drainSlack replaces it while there is a drain, which has no time for a rewrite's fsync.
	drainSlack = 64 * slack
)

// A record is one line. One of its fields is set.
type record struct {
	Version int          `json:"version,omitempty"`
	State   *agent.State `json:"state,omitempty"`
	Job     *agent.Job   `json:"job,omitempty"`
	Ended   string       `json:"ended,omitempty"`
}

// A Store saves to one folder. It is for one goroutine.
type Store struct {
	dir        string
	log        *os.File // nil when the file is behind, and must be rewritten
	size       int
	allowed    int    // slack, or drainSlack
	refusal    error  // why the last rewrite failed
	protecting string // the id in the protectingMark that exists
	syncing    sync.WaitGroup

	// The lines that are live, and their size.
	state []byte
	jobs  map[string][]byte
	live  int
}

// Open returns the store in dir, and what it holds. It cannot fail: a daemon
// without its state is worth more than none. A file that cannot be read whole is
// kept aside, and what could be read is used.
func Open(dir string) (*Store, agent.Found) {
	found := Read(dir)
	if found.Lost != nil && keepAside(filepath.Join(dir, fileName)) == nil {
		found.Lost = fmt.Errorf("%w (kept as %s.damaged)", found.Lost, fileName)
	}
	removeStartingWith(dir, temporary) // left by a crash in mid-rewrite
	// What the disk refuses now, it may have refused the last process.
	if err := tryWriting(dir); err != nil && found.Lost == nil {
		found.Lost = fmt.Errorf("the state in %s may be out of date: %w", dir, cause(err))
	}
	return &Store{dir: dir, protecting: found.Protecting, jobs: map[string][]byte{}}, found
}

// keepAside leaves the file in place too, for a process that ends before its first Save.
func keepAside(path string) error {
	aside := path + ".damaged"
	if _ = os.RemoveAll(aside); os.Link(path, aside) == nil {
		return nil
	}
	return os.Rename(path, aside)
}

func removeStartingWith(dir, prefix string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) {
			_ = os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}

func tryWriting(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	path := filepath.Join(dir, temporary)
	defer os.Remove(path)
	return os.WriteFile(path, []byte("\n"), 0o600)
}

// Save stores a change. After a failure nothing is missing once a later Save, even
// of no change, has worked.
func (s *Store) Save(change agent.Save) error {
	if state := change.State; state != nil && state.Claim != agent.Unclaimed {
		s.markProtecting(state.Instance.ID)
	} else if state != nil {
		s.markProtecting("")
	}
	err := s.write(change)
	if err != nil && slices.ContainsFunc(change.Jobs, func(c agent.JobChange) bool { return c.Job != nil && !c.Job.Expires.IsZero() }) {
		s.mark(behindMark)
	}
	if state := change.State; err != nil && state != nil && state.LastReport != nil {
		s.mark(endedMark + state.LastReport.ID)
	}
	return err
}

func (s *Store) markProtecting(id string) {
	if id == s.protecting {
		return
	}
	_ = os.Remove(filepath.Join(s.dir, protectingMark+s.protecting))
	if s.protecting = id; id != "" {
		s.mark(protectingMark + id)
	}
}

// mark fails only where the log cannot be written either, and that is reported.
func (s *Store) mark(name string) { _ = os.WriteFile(filepath.Join(s.dir, name), nil, 0o600) }

func (s *Store) write(change agent.Save) error {
	if change.Reset {
		s.closeLog()
		s.state, s.jobs, s.live = nil, map[string][]byte{}, 0
	}
	var lines []byte
	if change.State != nil {
		line, err := encode(record{State: change.State})
		if err != nil {
			return err
		}
		if s.allowed = slack; change.State.Drain != nil {
			s.allowed = drainSlack
		}
		s.live += len(line) - len(s.state)
		s.state, lines = line, append(lines, line...)
	}
	for _, job := range change.Jobs {
		line, err := s.apply(job)
		if err != nil {
			return err
		}
		lines = append(lines, line...)
	}

	if s.refusal != nil && change.State == nil && len(change.Jobs) > 0 {
		return s.refusal // trying for each job would cost each the time of all
	}
	if s.log == nil || s.size+len(lines) > 2*s.live+s.allowed {
		s.refusal = s.explain(s.rewrite())
		return s.refusal
	}
	if _, err := s.log.Write(lines); err != nil {
		s.closeLog()
		return s.explain(err)
	}
	s.size += len(lines)
	if log := s.log; change.State != nil {
		// A busy disk can take seconds over this, which a drain does not have.
		s.syncing.Go(func() { _ = log.Sync() })
	}
	return nil
}

func (s *Store) apply(change agent.JobChange) (line []byte, err error) {
	s.live -= len(s.jobs[change.ID])
	delete(s.jobs, change.ID)
	if change.Job == nil {
		return encode(record{Ended: change.ID})
	}
	if line, err = encode(record{Job: change.Job}); err == nil {
		s.jobs[change.ID] = line
		s.live += len(line)
	}
	return line, err
}

func (s *Store) rewrite() error {
	s.closeLog()
	header, err := encode(record{Version: Version})
	if err != nil {
		return err
	}
	content := bytes.NewBuffer(append(header, s.state...))
	for _, line := range s.jobs {
		content.Write(line)
	}
	path := filepath.Join(s.dir, fileName)
	// Receipt handles are secrets, so the file is the daemon's alone.
	err = errors.Join(os.MkdirAll(s.dir, 0o700), renameio.WriteFile(path, content.Bytes(), 0o600, renameio.WithTempDir(s.dir), renameio.IgnoreUmask()))
	if err == nil {
		_ = os.Remove(filepath.Join(s.dir, behindMark))
		removeStartingWith(s.dir, endedMark)
		s.size = content.Len()
		s.log, err = os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	}
	return err
}

func (s *Store) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot save state in %s, so a restart would forget jobs and the drain: %w", s.dir, cause(err))
}

// cause drops the name of the temporary file, which changes with every attempt.
func cause(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return err
}

func (s *Store) closeLog() {
	if log := s.log; log != nil {
		s.log = nil
		s.syncing.Go(func() { _ = log.Close() }) // waits for a running fsync
	}
}

// Close waits until all that was saved is on disk.
func (s *Store) Close() {
	s.syncing.Wait()
	s.closeLog()
	s.syncing.Wait()
}

func encode(r record) ([]byte, error) {
	line, err := json.Marshal(r)
	if err != nil {
		return nil, fmt.Errorf("encode state: %w", err)
	}
	return append(line, '\n'), nil
}
