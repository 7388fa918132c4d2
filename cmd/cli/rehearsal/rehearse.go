package rehearsal

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/cloud/checkpoint"
	"github.com/lastcalld/lastcall/cmd/cli/job"
	"github.com/lastcalld/lastcall/cmd/cli/timeline"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
)

// Options says what to rehearse.
type Options struct {
	Config config.Config // which Rehearse takes over
	Notice drain.Reason
	// Within caps the drain, like drain.max_wait. Zero leaves it the notice's own time.
	Within       time.Duration
	RunHostSteps bool
	// Command, if any, is run as a job.
	Command  []string
	Stopping job.Stopping
	// Checkpoints, unless nil, gives the job a checkpoint in the fake.
	Checkpoints *checkpoint.Options
}

// Rehearse plays a notice to a config. It fails if a step or the job does.
func Rehearse(ctx context.Context, screen Screen, opts Options) (err error) {
	s, ctx, err := newStage(ctx, screen)
	if err != nil {
		return err
	}
	defer s.close()
	cfg := withoutIdleWaits(opts)
	if err := s.build(cfg); err != nil {
		return err
	}
	s.runsCommands = opts.RunHostSteps
	host := &hostSteps{allowed: opts.RunHostSteps}
	host.intercept(cfg.Steps)
	s.introduce(cfg, opts)

	report, err := s.play(ctx, cfg, opts)
	s.stopDaemon()
	err = errors.Join(err, host.restore(ctx, s.narrator))
	if report.ID == "" {
		return err
	}
	markNotRun(&report)
	s.print("\n" + timeline.Draw(report, 0, time.Now(), s.Palette))
	return errors.Join(err, failedSteps(report))
}

// withoutIdleWaits takes out the waits that show nothing.
func withoutIdleWaits(opts Options) config.Config {
	cfg := opts.Config
	cfg.IMDS.Interval = min(cfg.IMDS.Interval, 100*time.Millisecond)
	if opts.Notice == drain.Maintenance { // which is polled 120 times more rarely
		cfg.IMDS.Interval = 10 * time.Millisecond
	}
	cfg.Rebalance.Spread = 0
	if opts.Within > 0 {
		cfg.Drain.MaxWait = opts.Within
	}
	return cfg
}

func (s *stage) introduce(cfg config.Config, opts Options) {
	with := "the default settings"
	replaced := func(source string) bool { return source == "LASTCALL_SOCKET" || source == "LASTCALL_STATE_DIR" }
	if sources := slices.DeleteFunc(slices.Clone(cfg.Sources), replaced); len(sources) > 0 {
		with = strings.Join(sources, ", ")
	}
	s.print(s.Palette.Paint(timeline.Bold, "Rehearsal of a "+string(opts.Notice)+" notice") + "\n")
	s.aside("The real daemon runs with %s, against a fake AWS on loopback. There, all that the config names exists, "+
		"and TTLs and deregistration delays last %s; lastcall doctor checks the real ones.", with, shortDelay)
	s.print("\n")
}

// play returns the drain's report, which is empty if there was no drain.
func (s *stage) play(ctx context.Context, cfg config.Config, opts Options) (report api.Report, err error) {
	if err := s.start(ctx, cfg); err != nil {
		return report, err
	}
	if len(opts.Command) > 0 {
		var finish func() error
		if finish, err = s.startJob(ctx, opts); err != nil {
			return report, err
		}
		defer func() { err = errors.Join(err, finish()) }()
	}
	if err := s.raise(ctx, cfg, opts.Notice); err != nil {
		return report, err
	}
	if err := s.awaitNotice(ctx, opts.Notice); err != nil {
		return report, err
	}
	if opts.Notice == drain.Rebalance && cfg.Rebalance.Action != config.RebalanceReplace {
		s.say(byDaemon, "no drain follows, as rebalance.action is %s", cfg.Rebalance.Action)
		return report, s.awaitWebhooks(ctx, cfg, api.EventNotice)
	}
	if opts.Within == 0 {
		defer time.AfterFunc(longWait, func() { s.explainWait(ctx) }).Stop()
	}
	if err := until(ctx, s.hasHeard(cue{event: api.EventDrained})); err != nil {
		return report, err
	}
	if opts.Notice == drain.Lifecycle || opts.Notice == drain.Rebalance {
		err = s.awaitHook(ctx)
	}
	err = errors.Join(err, s.awaitWebhooks(ctx, cfg, api.EventDrained))
	report, reportErr := s.daemon.Report(ctx)
	return report, errors.Join(err, reportErr)
}

// longWait is when a quiet screen starts to look like a hang.
const longWait = 5 * time.Second

func (s *stage) explainWait(ctx context.Context) {
	if status, err := s.daemon.Status(ctx); err == nil && status.WaitingFor != "" {
		s.say(byDaemon, "waits for %s, as it really would; to cap that, rehearse with --within 10s", status.WaitingFor)
	}
}

func (s *stage) raise(ctx context.Context, cfg config.Config, reason drain.Reason) (err error) {
	switch reason {
	case drain.Spot:
		s.instance.Interrupt(fake.SpotTerminate, fake.SpotWarning)
	case drain.Hibernate:
		s.instance.ShowSpotNotice(fake.SpotHibernate, 0)
	case drain.Lifecycle:
		s.instance.ForceTerminate() // a scale-in would pass over an instance with a job
	case drain.Rebalance:
		s.instance.Rebalance()
	case drain.Maintenance:
		s.instance.ScheduleMaintenance("system-reboot", cfg.Maintenance.Lead)
	case drain.Shutdown, drain.Manual:
		_, err = s.daemon.Drain(ctx, api.DrainRequest{Reason: reason})
	}
	return err
}

// awaitWebhooks waits until each webhook has been told of an event.
func (s *stage) awaitWebhooks(ctx context.Context, cfg config.Config, event api.EventType) error {
	return await(ctx, "the webhooks", func() bool {
		told := map[string]bool{}
		for _, call := range s.cloud.Webhooks() {
			if strings.Contains(call.Body, fmt.Sprintf(`"event":%q`, event)) {
				told[call.Path] = true
			}
		}
		return len(told) >= len(cfg.Webhooks)
	})
}

func failedSteps(report api.Report) error {
	var errs []error
	for _, step := range report.Steps {
		switch step.Status {
		case api.StepFailed:
			errs = append(errs, fmt.Errorf("step %s failed: %s", step.Name, timeline.Printable(step.Error)))
		case api.StepCutOff:
			errs = append(errs, fmt.Errorf("step %s ran out of time: %s", step.Name, timeline.Printable(step.Error)))
		}
	}
	return errors.Join(errs...)
}
