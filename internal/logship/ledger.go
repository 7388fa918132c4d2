package logship

import (
	"bufio"
	"encoding/json"
	"os"
	"path/filepath"
	"sync"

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

func (l *ledger[Record]) warn(err error) {
	if err != nil {
		l.warned.Do(func() { l.log.Warn("cannot save progress; a restart would ship logs again", zap.Error(err)) })
	}
}

func (l *ledger[Record]) close() { l.file.Close() }
