package recipes

import (
	"strings"
	"testing"
)

func TestEachPagesRehearsalRunsAsWritten(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		recipe
		shows string
	}{
		"queue workers":           {queueWorkers, "1 handed back"},
		"CI runners":              {ciRunners, "the hook is completed"},
		"web servers":             {webServers, "waited out its TTL"},
		"ECS hosts":               {ecsHosts, "tasks stopped"},
		"launch":                  {launch, "the instance is terminated"},
		"launch-before-terminate": {launchBeforeTerminate, "pauses"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := c.follow(t, anywhere)
			h.Configure(withAgent(h.config, h.Endpoint))
			if c.recipe == queueWorkers {
				h.installEncoder("025")
			}
			out := h.run(h.block("lastcall rehearse"))
			if !strings.Contains(out, c.shows) {
				t.Errorf("%q is missing from:\n%s", c.shows, out)
			}
		})
	}
}
