package loggen_test

import (
	"bytes"
	"compress/gzip"
	"os"
	"path/filepath"
	"testing"

	"github.com/lastcalld/lastcall/test/loggen"
)

func TestTextCompressesLikeRealLogs(t *testing.T) {
	text := loggen.Bytes(1, 1<<20)
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	if _, err := zip.Write(text); err != nil || zip.Close() != nil {
		t.Fatal("cannot compress:", err)
	}
	if ratio := float64(len(text)) / float64(packed.Len()); ratio < 5.7 || ratio > 6.7 {
		t.Errorf("gzip shrinks the text %.2f:1, want about 6:1", ratio)
	}
}

func TestTheSeedAloneDecidesTheText(t *testing.T) {
	name := filepath.Join(t.TempDir(), "app.log")
	if err := loggen.WriteFile(name, 7, 100_000); err != nil {
		t.Fatal(err)
	}
	written, err := os.ReadFile(name)
	if err != nil || !bytes.Equal(written, loggen.Bytes(7, 100_000)) {
		t.Errorf("the file differs from Bytes with the same seed (error: %v)", err)
	}
	if bytes.Equal(written, loggen.Bytes(8, 100_000)) {
		t.Error("another seed gave the same text")
	}
}
