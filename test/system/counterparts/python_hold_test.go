//go:build system

package counterparts

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/test/rig"
)

func TestThePythonExampleHoldsAJobThroughARestartAndHearsItsStop(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.StartDaemon()
	script, err := filepath.Abs("../../../examples/python/hold.py")
	must(t, err)
	moto, err := filepath.EvalSymlinks(filepath.Join(tools, "bin/moto_server"))
	must(t, err)
	hold := func(seconds string) *rig.Process {
		return r.StartCommand(exec.Command(filepath.Join(filepath.Dir(moto), "python"), script, "encode 42/b", seconds))
	}
	if result := hold("0").Wait(); result.Code != 0 || !strings.Contains(result.Stdout, "finished") || len(r.Status().Jobs) != 0 {
		t.Fatalf("a job that finishes gave %+v", result)
	}

	job := hold("600")
	job.WaitOutput("working")
	r.WaitProtected(true)
	r.RestartDaemon()
	r.MustRun("drain", "--within", "5s")
	job.WaitOutput("stopped")
	if status := r.WaitState(api.Drained); len(status.CutOff) != 1 || status.CutOff[0] != "encode 42/b" {
		t.Errorf("the drain ended with %+v", status)
	}
	if result := hold("0").Wait(); result.Code != 75 || !strings.Contains(result.Stderr, "drained") {
		t.Errorf("a job on a drained instance gave %+v", result)
	}
}
