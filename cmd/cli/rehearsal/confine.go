package rehearsal

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/command"
	"github.com/lastcalld/lastcall/drain/ecs"
	"github.com/lastcalld/lastcall/fake"
)

// confine points everything that the daemon or a child could call at the fake.
func (s *stage) confine(cfg *config.Config) error {
	cfg.Listen = "" // the real daemon may have that port
	for i := range cfg.Webhooks {
		cfg.Webhooks[i].URL = drain.Secret(fmt.Sprint(s.endpoint, fake.WebhookPath, "/", i+1))
	}
	for _, spec := range cfg.Steps {
		switch step := unwrap(spec.Step).(type) {
		case *ecs.Step:
			step.AgentURL = s.endpoint
		case *command.Step:
			step.Env = slices.DeleteFunc(step.Env, func(entry drain.Secret) bool { return leadsOutside(string(entry)) })
		}
	}

	var errs []error
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); leadsOutside(variable) {
			errs = append(errs, os.Unsetenv(name))
		}
	}
	for _, variable := range append(s.cloud.Environment(s.endpoint),
		// A client too old to heed the endpoints gets nowhere with these keys.
		"AWS_ACCESS_KEY_ID=rehearsal-key-id", "AWS_SECRET_ACCESS_KEY=rehearsal-secret",
		"BOTO_CONFIG="+os.DevNull,
		"LASTCALL_SOCKET="+cfg.Socket, "LASTCALL_STATE_DIR="+cfg.StateDir,
	) {
		name, value, _ := strings.Cut(variable, "=")
		errs = append(errs, os.Setenv(name, value))
	}
	return errors.Join(errs...)
}

// leadsOutside reports whether a KEY=value could take a process past the fake: to
// AWS, a proxy, a real webhook, the real daemon or systemd.
func leadsOutside(variable string) bool {
	name, _, _ := strings.Cut(strings.ToUpper(variable), "=")
	return slices.Contains([]string{"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NOTIFY_SOCKET", "BOTO_CONFIG", "S3_ENDPOINT_URL"}, name) ||
		slices.ContainsFunc([]string{"AWS_", "ECS_AGENT_", "ECS_CONTAINER_", "WATCHDOG_", "LASTCALL_"}, func(prefix string) bool {
			return strings.HasPrefix(name, prefix)
		})
}
