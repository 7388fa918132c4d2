//go:build system

package counterparts

import (
	"bytes"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/lastcalld/lastcall/test/loggen"
	"github.com/lastcalld/lastcall/test/rig"
)

func (m *minio) put(key string, body []byte) {
	call(m.t, m.client.PutObject, &s3.PutObjectInput{Bucket: m.bucket, Key: &key, Body: bytes.NewReader(body)})
}

func TestLogsAreReadBackFromMinIOAndLossesNamed(t *testing.T) {
	t.Parallel()
	m := newMinIO(t, rig.New(t), "http", http.DefaultClient)
	const odd = "log/a b+c&d=größe?.log"
	large := string(loggen.Bytes(1, 9<<20))
	m.WriteFile("log/large.log", large)
	m.WriteFile(odd, "odd\n")
	for i := range 1050 { // more than one page of a listing
		m.WriteFile(fmt.Sprintf("log/small/%d.log", i), fmt.Sprintln(i))
	}
	m.StartDaemon()
	m.MustRun("drain", "--wait")
	m.StopDaemon()

	place := "s3://logs/drains/" + m.ID()
	m.MustRun("logs", place, "--to", "saved")
	for _, name := range []string{"log/large.log", odd, "log/small/0.log", "log/small/999.log"} {
		if m.ReadFile("saved"+m.Path(name)) != m.ReadFile(name) {
			t.Errorf("%s was not saved as it was written", name)
		}
	}

	var pieces []string
	for _, object := range call(t, m.client.ListObjectsV2, &s3.ListObjectsV2Input{Bucket: m.bucket}).Contents {
		if strings.Contains(*object.Key, "/large.log/") {
			pieces = append(pieces, *object.Key)
		}
	}
	call(t, m.client.DeleteObject, &s3.DeleteObjectInput{Bucket: m.bucket, Key: &pieces[0]})
	m.put(pieces[1], []byte("damaged"))
	got := m.Run("logs", place, "large.log")
	gap := fmt.Sprintf("bytes 0 to %d are missing", len(large)-len(got.Stdout))
	if got.Code != 1 || got.Stdout == "" || !strings.HasSuffix(large, got.Stdout) || !strings.Contains(got.Stderr, gap) || !strings.Contains(got.Stderr, pieces[1]) {
		t.Errorf("exit status %d, with %d bytes and: %s", got.Code, len(got.Stdout), got.Stderr)
	}
}

func TestWhatTheFirstReleaseStoredIsReadFromMinIO(t *testing.T) {
	t.Parallel()
	m := newMinIO(t, rig.New(t), "http", http.DefaultClient)
	stored, place := os.DirFS("../../../cmd/cli/archive/testdata/0.1.0"), ""
	must(t, fs.WalkDir(stored, ".", func(key string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		body, err := fs.ReadFile(stored, key)
		m.put(key, body)
		place = "s3://logs/drains/" + strings.Split(key, "/")[1]
		return err
	}))
	const others = 1050 // more than one page of a listing
	for i := range others {
		started := time.Unix(1.8e9+int64(i), 0).UTC()
		m.put(fmt.Sprintf("drains/i-%04x/%s-spot/report.json", i, started.Format("20060102T150405.000Z")),
			fmt.Appendf(nil, `{"reason": "spot", "started": %q}`, started.Format(time.RFC3339)))
	}

	var lines strings.Builder
	for i := range 306 {
		fmt.Fprintln(&lines, "line", i+1)
	}
	if got := m.MustRun("logs", place, "/var/log/app/app.log"); got != lines.String() {
		t.Errorf("logs printed %q", got)
	}
	if got := m.MustRun("report", place); !strings.Contains(got, "(spot)") || !strings.Contains(got, "1 finished") {
		t.Errorf("report printed:\n%s", got)
	}
	if got := m.MustRun("history", "s3://logs/drains"); strings.Count(got, " i-") != others+3 || strings.Contains(got, "report.json") {
		t.Errorf("history lists %d drains, and ends in: %s", strings.Count(got, " i-"), got[max(len(got)-500, 0):])
	}
}
