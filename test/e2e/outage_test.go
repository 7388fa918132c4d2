package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/rig"
)

func TestNoFaultOfIMDSEndsTheDaemonOrStartsADrain(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	up := r.Cloud.Inject(fake.Fault{On: "imds", Kind: fake.Reset})
	r.StartDaemon()
	up()
	r.MustRun("job", "start", "a", "--ttl", "1h")

	for _, kind := range []fake.FaultKind{fake.Reset, fake.Throttle, fake.ServerError, fake.Hang} {
		mend := r.Cloud.Inject(fake.Fault{On: "imds", Kind: kind})
		r.WaitCalls(spotPath, 2)
		mend()
	}
	for _, body := range []string{"<html>Terminated</html>", "\x00\xff\r\n", `{"action":"terminate"}` + strings.Repeat(" ", 2<<20)} {
		for _, path := range []string{spotPath, "autoscaling/target-lifecycle-state", "token"} {
			undo := r.Override(path, http.StatusOK, body)
			r.InvalidateTokens()
			r.WaitCalls(path, 3)
			undo()
		}
	}
	if status := r.Status(); status.State != api.Serving || status.AtRisk || !r.Protected() {
		t.Fatalf("%+v", status)
	}
	r.Interrupt(fake.SpotTerminate, fake.SpotWarning)
	r.WaitState(api.Draining)
}

func TestASlowIMDSStillGivesCredentialsAndNotices(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Cloud.Inject(fake.Fault{On: "token", Kind: fake.DelayAnswer, Delay: 1100 * time.Millisecond})
	r.StartDaemon()
	r.MustRun("job", "start", "a", "--ttl", "1h")
	r.Interrupt(fake.SpotTerminate, fake.SpotWarning)
	r.WaitState(api.Draining)
}

func TestWhileAWSFailsJobsAreRefusedWithTheCauseAndASpotDrainGoesOn(t *testing.T) {
	for kind, cause := range map[fake.FaultKind]string{
		fake.Reset: "DescribeAutoScalingInstances", fake.Hang: "answer", fake.Deny: "allow autoscaling:", fake.Throttle: "Throttling",
	} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			r.Configure("protection: {timeout: 100ms}\nsteps: [{type: command, run: [touch, $DIR/stopped]}]")
			mend := r.Cloud.Inject(fake.Fault{On: "aws", Kind: kind})
			r.StartDaemon()
			r.Eventually("a refusal names the cause", func() bool {
				result := r.Run("run", "--", "touch", "started")
				return result.Code == 75 && strings.Contains(result.Stderr, cause)
			})
			r.Interrupt(fake.SpotTerminate, fake.SpotWarning)
			r.WaitState(api.Drained)
			if r.Exists("started") || !r.Exists("stopped") {
				t.Errorf("a job started: %t; the step ran: %t", r.Exists("started"), r.Exists("stopped"))
			}
			mend()
			r.ForceTerminate()
			waitHookCompleted(r)
		})
	}
}

func TestAClockThatIsAnHourOffCostsNeitherProtectionNorLogs(t *testing.T) {
	for _, skew := range []time.Duration{-time.Hour, time.Hour} {
		t.Run(skew.String(), func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			r.Cloud.SetClockSkew(skew)
			bucket := r.Cloud.AddBucket(fake.BucketOptions{})
			r.WriteFile("logs/app.log", "last words\n")
			r.Configure("steps:" + logsStep)
			r.StartDaemon()
			r.MustRun("run", "--", "true")
			r.Interrupt(fake.SpotTerminate, fake.SpotWarning)
			if left := time.Until(r.WaitState(api.Drained).Deadline); left < time.Minute || left > fake.SpotWarning {
				t.Errorf("the deadline is in %s", left)
			}
			expectShipped(t, r, bucket, "logs/app.log")
		})
	}
}

func TestAProxyGetsAWSCallsAndNoRequestForIMDSOrCredentials(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	var calls, metadata atomic.Int32
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if strings.HasPrefix(req.URL.Path, "/latest/") {
			metadata.Add(1)
		} else {
			calls.Add(1)
		}
		r.ServeHTTP(w, req)
	}))
	t.Cleanup(proxy.Close)
	// Go exempts loopback addresses and "localhost" from proxies, but not this spelling.
	endpoint := strings.Replace(r.Endpoint, "127.0.0.1", "LOCALHOST", 1)
	r.Env = append(r.Env, fake.EndpointVariable+"="+endpoint, "AWS_ENDPOINT_URL="+endpoint, "HTTP_PROXY="+proxy.URL, "HTTPS_PROXY="+proxy.URL)
	r.StartDaemon()
	r.MustRun("job", "start", "a", "--ttl", "1h")
	r.MustRun("doctor", "--config", r.ConfigFile)
	if metadata.Load() != 0 || int(calls.Load()) != r.Count("aws") || r.Count("iam/security-credentials") == 0 {
		t.Errorf("the proxy got %d requests for IMDS, and %d of %d AWS calls", metadata.Load(), calls.Load(), r.Count("aws"))
	}
}

func TestALogThatNobodyReadsHoldsUpNoDrain(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Configure("log: {level: debug}")
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	defer writer.Close()
	_, _ = unix.FcntlInt(writer.Fd(), unix.F_SETPIPE_SZ, 4096)
	daemon := r.DaemonCommand("")
	daemon.Stderr = writer
	r.StartDaemonAs(daemon)
	cycleJobs(t, r, 100)
	r.ScaleIn()
	r.MustRun("drain")
	waitHookCompleted(r)
	r.StopDaemon()
}

func TestStepsThatFloodOrLeaveChildrenCostNeitherTheLogNorTheHook(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Configure(fmt.Sprintf(`
steps:
  - {type: command, name: flood, timeout: 300ms, run: ["yes"]}
  - {type: command, name: parent, run: [sh, -c, %q]}`, "cd $DIR; sleep 600 & echo $! >pids; mv pids family; until [ -e finish ]; do sleep 0.02; done"))
	r.StartDaemon()
	r.ScaleIn()
	alive := familyOf(t, r)
	r.WriteFile("finish", "")
	waitHookCompleted(r)
	if size := len(r.Daemon.Stderr()); alive() != 0 || size > 1<<20 || stepReport(t, r, "flood").Status != api.StepCutOff {
		t.Errorf("%d children are left, and the log has %d bytes", alive(), size)
	}
}
