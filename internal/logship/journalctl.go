package logship

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"time"
)

const (
	// journalPiece is about 10,000 entries, which journalctl gives in well under a second.
	journalPiece = 1 << 20
	// syncTimeout bounds the wait for journald, which also syncs its files to disk.
	syncTimeout = 500 * time.Millisecond
	readTimeout = time.Minute
	entryTime   = "2006-01-02T15:04:05.000000Z"
)

// Journalctl is the program's path, or empty for the usual one.
type Journalctl string

func (j Journalctl) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, cmp.Or(string(j), "journalctl"), args...)
	cmd.WaitDelay = windDown / 2
	return cmd
}

// sync has journald write out the lines it has been sent. Only root may ask, and
// without it at worst the very last ones are missed.
func (j Journalctl) sync(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, syncTimeout)
	defer cancel()
	_ = j.command(ctx, "--sync").Run()
}

// HasEntries reports whether a unit has written to the journal since boot.
func (j Journalctl) HasEntries(ctx context.Context, unit string) (found bool, err error) {
	err = j.entries(ctx, unit, []string{"--boot", "--lines=1"}, func(entry) bool {
		found = true
		return false
	})
	return found, err
}

// A batch is the entries of one piece.
type batch struct {
	text    []byte // oldest first
	full    bool
	cursor  string // of the entry read last
	reached time.Time
}

// read returns the entries that follow a feed's sealed pieces. A backlog is that of
// the given boot, or of this one.
func (j Journalctl) read(ctx context.Context, f feedState, divide time.Time, boot string) (batch, error) {
	var args []string
	if f.Backlog {
		args = append(args, strings.TrimSuffix("--boot="+boot, "="), "--reverse")
	}
	switch {
	case f.Cursor != "":
		// --after-cursor would skip an entry if the cursor's own has been vacuumed.
		args = append(args, "--cursor="+f.Cursor)
	case f.Backlog:
		args = append(args, fmt.Sprintf("--until=@%d.999999", divide.Unix()-1))
	default:
		args = append(args, fmt.Sprintf("--since=@%d", divide.Unix()))
	}
	var b batch
	var lines [][]byte
	size := 0
	err := j.entries(ctx, f.Unit, args, func(e entry) bool {
		if e.Cursor != f.Cursor {
			line := e.line()
			lines, size = append(lines, line), size+len(line)
			b = batch{full: size >= journalPiece, cursor: e.Cursor, reached: time.UnixMicro(e.Time)}
		}
		return !b.full
	})
	if f.Backlog {
		slices.Reverse(lines)
	}
	b.text = bytes.Join(lines, nil)
	return b, err
}

// entries passes a unit's entries to take until that returns false.
func (j Journalctl) entries(ctx context.Context, unit string, args []string, take func(entry) bool) error {
	ctx, stop := context.WithTimeout(ctx, readTimeout)
	defer stop()
	cmd := j.command(ctx, append(args, "--unit="+unit, "--quiet", "--all", "--output=json",
		"--output-fields=MESSAGE,SYSLOG_IDENTIFIER,_COMM,_PID")...)
	var complaint bytes.Buffer
	cmd.Stderr = &complaint
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	for decoder := json.NewDecoder(out); ; {
		var e entry
		if err = decoder.Decode(&e); err != nil || !take(e) {
			break
		}
	}
	if !errors.Is(err, io.EOF) {
		stop()
		out.Close()
		_ = cmd.Wait() // it was killed
	} else if err = cmd.Wait(); strings.Contains(complaint.String(), "filter for units: No data available") {
		return nil // a glob that matches no unit
	}
	if err != nil {
		return fmt.Errorf("journalctl: %s", cmp.Or(strings.TrimSpace(complaint.String()), err.Error()))
	}
	return nil
}

type entry struct {
	Cursor     string `json:"__CURSOR"`
	Time       int64  `json:"__REALTIME_TIMESTAMP,string"`
	Identifier field  `json:"SYSLOG_IDENTIFIER"`
	Command    field  `json:"_COMM"`
	PID        field  `json:"_PID"`
	Message    field  `json:"MESSAGE"`
}

func (e entry) line() []byte {
	return fmt.Appendf(nil, "%s %s[%s]: %s\n", time.UnixMicro(e.Time).UTC().Format(entryTime), cmp.Or(e.Identifier, e.Command), e.PID, e.Message)
}

// A field comes as a string, as an array of bytes if it is not printable, or as
// an array of those if the entry has it more than once.
type field string

func (f *field) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return json.Unmarshal(data, (*string)(f))
	}
	var raw []byte
	if json.Unmarshal(data, &raw) == nil {
		*f = field(raw)
		return nil
	}
	var values []field
	err := json.Unmarshal(data, &values)
	for i, value := range values {
		if i > 0 {
			*f += " "
		}
		*f += value
	}
	return err
}
