package s3

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/logship"
	"github.com/lastcalld/lastcall/internal/when"
)

// A record keeps a second run in the first one's folder, although placeholders
// such as {reason} may have changed.
type record struct {
	Folder string `json:"folder"`
}

// A report is report.json, a public format.
type report struct {
	api.Report
	Logs logship.Outcome `json:"logs"`
}

// Run implements drain.Step.
func (s *Step) Run(ctx context.Context, env *drain.Env) error {
	saved, _ := drain.Load[record](env) // an unreadable record must not cost the logs
	folder := cmp.Or(saved.Folder, s.folder(env))
	if err := drain.Save(env, record{folder}); err != nil {
		return err
	}
	b := s.openBucket(env.AWS)
	defer b.close()
	place := fmt.Sprintf("s3://%s/%s/", s.Bucket, folder)
	env.Say("shipping to %s", place)

	atOnce, cancel := context.WithCancel(ctx)
	cancel()
	logs := logship.Ship(ctx, logship.Options{
		Paths: s.Paths, Exclude: s.Exclude, Units: s.Journal, Journalctl: s.journalctl, Since: env.Host.Report(atOnce).Started,
		Dir: env.Dir, Log: env.Log, Turn: env.Turn, Permanent: cloud.Permanent,
		Put: func(ctx context.Context, log logship.Path, piece string, body []byte) error {
			return b.put(ctx, objectKey(folder, log, piece), "application/gzip", body)
		},
	})
	if drain.CalledOff(ctx) {
		return context.Cause(ctx)
	}
	if len(logs.Refused) > 0 {
		env.Say("%s to %s; refused %d, see report.json", logs, place, len(logs.Refused))
	} else {
		env.Say("%s to %s", logs, place)
	}
	return errors.Join(logs.Err(), putReport(env.Kill, b, folder, report{env.Host.Report(ctx), logs}))
}

func putReport(ctx context.Context, b *bucket, folder string, r report) error {
	body, err := json.MarshalIndent(r, "", "  ")
	if err == nil {
		err = when.Retry{Wait: cloud.Backoff.Wait, Final: cloud.Permanent}.Do(ctx, func(ctx context.Context) error {
			return b.put(ctx, folder+"/report.json", "application/json", append(body, '\n'))
		})
	}
	if err != nil {
		return fmt.Errorf("store report.json: %w", err)
	}
	return nil
}
