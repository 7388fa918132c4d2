package service

import (
	"testing"
	"time"

	"github.com/lastcalld/lastcall/drain"
)

// SetSlowExit shortens the wait after which a step shows a problem. The test must not be parallel.
func SetSlowExit(t *testing.T, d time.Duration) {
	usual := problemAfter
	problemAfter = d
	t.Cleanup(func() { problemAfter = usual })
}

// ForgetDeliveries drops what the daemon remembers of a step's signals, as its restart does.
func ForgetDeliveries(env *drain.Env) {
	done, _ := loadRecord(env)
	for _, d := range done.Told {
		delivered.Delete(d)
	}
}
