// Package faketest sets the fake up for a test, and takes it down afterwards.
//
//	host := faketest.Standard(t)
//	client := autoscaling.NewFromConfig(host.AWS)
//	host.Interrupt(fake.SpotTerminate, fake.SpotWarning)
//
// All but [Loopback] also work inside a testing/synctest bubble.
package faketest

import (
	"os"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/fake"
)

// A Host is an instance with the means to reach the fake from it.
type Host struct {
	*fake.Instance
	Cloud    *fake.Cloud
	Endpoint string
	Session  *cloud.Session
	AWS      aws.Config
}

// NewCloud returns an empty cloud that closes when the test ends.
func NewCloud(t testing.TB, opts fake.Options) *fake.Cloud {
	c := fake.New(opts)
	t.Cleanup(c.Close)
	return c
}

// Standard returns the instance of [fake.Cloud.Standard] in a new cloud, in memory.
func Standard(t testing.TB) *Host { return InMemory(NewCloud(t, fake.Options{}).Standard()) }

// InGroup returns the only instance of a group in a new cloud, in memory.
func InGroup(t testing.TB, opts fake.GroupOptions) *Host {
	return InMemory(NewCloud(t, fake.Options{}).AddGroup(opts).Launch(fake.InstanceOptions{}))
}

// InMemory reaches the fake without sockets.
func InMemory(i *fake.Instance) *Host { return newHost(i, fake.MemoryEndpoint, i.Session()) }

// Loopback reaches the fake through a port of its own, which other processes can use too.
func Loopback(t testing.TB, i *fake.Instance) *Host {
	t.Helper()
	endpoint, err := i.Listen("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	return newHost(i, endpoint, cloud.Local(endpoint, nil))
}

func newHost(i *fake.Instance, endpoint string, session *cloud.Session) *Host {
	return &Host{i, i.Cloud(), endpoint, session, session.AWS(i.Cloud().Region())}
}

// Environment returns the variables that point a process at a [Loopback] host.
func (h *Host) Environment() []string { return h.Cloud.Environment(h.Endpoint) }

// Load returns the session that a process on a [Loopback] host would load, with these
// variables besides. Its credentials are the instance role's. It sets the
// environment, so the test cannot be parallel.
func Load(t testing.TB, h *Host, variables ...string) *cloud.Session {
	t.Helper()
	for _, inherited := range os.Environ() {
		if name, _, _ := strings.Cut(inherited, "="); strings.HasPrefix(name, "AWS_") {
			t.Setenv(name, "") // which has it put back
			_ = os.Unsetenv(name)
		}
	}
	for _, variable := range append(h.Environment(), variables...) {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	session, err := cloud.Load(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return session
}
