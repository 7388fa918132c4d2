package logship

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/test/loggen"
)

func TestTheNewestPiecesGoFirst(t *testing.T) {
	dir := t.TempDir()
	if err := errors.Join(
		os.WriteFile(dir+"/active.log", []byte(strings.Repeat("x", 2*pieceSize+1)), 0o644),
		os.WriteFile(dir+"/a-stale.log", []byte("from last year\n"), 0o644),
		os.Chtimes(dir+"/a-stale.log", time.Time{}, time.Unix(1e9, 0)),
	); err != nil {
		t.Fatal(err)
	}
	f := &fileShipper{tracker: newTracker(Options{Paths: []string{dir}, Dir: t.TempDir(), Log: zap.NewNop()})}
	defer f.close()
	f.plan(t.Context())
	var order []string
	for _, p := range f.queue {
		order = append(order, fmt.Sprint(path.Base(string(p.stream.Path)), ":", p.part.From/pieceSize))
	}
	if got := strings.Join(order, " "); got != "active.log:2 active.log:1 active.log:0 a-stale.log:0" {
		t.Errorf("the order is %s", got)
	}
}

func TestOnlyANumberOrADateMarksARotatedName(t *testing.T) {
	for name, want := range map[string]bool{
		"app.log.1": true, "app.log-20270102.gz": true, "app-2027-01-02T08-29-07.797.log": true, "app.1.log": true, "app.log.old": true,
		"app.log": false, "app2.log": false, "app-audit.log": false, "app.log.lock": false, "app.db": false,
	} {
		if isRotationOf("app.log", name) != want {
			t.Errorf("%s is a rotation of app.log: %t", name, !want)
		}
	}
}

func TestEveryFormOfAJournalFieldIsRead(t *testing.T) {
	for form, want := range map[string]field{`"text"`: "text", `[27,91,255]`: "\x1b[\xff", `["a",[98]]`: "a b", `null`: ""} {
		var e entry
		if err := json.Unmarshal([]byte(`{"MESSAGE":`+form+`}`), &e); err != nil || e.Message != want {
			t.Errorf("%s is read as %q (error: %v)", form, e.Message, err)
		}
	}
}

func BenchmarkCompress(b *testing.B) {
	text := loggen.Bytes(1, pieceSize)
	for level := 1; level <= 6; level++ {
		b.Run(fmt.Sprint("level ", level), func(b *testing.B) {
			var p packer
			b.SetBytes(pieceSize)
			for b.Loop() {
				if err := p.compress(level, func(w io.Writer, _ []byte) error { _, err := w.Write(text); return err }); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(pieceSize/float64(p.out.Len()), "ratio")
		})
	}
}
