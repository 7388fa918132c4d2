// Package recipes tests the pages in docs/recipes. Configs, scripts, units, policies
// and AWS settings are all read from the page, so a test fails if the page is wrong.
package recipes

import (
	"flag"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/manual"
	"github.com/lastcalld/lastcall/test/rig"
)

func TestMain(m *testing.M) {
	// The slow tests wait out real TTLs, and need no core meanwhile.
	_ = flag.Set("test.parallel", "8")
	rig.Main(m)
}

// A recipe is a page, and the comment that heads one of its configs.
type recipe struct{ page, config string }

var (
	queueWorkers          = recipe{"queue-workers.md", "# /etc/lastcall/config.yaml"}
	ciRunners             = recipe{"ci-runners.md", "# /etc/lastcall/config.yaml"}
	webServers            = recipe{"web-tier.md", "config.yaml on a web server"}
	ecsHosts              = recipe{"web-tier.md", "config.yaml on an ECS host"}
	launch                = recipe{"spot-fleet.md", "config.yaml for launch\n"}
	launchBeforeTerminate = recipe{"spot-fleet.md", "config.yaml for launch-before-terminate"}
)

// A page is the code blocks of a recipe.
type page struct {
	t      *testing.T
	blocks []string
	config string
}

// read returns the page with its paths moved into dir, and its programs left to PATH.
func (r recipe) read(t *testing.T, dir string) page {
	t.Helper()
	moved := strings.NewReplacer("/usr/bin/", "", "/usr/local/bin/", dir+"/bin/", "/var/log/", dir+"/log/", "/mnt/", dir+"/",
		"process: ", "process: "+dir+"/bin/") // so that a probe sees no other test's programs
	p := page{t: t}
	for _, block := range manual.Blocks(t, "docs/recipes/"+r.page) {
		p.blocks = append(p.blocks, moved.Replace(block.Text))
	}
	p.config = p.block(r.config)
	return p
}

// block returns the one block that has this text. As with [manual.Find], it then counts as tested.
func (p page) block(text string) (found string) {
	p.t.Helper()
	for _, block := range p.blocks {
		if strings.Contains(block, text) {
			if found != "" {
				p.t.Fatalf("several blocks have %q", text)
			}
			found = block
		}
	}
	if found == "" {
		p.t.Fatalf("no block has %q", text)
	}
	return found
}

// find returns what a pattern's group first matches in the blocks.
func (p page) find(pattern string) string {
	p.t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(strings.Join(p.blocks, ""))
	if match == nil {
		p.t.Fatalf("nothing on the page matches %s", pattern)
	}
	return match[1]
}

func (p page) seconds(after string) time.Duration {
	p.t.Helper()
	n, err := strconv.Atoi(p.find(regexp.QuoteMeta(after) + `(\d+)`))
	must(p.t, err)
	return time.Duration(n) * time.Second
}

// execStart returns the unit's command, for a shell.
func (p page) execStart() string {
	return "exec " + regexp.MustCompile(`ExecStart=((?:.*\\\n)*.+)`).FindStringSubmatch(p.block("[Service]"))[1]
}

var putHook = regexp.MustCompile(`--lifecycle-hook-name (\S+)[\s\\]+--lifecycle-transition autoscaling:EC2_INSTANCE_(\w+) --heartbeat-timeout (\d+) --default-result (\w+)`)

// group returns the group that the page's aws commands set up.
func (p page) group() fake.GroupOptions {
	p.t.Helper()
	commands := p.block("put-lifecycle-hook")
	opts := fake.GroupOptions{
		Name:              p.find(`--auto-scaling-group-name (\S+)`),
		CapacityRebalance: strings.Contains(commands, "--capacity-rebalance"),
		Reuse:             strings.Contains(commands, "ReuseOnScaleIn=true"),
	}
	for _, hook := range putHook.FindAllStringSubmatch(commands, -1) {
		timeout, err := time.ParseDuration(hook[3] + "s")
		must(p.t, err)
		opts.Hooks = append(opts.Hooks, fake.Hook{Name: hook[1], Launch: hook[2] == "LAUNCHING", Heartbeat: timeout, DefaultResult: hook[4]})
	}
	if strings.Contains(commands, "put-warm-pool") {
		opts.WarmPool = fake.Lifecycle("Warmed:" + p.find(`--pool-state (\S+)`))
	}
	return opts
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
