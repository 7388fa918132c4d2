//go:build system

package counterparts

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/loggen"
	"github.com/lastcalld/lastcall/test/rig"
)

// A minio instance ships its logs to a MinIO server, which checks signatures and checksums.
type minio struct {
	*rig.Rig
	t      *testing.T
	client *s3.Client
	bucket *string
}

// newMinIO starts the server, which serves TLS if the rig's folder "certs" has a certificate.
func newMinIO(t *testing.T, r *rig.Rig, scheme string, httpClient *http.Client) *minio {
	port := freePort(t)
	endpoint := scheme + "://127.0.0.1:" + port
	cfg := cloud.Local(endpoint, httpClient).AWS(r.Cloud.Region())
	keys, err := cfg.Credentials.Retrieve(t.Context())
	must(t, err)

	server := tool("minio", "server", "--quiet", "--address", "127.0.0.1:"+port, "--certs-dir", r.Path("certs"), r.Path("minio"))
	server.Env = []string{
		"MINIO_ROOT_USER=" + keys.AccessKeyID, "MINIO_ROOT_PASSWORD=" + keys.SecretAccessKey,
		"MINIO_UPDATE=off", "MINIO_CALLHOME_ENABLE=off", "MINIO_BROWSER=off",
	}
	serve(r, server, port)
	m := &minio{r, t, s3.NewFromConfig(cfg), new("logs")}
	r.Eventually("the bucket is made", func() bool {
		_, err := m.client.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: m.bucket})
		return err == nil
	})

	r.Env = append(r.Env, "AWS_ENDPOINT_URL_S3="+endpoint, "AWS_ACCESS_KEY_ID="+keys.AccessKeyID, "AWS_SECRET_ACCESS_KEY="+keys.SecretAccessKey)
	r.Configure("steps: [{type: s3, bucket: logs, prefix: drains, paths: [$DIR/log]}]")
	return m
}

// objects returns all that the bucket holds.
func (m *minio) objects() map[string][]byte {
	all := map[string][]byte{}
	for pages := s3.NewListObjectsV2Paginator(m.client, &s3.ListObjectsV2Input{Bucket: m.bucket}); pages.HasMorePages(); {
		page, err := pages.NextPage(m.t.Context())
		must(m.t, err)
		for _, object := range page.Contents {
			body := call(m.t, m.client.GetObject, &s3.GetObjectInput{Bucket: m.bucket, Key: object.Key}).Body
			all[*object.Key], err = io.ReadAll(body)
			must(m.t, errors.Join(err, body.Close()))
		}
	}
	return all
}

// expectLogsToArrive drains while a log grows and is rotated, and compares every byte.
func (m *minio) expectLogsToArrive() {
	t := m.t
	logs := map[string][]byte{"large.log": loggen.Bytes(1, 9<<20), "empty.log": nil, "a b+c&d=größe?.log": loggen.Bytes(2, 1000)}
	for i := range 150 {
		logs[fmt.Sprintf("small/%d.log", i)] = loggen.Bytes(uint64(i), 100*i)
	}
	for name, content := range logs {
		m.WriteFile("log/"+name, string(content))
	}
	m.StartDaemon()
	m.MustRun("doctor", "--config", m.ConfigFile)
	job := startJob(m.Rig)
	m.Interrupt(fake.SpotTerminate, fake.SpotWarning)

	m.Eventually("the logs are shipped while the job runs", func() bool {
		return len(call(t, m.client.ListObjectsV2, &s3.ListObjectsV2Input{Bucket: m.bucket}).Contents) >= len(logs)
	})
	must(t, os.Rename(m.Path("log/large.log"), m.Path("large.log.1")))
	m.WriteFile("log/large.log", "the last words\n")
	logs["large.log"] = append(logs["large.log"], "the last words\n"...)
	m.WriteFile("finish", "")
	job.Wait()
	folder := path.Join("drains", m.ID(), drained(t, m.Rig).ID)

	objects := m.objects()
	var report api.Report
	must(t, json.Unmarshal(objects[folder+"/report.json"], &report))
	delete(objects, folder+"/report.json")
	arrived := map[string][]byte{}
	for _, key := range slices.Sorted(maps.Keys(objects)) {
		piece, err := gzip.NewReader(bytes.NewReader(objects[key]))
		must(t, err)
		content, err := io.ReadAll(piece)
		must(t, err)
		name := strings.TrimPrefix(path.Dir(key), folder+m.Path("log")+"/")
		arrived[name] = append(arrived[name], content...)
	}
	if len(arrived) != len(logs) || report.Reason != drain.Spot {
		t.Errorf("%d of %d logs arrived, with the report %+v", len(arrived), len(logs), report)
	}
	for name, want := range logs {
		if got, found := arrived[name]; !found || !bytes.Equal(got, want) {
			t.Errorf("%s: the %d bytes that arrived are not the %d that were written", name, len(got), len(want))
		}
	}
}

// expectDrainToFailWith checks that the step fails for a cause, and stores nothing.
func (m *minio) expectDrainToFailWith(cause string) {
	m.WriteFile("log/app.log", "a line\n")
	m.StartDaemon()
	m.Run("drain", "--wait", "--within", "10s")
	if report := m.MustRun("report", "--json"); !strings.Contains(report, cause) || len(m.objects()) > 0 {
		m.t.Errorf("want nothing stored, and %q in the report:\n%s", cause, report)
	}
}

func TestMinIOGetsEveryByte(t *testing.T) {
	t.Parallel()
	newMinIO(t, rig.New(t), "http", http.DefaultClient).expectLogsToArrive()
}

func TestMinIOsRefusalOfAWrongKeyIsInTheReport(t *testing.T) {
	t.Parallel()
	m := newMinIO(t, rig.New(t), "http", http.DefaultClient)
	m.Env = append(m.Env, "AWS_SECRET_ACCESS_KEY=wrong")
	m.expectDrainToFailWith("SignatureDoesNotMatch")
}
