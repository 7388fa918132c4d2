//go:build system

package system

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lastcalld/lastcall/agent/api"
)

// These tests put many units on one machine, each with a habit of its own.

// addForker adds a unit that runs testdata/forker.sh. "$forker" in the settings is its command.
func (m *machine) addForker(name string, settings ...string) {
	m.write("/srv/forker.sh", readFile(m.t, "testdata/forker.sh"))
	unit := "[Service]\nRestart=always\nRestartSec=0\nTimeoutStopSec=1s\n" + strings.Join(settings, "\n")
	if !strings.Contains(unit, "$forker") {
		unit += "\nExecStart=$forker"
	}
	m.write("/etc/systemd/system/"+name+".service", strings.ReplaceAll(unit, "$forker", "/bin/sh /srv/forker.sh %N")+"\n")
}

func (m *machine) saidBy(name string) string {
	return strings.Join(strings.Fields(m.read("/srv/"+name+".said")), " ")
}

func (m *machine) awaitSaidBy(name, words string) {
	m.t.Helper()
	var said string
	defer func() {
		if said != words {
			m.t.Logf("%s said %q", name, said)
		}
	}()
	eventually(m.t, name+" has said: "+words, func() bool {
		said = m.saidBy(name)
		return said == words
	})
}

func TestAUnitsChildFinishesItsJobHoweverTheUnitIsWritten(t *testing.T) {
	m := installed(t, deb)
	units := map[string]struct {
		settings []string
		asked    string
	}{
		"w-plain":   {nil, "TERM"},
		"w-mixed":   {[]string{"KillMode=mixed", "SendSIGHUP=yes"}, "TERM"},
		"w-process": {[]string{"KillMode=process"}, "TERM"},
		"w-quit":    {[]string{"KillSignal=SIGQUIT"}, "QUIT"},
		"w-kill":    {[]string{"ExecStop=/bin/kill -s TERM $MAINPID"}, "TERM"}, // as in RQ's manual
		"w-goodbye": {[]string{"ExecStop=/bin/sh -c 'echo goodbye >>/srv/%N.said'"}, "goodbye TERM"},
		"w-pause":   {[]string{"ExecStop=/bin/sh -c 'kill -TSTP $MAINPID; sleep 1'"}, "TSTP TERM"},
		"w-wrapped": {[]string{"ExecStart=/bin/sh -c '$forker; echo over'", "KillMode=mixed", "ExecStopPost=/bin/sh -c 'sleep 0.5; touch /srv/cleaned'"}, "TERM"},
		"w-forking": {[]string{"Type=forking", "GuessMainPID=no", "ExecStart=/bin/sh -c '$forker &'"}, "TERM"},
		"copy@1":    {nil, "TERM"},
		"copy@2":    {nil, "TERM"},
	}
	for name, unit := range units {
		m.addForker(strings.TrimRight(name, "12"), unit.settings...)
	}
	m.addUnit("sidecar.service", "[Unit]\nPartOf=w-plain.service\n[Service]\nExecStart=sleep infinity\n")
	m.configure(`steps: [{type: service, unit: ["w-*", copy@1, copy@2.service, "none@*"]}]`)
	m.boot()
	m.run("systemctl start " + strings.Join(slices.Collect(maps.Keys(units)), " "))
	for name := range units {
		m.awaitSaidBy(name, "started")
	}

	m.run("systemd-run lastcall drain")
	for name, unit := range units {
		m.awaitSaidBy(name, "started "+unit.asked)
	}
	m.run("systemctl restart lastcall; sleep 2")
	m.want("systemctl is-active sidecar", "active")
	m.run("touch /srv/finish")

	m.wantDrained()
	for name, unit := range units {
		m.awaitSaidBy(name, "started "+unit.asked+" finished")
	}
	m.want("systemctl is-active sidecar || ls /srv/cleaned; find /run/systemd/system -name '*lastcall*'", "inactive\n/srv/cleaned")

	m.run("rm /srv/finish; lastcall resume")
	for name, unit := range units {
		m.awaitSaidBy(name, "started "+unit.asked+" finished started")
	}
}

func TestAUnitThatCannotBeStoppedFailsTheStepAndHarmsNoOther(t *testing.T) {
	m := installed(t, deb)
	m.addForker("worker")
	m.addUnit("rock.service", "[Unit]\nRefuseManualStop=yes\n[Service]\nExecStart=sleep infinity\n")
	m.configure("steps: [{type: service, unit: [rock, wroker, worker]}]")
	m.boot()
	m.run("systemctl start worker")
	m.awaitSaidBy("worker", "started")

	m.run("systemd-run lastcall drain")
	m.awaitSaidBy("worker", "started TERM")
	m.run("sleep 1.5; touch /srv/finish")

	wantIn(t, m.drained().Steps[0].Error, "stop rock.service", "there is no unit wroker.service")
	m.want("systemctl show --value --property=KillSignal rock", "15")
	m.run("lastcall resume")
	m.awaitSaidBy("worker", "started TERM finished started")
}

func TestRemovalInMidDrainGivesAUnitItsOwnSettingsBack(t *testing.T) {
	m := installed(t, deb)
	m.addWorker()
	m.configure("steps: [{type: service, unit: worker}]")
	m.boot()
	m.awaitSaid("started")
	m.run("systemd-run lastcall drain")
	m.awaitSaid("started TERM")

	m.run(deb.remove)

	m.want("systemctl show --property=KillSignal --property=DropInPaths worker", "KillSignal=15\nDropInPaths=")
}

func TestAUnitWhoseChildHadToBeForcedIsCutOff(t *testing.T) {
	m := installed(t, deb)
	m.addForker("early")
	m.addForker("late")
	m.configure(`
steps:
  - {type: service, name: early, unit: early, signal: TERM, phase: cordon}
  - {type: service, name: late, unit: late}`)
	m.boot()
	m.run("systemctl start early late")
	m.awaitSaidBy("early", "started")
	m.awaitSaidBy("late", "started")

	m.try("lastcall drain --within 12s")

	for _, step := range m.drained().Steps {
		if step.Status != api.StepCutOff || m.saidBy(step.Name) != "started TERM dropped" {
			t.Errorf("%s said %q, and its step ended as %+v", step.Name, m.saidBy(step.Name), step)
		}
	}
}

func TestAQuietUnitIsStoppedOnceJobsHaveEndedAndIsRestartedByAResume(t *testing.T) {
	m := installed(t, deb)
	m.addForker("member", "[Unit]", "PartOf=workers.target", "[Service]", "ExecStart=/bin/sh -c '$forker; echo over'")
	m.addUnit("workers.target", "[Unit]\nWants=member.service\n")
	m.configure("steps: [{type: service, unit: workers.target, quiet_signal: TSTP}]")
	m.write("/srv/finish", "")
	m.boot()
	m.awaitSaidBy("member", "started")

	m.run("lastcall job start first --ttl 1h; systemd-run lastcall drain")
	m.awaitSaidBy("member", "started TSTP")
	m.run("systemd-run lastcall resume; sleep 2")
	m.awaitSaidBy("member", "started TSTP") // a restart would cut the job off
	m.run("lastcall job end first")
	const once = "started TSTP TERM finished "
	m.awaitSaidBy("member", once+"started")

	m.run("lastcall job start second --ttl 1h; systemd-run lastcall drain")
	m.awaitSaidBy("member", once+"started TSTP")
	m.run("lastcall job end second")
	m.wantDrained()
	m.awaitSaidBy("member", strings.TrimSpace(once+once))
}

func TestTrafficWaitsUntilAUnitHasFinishedStarting(t *testing.T) {
	m := installed(t, deb)
	m.addUnit("web.service", "[Service]\nExecStartPre=sh -c '[ ! -e /srv/slow ] || sleep 7'\nExecStart=sleep infinity\n")
	m.configure(`
steps:
  - {type: command, phase: cordon, run: [touch, /srv/slow], restore: [sh, -c, 'systemctl is-active web >/srv/said; true']}
  - {type: service, unit: web}`)
	m.boot()

	m.run("lastcall drain; systemd-run lastcall resume")

	eventually(t, "traffic is back", func() bool { return m.said() != "" })
	m.wantSaid("active")
}

func TestARunnerThatSkipsItsAfterScriptDoesNotHoldTheHook(t *testing.T) {
	m := installed(t, deb)
	m.addUnit("runner.service", "[Unit]\nAfter=lastcall.service\n[Service]\nExecStart=sh -c 'lastcall job start build --ttl 6h && exec sleep infinity'\n")
	m.configure("steps: [{type: service, unit: runner, phase: cordon}]")
	m.boot()
	eventually(t, "the build is a job", func() bool { return len(m.status().Jobs) == 1 })

	m.ForceTerminate()

	eventually(t, "the hook is completed", m.hookCompleted)
}

func (m *machine) hookCompleted() bool { return m.Action("lastcall").Completed }

// The state is saved by a real drain, and the step's record then put in the form of version 0.1.
func TestAUnitThatTheFirstReleaseAskedToFinishIsRestored(t *testing.T) {
	m := installed(t, deb)
	m.addWorker()
	m.configure("steps: [{type: service, unit: worker, signal: TERM, phase: cordon}]")
	m.write("/etc/systemd/system/worker.service.d/stays-active.conf", "[Service]\nExecStop=true\n")
	m.boot()
	m.awaitSaid("started")
	m.run("systemd-run lastcall drain")
	m.awaitSaid("started TERM")

	m.run("systemctl stop lastcall")
	const state = "/var/lib/lastcall/state.jsonl"
	saved := m.read(state)
	asked := regexp.MustCompile(`"told":\[\{"to":(\{.*?\})`).FindStringSubmatch(saved)[1]
	record := regexp.MustCompile(`\{"units":\["worker.service"\],"members":\[[^]]*\],"told":\[[^]]*\]\}`)
	if !record.MatchString(saved) {
		t.Fatalf("the step's record is not in:\n%s", saved)
	}
	saved = record.ReplaceAllLiteralString(saved, `{"units":["worker.service"],"asked":`+asked+`}`)
	m.run(fmt.Sprintf("cat >%s <<'END'\n%s\nEND\nsystemctl start lastcall", state, saved))
	m.run("sleep 1; systemd-run lastcall resume; sleep 1; touch /srv/finish")

	m.awaitSaid("started TERM finished started")
	m.want("find /run/systemd/system -name 'worker*'", "")
}
