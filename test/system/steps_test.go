//go:build system

package system

import (
	"bytes"
	"compress/gzip"
	"io"
	"strings"
	"testing"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
)

// shipped returns the text of all the logs in a bucket.
func shipped(t *testing.T, bucket *fake.Bucket) string {
	var text strings.Builder
	for _, object := range bucket.Objects("") {
		if strings.HasSuffix(object.Key, ".gz") {
			piece, err := gzip.NewReader(bytes.NewReader(object.Body))
			must(t, err)
			_, err = io.Copy(&text, piece)
			must(t, err)
		}
	}
	return text.String()
}

// addConsumer adds a worker that systemd would kill after a second, and restart.
func (m *machine) addConsumer(settings ...string) {
	m.addWorker(append(settings, "TimeoutStopSec=1s")...)
	m.configure("steps: [{type: sqs, unit: worker, queue_url: '" + m.Cloud.AddQueue(fake.QueueOptions{}).URL() + "'}]")
}

func (m *machine) wantOwnSettings() {
	m.t.Helper()
	m.want("systemctl show --property=Restart --property=DropInPaths worker", "Restart=always\nDropInPaths=")
	m.want("find /run/systemd/system -name 'worker*'", "")
}

func TestASpotNoticeStopsAUnitAndShipsItsJournal(t *testing.T) {
	forEachFormat(t, func(t *testing.T, m *machine) {
		bucket := m.Cloud.AddBucket(fake.BucketOptions{})
		m.addWorker()
		m.configure(`
steps:
  - {type: service, unit: worker.service}
  - {type: s3, bucket: example-logs, journal: [worker.service, lastcall.service]}`)
		m.boot()
		m.awaitSaid("started")

		m.Interrupt(fake.SpotTerminate, fake.SpotWarning)
		m.awaitSaid("started TERM")
		if phase := m.status().Phase; phase != drain.Stop {
			t.Errorf("the drain is in the phase %q while the worker still runs", phase)
		}
		m.run("touch /srv/finish")

		m.wantDrained()
		m.want("systemctl is-active worker", "inactive")
		wantIn(t, shipped(t, bucket), "worker: started", "worker: finished", "spot")
	})
}

func TestAConsumerFinishesInItsOwnTimeAndStaysDownUntilResume(t *testing.T) {
	m := installed(t, deb)
	m.addConsumer("NotifyAccess=all") // so it says STOPPING=1, which starts systemd's stop timer
	m.boot()
	m.awaitSaid("started")

	m.run("systemd-run lastcall drain")
	m.awaitSaid("started TERM")
	m.run("systemctl restart lastcall; sleep 1; systemctl kill --signal=KILL lastcall; sleep 2; touch /srv/finish")

	m.wantDrained()
	m.wantSaid("started TERM finished")
	m.want("systemctl is-active worker", "inactive")
	m.wantOwnSettings()

	m.run("lastcall resume")
	m.awaitSaid("started TERM finished started")
}

func TestResumeLetsAConsumerFinishBeforeItIsStartedAgain(t *testing.T) {
	m := installed(t, deb)
	m.addConsumer()
	m.boot()
	m.awaitSaid("started")
	m.run("systemd-run lastcall drain")
	m.awaitSaid("started TERM")

	m.run("systemd-run lastcall resume; sleep 2")
	m.wantSaid("started TERM")
	m.run("touch /srv/finish")

	m.awaitSaid("started TERM finished started")
	m.wantOwnSettings()
}

func TestAUnitThatWillNotStopIsKilledInTime(t *testing.T) {
	m := installed(t, deb)
	m.addWorker()
	m.configure("steps: [{type: sqs, unit: worker, signal: QUIT, queue_url: '" + m.Cloud.AddQueue(fake.QueueOptions{}).URL() + "'}]")
	m.boot()
	m.awaitSaid("started")

	m.run("systemd-run lastcall drain --within 15s")

	if report := m.drained(); report.Steps[0].Status != api.StepCutOff || report.Ended.After(report.Deadline) {
		t.Errorf("the report is %+v", report)
	}
	m.await("systemctl is-active worker", "failed")
	m.wantSaid("started QUIT TERM")
	m.run("lastcall resume")
	m.awaitSaid("started QUIT TERM started")
	m.wantOwnSettings()
}

func TestResumeStartsOnlyWhatTheDrainStopped(t *testing.T) {
	m := installed(t, deb)
	const idle = "[Service]\nExecStart=sleep infinity\n"
	m.addUnit("web.socket", "[Socket]\nListenStream=/run/web.sock\n")
	m.addUnit("web.service", idle)
	m.addUnit("sidecar.service", "[Unit]\nPartOf=web.service\n"+idle)
	m.addUnit("tailer.service", "[Unit]\nPartOf=sidecar.service\n"+idle)
	m.addUnit("spare.service", idle)
	m.configure("steps: [{type: service, unit: web, name: web}, {type: service, unit: spare, name: spare}]")
	m.boot()
	const states = "systemctl is-active web.socket web sidecar tailer spare | xargs"

	m.run("systemctl stop spare; lastcall drain")
	m.wantDrained()
	m.want(states, "inactive inactive inactive inactive inactive")

	m.run("lastcall resume")
	m.await(states, "active active active active inactive")
}

func TestAUnitThatDoesNotExistFailsDoctorAndItsStep(t *testing.T) {
	m := installed(t, deb)
	m.configure("steps: [{type: service, unit: wroker}]")
	m.boot()

	out, _ := m.try("systemd-run --quiet --pipe --property=EnvironmentFile=/etc/lastcall/environment lastcall doctor")
	wantIn(t, out, "wroker.service is not-found")
	m.try("lastcall drain")
	wantIn(t, m.drained().Steps[0].Error, "there is no unit wroker.service")
}

func TestTheUnitsHardeningLeavesCommandsTheRunOfTheHost(t *testing.T) {
	m := installed(t, deb)
	m.configure(`
steps:
  - {type: command, name: unmount, run: [umount, /mnt]}
  - {type: command, name: write, run: [sh, -c, 'touch /etc/drained /tmp/drained ~/drained']}
  - {type: command, name: member, user: member, run: [sh, -c, '(id -Gn; grep NoNewPrivs /proc/self/status) >~/drained']}`)
	m.boot()

	m.run("mount -t tmpfs tmpfs /mnt; useradd --create-home --groups lastcall member; lastcall drain")

	m.wantDrained()
	m.want("findmnt /mnt || cat /etc/drained /tmp/drained /root/drained /home/member/drained", "member lastcall\nNoNewPrivs:\t0")
}
