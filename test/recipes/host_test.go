package recipes

import (
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
	"github.com/lastcalld/lastcall/test/rig"
)

// A host is an instance on which the real binary follows a recipe.
type host struct {
	*rig.Rig
	page
	policy []byte // what the page's iam-policy command prints
}

// follow launches an instance and gives it the recipe's config and policy. A test
// has no systemd, so each unit becomes a pid file.
func (r recipe) follow(t *testing.T, launch func(*fake.Cloud, page) *fake.Instance) *host {
	t.Helper()
	h := &host{Rig: rig.On(t, launch(faketest.NewCloud(t, fake.Options{}), r.read(t, t.TempDir())))}
	h.page = r.read(t, h.Dir)
	h.Configure(withAgent(regexp.MustCompile(`unit: (\S+)`).ReplaceAllString(h.config, "pid_file: $$DIR/$1.pid"), h.Endpoint))

	printPolicy, _, _ := strings.Cut(h.block("iam-policy"), "aws iam ")
	h.run(printPolicy)
	h.policy = []byte(h.ReadFile("policy.json"))
	must(t, h.Cloud.SetPolicy(h.policy))
	return h
}

// withAgent points a config's ecs step at the fake's ECS agent.
func withAgent(config, url string) string {
	return strings.ReplaceAll(config, "- type: ecs\n", "- type: ecs\n    agent_url: "+url+"\n")
}

func anywhere(c *fake.Cloud, _ page) *fake.Instance { return c.Standard() }

// install puts a program on the host's PATH.
func (h *host) install(name, script string) {
	h.t.Helper()
	must(h.t, os.Chmod(h.WriteFile("bin/"+name, script), 0o755))
}

func (h *host) shell(script string) *rig.Process {
	h.t.Helper()
	return h.StartCommand(exec.Command("sh", "-ec", "PATH=$PWD/bin:$PATH\n"+script))
}

// run returns the output of a script that has to succeed.
func (h *host) run(script string) string {
	h.t.Helper()
	result := h.shell(script).Wait()
	if result.Code != 0 {
		h.t.Fatalf("exit %d from:\n%s", result.Code, script)
	}
	return result.Stdout
}

// startUnit runs the page's ExecStart= as the unit of this name.
func (h *host) startUnit(name string) *rig.Process {
	h.t.Helper()
	main := h.shell(h.execStart())
	h.WriteFile(name+".pid", strconv.Itoa(main.PID()))
	return main
}
