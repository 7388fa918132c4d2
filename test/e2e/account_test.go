package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/rig"
)

func TestTheDaemonActsAsTheRoleDespiteKeysInItsHome(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Env = slices.DeleteFunc(r.Env, func(variable string) bool { return strings.HasPrefix(variable, "AWS_SHARED_CREDENTIALS_FILE=") })
	keys := r.WriteFile(".aws/credentials", "[default]\naws_access_key_id = another-tool\naws_secret_access_key = secret\n")
	r.StartDaemon()
	r.MustRun("run", "--", "true")
	if r.Count("iam/security-credentials") == 0 {
		t.Error("the daemon never fetched the role's credentials")
	}
	if got := r.MustRun("doctor", "--config", r.ConfigFile); !strings.Contains(got, "credentials  from the instance's role") {
		t.Errorf("doctor does not test what the daemon uses:\n%s", got)
	}

	r.Env = append(r.Env, "AWS_SHARED_CREDENTIALS_FILE="+keys)
	if got := r.MustRun("doctor", "--config", r.ConfigFile); !strings.Contains(got, "not from the instance's role") {
		t.Errorf("the variable was not heeded:\n%s", got)
	}
}

func TestADenialByTheOrganizationReachesTheUserInAWSsWords(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	err := r.Cloud.SetServiceControlPolicy([]byte(`{"Statement":[{"Effect":"Allow","Action":"*","Resource":"*"},
		{"Effect":"Deny","Action":["autoscaling:SetInstanceProtection","autoscaling:DescribeLifecycleHooks"],"Resource":"*"}]}`))
	if err != nil {
		t.Fatal(err)
	}
	const reason = "explicit deny in a service control policy"
	r.StartDaemon()
	r.Start("run", "--", "true")
	r.Eventually("the problem", func() bool {
		status := r.Run("status", "--json").Stdout
		return strings.Contains(status, "SetInstanceProtection") && strings.Contains(status, reason) && !strings.Contains(status, "iam-policy")
	})
	if got := r.Run("doctor", "--config", r.ConfigFile).Stdout; !strings.Contains(got, reason) || strings.Contains(got, " lastcall iam-policy\n") {
		t.Errorf("doctor said:\n%s", got)
	}
}

func TestThePrintedPolicyCanReadAQueueUnderTheUsersOwnKey(t *testing.T) {
	t.Parallel()
	const key = "arn:aws:kms:us-east-1:123456789012:key/0123abcd-0123-abcd-0123-abcd0123abcd"
	r := rig.New(t)
	queue := r.Cloud.AddQueue(fake.QueueOptions{KMSKey: key})
	queue.Send("work")
	allow := func(flags ...string) {
		t.Helper()
		if err := r.Cloud.SetPolicy([]byte(r.MustRun(append([]string{"iam-policy", "--config", r.ConfigFile, "--queue", queue.URL()}, flags...)...))); err != nil {
			t.Fatal(err)
		}
	}
	allow()
	r.StartDaemon()
	if got := r.Run("consume", "--queue", queue.URL(), "--", "true"); got.Code == 0 || !strings.Contains(got.Stderr, "allow kms:Decrypt") {
		t.Errorf("without the key: %+v", got)
	}
	allow("--queue-kms-key", key)
	r.Start("consume", "--queue", queue.URL(), "--poll", "1s", "--", "true")
	r.Eventually("the message to be done", func() bool { return queue.Counts().Deleted == 1 })
}
