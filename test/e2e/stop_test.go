package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/lastcalld/lastcall/fake"
)

func TestAHintReachesATrainerInsideAShellAndTheJobGoesOn(t *testing.T) {
	r := runRig(t)
	r.WriteFile("trainer", `trap 'cat "$LASTCALL_NOTICE_FILE"; echo "$LASTCALL_NOTICE_FILE" >path; touch finish' USR1`+untilTold)
	run := r.Start("run", "--notice-signal", "USR1", "--", "sh", "-c", "sh trainer; echo over")
	r.WaitFile("ready")
	r.Rebalance()
	if result := run.Wait(); result.Code != 0 || result.Stdout != `{"reason":"rebalance","deadline":null}`+"\nover\n" {
		t.Errorf("run ended with %+v", result)
	}
	if _, err := os.Stat(strings.TrimSpace(r.ReadFile("path"))); !os.IsNotExist(err) {
		t.Errorf("the notice file outlived its job: %v", err)
	}
}

func TestAScriptThatWatchesTheNoticeFileLeavesWithExit75(t *testing.T) {
	r := runRig(t)
	run := r.Start("run", "--", "sh", "-c", `touch ready; until [ -e "$LASTCALL_NOTICE_FILE" ]; do sleep 0.02; done; exit 75`)
	r.WaitFile("ready")
	r.Interrupt(fake.SpotTerminate, fake.SpotWarning)
	if result := run.Wait(); result.Code != 75 || result.Stderr != "" {
		t.Errorf("run ended with %+v", result)
	}
}
