package loader_test

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/agent/config/loader"
	"github.com/lastcalld/lastcall/cmd/cli/explain"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/command"
	"github.com/lastcalld/lastcall/drain/route53"
)

func sample(t testing.TB) string {
	t.Helper()
	text, err := os.ReadFile("testdata/full.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func parse(t *testing.T, text string) config.Config {
	t.Helper()
	cfg, err := loader.Parse("c.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func same(a, b config.Config) bool {
	for _, spec := range [][]drain.Spec{a.Steps, b.Steps} {
		for i := range spec {
			spec[i].Type.New = nil // functions are never equal
		}
	}
	return reflect.DeepEqual(a, b)
}

// folder writes files, given as name and text, and returns the path of config.yaml.
func folder(t *testing.T, files ...string) string {
	t.Helper()
	dir := t.TempDir()
	for file := range slices.Chunk(files, 2) {
		path := filepath.Join(dir, file[0])
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(file[1]), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return filepath.Join(dir, "config.yaml")
}

func names(cfg config.Config) string {
	var all []string
	for _, spec := range cfg.Steps {
		all = append(all, spec.Name)
	}
	return strings.Join(all, " ")
}

func TestAFileWithNoSettingsGivesTheDefaults(t *testing.T) {
	defaults := config.Default()
	defaults.Busy, defaults.Ready = []config.Probe{}, []config.Probe{}
	for _, text := range []string{"", "\n", "\ufeff", "# nothing\n", "---\n", "{}", "---\n# a\n---\n", "steps:\nwebhooks: []\nprotection:\n  # linger: 1h\nlog: {}\n"} {
		if cfg := parse(t, text); !same(cfg, defaults) {
			t.Errorf("%q gave %+v", text, cfg)
		}
	}
}

func TestSettingsAndStepsAreRead(t *testing.T) {
	cfg := parse(t, sample(t))
	if want := (config.Protection{Mode: config.ModeAlways, Linger: 90 * time.Second, Timeout: 30 * time.Second, OnFailure: config.Proceed}); cfg.Protection != want {
		t.Errorf("protection is %+v", cfg.Protection)
	}
	got := cfg.Steps[2]
	got.Type = drain.Type{}
	want := drain.Spec{
		Name: "checkpoint", Phase: drain.Cordon, After: []string{"route53"}, Timeout: 45 * time.Second, TimeoutGiven: true, Reasons: []drain.Reason{drain.Spot, drain.Manual},
		Step: &command.Step{Command: []drain.Template{"/usr/local/bin/checkpoint", "--now", "two words"}, Env: []drain.Secret{"Token=hunter2"}},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("the step is %+v with %+v", got, got.Step)
	}
	if s3 := cfg.Steps[3]; s3.Phase != drain.Flush || s3.Timeout != 2*time.Minute {
		t.Errorf("s3 lacks its type's defaults: %+v", s3)
	}
}

func TestAFileAsPeopleSaveItReadsLikeACleanOne(t *testing.T) {
	clean := sample(t)
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	wide := func(order binary.ByteOrder) string {
		text, _ := binary.Append(nil, order, utf16.Encode([]rune("\ufeff"+crlf)))
		return string(text)
	}
	for name, text := range map[string]string{
		"CRLF and a BOM":  "\ufeff" + crlf,
		"UTF-16LE":        wide(binary.LittleEndian),
		"UTF-16BE":        wide(binary.BigEndian),
		"upper-case keys": regexp.MustCompile(`(?m)^[ -]*\w+:`).ReplaceAllStringFunc(clean, strings.ToUpper),
		"other case":      strings.NewReplacer("always", "Always", "json", "JSON", "type: s3", "type: S3", "spot", "Spot", "[route53]", "[Route53]", "90s", "90S", "true", "Yes").Replace(clean),
		"stray spaces":    strings.NewReplacer("\n", " \t\n", ": ", " :   ", "90s", "90 s", "example-logs", `" example-logs "`).Replace(clean),
		"quotes":          strings.NewReplacer("10\n", "'10'\n", "true", `"true"`, `"{public_ip}"`, "{public_ip}").Replace(clean),
		"markers":         "---\n" + clean + "...\n---\n",
	} {
		if !same(parse(t, text), parse(t, clean)) {
			t.Errorf("%s: the config differs", name)
		}
	}
}

func TestArgumentsStayAsTyped(t *testing.T) {
	cfg := parse(t, `steps: [{type: command, run: [echo, 010, 1.10, 1e3, 0x1F, True, no, null, ~, 2027-01-02, "a,b", " x ", "", {zone}]}]`)
	want := []drain.Template{"echo", "010", "1.10", "1e3", "0x1F", "True", "no", "null", "~", "2027-01-02", "a,b", " x ", "", "{zone}"}
	if got := cfg.Steps[0].Step.(*command.Step).Command; !slices.Equal(got, want) {
		t.Errorf("run is %q", got)
	}
}

func TestAnchorsShareOptionsAndStepsGetUniqueNames(t *testing.T) {
	cfg := parse(t, `
steps:
  - &dns {type: route53, zone_id: Z1, record: a.example.com, timeout: 0}
  - {<<: *dns, record: b.example.com}
  - {<<: *dns, name: route53-2, after: route53}
`)
	second := cfg.Steps[1].Step.(*route53.Step)
	if names(cfg) != "route53 route53-3 route53-2" || second.Record != "b.example.com" || second.ZoneID != "Z1" || cfg.Steps[1].Timeout != 0 {
		t.Errorf("the steps are %s, and the second is %+v", names(cfg), second)
	}
}

func TestDropInsAndThenVariablesOverrideTheFile(t *testing.T) {
	file := folder(t,
		"config.yaml", "protection: {mode: always, linger: 1s, timeout: 1s}\nsteps: [{type: ecs}]\nwebhooks: [{url: 'http://a'}]",
		"conf.d/20.YML", "protection: {linger: 3s}\nsteps: [{type: elb, after: ecs}]",
		"conf.d/10.yaml", "protection: {linger: 2s}\nsteps: [{type: ecs}]\nwebhooks: [{url: 'http://b'}]",
		"conf.d/30.yaml", "protection:\nsteps: []",
		"conf.d/10.yaml.rpmsave", "not: read", "conf.d/.#10.yaml", "not: read")
	t.Setenv("LASTCALL_PROTECTION_TIMEOUT", "4s")
	t.Setenv("LASTCALL_DRAIN_RESERVE_STOP", "5s")
	t.Setenv("LASTCALL_PROTECTION_MODE", "")
	for _, name := range []string{"REASON", "DEADLINE", "INSTANCE_ID", "JOB_ID", "MESSAGE_ID", "RECEIVE_COUNT", "DRAIN_ID", "STEP"} {
		t.Setenv("LASTCALL_"+name, "for a child")
	}
	cfg, err := loader.Load(file)
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprint(cfg.Protection, cfg.Drain.Reserve, string(cfg.Webhooks[0].URL+" "+cfg.Webhooks[1].URL+" "), names(cfg))
	if want := "{always 3s 4s refuse} {5s 15s}http://a http://b ecs ecs-2 elb"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	if parse(t, "").Protection.Timeout != 30*time.Second {
		t.Error("Parse read the environment")
	}
}

func TestProblemsOfEveryLayerAreListedAtOnce(t *testing.T) {
	file := folder(t, "conf.d/a.yaml", "\nlisten: 9753", "conf.d/b.conf", "")
	t.Setenv("LASTCALL_PROTECTION_LINGER", "30")
	t.Setenv("LASTCALL_LOG_LEVL", "debug")
	t.Setenv("LASTCALL_WEBHOOKS", "https://hooks.example.com/hunter2")
	_, err := loader.Load(file)
	want := `the config has 6 problems:
  conf.d/a.yaml:2: listen: "9753" is not an address; write it like ":9753" or "127.0.0.1:9753", or "" for none
  conf.d/b.conf: is not read; end its name in .yaml, or in .disabled to leave it out
  config.yaml: cannot be read: no such file or directory
  LASTCALL_LOG_LEVL: unknown variable; did you mean LASTCALL_LOG_LEVEL?
  LASTCALL_PROTECTION_LINGER: 30 has no unit; write 30s for seconds or 30m for minutes
  LASTCALL_WEBHOOKS: a list cannot be set by a variable; put it in a file in conf.d`
	if got := strings.ReplaceAll(fmt.Sprint(err), filepath.Dir(file)+"/", ""); got != want {
		t.Errorf("got %s", got)
	}
}

func TestEachMistakeGivesOneErrorWithItsFix(t *testing.T) {
	for text, want := range map[string]string{
		"protecton: {}":                        `c.yaml:1: protecton: unknown key; did you mean "protection"?`,
		"protection:\n  lingre:":               `c.yaml:2: protection.lingre: unknown key; did you mean "linger"?`,
		"protection:\nlinger: 1m":              `did you mean protection: {linger: ...}?`,
		"drain.reserve.stop: 1m":               `did you mean drain: {reserve: {stop: ...}}?`,
		"log: {colour: red}":                   `unknown key; use format or level`,
		"protection: {linger: }":               `protection.linger: has no value`,
		"protection: {linger: 1d}":             `"1d" is not a duration`,
		"protection: {linger: -1s}":            `out of range; use 0s to 48h`,
		"protection: {mode: allways}":          `did you mean "always"?`,
		"protection: never":                    `protection: must be "key: value" pairs`,
		"imds: {interval: 9ms}":                `use 10ms to 30s`,
		"cloudwatch: {interval: 9s}":           `use 10s to 1h`,
		"cloudwatch: {namespace: AWS/EC2}":     `not a namespace of your own`,
		"hook: {name: my hook}":                `not a hook's name`,
		"socket: /" + strings.Repeat("x", 107): `is 108 bytes long`,
		"log: {}\nLog: {}":                     `c.yaml:2: log: is set twice, first on line 1`,
		"log: {}\n---\nhook: {}":               `c.yaml:2: a second YAML document`,
		"```yaml\nlog: {}\n```":                "remove any ``` line",
		"log:\n\tlevel: info":                  `indent with spaces`,
		"# caf\xe9\nlog: {}":                   `save the file as UTF-8`,
		"protection:\n  linger:\u00a05m":       `no-break space after the colon`,
		"socket: /run/lastcall/":               `names a folder`,
		"socket:\u00a0/s\nlog: {}":             `no-break space on line 1`,
		"webhooks: [{}]":                       `webhooks[0]: has no url`,
		"steps: {type: elb}":                   `start each item with "- "`,
		"steps: [{}]":                          `steps[0]: has no "type:"`,
		"steps: [{type: rout53, zone_id: Z1}]": `did you mean "route53"?`,
		"steps: [{type: s3, bukcet: logs}]":    `steps[0].bukcet: unknown key; did you mean "bucket"?`,
		"steps:\n- type: s3\n  bucket: A B":    `c.yaml:3: steps[0].bucket: "A B" is not a bucket's name`,
		"steps: [{type: elb, timeout: 30}]":    `30 has no unit`,
		"steps: [{type: elb, reasons: []}]":    `reasons: is empty`,
		"steps: [{type: elb, name: ../x}]":     `cannot be a name`,
		"steps: [{type: elb, after: [elb]}]":   `wait for each other (elb after elb)`,

		`steps: [{type: elb, reasons: "spot, manual"}]`:                                                                   `must be a list, such as [spot, manual]`,
		`steps: [{type: command, run: "a b,c"}]`:                                                                          `steps[0].run: must be a list, such as [a, "b,c"]`,
		`steps: [{type: command, run: "a | b"}]`:                                                                          `such as [sh, -c, "a | b"]`,
		`steps: [{type: command, run: [a, "{instance}"]}]`:                                                                `steps[0].run[1]: unknown placeholder {instance}`,
		`steps: [{type: command, run: [sh, -c, !pgrep x]}]`:                                                               `quote the value`,
		`steps: [{type: elb, name: a}, {type: ecs, name: A}]`:                                                             `"A" is taken at c.yaml:1`,
		`steps: [{type: elb}, {type: ecs, after: [balancer]}]`:                                                            `names no step; use elb`,
		`steps: [{type: elb, after: [dns]}]`:                                                                              `there is no other to wait for`,
		`steps: [{type: elb}, {type: ecs, after: [ebl]}]`:                                                                 `names no step; did you mean "elb"?`,
		`steps: [{type: elb, after: [ecs]}, {type: ecs, phase: stop}]`:                                                    `"ecs" runs in the later phase stop`,
		`steps: [{type: elb, after: [ecs]}, {type: ecs, after: [elb]}]`:                                                   `(elb after ecs after elb)`,
		"steps:\n- &a {type: ecs, agent_url: http://" + strings.Repeat("x", 1<<19) + "}\n" + strings.Repeat("- *a\n", 40): `to more than 16 MiB`,
		"log: &a {<<: *a}":                                              `aliases that expand without end`,
		strings.Repeat("#", loader.MaxSize+1):                           `limit of 1 MiB`,
		"steps:\n" + strings.Repeat("- type: elb\n", loader.MaxItems+1): `steps[256]: steps has more items than the limit`,
	} {
		_, err := loader.Parse("c.yaml", []byte(text))
		if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "\n") {
			t.Errorf("%.80s\n got %s\nwant %s", text, got, want)
		}
	}
}

func TestSecretsStayOutOfErrorsAndLogs(t *testing.T) {
	for _, text := range []string{
		"webhooks: https://h/hunter2", "webhooks: [https://h/hunter2]", "webhooks:\n- https://h/hunter2:", "webhooks: [{url: h/hunter2}]",
		"webhooks: [{url: 'https://h/%zzhunter2'}]", "webhooks: [{uri: 'https://h/hunter2'}]", "listen: https://h/hunter2", "https://h/hunter2",
		"steps: [{type: command, run: a, env: A=hunter2 B=c}]", "steps: [{type: command, run: a, env: {A: hunter2}}]",
		"steps: [{type: command, run: a, env: [A=x,hunter2]}]", "steps: [{type: command, run: a, env: [*hunter2]}]",
		"steps:\n- type: command\n  run: a\n  env: A=x,hunter2", "steps: [{type: command, run: a, A=hunter2}]",
	} {
		if _, err := loader.Parse("c.yaml", []byte(text)); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s\ngave %v", text, err)
		}
	}
	cfg := parse(t, sample(t))
	asJSON, _ := json.Marshal([]any{cfg.Webhooks, cfg.Steps[2].Step})
	if text := fmt.Sprintf("%+v %#[1]v %+v %s", cfg, cfg.Steps[2].Step, asJSON); strings.Contains(text, "hunter2") {
		t.Error(text)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{sample(f), "a: &a [*a]", "steps: [&s {type: elb, after: [x]}, *s, ~, []]", "? [a]\n: b", "<<: [{log: {}}, 1]"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		cfg, err := loader.Parse("c.yaml", text)
		if err != nil {
			if !strings.Contains(err.Error(), "c.yaml") {
				t.Errorf("the error names no file: %v", err)
			}
			return
		}
		explain.Config(cfg) // which plans a drain, and would never return from a cycle
		for i, spec := range cfg.Steps {
			if cfg.Plan().Spec(spec.Name) != &cfg.Steps[i] || spec.Step.(drain.Validator).Validate() != nil {
				t.Errorf("step %q is a duplicate or not valid", spec.Name)
			}
		}
	})
}

func FuzzPlaceholders(f *testing.F) {
	for _, seed := range []string{"{instance_id}/{ Zone }", "{{zone}}", "${HOME}", "{print $1}", `{"a":{"b":1}}`, "{{{group}}}", "{nope}"} {
		f.Add(seed)
	}
	env := &drain.Env{Reason: "{nope}"}
	env.Instance.ID, env.Instance.PrivateIP, env.Instance.PublicIP = "i-1", "10.0.0.1", "192.0.2.1"
	env.Instance.Region, env.Instance.Zone, env.Instance.Group = "r", "z", "{$1}"
	f.Fuzz(func(t *testing.T, text string) {
		var template drain.Template
		refused := template.UnmarshalText([]byte(text)) != nil
		expanded, err := template.Expand(env)
		if refused != (err != nil) {
			t.Errorf("the loader refused it: %t; a drain got: %v", refused, err)
		}
		if !strings.Contains(text, "{") && expanded != text {
			t.Errorf("plain text became %q", expanded)
		}
	})
}
