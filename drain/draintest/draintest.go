// Package draintest runs one step outside a drain, for the step's own tests.
package draintest

import (
	"context"
	"encoding/json"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"go.uber.org/zap/zaptest"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/internal/when"
)

// A Host stands in for the drain. Set its fields before the step runs.
type Host struct {
	Ends     time.Time // the step's deadline; zero is none
	Unforced bool      // the deadline is only the step's own timeout

	// Reports feeds Env.Reports. It has room for one, and starts empty.
	Reports chan api.Report

	mu     sync.Mutex
	detail string
	told   Told
}

// Told is what a step has told its Host, besides its line in the report.
type Told struct {
	Extended     time.Time // the latest time that its timeout was extended to
	Problem      error
	StoppedUnits []string
	StoppedPIDs  []int
	Panic        error
}

// NewEnv returns the Env of a Spot drain whose turn has come, and its Host.
// Running a step again with the same Env is like a restart of the daemon.
func NewEnv(t testing.TB, instance cloud.Instance, cfg aws.Config) (*drain.Env, *Host) {
	t.Helper()
	host, turn := &Host{Reports: make(chan api.Report, 1)}, make(chan struct{})
	close(turn)
	return &drain.Env{
		Instance: instance, AWS: cfg, Log: zaptest.NewLogger(t),
		Reason: drain.Spot, DrainID: "20270102T080000Z-spot", Dir: filepath.Join(t.TempDir(), "step"),
		Turn: turn, Kill: t.Context(), Reports: host.Reports, Host: host,
	}, host
}

// Detail returns the step's line in the report.
func (h *Host) Detail() (detail string) {
	h.locked(func() { detail = h.detail })
	return detail
}

// Describe implements drain.Host.
func (h *Host) Describe(detail string) { h.locked(func() { h.detail = detail }) }

// Deadline implements drain.Host.
func (h *Host) Deadline() time.Time { return h.Ends }

// Forced implements drain.Host.
func (h *Host) Forced() bool { return !h.Ends.IsZero() && !h.Unforced }

// Save implements drain.Host. The Env already holds the record.
func (h *Host) Save(json.RawMessage) error { return nil }

// ForgetEntry implements drain.Host. The Env has already dropped the record.
func (h *Host) ForgetEntry() {}

// Report implements drain.Host.
func (h *Host) Report(context.Context) api.Report {
	return api.Report{Reason: drain.Spot, Deadline: h.Ends}
}

// Told returns what the step has told the Host so far.
func (h *Host) Told() (told Told) {
	h.locked(func() { told = h.told })
	return told
}

// Extend implements drain.Host.
func (h *Host) Extend(d time.Duration) {
	h.locked(func() { h.told.Extended = when.Latest(h.told.Extended, time.Now().Add(d)) })
}

// Problem implements drain.Host.
func (h *Host) Problem(err error) { h.locked(func() { h.told.Problem = err }) }

// Stopped implements drain.Host.
func (h *Host) Stopped(unit string, pid int) {
	h.locked(func() {
		if unit != "" {
			h.told.StoppedUnits = append(h.told.StoppedUnits, unit)
		} else {
			h.told.StoppedPIDs = append(h.told.StoppedPIDs, pid)
		}
	})
}

// Panicked implements drain.Host.
func (h *Host) Panicked(err error) { h.locked(func() { h.told.Panic = err }) }

func (h *Host) locked(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}
