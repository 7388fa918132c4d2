//go:build system

package system

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
)

func TestAnImageBuiltWithoutSystemdBootsReady(t *testing.T) {
	forEachFormat(t, func(t *testing.T, m *machine) {
		if calls := m.Count("imds"); calls != 0 {
			t.Errorf("installing made %d requests", calls)
		}
		m.boot()

		m.want("systemctl is-active lastcall lastcall-shutdown", "active\nactive")
		m.run("lastcall wait serving")
		eventually(t, "systemctl status shows the state", func() bool {
			return strings.Contains(strings.ToLower(m.property("lastcall", "StatusText")), "serving")
		})
		m.want("systemd-analyze verify --recursive-errors=yes --man=no lastcall.service lastcall-shutdown.service", "")
		m.want("stat -c '%a %U:%G' /run/lastcall/lastcall.sock /etc/lastcall/config.yaml", "660 root:lastcall\n600 root:root")
		wantIn(t, m.run("lastcall version"), "lastcall "+version+" ")
		wantIn(t, m.run("zcat /usr/share/man/man1/lastcall-run.1.gz"), "notice-signal")
		wantIn(t, m.run("cat /usr/share/bash-completion/completions/lastcall /usr/share/zsh/*/_lastcall /usr/share/fish/*/lastcall.fish"),
			"bash completion", "#compdef lastcall", "fish completion")
	})
}

func TestInstallingOnARunningSystemStartsNothing(t *testing.T) {
	t.Parallel()
	for _, f := range []format{deb, rpm} {
		t.Run(f.name, func(t *testing.T) {
			m := newMachine(t, f)
			m.boot()
			m.run(fmt.Sprintf(f.install, version))
			m.want("systemctl is-enabled lastcall; systemctl is-active lastcall lastcall-shutdown", "enabled\ninactive\ninactive")

			m.run("systemctl disable lastcall; " + fmt.Sprintf(f.install, nextVersion))
			m.want("systemctl is-enabled lastcall", "disabled")
			m.powerOff()
			if calls := m.Count("imds"); calls != 0 {
				t.Errorf("the image builder made %d requests", calls)
			}
		})
	}
}

func TestAnUpgradeInMidJobKeepsTheJobItsProtectionAndTheConfig(t *testing.T) {
	forEachFormat(t, func(t *testing.T, m *machine) {
		const edited = "protection: {linger: 0s}"
		m.write("/etc/lastcall/config.yaml", edited)
		m.addUnit("job.service", `[Unit]
After=lastcall.service
[Service]
ExecStart=lastcall run --id encode -- sh -c 'touch /srv/begun; until [ -e /srv/finish ]; do sleep 0.05; done; touch /srv/done'`)
		m.boot()
		m.await("ls /srv", "begun")
		m.Cloud.Observe(func(e fake.Event) {
			if e.Kind == fake.ProtectionChanged && !e.State.Protected && !m.has("/srv/done") {
				t.Error("protection was cleared in mid-job")
			}
		})
		const socketFolder = "stat -c %i /run/lastcall"
		daemon, folder := m.property("lastcall", "MainPID"), m.run(socketFolder)

		m.run(fmt.Sprintf(m.format.install, nextVersion))

		running := m.property("lastcall", "MainPID")
		if running == daemon {
			t.Error("the old daemon still runs")
		}
		wantIn(t, m.run("/proc/"+running+"/exe version"), nextVersion)
		m.want("cat /etc/lastcall/config.yaml", edited)
		m.want(socketFolder, folder)
		if status := m.status(); status.State != api.Serving || len(status.Jobs) != 1 || status.Jobs[0].ID != "encode" || !m.Protected() {
			t.Errorf("after the upgrade: %+v, protected: %t", status, m.Protected())
		}

		m.run("touch /srv/finish")
		eventually(t, "the idle instance is unprotected", func() bool { return !m.Protected() })
		m.want("ls /srv/done", "/srv/done")
	})
}

func TestRemovalLeavesNoProtectionBehindAndDrainsNothing(t *testing.T) {
	forEachFormat(t, func(t *testing.T, m *machine) {
		m.addWorker()
		m.configure("steps: [{type: service, unit: worker}]")
		m.boot()
		m.run("lastcall job start build --ttl 1h")
		if !m.Protected() {
			t.Fatal("the job is not protected")
		}

		// SELinux is not here, so a stand-in refuses what it may: handing descriptors to systemd.
		m.run(`printf '#!/bin/sh\ncase "$*" in *--pipe* | *--pty*) exit 1 ;; esac\nexec /usr/bin/systemd-run.real "$@"' >/stand-in
			mv /usr/bin/systemd-run /usr/bin/systemd-run.real; install /stand-in /usr/bin/systemd-run`)
		if out := m.run(m.format.remove); strings.Contains(out, "lastcall: warning") || m.Protected() {
			t.Errorf("protected: %t, after:\n%s", m.Protected(), out)
		}
		m.want("pgrep --count --exact lastcall", "0")
		m.wantSaid("started")

		m.run(fmt.Sprintf(m.format.install, version))
		m.want("systemctl is-enabled lastcall", "enabled")
	})
}

func TestRemovalWarnsAndGoesOnWhenAWSRefuses(t *testing.T) {
	forEachFormat(t, func(t *testing.T, m *machine) {
		m.boot()
		m.run("lastcall job start build --ttl 1h")
		m.Cloud.Inject(fake.Fault{On: "SetInstanceProtection", Kind: fake.Deny})

		wantIn(t, m.run(m.format.remove), "may still be protected")
		m.await("journalctl -t lastcall --unit='run-*' | grep -c -m1 SetInstanceProtection", "1")
		m.want("test -e /usr/bin/lastcall || echo gone", "gone")
	})
}

func TestAPurgeLeavesNothingOfTheDaemon(t *testing.T) {
	m := installed(t, deb)
	m.boot()
	m.run("lastcall job start build --ttl 1h; dpkg --purge lastcall")
	m.want("find /etc /usr /var/lib -path '*lastcall*' | sort", "/etc/lastcall\n/etc/lastcall/environment") // which the test wrote
}

func TestOnlyTheGroupRunsJobsAndOnlyRootDrains(t *testing.T) {
	forEachFormat(t, func(t *testing.T, m *machine) {
		m.boot()
		m.run("useradd outsider; useradd --groups lastcall member")

		out, code := m.try("runuser -u outsider -- lastcall run -- echo ran")
		if code != 69 || strings.HasPrefix(out, "ran") {
			t.Errorf("the outsider's job exited %d", code)
		}
		wantIn(t, out, "usermod", "lastcall")

		m.want("runuser -u member -- lastcall run -- id -un", "member")
		out, code = m.try("runuser -u member -- lastcall drain")
		if state := m.status().State; code == 0 || state != api.Serving {
			t.Errorf("the member's drain exited %d, and the instance is %s", code, state)
		}
		wantIn(t, out, "root")
	})
}

func TestMakeInstallServesAHostWithoutPackages(t *testing.T) {
	m := newMachine(t, format{})
	output(t, runMake("install", "VERSION="+version, "DESTDIR="+m.onDisk("/")))
	output(t, exec.Command("cp", checkout+"/packaging/scripts/postinstall.sh", m.onDisk("/")))
	m.offline("/postinstall.sh configure") // as make install does without DESTDIR
	m.boot()

	m.want("systemctl is-active lastcall lastcall-shutdown", "active\nactive")
	m.want("useradd --groups lastcall member; runuser -u member -- /usr/local/bin/lastcall run -- echo ran", "ran")
}
