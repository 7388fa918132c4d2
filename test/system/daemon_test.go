//go:build system

package system

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
)

func TestPowerOffDrainsWhileTheWorkloadIsStillUp(t *testing.T) {
	forEachFormat(t, func(t *testing.T, m *machine) {
		bucket := m.Cloud.AddBucket(fake.BucketOptions{})
		m.addWorker()
		m.write("/srv/finish", "")
		m.configure(`
steps:
  - {type: command, phase: cordon, run: [sh, -c, 'sleep 1; echo $LASTCALL_REASON $(systemctl is-active worker) >>/srv/said']}
  - {type: service, unit: worker}
  - {type: s3, bucket: example-logs, paths: [/srv/said]}`)
		m.boot()
		m.awaitSaid("started")

		m.powerOff()

		m.wantSaid("started shutdown active TERM finished")
		wantIn(t, shipped(t, bucket), "finished")
		m.boot()
		m.run("lastcall wait serving")
		m.awaitSaid("started shutdown active TERM finished started")
	})
}

func TestPowerOffWaitsForAConsumerBeyondSystemdsTimeouts(t *testing.T) {
	m := installed(t, deb)
	m.write("/etc/systemd/system.conf.d/impatient.conf", "[Manager]\nDefaultTimeoutStopSec=1s\n")
	m.addConsumer()
	m.boot()
	m.awaitSaid("started")

	m.pressPowerButton()
	m.awaitSaid("started TERM")
	m.run("sleep 3; touch /srv/finish")

	eventually(t, "the machine is off", m.isOff)
	m.wantSaid("started TERM finished")
}

func TestPowerOffDoesNotHangOnADaemonThatIsAway(t *testing.T) {
	m := installed(t, deb)
	m.boot()
	m.run("systemctl stop lastcall")
	m.powerOff()
}

func TestRestartingOrStoppingTheUnitsDrainsNothing(t *testing.T) {
	forEachFormat(t, func(t *testing.T, m *machine) {
		m.addWorker()
		m.configure("steps: [{type: service, unit: worker}]")
		m.boot()
		m.awaitSaid("started")

		m.run("systemctl restart lastcall; systemctl stop lastcall-shutdown lastcall; systemctl start lastcall")

		m.await("systemctl is-active lastcall-shutdown", "active")
		if status := m.status(); status.State != api.Serving || status.Reason != "" {
			t.Errorf("the status is %+v", status)
		}
		m.wantSaid("started")
	})
}

func TestAStartFromUserDataDoesNotHangTheBoot(t *testing.T) {
	m := newMachine(t, deb)
	m.Cloud.Inject(fake.Fault{On: "imds", Kind: fake.Hang}) // nor does IMDS hold it up
	m.addUnit("user-data.service", `[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=sh -ec 'dpkg --install /packages/`+version+`/*.deb; systemctl start lastcall; systemctl restart lastcall'`)

	m.boot()

	m.want("systemctl is-active user-data lastcall lastcall-shutdown", "active\nactive\nactive")
}

func TestTheWatchdogSparesAHealthyDaemonAndRestartsAStuckOne(t *testing.T) {
	m := installed(t, deb)
	m.write("/etc/systemd/system/lastcall.service.d/short.conf", "[Service]\nWatchdogSec=4s\n")
	m.boot()
	m.run("lastcall job start build --ttl 1h; sleep 6")
	m.want("systemctl show --value --property=NRestarts lastcall", "0")

	m.run("systemctl kill --signal=STOP lastcall")

	m.await("systemctl show --value --property=NRestarts --property=SubState lastcall", "1\nrunning")
	wantIn(t, m.journal("--unit=lastcall"), "Watchdog timeout")
	if status := m.status(); len(status.Jobs) != 1 || !m.Protected() {
		t.Errorf("after the restart: %+v, protected: %t", status, m.Protected())
	}
}

func TestABadConfigStopsTheDaemonOnceAndSaysWhy(t *testing.T) {
	m := installed(t, deb)
	m.configure("protection: {lingr: 1m}")
	m.boot()

	m.want("systemctl is-active lastcall", "failed")
	m.want("systemctl show --value --property=NRestarts --property=ExecMainStatus lastcall", "0\n78")
	eventually(t, "the journal names the key", func() bool { return strings.Contains(m.journal("--unit=lastcall"), "lingr") })
}

func TestFaultsReachTheJournalWithTheirPriority(t *testing.T) {
	m := installed(t, deb)
	m.Cloud.Inject(fake.Fault{On: "autoscaling", Kind: fake.Deny})
	m.boot()

	eventually(t, "a warning is logged", func() bool {
		return strings.Contains(m.journal("--identifier=lastcall", "--priority=warning"), "access denied")
	})
}

func TestTheMetricsPassPromtool(t *testing.T) {
	m := installed(t, deb)
	m.configure("listen: 127.0.0.1:9400\nsteps: [{type: command, run: ['true']}]")
	m.boot()
	m.run("lastcall run -- true; lastcall drain")
	m.wantDrained()

	metrics := m.run("curl --fail --silent http://127.0.0.1:9400/metrics")
	wantIn(t, metrics, "lastcall_")
	promtool := exec.Command("promtool", "check", "metrics")
	promtool.Stdin = strings.NewReader(metrics + "\n")
	output(t, promtool)
}
