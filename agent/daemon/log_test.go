package daemon

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcalld/lastcall/agent/config"
)

func TestALineIsOutBeforeTheDaemonGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var journal strings.Builder
		NewLog(config.Default().Log, &journal, true).Warn("trouble")
		if got := journal.String(); got != "<4>trouble\n" {
			t.Errorf("got %q", got)
		}
	})
}

func TestAStalledReaderCostsOneShortWaitAndGetsABoundedBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, writer := io.Pipe()
		log, began := NewLog(config.Default().Log, writer, true), time.Now()
		log.Info("first")
		for range 100 {
			log.Info(strings.Repeat("x", maxBacklog/10))
		}
		if took := time.Since(began); took > lineWait {
			t.Errorf("logging took %s", took)
		}

		go func() {
			_ = log.Sync()
			log.Info("last")
			writer.Close()
		}()
		read, _ := io.ReadAll(reader)
		if got := string(read); !strings.HasPrefix(got, "<6>first\n") || !strings.HasSuffix(got, "x\n<6>last\n") || len(got) > 2*maxBacklog {
			t.Errorf("got %d bytes, from %.20q", len(got), got)
		}
	})
}
