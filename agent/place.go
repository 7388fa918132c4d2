package agent

import (
	"cmp"
	"errors"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/hooks"
	"github.com/lastcalld/lastcall/internal/when"
)

const (
	// fallbackInterval is how often the API is asked for what IMDS does not tell.
	fallbackInterval = time.Minute
	// ungroupedPolling is how long after the start an instance in no group keeps asking.
	// Later, IMDS's target state says so if it is attached to one.
	ungroupedPolling = 5 * time.Minute
	// longestSilence is how long IMDS may be silent before a trip through the warm pool,
	// which sets protection anew, could have gone unseen.
	longestSilence = 10 * time.Second
)

// whereabouts is what IMDS and Auto Scaling have said of the instance's place in its group.
// IMDS is quick and free, but shows only where the instance is heading, and not always
// that. The API shows where it is, but lags. State.Target is the two merged.
type whereabouts struct {
	polled       time.Time    // when IMDS was first asked since the start or wake-up; zero until then
	shown        hooks.Target // IMDS's last answer
	missingSince time.Time    // since when IMDS has had none

	lookUp     call
	lifecycle  hooks.Lifecycle // the API's last answer; empty for "in no group"
	readAt     time.Time       // when that was asked for; zero before the first
	unlistedAt time.Time       // the last "in no group" that came too early to be believed

	doubt     doubt // that the next look-up is to settle
	lookingAt doubt // that the look-up in flight is to settle
}

// A doubt says why the API's last answer may be out of date. Each includes those before it.
type doubt int

const (
	noDoubt doubt = iota
	// mayHaveMoved follows a sign of change, such as a call refused for the instance's state.
	mayHaveMoved
	// unwatched follows a start, a wake-up or a long silence of IMDS. A departure found then may be old.
	unwatched
	// restartedByEC2 follows an EC2 stop and start, as on the way out of a warm pool.
	restartedByEC2
)

func (w *whereabouts) raise(d doubt)       { w.doubt = max(w.doubt, d) }
func (w *whereabouts) doubts(d doubt) bool { return max(w.doubt, w.lookingAt) >= d }

// place says where the instance is in its group, by all that is known.
func (m *Machine) place() api.Place {
	w, target := &m.whereabouts, m.state.Target
	switch {
	case target == hooks.Detached, target == "" && m.inNoGroup():
		return api.PlaceOutside
	case w.polled.IsZero(), target == "" && w.lifecycle == "":
		return api.PlaceUnknown
	case target.Terminal(), target == hooks.NewRootVolume, m.leaving():
		return api.PlaceLeaving
	case target.Pooled():
		return api.PlacePooled
	case w.lifecycle.Pending(), w.lifecycle.Target().Pooled():
		return api.PlaceLaunching
	case target == hooks.Standby:
		return api.PlaceStandby
	default:
		return api.PlaceInService
	}
}

// placeSettled reports whether waiting would tell no more about the instance's place.
func (m *Machine) placeSettled() bool {
	w := &m.whereabouts
	unanswered := w.lookUp.err != nil && !cloud.Throttled(w.lookUp.err) && m.reached(m.launchSettles())
	return !w.polled.IsZero() && (m.place() != api.PlaceUnknown || unanswered)
}

// inNoGroup reports whether Auto Scaling says so, and has had time to know better.
func (m *Machine) inNoGroup() bool {
	w := &m.whereabouts
	return !w.readAt.IsZero() && w.lifecycle == "" && !w.readAt.Before(m.launchSettles())
}

// launchSettles returns when an answer of "in no group" can be believed. Auto
// Scaling learns of a new instance some time after EC2 has started it.
func (m *Machine) launchSettles() time.Time {
	return when.Earliest(m.state.Instance.Started, m.started).Add(time.Minute)
}

func (e TargetRead) apply(m *Machine) {
	// This ends the first round of polls, and clients are let in from then on.
	if m.jobs.admittingSince = cmp.Or(m.jobs.admittingSince, m.now()); !m.identified() {
		return
	}
	w := &m.whereabouts
	if e.Target == "" {
		// That proves nothing, so the last target holds and the API is asked instead.
		w.missingSince = when.Earliest(w.missingSince, m.now())
		m.followAPI(w.lifecycle)
	} else {
		if !w.missingSince.IsZero() && m.now().Sub(w.missingSince) > longestSilence {
			w.raise(unwatched)
		}
		w.shown, w.missingSince = e.Target, time.Time{}
		// IMDS does not show a new root volume, and there is no way back from a termination.
		outranked := w.lifecycle.Target().Terminal() || m.state.Target == hooks.NewRootVolume
		if e.Target.Terminal() || !outranked {
			m.retarget(e.Target)
		}
	}
	if w.polled.IsZero() {
		w.polled = m.now()
	}
}

// followAPI takes the target from the lifecycle state where IMDS gives no lead. Right
// after a change the API can be the one that lags, so a short gap in IMDS is not enough.
func (m *Machine) followAPI(before hooks.Lifecycle) {
	w, now := &m.whereabouts, m.state.Target
	target := w.lifecycle.Target()
	if m.inNoGroup() && now != "" && !now.Terminal() {
		target = hooks.Detached
	}
	silent := !w.missingSince.IsZero() && (now == "" || !w.readAt.Before(w.missingSince.Add(fallbackInterval)))
	unannounced := target == hooks.NewRootVolume ||
		(target.Pooled() && w.lifecycle.Stage(target) == hooks.Waiting && now == hooks.InService && !before.Target().Pooled())
	unannouncedIsOver := target == hooks.InService && (now == hooks.NewRootVolume || (now.Pooled() && w.shown == hooks.InService))
	if target.Terminal() || (target != "" && (silent || unannounced || unannouncedIsOver)) {
		m.retarget(target)
	}
}

func (m *Machine) retarget(target hooks.Target) {
	w, before := &m.whereabouts, m.state.Target
	m.state.Target = target
	switch {
	case target.Like(before):
		return
	case target.Terminal(), target == hooks.NewRootVolume, target.Pooled() && before != "":
		m.depart(target)
		return
	case before == "" && target != hooks.Detached && (w.readAt.IsZero() || w.lifecycle != ""):
		return // only the start-up's two sources agreeing
	}
	m.state.Departure = nil
	m.fault(problemHook, nil)
	m.lapse(drain.Lifecycle)
	w.raise(mayHaveMoved)
	w.lookUp.misses = 0
	if before != "" { // on the way into a group or out of its pool, AWS sets the flag anew
		m.protection.forget()
		m.protection.idleSince = m.now()
	}
	if target == hooks.Detached {
		w.lifecycle, w.lookUp.err = "", nil
		m.joinGroup("")
	}
}

// advanceMembership asks Auto Scaling where the instance is, whenever that is in question.
func (m *Machine) advanceMembership() {
	w := &m.whereabouts
	if (m.needsMembership() || m.rereadDue()) && m.due(&w.lookUp, m.membershipBackoff()) {
		w.lookingAt, w.doubt = w.doubt, noDoubt
		m.send(&w.lookUp, ReadMembership)
	}
}

func (m *Machine) needsMembership() bool {
	w, place := &m.whereabouts, m.place()
	switch {
	case m.state.Target == hooks.Detached, w.polled.IsZero() && m.state.Instance.Group != "":
		return false
	case w.readAt.IsZero() && place == api.PlaceInService && m.state.Instance.Group != "" && !m.needsFirstLookUp():
		return !m.deferringLookUps() // the group is known, and protection itself tells whether the instance is in it
	case w.doubt > noDoubt, w.readAt.IsZero(), place == api.PlaceLaunching, w.lifecycle == hooks.EnteringPool, m.hookIs(HookAwaited):
		return true
	case m.state.Target.Terminal():
		return false
	case w.lifecycle == "":
		return place != api.PlaceOutside || w.readAt.Before(m.started.Add(ungroupedPolling))
	default:
		return !w.missingSince.IsZero() && m.reached(when.Latest(w.missingSince, w.readAt).Add(fallbackInterval))
	}
}

// needsFirstLookUp reports whether something waits for the first look-up, although the group is known.
func (m *Machine) needsFirstLookUp() bool {
	p := &m.protection
	// A launch hook may be waiting, and protection will not show that once no job asks for it.
	givenUp := p.failure != nil && !m.awaited() && m.reached(p.idleSince.Add(whileAwaited.Limit))
	return errors.Is(p.err, hooks.ErrWrongState) || len(m.state.Changes) > 0 || givenUp ||
		(p.sent.IsZero() && m.reached(m.started.Add(firstDeferral)))
}

// rereadDue reports whether a member is due to read its own entry again. That finds a flag
// that someone else has changed, and a hook that IMDS does not announce.
func (m *Machine) rereadDue() bool {
	w := &m.whereabouts
	return w.lifecycle != "" && !w.lifecycle.Final() && m.reached(w.lookUp.nextWithin(m.group.rereadInterval())) && !m.deferringLookUps()
}

func (m *Machine) membershipBackoff() when.Backoff {
	w := &m.whereabouts
	if m.leaving() {
		return m.departureBackoff(&w.lookUp)
	}
	backoff := m.admissionBackoff(&w.lookUp)
	if w.lifecycle.Pending() && w.lookUp.err == nil {
		backoff.Limit = min(backoff.Limit, 30*time.Second)
	}
	return backoff
}

func (m *Machine) membershipRead(found hooks.Membership, err error) {
	w := &m.whereabouts
	m.answered(&w.lookUp, err, false)
	if err != nil {
		w.raise(w.lookingAt)
		w.lookingAt = noDoubt
		// Pending is soon over. While calls are scarce, protection itself tells a waiting job whether it is.
		if w.lifecycle == "Pending" && cloud.Throttled(err) && m.awaited() {
			w.lifecycle, w.readAt = "", time.Time{}
		}
		return
	}
	before := w.lifecycle
	w.lifecycle, w.readAt = found.Lifecycle, w.lookUp.sent
	if found.Group == "" && !m.inNoGroup() {
		w.unlistedAt = w.readAt
	}
	// A leaving instance keeps its group's name, for the steps that still need it.
	if found.Group != m.state.Instance.Group && (found.Group != "" || (m.state.Departure == nil && m.inNoGroup())) {
		m.joinGroup(found.Group)
	}
	if found.Group != "" {
		m.protectionRead(found.Protected, w.readAt)
	}
	m.followAPI(before)
	m.departureRead()
	if w.lookingAt = noDoubt; !m.needsMembership() {
		w.lookUp.misses = 0
	}
}
