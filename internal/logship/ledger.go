package logship

import (
	"bufio"
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"sync"
	"time"

	"go.uber.org/zap"
)

// A ledger is the progress that a second run takes up, one JSON record a line.
// Each record stands alone, so any of them may be missing when the disk is full.
// It is not synced: it has to outlive the daemon, not the kernel.
type ledger[Record any] struct {
	file   *os.File // nil fails every write
	log    *zap.Logger
	warned sync.Once
}

// openLedger passes each record of earlier runs to replay.
func openLedger[Record any](dir, name string, log *zap.Logger, replay func(Record)) *ledger[Record] {
	l := &ledger[Record]{log: log}
	name = filepath.Join(dir, name)
	if earlier, err := os.Open(name); err == nil {
		defer earlier.Close()
		for lines := bufio.NewScanner(earlier); lines.Scan(); {
			var record Record
			if json.Unmarshal(lines.Bytes(), &record) == nil {
				replay(record)
			}
		}
	}
	err := os.MkdirAll(dir, 0o700)
	if err == nil {
		l.file, err = os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	}
	l.warn(err)
	return l
}

// write reports whether a second run will find the record.
func (l *ledger[Record]) write(record Record) bool {
	line, err := json.Marshal(record)
	if err == nil {
		// With the newline first, half a record spoils no other.
		_, err = l.file.Write(append([]byte{'\n'}, line...))
	}
	l.warn(err)
	return err == nil
}

// replace swaps all records for those that fill writes, or leaves them if it cannot. The
// ledger keeps its time, and takes no more records.
func (l *ledger[Record]) replace(fill func(write func(Record))) {
	before, err := l.file.Stat()
	if err != nil {
		return
	}
	fresh, err := os.OpenFile(l.file.Name()+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return
	}
	defer os.Remove(fresh.Name())
	lines := bufio.NewWriter(fresh) // which keeps any error for Flush
	fill(func(record Record) { _ = json.NewEncoder(lines).Encode(record) })
	if cmp.Or(lines.Flush(), fresh.Close(), os.Chtimes(fresh.Name(), time.Time{}, before.ModTime())) == nil {
		_ = os.Rename(fresh.Name(), l.file.Name())
	}
}

func (l *ledger[Record]) warn(err error) {
	if err != nil {
		l.warned.Do(func() { l.log.Warn("cannot save progress; a restart would ship logs again", zap.Error(err)) })
	}
}

func (l *ledger[Record]) close() { l.file.Close() }
