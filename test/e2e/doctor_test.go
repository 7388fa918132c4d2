package e2e

import (
	"encoding/json"
	"net/http"
	"strings"
	"testing"

	"github.com/lastcalld/lastcall/cmd/cli/doctor"
	"github.com/lastcalld/lastcall/drain/finding"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/rig"
)

func TestDoctorFailsUntilTheSetUpIsMended(t *testing.T) {
	t.Parallel()
	r := rig.InGroup(t, fake.GroupOptions{})
	got := r.Run("doctor", "--config", r.ConfigFile)
	for _, want := range []string{"FAIL  hook", "aws autoscaling put-lifecycle-hook --auto-scaling-group-name workers", "WARN  daemon"} {
		if got.Code != 1 || !strings.Contains(got.Stdout, want) {
			t.Errorf("want exit 1 and %q, got %+v", want, got)
		}
	}

	r.Group().SetHooks(fake.Hook{Name: "lastcall"})
	r.StartDaemon()
	var report doctor.Report
	if err := json.Unmarshal([]byte(r.MustRun("doctor", "--config", r.ConfigFile, "--json")), &report); err != nil || !report.OK {
		t.Fatalf("%v\n%s", err, report)
	}
	for _, entry := range report.Findings {
		if entry.Level != finding.OK {
			t.Errorf("%+v", entry)
		}
	}
}

func TestDoctorBlamesAMissingRoleOnce(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Override("iam/security-credentials", http.StatusNotFound, "")
	got := r.Run("doctor", "--config", r.ConfigFile)
	if got.Code != 1 || strings.Count(got.Stdout, "FAIL") != 1 || !strings.Contains(got.Stdout, "associate-iam-instance-profile") {
		t.Errorf("%+v", got)
	}
}

func TestDoctorSeesTheVariablesThatTheUnitGivesTheDaemon(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.WriteFile("environment", "# for the unit\r\nLASTCALL_HOOK_NAME=\"other\"\r\n")
	if got := r.Run("doctor", "--config", r.ConfigFile); got.Code != 1 || !strings.Contains(got.Stdout, "--lifecycle-hook-name other") {
		t.Errorf("%+v", got)
	}
}
