package rehearsal

import (
	"context"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/draintest"
)

type outsideStep struct{ ran bool }

func (s *outsideStep) Run(context.Context, *drain.Env) error {
	s.ran = true
	return nil
}

func TestAnOutsideStepThatDoesNotSayWhatItTouchesRunsOnlyWhenAllowed(t *testing.T) {
	for _, allowed := range []bool{false, true} {
		step := new(outsideStep)
		specs := []drain.Spec{{Type: drain.Type{Name: "outside"}, Step: step}}
		(&hostSteps{allowed: allowed}).intercept(specs)
		env, _ := draintest.NewEnv(t, cloud.Instance{}, aws.Config{})
		if err := specs[0].Step.Run(t.Context(), env); err != nil || step.ran != allowed {
			t.Errorf("allowed: %t; it ran: %t; error: %v", allowed, step.ran, err)
		}
	}
}
