package steps_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/steps"
)

type idle struct{}

func (idle) Run(context.Context, *drain.Env) error { return nil }

func TestAnExtraTypeThatCannotWorkIsRefused(t *testing.T) {
	good := drain.Type{Name: "idle", Phase: drain.Stop, New: func() drain.Step { return new(idle) }}
	for _, c := range []struct {
		want  string
		spoil func(*drain.Type)
	}{
		{"<nil>", func(*drain.Type) {}},
		{"lower-case", func(typ *drain.Type) { typ.Name = "Other" }},
		{"another type", func(typ *drain.Type) { typ.Name = "s3" }},
		{"another type", func(typ *drain.Type) { typ.Name = "idle" }},
		{"Phase", func(typ *drain.Type) { typ.Phase = "" }},
		{"pointer", func(typ *drain.Type) { typ.New = nil }},
		{"pointer", func(typ *drain.Type) { typ.New = func() drain.Step { return idle{} } }},
	} {
		other := good
		other.Name = "other"
		c.spoil(&other)
		if got := fmt.Sprint(steps.CheckExtra([]drain.Type{good, other})); !strings.Contains(got, c.want) {
			t.Errorf("got %s, want %s", got, c.want)
		}
	}
}
