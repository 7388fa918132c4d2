package s3

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"

	"go.uber.org/zap"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cloud/bucket"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/logship"
	"github.com/lastcalld/lastcall/internal/newest"
)

// A record keeps a second run in the first one's folder, although placeholders
// such as {reason} may have changed.
type record struct {
	Folder string `json:"folder"`
}

// A Report is report.json, a public format.
type Report struct {
	api.Report
	Logs logship.Outcome `json:"logs"`
}

// A shipment is the logs and the report on their way to the bucket, during one call of
// Run or Follow.
type shipment struct {
	*logship.Shipper
	env       *drain.Env
	bucket    *bucket.Bucket
	folder    string
	putReport logship.PutFunc

	report      api.Report      // the newest
	toStore     chan api.Report // holds the one that waits for the reporter
	reporter    sync.WaitGroup
	endReporter context.CancelFunc
}

// begin starts to ship the logs, until ctx ends.
func (s *Step) begin(ctx context.Context, env *drain.Env) (*shipment, error) {
	saved, _ := drain.Load[record](env) // an unreadable record must not cost the logs
	if saved.Folder == "" {
		saved.Folder = s.folder(env)
		if err := drain.Save(env, saved); err != nil {
			return nil, err
		}
	}
	atOnce, cancel := context.WithCancel(ctx)
	cancel()
	sh := &shipment{
		env: env, bucket: bucket.Open(env.AWS, s.Bucket), folder: saved.Folder,
		report: env.Host.Report(atOnce), toStore: make(chan api.Report, 1),
	}
	sh.putReport = s.put(sh.bucket, sh.folder+"/report.json", "application/json")
	sh.Shipper = logship.Start(ctx, logship.Options{
		Paths: s.Paths, Exclude: s.Exclude, Units: s.Journal, Journalctl: s.journalctl, Since: sh.report.Started,
		Dir: env.Dir, Log: env.Log, Permanent: cloud.Permanent, Recover: env.Recover,
		Piece: func(log logship.Path, name string) logship.PutFunc {
			return s.put(sh.bucket, objectKey(sh.folder, log, name), "application/gzip")
		},
	})
	ctx, sh.endReporter = context.WithCancel(ctx)
	sh.reporter.Go(func() {
		defer env.Recover()
		sh.storeReports(ctx)
	})
	return sh, nil
}

// storeSoon has the newest report stored in the background.
func (sh *shipment) storeSoon() { newest.Put(sh.toStore, sh.report) }

func (sh *shipment) storeReports(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case report := <-sh.toStore:
			if err := sh.store(ctx, report, sh.Outcome()); err != nil && ctx.Err() == nil {
				sh.env.Log.Warn("cannot store the report", zap.Error(err))
			}
		}
	}
}

func (sh *shipment) store(ctx context.Context, report api.Report, logs logship.Outcome) error {
	body, err := json.MarshalIndent(Report{report, logs}, "", "  ")
	if err == nil {
		err = sh.Send(ctx, append(body, '\n'), sh.putReport)
	}
	if err != nil {
		return fmt.Errorf("store report.json: %w", err)
	}
	return nil
}

// stop ends all that runs in the background, and says what became of the logs.
func (sh *shipment) stop() logship.Outcome {
	sh.endReporter()
	defer sh.reporter.Wait()
	return sh.Stop()
}

func (sh *shipment) close() { sh.bucket.Close() }
