//go:build system

package system

import (
	_ "embed"
	"encoding/json"
	"strings"

	"github.com/lastcalld/lastcall/agent/api"
)

//go:embed testdata/worker.sh
var workerScript string

// addUnit installs and enables a unit on a machine that is off.
func (m *machine) addUnit(name, text string) {
	m.write("/etc/systemd/system/"+name, text+"\n[Install]\nWantedBy=multi-user.target\n")
	m.offline("systemctl enable " + name)
}

// addWorker adds worker.service, with these settings.
func (m *machine) addWorker(settings ...string) {
	m.write("/srv/worker.sh", workerScript)
	m.addUnit("worker.service", "[Service]\nExecStart=sh /srv/worker.sh\nRestart=always\nRestartSec=0\n"+strings.Join(settings, "\n"))
}

func (m *machine) configure(yaml string) { m.write("/etc/lastcall/conf.d/test.yaml", yaml) }

// awaitSaid waits until the worker has said just these words.
func (m *machine) awaitSaid(words string) {
	m.t.Helper()
	eventually(m.t, "the worker has said: "+words, func() bool { return m.said() == words })
}

func (m *machine) said() string { return strings.Join(strings.Fields(m.read("/srv/said")), " ") }

func (m *machine) wantSaid(words string) {
	m.t.Helper()
	if got := m.said(); got != words {
		m.t.Errorf("the worker said %q, want %q", got, words)
	}
}

func (m *machine) status() (status api.Status) {
	m.t.Helper()
	must(m.t, json.Unmarshal([]byte(m.run("lastcall status --json")), &status))
	return status
}

// drained waits for the drain's end, and returns its report.
func (m *machine) drained() (report api.Report) {
	m.t.Helper()
	must(m.t, json.Unmarshal([]byte(m.run("lastcall wait drained >/dev/null; lastcall report --json")), &report))
	return report
}

// wantDrained is drained for a drain in which every step must work.
func (m *machine) wantDrained() {
	m.t.Helper()
	for _, step := range m.drained().Steps {
		if step.Status != api.StepDone {
			m.t.Errorf("a step ended as %+v", step)
		}
	}
}

func (m *machine) property(unit, name string) string {
	m.t.Helper()
	return m.run("systemctl show --value --property=" + name + " " + unit)
}
