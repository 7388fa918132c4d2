package drain

import (
	"slices"
	"time"
)

// A Plan is what the config says about every drain.
type Plan struct {
	Steps        []Spec
	StopReserve  time.Duration
	FlushReserve time.Duration
	MaxWait      time.Duration // zero is no cap
}

// Spec returns the step with this name, or nil.
func (p *Plan) Spec(name string) *Spec {
	for i := range p.Steps {
		if p.Steps[i].Name == name {
			return &p.Steps[i]
		}
	}
	return nil
}

// queuedBehind returns, for each step that works in the phase, the length of the longest
// chain of steps that must wait for it there.
func (p *Plan) queuedBehind(phase Phase) map[string]int {
	waiting := map[string][]string{}
	for _, spec := range p.Steps {
		for _, name := range spec.After {
			if spec.worksIn(phase) && p.Spec(name).worksIn(phase) {
				waiting[name] = append(waiting[name], spec.Name)
			}
		}
	}
	behind := map[string]int{}
	var measure func(name string) int
	measure = func(name string) int {
		if behind[name] == 0 {
			for _, next := range waiting[name] {
				behind[name] = max(behind[name], 1+measure(next))
			}
		}
		return behind[name]
	}
	for name := range waiting {
		measure(name)
	}
	return behind
}

func (s *Spec) isFor(reason Reason) bool {
	return len(s.Reasons) == 0 || slices.Contains(s.Reasons, reason)
}

// Quiets reports whether the step has its workload stop taking work in cordon.
func (s *Spec) Quiets() bool {
	quieter, ok := s.Step.(Quieter)
	return ok && quieter.Quiets(s.Phase)
}

// runPhase returns the phase in which the step's Run is called.
func (s *Spec) runPhase() Phase {
	if s.Phase == Cordon && s.Quiets() {
		return Stop
	}
	return s.Phase
}

func (s *Spec) worksIn(phase Phase) bool {
	return phase == s.runPhase() || (phase == Cordon && s.Quiets())
}
