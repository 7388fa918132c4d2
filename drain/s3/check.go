package s3

import (
	"context"
	"maps"
	"slices"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/finding"
	"github.com/lastcalld/lastcall/internal/logship"
	"github.com/lastcalld/lastcall/internal/logship/logdir"
	"github.com/lastcalld/lastcall/internal/words"
)

// maxNamed is how many skipped paths a check names.
const maxNamed = 5

// Check implements drain.Step.
func (s *Step) Check(ctx context.Context, env *drain.Env) []finding.Finding {
	findings := append(s.checkPaths(ctx), s.checkJournals(ctx)...)
	return append(findings, s.checkBucket(ctx, env))
}

func (s *Step) checkBucket(ctx context.Context, env *drain.Env) finding.Finding {
	b := s.openBucket(env.AWS)
	defer b.close()
	switch err := b.probe(ctx); {
	case err == nil:
		return finding.Pass("bucket %s exists in %s; only a write could test s3:PutObject", s.Bucket, *b.region.Load())
	case cloud.Code(err) == "NotFound" || cloud.Code(err) == "NoSuchBucket":
		return finding.Fail("bucket %s does not exist", s.Bucket).FixWith("aws s3 mb s3://%s --region %s", s.Bucket, env.AWS.Region)
	default:
		return finding.Fail("cannot reach bucket %s: %v", s.Bucket, err)
	}
}

func (s *Step) checkPaths(ctx context.Context) (findings []finding.Finding) {
	listing := logdir.Find(ctx, s.Paths, s.Exclude)
	var files int
	var size int64
	for _, found := range listing.Files {
		file, err := found.Open()
		if err != nil {
			listing.Skipped[found.Path] = err
			continue
		}
		file.Close()
		files, size = files+1, size+found.Size
	}
	if files > 0 {
		findings = append(findings, finding.Pass("paths match %s, %s in all", words.Count(files, "file"), words.Bytes(size)))
	}
	for _, pattern := range listing.Unmatched {
		findings = append(findings, finding.Warn("%s matches no file now", pattern))
	}
	for i, name := range slices.Sorted(maps.Keys(listing.Skipped)) {
		if i == maxNamed {
			return append(findings, finding.Warn("%s would not be shipped either", words.Count(len(listing.Skipped)-i, "other path")))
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
