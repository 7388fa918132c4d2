package rig

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/lastcalld/lastcall/fake"
)

// These tests only prepare commands. None is started.

func TestAProcessThatCouldLeaveLoopbackIsRefused(t *testing.T) {
	r := &Rig{t: t, Dir: t.TempDir(), Env: fake.New(fake.Options{}).Environment(fake.MemoryEndpoint)}
	for _, variable := range []string{
		"AWS_EC2_METADATA_SERVICE_ENDPOINT=",
		"AWS_EC2_METADATA_SERVICE_ENDPOINT=http://imds.invalid",
		"AWS_ENDPOINT_URL=",
		"AWS_ENDPOINT_URL=127.0.0.1:0",
		"AWS_ENDPOINT_URL=http://192.0.2.1",
		"AWS_ENDPOINT_URL_S3=https://192.0.2.1",
		"AWS_ENDPOINT_URL=http://127.0.0.1.invalid",
		"AWS_ENDPOINT_URL=http://127.0.0.1@aws.invalid",
		"AWS_ENDPOINT_URL_SQS=http://sqs.invalid",
		"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS=true",
		"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=/keys",
		"AWS_CONFIG_FILE=profile",
		"https_proxy=http://proxy.invalid",
	} {
		name, _, _ := strings.Cut(variable, "=")
		if _, err := r.prepare(&exec.Cmd{Env: []string{variable}}); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("with %s: got %v, want a refusal that names it", variable, err)
		}
	}
	r.Env = nil
	if _, err := r.prepare(new(exec.Cmd)); err == nil {
		t.Error("a process with no endpoints at all was let through")
	}
}

func TestAProcessInheritsNothing(t *testing.T) {
	t.Setenv("AWS_PROFILE", "production")
	r := &Rig{t: t, Dir: t.TempDir(), Env: fake.New(fake.Options{}).Environment(fake.MemoryEndpoint)}
	cmd := &exec.Cmd{Env: []string{"EXTRA=1"}}
	if _, err := r.prepare(cmd); err != nil {
		t.Fatal(err)
	}
	if want := slices.Concat(r.Env, []string{"EXTRA=1"}); !slices.Equal(cmd.Env, want) {
		t.Errorf("got %q, want %q", cmd.Env, want)
	}
}
