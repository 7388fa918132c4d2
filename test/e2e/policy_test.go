package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
	"github.com/lastcalld/lastcall/test/rig"
)

// A lambdaHost is Lambda's runtime interface, and an EC2 whose instances are on
// loopback, as the fake's are not.
type lambdaHost struct {
	addresses       map[string]string // any other instance is at 127.0.0.1
	events, replies chan string
}

func (l *lambdaHost) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	switch {
	case strings.HasSuffix(req.URL.Path, "/runtime/invocation/next"):
		select {
		case event := <-l.events:
			w.Header().Set("Lambda-Runtime-Aws-Request-Id", "1")
			w.Header().Set("Lambda-Runtime-Deadline-Ms", fmt.Sprint(time.Now().Add(time.Minute).UnixMilli()))
			fmt.Fprint(w, event)
		case <-req.Context().Done():
		}
	case strings.Contains(req.URL.Path, "/runtime/"):
		reply, _ := io.ReadAll(req.Body)
		l.replies <- string(reply)
		w.WriteHeader(http.StatusAccepted)
	case req.FormValue("Action") == "DescribeInstances" && req.FormValue("Filter.1.Name") == "instance-id" && len(req.Form) <= 203:
		fmt.Fprint(w, "<DescribeInstancesResponse><reservationSet><item><instancesSet>")
		for key, id := range req.Form {
			address, listed := l.addresses[id[0]]
			if !listed {
				address = "127.0.0.1"
			}
			if strings.HasPrefix(key, "Filter.1.Value.") {
				fmt.Fprintf(w, "<item><instanceId>%s</instanceId><privateIpAddress>%s</privateIpAddress></item>", id[0], address)
			}
		}
		fmt.Fprint(w, "</instancesSet></item></reservationSet></DescribeInstancesResponse>")
	case req.FormValue("Filter.1.Name") == "tag:aws:autoscaling:groupName" && req.FormValue("Filter.1.Value.1") == "workers":
		fmt.Fprint(w, "<DescribeInstancesResponse><reservationSet><item><instancesSet>")
		for id, address := range l.addresses {
			fmt.Fprintf(w, "<item><instanceId>%s</instanceId><privateIpAddress>%s</privateIpAddress><instanceLifecycle>spot</instanceLifecycle></item>", id, address)
		}
		fmt.Fprint(w, "</instancesSet></item></reservationSet></DescribeInstancesResponse>")
	default:
		w.WriteHeader(http.StatusBadRequest)
	}
}

// invoke asks for one instance, as Auto Scaling words it.
func (l *lambdaHost) invoke(t *testing.T, candidates []string) []string {
	t.Helper()
	const pool = `"AvailabilityZone":"us-east-1a","InstanceMarketOption":"spot"`
	var instances []string
	for _, id := range candidates {
		instances = append(instances, fmt.Sprintf(`{%s,"InstanceId":%q,"InstanceType":"m7g.large"}`, pool, id))
	}
	l.events <- `{"AutoScalingGroupName":"workers","Cause":"SCALE_IN","CapacityToTerminate":[{` + pool + `,"Capacity":1}],"Instances":[` + strings.Join(instances, ",") + `]}`
	select {
	case reply := <-l.replies:
		var choice map[string][]string
		if err := json.Unmarshal([]byte(reply), &choice); err != nil || choice["InstanceIDs"] == nil {
			t.Fatalf("the function replied %s", reply)
		}
		return choice["InstanceIDs"]
	case <-time.After(rig.Patience):
		t.Fatal("the function did not reply")
		return nil
	}
}

func TestTheTerminationPolicyNamesOnlyIdleDaemons(t *testing.T) {
	t.Parallel()
	group := faketest.NewCloud(t, fake.Options{}).AddGroup(fake.GroupOptions{Hooks: []fake.Hook{{Name: "lastcall"}}})
	port := reservePort(t)
	host := &lambdaHost{map[string]string{}, make(chan string, 1), make(chan string, 1)}
	candidates := []string{"i-silent", "i-gone"}
	launch := func(address string) *rig.Rig {
		r := rig.On(t, group.Launch(fake.InstanceOptions{}))
		r.Configure("protection: {mode: never}\nlisten: " + address + ":" + port)
		r.StartDaemon()
		r.WaitStatus("the instance's id", func(s api.Status) bool { return s.InstanceID != "" })
		host.addresses[r.ID()], candidates = address, append(candidates, r.ID())
		return r
	}
	busy, idle, atRisk := launch("127.0.0.2"), launch("127.0.0.3"), launch("127.0.0.4")
	host.addresses["i-gone"] = "127.0.0.3" // which has passed to the idle one
	busy.MustRun("job", "start", "a", "--ttl", "1h")

	server := httptest.NewServer(host)
	t.Cleanup(server.Close)
	function := exec.Command(busy.Path("bootstrap"))
	if out, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", function.Path, "../../cmd/termination-policy").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	function.Env = []string{
		"AWS_LAMBDA_RUNTIME_API=" + server.Listener.Addr().String(), "AWS_ENDPOINT_URL_EC2=" + server.URL,
		"AWS_REGION=us-east-1", "AGENT_PORT=" + port,
	}
	busy.StartCommand(function)

	notIdle := func(id string) bool { return id != idle.ID() && id != atRisk.ID() }
	// On a loaded machine an agent can be too slow to count, and the group asks again.
	expect := func(want ...string) {
		t.Helper()
		slices.Sort(want)
		busy.Eventually(fmt.Sprint("the choice ", want), func() bool {
			got := host.invoke(t, candidates)
			if slices.ContainsFunc(got, notIdle) {
				t.Fatalf("chose %q", got)
			}
			return slices.Equal(got, want)
		})
	}
	expect(idle.ID(), atRisk.ID())
	atRisk.Rebalance()
	atRisk.WaitStatus("the rebalance notice", func(s api.Status) bool { return s.AtRisk })
	expect(atRisk.ID())

	// The group offers only its fullest zone.
	candidates = []string{busy.ID()}
	expect(idle.ID(), atRisk.ID())

	// Waiting for each of these would take half a minute.
	for i := range 29_999 {
		candidates = append(candidates, fmt.Sprintf("i-%017d", i))
	}
	start := time.Now()
	if got := host.invoke(t, candidates); slices.ContainsFunc(got, notIdle) {
		t.Errorf("chose %q from silent and busy instances", got)
	}
	t.Logf("30,000 candidates took %s", time.Since(start))
}
