//go:build system

package counterparts

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/fake"
)

// A task's container has "cpu" and "memory" as strings. moto sends numbers, which the
// SDK refuses.
var bareSize = regexp.MustCompile(`("(?:cpu|memory)": ?)(\d+)`)

// translate returns an endpoint that passes requests on to moto with the first ARN of
// each pair replaced by the second, and answers the other way round. The fake's ECS
// agent and moto each make up their own.
func (m *moto) translate(pairs ...string) string {
	var reversed []string
	for i := 0; i < len(pairs); i += 2 {
		reversed = append(reversed, pairs[i+1], pairs[i])
	}
	there, back := strings.NewReplacer(pairs...), strings.NewReplacer(reversed...)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		onward, _ := http.NewRequestWithContext(req.Context(), req.Method, m.url, strings.NewReader(there.Replace(string(body))))
		onward.Header = req.Header
		resp, err := http.DefaultClient.Do(onward)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer resp.Body.Close()
		body, _ = io.ReadAll(resp.Body)
		if operation := req.Header.Get("X-Amz-Target"); strings.HasSuffix(operation, "Task") || strings.HasSuffix(operation, "Tasks") {
			body = bareSize.ReplaceAll(body, []byte(`$1"$2"`))
		}
		w.Header()["X-Amzn-Errortype"] = resp.Header["X-Amzn-Errortype"]
		w.WriteHeader(resp.StatusCode)
		_, _ = back.WriteString(w, string(body))
	}))
	m.t.Cleanup(server.Close)
	return server.URL
}

func TestMotosContainerInstanceIsDrainedOfItsTaskAndMadeActiveAgain(t *testing.T) {
	m := newMoto(t)
	client, cluster := ecs.NewFromConfig(m.aws, func(o *ecs.Options) { o.BaseEndpoint = new(m.translate()) }), new("apps")
	call(t, client.CreateCluster, &ecs.CreateClusterInput{ClusterName: cluster})
	self := *call(t, client.RegisterContainerInstance, &ecs.RegisterContainerInstanceInput{
		Cluster: cluster, InstanceIdentityDocument: new(fmt.Sprintf(`{"instanceId": %q}`, m.ID())),
	}).ContainerInstance.ContainerInstanceArn
	call(t, client.RegisterTaskDefinition, &ecs.RegisterTaskDefinitionInput{
		Family: new("batch"), ContainerDefinitions: []types.ContainerDefinition{{Name: new("batch"), Image: new("batch"), Memory: aws.Int32(64)}},
	})
	task := *call(t, client.StartTask, &ecs.StartTaskInput{Cluster: cluster, TaskDefinition: new("batch"), ContainerInstances: []string{self}}).Tasks[0].TaskArn
	status := func() string {
		return *call(t, client.DescribeContainerInstances, &ecs.DescribeContainerInstancesInput{Cluster: cluster, ContainerInstances: []string{self}}).ContainerInstances[0].Status
	}

	agent := m.JoinCluster(*cluster)
	container := agent.RunTask(fake.TaskOptions{})
	m.Env = append(m.Env, "AWS_ENDPOINT_URL_ECS="+m.translate(agent.ARN(), self, container, task))
	m.start(`steps: [{type: ecs, agent_url: "$FAKE"}]`)

	m.MustRun("drain", "--within", "35s") // so the task is a straggler from the start
	m.Eventually("ECS is asked to stop the task", func() bool {
		return *call(t, client.DescribeTasks, &ecs.DescribeTasksInput{Cluster: cluster, Tasks: []string{task}}).Tasks[0].DesiredStatus == "STOPPED"
	})
	if state := m.Status().State; state != api.Draining || status() != "DRAINING" {
		t.Fatalf("while the container exits, the daemon is %s and the container instance %s", state, status())
	}
	agent.EndTask(container)
	drained(t, m.Rig)

	m.resume()
	if status() != "ACTIVE" {
		t.Errorf("after the restore the container instance is %s", status())
	}
}
