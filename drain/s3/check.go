package s3

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cloud/bucket"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/finding"
	"github.com/lastcalld/lastcall/internal/logship"
	"github.com/lastcalld/lastcall/internal/logship/logdir"
	"github.com/lastcalld/lastcall/internal/words"
)

const (
	// maxNamed is how many skipped paths a check names.
	maxNamed = 5
	// maxOpened is how many files it opens, so that it ends in time however many there are.
	maxOpened = 10_000
)

// Check implements drain.Step.
func (s *Step) Check(ctx context.Context, env *drain.Env) []finding.Finding {
	findings := append(s.checkPaths(ctx), s.checkJournals(ctx)...)
	return append(findings, s.checkBucket(ctx, env))
}

// CheckWrite implements drain.WriteChecker. The step may not delete, so the object stays.
func (s *Step) CheckWrite(ctx context.Context, env *drain.Env) []finding.Finding {
	b, key := bucket.Open(env.AWS, s.Bucket), s.folder(env)+"/doctor.txt"
	defer b.Close()
	err := cloud.RetryFunc(ctx, func(ctx context.Context) error {
		return s.put(b, key, "text/plain")(ctx, strings.NewReader("Stored by lastcall doctor --write. It can be deleted.\n"))
	})
	if err == nil {
		return []finding.Finding{finding.Pass("stored s3://%s/%s", s.Bucket, key)}
	}
	failure := finding.Fail("cannot store s3://%s/%s: %v", s.Bucket, key, err)
	if cloud.LacksPermission(err) {
		failure = failure.FixWith("lastcall iam-policy")
	}
	return []finding.Finding{failure}
}

// checkBucket needs no permission, as S3 tells even those whom it refuses that a bucket exists.
func (s *Step) checkBucket(ctx context.Context, env *drain.Env) finding.Finding {
	b := bucket.Open(env.AWS, s.Bucket)
	defer b.Close()
	err := cloud.RetryFunc(ctx, func(ctx context.Context) error {
		return b.Do(ctx, func(client *s3.Client) error {
			_, err := client.HeadBucket(ctx, &s3.HeadBucketInput{Bucket: &b.Name})
			return err
		})
	})
	switch {
	case err == nil || cloud.Code(err) == "Forbidden":
		return finding.Pass("bucket %s exists in %s; doctor --write tests an upload", s.Bucket, b.Region())
	case cloud.Code(err) == "NotFound" || cloud.Code(err) == "NoSuchBucket":
		return finding.Fail("bucket %s does not exist", s.Bucket).FixWith("aws s3 mb s3://%s --region %s", s.Bucket, env.AWS.Region)
	default:
		return finding.Fail("cannot reach bucket %s: %v", s.Bucket, err)
	}
}

func (s *Step) checkPaths(ctx context.Context) (findings []finding.Finding) {
	var files int
	var size int64
	unread := map[string]error{}
	listing := logdir.Find(ctx, s.Paths, s.Exclude, func(found logdir.File) {
		if files+len(unread) < maxOpened {
			file, err := found.Open()
			if err != nil {
				unread[found.Path] = err
				return
			}
			file.Close()
		}
		files, size = files+1, size+found.Size
	})
	maps.Copy(listing.Skipped, unread)
	if files > 0 {
		findings = append(findings, finding.Pass("paths match %s, %s in all", words.Count(files, "file"), words.Bytes(size)))
	}
	for _, pattern := range listing.Unmatched {
		findings = append(findings, finding.Warn("%s matches no file now", pattern))
	}
	for _, pattern := range slices.Sorted(maps.Keys(listing.Blocked)) {
		findings = append(findings, finding.Fail("%s would ship nothing, as all that it matches is refused: %v", pattern, listing.Blocked[pattern]))
	}
	for i, name := range slices.Sorted(maps.Keys(listing.Skipped)) {
		if i == maxNamed {
			return append(findings, finding.Warn("%s would not be shipped either", words.Count(len(listing.Skipped)+listing.MoreRefused+listing.MoreUnread-i, "other path")))
		}
		findings = append(findings, finding.Warn("%s would not be shipped: %v", logship.Path(name), listing.Skipped[name]))
	}
	return findings
}

func (s *Step) checkJournals(ctx context.Context) (findings []finding.Finding) {
	for _, unit := range s.Journal {
		switch found, err := s.journalctl.HasEntries(ctx, unit); {
		case err != nil:
			findings = append(findings, finding.Fail("cannot read the journal of %s: %v", unit, err))
		case found:
			findings = append(findings, finding.Pass("the journal of %s can be read", unit))
		default:
			findings = append(findings, finding.Warn("the journal has no entries of %s since boot; is that its name?", unit).
				FixWith("systemctl list-units --all --type=service"))
		}
	}
	return findings
}
