package logship

import (
	"encoding/json"
	"fmt"
	"io"
	"testing"

	"github.com/lastcalld/lastcall/test/loggen"
)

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
