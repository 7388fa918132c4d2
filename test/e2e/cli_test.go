package e2e

import (
	"errors"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/rig"
)

// TestScripts plays the stories in testdata/script, each on a rig of its own.
// Besides testscript's commands they have:
//
//	daemon start|stop|restart   with the script's config.yaml, if it has one
//	exits CODE CMD...           exec, for an exact exit code
//	await FILE [TEXT]           wait until FILE has content, or this text
//	protected yes|no            wait until the fake has the instance so
//	deny OPERATION              have IAM refuse a call
//	spot                        raise a Spot notice
func TestScripts(t *testing.T) {
	t.Parallel()
	type key struct{}
	on := func(do func(*testscript.TestScript, *rig.Rig, []string)) func(*testscript.TestScript, bool, []string) {
		return func(ts *testscript.TestScript, _ bool, args []string) { do(ts, ts.Value(key{}).(*rig.Rig), args) }
	}
	testscript.Run(t, testscript.Params{
		Dir: "testdata/script",
		Setup: func(env *testscript.Env) error {
			r := rig.New(env.T().(testing.TB))
			if config, err := os.ReadFile(env.WorkDir + "/config.yaml"); err == nil {
				r.Configure(string(config))
			}
			env.Values[key{}], env.Vars = r, append(env.Vars, r.Env...)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"daemon": on(func(_ *testscript.TestScript, r *rig.Rig, args []string) {
				map[string]func(){"start": func() { r.StartDaemon() }, "stop": r.StopDaemon, "restart": r.RestartDaemon}[args[0]]()
			}),
			"exits": on(func(ts *testscript.TestScript, _ *rig.Rig, args []string) {
				err := ts.Exec(args[1], args[2:]...)
				if exit, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
					ts.Fatalf("want exit %s, got %v", args[0], err)
				}
			}),
			"await": on(func(ts *testscript.TestScript, r *rig.Rig, args []string) {
				r.Eventually(args[0]+" exists", func() bool {
					content, _ := os.ReadFile(ts.MkAbs(args[0]))
					return len(content) > 0 && strings.Contains(string(content), strings.Join(args[1:], " "))
				})
			}),
			"protected": on(func(_ *testscript.TestScript, r *rig.Rig, args []string) { r.WaitProtected(args[0] == "yes") }),
			"deny": on(func(_ *testscript.TestScript, r *rig.Rig, args []string) {
				r.Cloud.Inject(fake.Fault{On: args[0], Kind: fake.Deny})
			}),
			"spot": on(func(_ *testscript.TestScript, r *rig.Rig, _ []string) {
				r.Interrupt(fake.SpotTerminate, fake.SpotWarning)
			}),
		},
	})
}
