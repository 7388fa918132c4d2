package s3

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/when"
)

// windDown is how long shipping gets to stop. Only a file system that hangs needs
// more, and the rest of the time is for the report.
const windDown = time.Second

// A record keeps a second run in the first one's folder, although placeholders
// such as {reason} may have changed.
type record struct {
	Folder string `json:"folder"`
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

	logs := s.ship(ctx, env, newUploader(b, folder, env.Turn))
	if drain.CalledOff(ctx) {
		return context.Cause(ctx)
	}
	if len(logs.Refused) > 0 {
		env.Say("%s to %s; refused %d, see report.json", logs, place, len(logs.Refused))
	} else {
		env.Say("%s to %s", logs, place)
	}
	return errors.Join(logs.err(), putReport(env.Kill, b, folder, report{env.Host.Report(ctx), logs}))
}

// ship sends the files and the journals side by side.
func (s *Step) ship(ctx context.Context, env *drain.Env, u *uploader) outcome {
	files, journals := make(chan outcome, 1), make(chan outcome, 1)
	go func() { files <- s.shipFiles(ctx, env, u) }()
	go func() { journals <- s.shipJournals(ctx, env, u) }()
	select {
	case <-env.Turn:
		u.hurry()
	case <-ctx.Done():
	}

	patience, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	defer context.AfterFunc(ctx, func() {
		when.Sleep(patience, windDown)
		giveUp()
	})()
	logs := outcome{NotShipped: []remark{}, Refused: []remark{}, Notes: []remark{}}
	collect := func(result chan outcome, names []string) {
		select {
		case o := <-result:
			logs.add(o)
		case <-patience.Done():
			if len(result) > 0 {
				logs.add(<-result)
				return
			}
			for _, name := range names {
				logs.NotShipped = append(logs.NotShipped, remark{Path: rawPath(name), Reason: "reading hangs; what was shipped is unknown"})
			}
		}
	}
	collect(files, s.Paths)
	collect(journals, s.Journal)
	return logs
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
