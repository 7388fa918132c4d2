package e2e

import (
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/test/rig"
)

func TestTrafficReturnsOnlyOnceAPIDFilesProcessRunsAgain(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	startWorkload := func() string {
		return r.WriteFile("pid", strconv.Itoa(r.StartCommand(exec.Command("sleep", "600")).PID()))
	}
	r.Configure(`steps:
  - {type: command, name: traffic, phase: cordon, run: ["true"], restore: [touch, ` + r.Path("back") + `]}
  - {type: service, pid_file: ` + startWorkload() + `}`)
	r.StartDaemon()
	r.MustRun("drain")
	r.WaitState(api.Drained)

	r.Run("resume")
	r.Eventually("a problem that says what to do", func() bool {
		return strings.Contains(fmt.Sprint(r.Status().Problems), "start the process again")
	})
	if r.Exists("back") {
		t.Fatal("traffic returned to a workload that is gone")
	}
	startWorkload()
	r.WaitFile("back")
}
