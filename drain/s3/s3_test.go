package s3

import (
	"encoding/json"
	"fmt"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/draintest"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
	"github.com/lastcalld/lastcall/internal/logship"
)

const kmsKey = "arn:aws:kms:us-east-1:123456789012:key/1234abcd"

func TestBadOptionsNameTheirKey(t *testing.T) {
	for want, step := range map[string]Step{
		"bucket: missing":                                      {},
		`bucket: "s3://logs" is not`:                           {Bucket: "s3://logs"},
		`paths: "app.log" is not abs`:                          {Bucket: "logs", Paths: []string{"app.log"}},
		`paths: "/log/[a" is not a`:                            {Bucket: "logs", Paths: []string{"/log/[a"}},
		`paths: "/{a/b,c}" is not a`:                           {Bucket: "logs", Paths: []string{"/{a/b,c}"}},
		`exclude: "old/*" is neither`:                          {Bucket: "logs", Exclude: []string{"old/*"}},
		`journal: "--all" is not`:                              {Bucket: "logs", Journal: []string{"--all"}},
		`kms_key: "alias/logs" is not`:                         {Bucket: "logs", KMSKey: "alias/logs"},
		`bucket: "logs--use1-az4--x-s3" is a directory bucket`: {Bucket: "logs--use1-az4--x-s3"},
		`sse: "aes" is not known`:                              {Bucket: "logs", SSE: "aes"},
		"sse: AES256 uses no KMS key":                          {Bucket: "logs", SSE: "AES256", KMSKey: kmsKey},
	} {
		if err := step.Validate(); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s...", err, want)
		}
	}
}

func TestItsOwnPermissionsSufficeThoughAPlaceholderIsEmpty(t *testing.T) {
	story(t, func(r *rig) {
		r.step.Prefix, r.folder = "/logs/{group}/drains/", "logs/none/drains/i-0abc/"+r.env.DrainID
		needs := r.step.Permissions()
		if got := fmt.Sprint(needs); got != "[{[s3:PutObject] [arn:*:s3:::example-logs/logs/*/drains/*] []}]" {
			r.Errorf("the step asks for %s", got)
		}
		r.must(r.cloud.SetPolicy(fmt.Appendf(nil, `{"Statement": [{"Effect": "Allow", "Action": %q, "Resource": %q}]}`, needs[0].Actions[0], needs[0].Resources[0])))
		r.append("app.log", "line\n")
		if found := r.step.checkBucket(r.Context(), r.env); found.Level != "ok" {
			r.Errorf("the check found %+v", found)
		}
		r.must(r.flush())
		r.expect("app.log", "line\n")
	})
}

func TestABucketInAnotherRegionWithItsOwnKey(t *testing.T) {
	story(t, func(r *rig) {
		r.bucket = r.cloud.AddBucket(fake.BucketOptions{Name: "far-logs", Region: "eu-west-1"})
		r.step.Bucket, r.step.KMSKey = "far-logs", "arn:aws:kms:eu-west-1:123456789012:key/1234abcd"
		r.append("app.log", "line\n")
		r.must(r.flush())
		r.expect("app.log", "line\n")
		if key := r.pieces(r.dir)[0].Header.Get("X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id"); key != r.step.KMSKey {
			r.Errorf("the piece is encrypted with %q", key)
		}
		if n := r.cloud.Count("PutObject"); n != 3 {
			r.Errorf("%d requests, want one to learn the region and two objects", n)
		}
	})
}

func TestABucketIsFoundIfEitherRegionIsAnOptInOne(t *testing.T) {
	for own, buckets := range map[string]string{"us-east-1": "ap-east-1", "af-south-1": "eu-west-1"} {
		t.Run(own, func(t *testing.T) {
			story(t, func(r *rig) {
				r.env.AWS.Region = own
				r.bucket = r.cloud.AddBucket(fake.BucketOptions{Region: buckets})
				r.append("app.log", "line\n")
				if found := r.step.checkBucket(r.Context(), r.env); !strings.Contains(found.Message, "exists in "+buckets) {
					r.Errorf("the check found %+v", found)
				}
				r.must(r.flush())
				r.expect("app.log", "line\n")
			})
		})
	}
}

// allowItsOwn gives the role what the step asks for, and no more.
func (r *rig) allowItsOwn() {
	var statements []string
	for _, p := range r.step.Permissions() {
		actions, err := json.Marshal(p.Actions)
		r.must(err)
		condition := ""
		for _, c := range p.Conditions {
			condition = fmt.Sprintf(`, "Condition": {%q: {%q: %q}}`, c.Operator, c.Key, c.Values[0])
		}
		statements = append(statements, fmt.Sprintf(`{"Effect": "Allow", "Action": %s, "Resource": %q%s}`, actions, p.Resources[0], condition))
	}
	r.must(r.cloud.SetPolicy([]byte(`{"Statement": [` + strings.Join(statements, ",") + `]}`)))
}

func TestAWriteCheckFindsWhatTheBucketDemandsAndAnOptionMeetsIt(t *testing.T) {
	for name, c := range map[string]struct {
		bucket fake.BucketOptions
		hint   string
		mend   func(*Step)
	}{
		"encryption header": {
			fake.BucketOptions{DemandedHeaders: map[string]string{"X-Amz-Server-Side-Encryption": "AES256"}},
			"set sse", func(s *Step) { s.SSE = "AES256" },
		},
		"owner's control": {
			fake.BucketOptions{DemandedHeaders: map[string]string{"X-Amz-Acl": "bucket-owner-full-control"}},
			"or acl", func(s *Step) { s.ACL = "bucket-owner-full-control" },
		},
		"a Bucket Key": {fake.BucketOptions{KMSKey: kmsKey, BucketKey: true}, "set kms_key", func(s *Step) { s.KMSKey = kmsKey }},
		"two layers of KMS": {
			fake.BucketOptions{DemandedHeaders: map[string]string{"X-Amz-Server-Side-Encryption": "aws:kms:dsse"}},
			"set sse", func(s *Step) { s.SSE, s.KMSKey = "aws:kms:dsse", kmsKey },
		},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, func(r *rig) {
				r.bucket = r.cloud.AddBucket(c.bucket)
				doctor := &drain.Env{Instance: r.env.Instance, AWS: r.env.AWS}
				r.step.Prefix, r.folder = "{reason}", "spot/i-0abc/"+r.env.DrainID
				r.allowItsOwn()
				if found := r.step.CheckWrite(r.Context(), doctor)[0]; found.Level != "failure" || !strings.Contains(found.Message, c.hint) {
					r.Errorf("without the option, the check found %+v", found)
				}
				c.mend(r.step)
				r.allowItsOwn()
				found := r.step.CheckWrite(r.Context(), doctor)[0]
				if _, stored := r.bucket.Object("none/i-0abc/doctor.txt"); found.Level != "ok" || !stored {
					r.Errorf("with the option, the check found %+v", found)
				}
				r.append("app.log", "line\n")
				r.must(r.flush())
				r.expect("app.log", "line\n")
			})
		})
	}
}

func TestShipsOverTLS(t *testing.T) {
	t.Parallel()
	host := faketest.Standard(t)
	server := httptest.NewTLSServer(host.Instance)
	defer server.Close()
	r := &rig{T: t, bucket: host.Cloud.AddBucket(fake.BucketOptions{}), dir: t.TempDir()}
	r.step = &Step{Bucket: r.bucket.Name(), Paths: []string{r.dir}}
	r.env, _ = draintest.NewEnv(t, cloud.Instance{ID: "i-0abc"}, cloud.Local(server.URL, server.Client()).AWS(host.Cloud.Region()))
	r.folder = "i-0abc/" + r.env.DrainID
	r.append("app.log", lines(1, 100_000))
	r.must(r.step.Run(t.Context(), r.env))
	r.expect("app.log", lines(1, 100_000))
}

func TestCheckSaysWhatWouldGoWrongAndWritesNothing(t *testing.T) {
	story(t, func(r *rig) {
		r.append("app.log", "line\n")
		r.must(os.Symlink("app.log", r.path("current.log")))
		r.step.Bucket, r.step.Paths = "misspelt", append(r.step.Paths, r.path("typo"))
		r.step.Journal, r.step.journalctl = []string{"encoder.service"}, logship.Journalctl(r.path("absent"))
		found := r.step.Check(r.Context(), r.env)
		want := []string{
			"ok paths match 1 file, 5 bytes", "warning " + r.path("typo") + " matches no file",
			"warning " + r.path("current.log") + " would not be shipped: a symbolic link",
			"failure cannot read the journal of encoder.service", "failure bucket misspelt does not exist",
		}
		if len(found) != len(want) || r.cloud.Count("PutObject") > 0 {
			r.Fatalf("found %+v, with %d writes", found, r.cloud.Count("PutObject"))
		}
		for i, f := range found {
			if got := fmt.Sprint(f.Level, " ", f.Message); !strings.HasPrefix(got, want[i]) {
				r.Errorf("found %q, want %q...", got, want[i])
			}
		}
	})
}
