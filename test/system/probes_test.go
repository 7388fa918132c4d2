//go:build system

package system

import (
	"os"
	"testing"

	"github.com/lastcalld/lastcall/fake"
)

func TestAUnitProbeProtectsWhileAMatchingUnitIsStartingOrActive(t *testing.T) {
	m := installed(t, deb)
	m.write("/etc/systemd/system/render@.service", "[Service]\nType=oneshot\nExecStart=sleep infinity\n")
	m.configure("protection: {linger: 0s}\nbusy: [{name: renders, unit: 'render*'}]")
	m.boot()

	for _, start := range []string{"systemctl start --no-block render@film", "systemd-run --unit=render-clip sleep infinity"} {
		m.run(start)
		eventually(t, "the busy instance is protected", m.Protected)
		m.run("systemctl stop 'render*'")
		eventually(t, "the idle instance is unprotected", func() bool { return !m.Protected() })
	}
}

func TestWithoutReadyProbesTheLaunchHookWaitsForUserData(t *testing.T) {
	t.Parallel()
	for name, warm := range map[string]bool{"into service": false, "into a warm pool": true} {
		t.Run(name, func(t *testing.T) {
			m := newMachineOn(t, deb, func(c *fake.Cloud) *fake.Instance {
				hooks := []fake.Hook{{Name: "lastcall-launch", Launch: true}}
				return c.AddGroup(fake.GroupOptions{Hooks: hooks, WarmPool: fake.WarmedStopped}).Launch(fake.InstanceOptions{Warm: warm, OnDemand: true})
			}).install()
			m.addUnit("user-data.service", "[Unit]\nAfter=lastcall.service\n[Service]\nType=oneshot\nExecStart=sh -c 'sleep 3; touch /srv/set-up'\n")

			m.boot()

			eventually(t, "the launch hook is completed", func() bool { return m.Action("lastcall-launch").Completed })
			setUp, err := os.Stat(m.onDisk("/srv/set-up"))
			must(t, err)
			if hook := m.Action("lastcall-launch"); hook.Closed.Before(setUp.ModTime()) {
				t.Errorf("user data ended at %s, and the hook is %+v", setUp.ModTime(), hook)
			}
		})
	}
}

func TestWithoutReadyProbesAnAddressIsRegisteredOnceTheStepsUnitHasStarted(t *testing.T) {
	m := installed(t, deb)
	zone := m.Cloud.AddZone(fake.ZoneOptions{})
	m.addUnit("web.service", "[Unit]\nAfter=lastcall.service\n[Service]\nExecStartPre=sh -c 'sleep 3; touch /srv/started'\nExecStart=sleep infinity\n")
	m.configure("steps: [{type: route53, zone_id: " + zone.ID() + ", record: " + webRecord + ", register: true}, {type: service, unit: web}]")
	m.Cloud.Observe(func(e fake.Event) {
		if e.Kind == fake.RecordChanged && !m.has("/srv/started") {
			t.Error("the address was registered while the unit was starting")
		}
	})

	m.boot()

	eventually(t, "the address is registered", func() bool { return len(zone.Values(webRecord)) == 1 })
}
