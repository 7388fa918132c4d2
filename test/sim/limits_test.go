package sim_test

import (
	"slices"
	"time"

	"github.com/lastcalld/lastcall/fake"
)

// Each promise has its limits. The methods here say when one applies.

// lateCalls reports whether a call that we gave up on may have taken effect lately.
// It can undo a later one, and that is mended within a minute but cannot be prevented.
func (w *world) lateCalls() (some bool) {
	w.locked(func() { _, some = within(w.faulty["late"], time.Now().Add(-2*time.Minute)) })
	return some
}

// reserves is how long before a deadline work may be cut off. IMDS cuts times to the second.
const reserves = 35*time.Second + time.Second

// forgotSince reports whether the daemon has lost saved state at or after this moment.
func (w *world) forgotSince(at time.Time) (forgot bool) {
	w.locked(func() { forgot = !w.forgot.IsZero() && !w.forgot.Before(at) })
	return forgot
}

// disturbedSince reports whether the daemon was down or cut off at or after this moment.
func (w *world) disturbedSince(at time.Time) (disturbed bool) {
	w.locked(func() { _, disturbed = within(w.disturbances(), at) })
	return disturbed
}

// disturbances needs w.mu.
func (w *world) disturbances() []span {
	return slices.Concat(w.downtime, w.faulty["aws"], w.faulty["late"], w.faulty["imds"])
}

func (w *world) throttled() bool {
	return slices.ContainsFunc(w.Moves, func(m move) bool { return m.Fault.Kind == fake.Throttle && m.Fault.On != "imds" })
}

// clearedLately reports whether somebody else has cleared the flag, and the daemon
// may not have seen that yet. Throttling puts re-reads off for up to 20 minutes.
func (w *world) clearedLately() bool {
	var cleared time.Time
	w.locked(func() { cleared = w.cleared })
	return !cleared.IsZero() && (time.Since(cleared) <= reread || w.disturbedSince(cleared) || w.throttled())
}

// outOfTime reports whether a deadline was so near at this moment that jobs had to go.
func (w *world) outOfTime(at time.Time) (near bool) {
	w.locked(func() {
		near = slices.ContainsFunc(w.deadlines, func(d deadline) bool { return !at.Before(d.at.Add(-reserves)) })
	})
	return near
}

// hindered reports whether the daemon was down or cut off for too much of a hook's
// time. A hook that IMDS does not announce is found only by the next re-read.
func (w *world) hindered(action fake.Action) (excused bool) {
	w.locked(func() {
		all := w.disturbances()
		lost, _ := within(all, time.Now().Add(-w.Hook.Heartbeat))
		// The global timeout is counted from a moment that the daemon has to place.
		_, blurred := within(all, action.Opened)
		excused = lost > w.Hook.Heartbeat/3 || (blurred && time.Since(action.Opened) == w.Hook.Global)
		// Without the state, a return to the warm pool looks like a launch into it.
		unheralded := w.unheralded || (w.WarmPool && !w.forgot.IsZero())
		excused = excused || (unheralded && (w.Hook.Heartbeat < reread || blurred || w.throttled()))
	})
	return excused
}
