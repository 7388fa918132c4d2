//go:build system

package system

import (
	"runtime"
	"strings"
	"testing"

	"github.com/lastcalld/lastcall/test/manual"
)

// The machine is Debian, so all that dnf's command can show is that it names the rpm.
const rootsShell = `
	sudo() { case $1 in -u) user=$2; shift 2; runuser -u "$user" -- "$@" ;; *) "$@" ;; esac; }
	dnf() { test -f "$2"; }
	cd /srv
`

func TestThePagesCommandsInstallOperateAndRemoveThePackage(t *testing.T) {
	m := newMachine(t, format{})
	m.write("/etc/apt/apt.conf.d/yes", `APT::Get::Assume-Yes "true"; APT::Sandbox::User "root";`)
	m.write("/srv/encode", "#!/bin/sh\necho encoded\n")
	m.write("/srv/config.yaml", "protection: {linger: 1h}")
	m.boot()
	m.run("chmod +x /srv/encode; cp /packages/" + version + "/* /srv; useradd worker")
	here := strings.NewReplacer("amd64", runtime.GOARCH, "x86_64", m.run("uname -m"))
	follow := func(block string) string { return m.run(rootsShell + here.Replace(block)) }

	follow(manual.Find(t, "docs/install.md", "apt install"))
	follow(manual.Find(t, "docs/rollout.md", "apt install"))
	wantIn(t, follow(manual.Find(t, "docs/install.md", "usermod")), "encoded")
	follow(manual.Find(t, "docs/configuration.md", "systemctl restart"))
	m.run("lastcall drain --wait")
	wantIn(t, follow(manual.Find(t, "docs/operations.md", "journalctl")), "drained")
	follow(manual.Find(t, "docs/rollout.md", "apt remove"))
	if m.want("command -v lastcall", ""); m.Protected() {
		t.Error("the instance is still protected")
	}
}
