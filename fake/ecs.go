package fake

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
)

const ecsJSON = "application/x-amz-json-1.1"

var ecsAPI = api{
	operation: targetOperation, serve: serveECS,
	refuse: func(_ *request, e *apiError) *reply {
		return jsonReply(ecsJSON, jsonError{e.code, e.message}).withStatus(e.status)
	},
	throttled: apiError{http.StatusBadRequest, "ThrottlingException", "Rate exceeded"},
	denied:    apiError{http.StatusBadRequest, "AccessDeniedException", notAuthorized},
}

type ecsInput struct {
	Cluster, Status, ContainerInstance, DesiredStatus, Task, NextToken, TaskDefinition string
	ContainerInstances, Tasks, Services                                                []string
	MaxResults                                                                         int
}

type ecsOutput struct {
	ContainerInstances []ecsInstance `json:"containerInstances,omitempty"`
	Tasks              []ecsTask     `json:"tasks,omitempty"`
	Task               ecsTask       `json:"task,omitzero"`
	TaskARNs           []string      `json:"taskArns,omitempty"`
	Services           []ecsService  `json:"services,omitempty"`
	Failures           []ecsFailure  `json:"failures,omitempty"`
	NextToken          string        `json:"nextToken,omitempty"`
}

type ecsInstance struct {
	ARN     string `json:"containerInstanceArn"`
	EC2     string `json:"ec2InstanceId"`
	Status  string `json:"status"`
	Running int    `json:"runningTasksCount"`
}

type ecsTask struct {
	ARN     string `json:"taskArn"`
	Host    string `json:"containerInstanceArn"`
	Group   string `json:"group"`
	Desired string `json:"desiredStatus"`
	Last    string `json:"lastStatus"`

	Definition string         `json:"taskDefinitionArn"`
	Containers []ecsContainer `json:"containers"`
}

// An ecsContainer serves for a task's container and for its definition.
type ecsContainer struct {
	Name        string `json:"name"`
	ExitCode    *int   `json:"exitCode,omitempty"`
	StopTimeout int    `json:"stopTimeout,omitempty"`
}

type ecsService struct {
	ARN      string `json:"serviceArn"`
	Name     string `json:"serviceName"`
	Strategy string `json:"schedulingStrategy"`

	Balancers []ecsBalancer `json:"loadBalancers"`
}

type ecsBalancer struct {
	TargetGroup string `json:"targetGroupArn"`
}

type ecsFailure struct {
	ARN    string `json:"arn"`
	Reason string `json:"reason"`
}

func badParameter(message string) *apiError {
	return badRequest("InvalidParameterException", "%s", message)
}

func serveECS(r *request) (*reply, *apiError) {
	var in ecsInput
	if err := r.decodeJSON(&in); err != nil {
		return nil, err
	}
	if r.operation == "DescribeTaskDefinition" {
		return describeTaskDefinition(r, in.TaskDefinition)
	}
	// Each operation is about up to limit resources of one kind.
	operation, known := map[string]struct {
		kind  string
		ids   []string
		limit int
		serve func(cl *cluster, id string, in ecsInput, out *ecsOutput) (found bool)
	}{
		"UpdateContainerInstancesState": {"container-instance", in.ContainerInstances, 10, (*cluster).updateInstance},
		"DescribeContainerInstances":    {"container-instance", in.ContainerInstances, 100, (*cluster).describeInstance},
		"ListTasks":                     {"container-instance", []string{cmp.Or(in.ContainerInstance, "*")}, 1, (*cluster).listTasks},
		"DescribeTasks":                 {"task", in.Tasks, 100, (*cluster).describeTask},
		"StopTask":                      {"task", []string{in.Task}, 1, (*cluster).stopTask},
		"DescribeServices":              {"service", in.Services, 10, (*cluster).describeService},
	}[r.operation]
	if !known {
		return nil, r.unknownOperation()
	}
	c, name := r.cloud, cmp.Or(lastPart(in.Cluster), "default")
	var arns []string
	for _, id := range operation.ids {
		arns = append(arns, c.arn("ecs", operation.kind+"/"+name+"/"+lastPart(id)))
	}
	if err := r.authorize(r.operation, conditionKeys{}.add("ecs:cluster", c.arn("ecs", "cluster/"+name)), arns...); err != nil {
		return nil, err
	}
	switch {
	case c.clusters[name] == nil:
		return nil, badRequest("ClusterNotFoundException", "Cluster not found.")
	case len(arns) == 0 || len(arns) > operation.limit:
		return nil, badParameter("The list of " + operation.kind + "s is empty or too long.")
	case r.operation == "UpdateContainerInstancesState" && in.Status != ecsActive && in.Status != ecsDraining:
		return nil, badParameter("Container instance status should be one of [ACTIVE,DRAINING]")
	}
	var out ecsOutput
	for _, arn := range arns {
		switch found := operation.serve(c.clusters[name], lastPart(arn), in, &out); {
		case !found && operation.limit == 1:
			return nil, badParameter("The referenced " + operation.kind + " was not found.")
		case !found:
			out.Failures = append(out.Failures, ecsFailure{arn, "MISSING"})
		}
	}
	return jsonReply(ecsJSON, out), nil
}

func (cl *cluster) updateInstance(id string, in ecsInput, out *ecsOutput) bool {
	if ci := cl.instances[id]; ci != nil {
		ci.setStatus(in.Status)
	}
	return cl.describeInstance(id, in, out)
}

func (cl *cluster) describeInstance(id string, _ ecsInput, out *ecsOutput) bool {
	ci := cl.instances[id]
	if ci != nil {
		out.ContainerInstances = append(out.ContainerInstances, ecsInstance{ci.arn, ci.instance.id, ci.status, len(desired(ci.tasks, taskRunning))})
	}
	return ci != nil
}

// desired returns the ARNs of tasks by the status they should have, not the one
// they have, which is how ECS counts and lists them.
func desired(tasks []*task, status string) (arns []string) {
	for _, t := range tasks {
		if t.Desired == status {
			arns = append(arns, t.ARN)
		}
	}
	slices.Sort(arns)
	return arns
}

func (cl *cluster) listTasks(id string, in ecsInput, out *ecsOutput) bool {
	var tasks []*task
	switch {
	case id == "*":
		tasks = slices.Collect(maps.Values(cl.tasks))
	case cl.instances[id] != nil:
		tasks = cl.instances[id].tasks
	default:
		return false
	}
	out.TaskARNs, out.NextToken = page(desired(tasks, cmp.Or(in.DesiredStatus, taskRunning)), in.NextToken, cmp.Or(in.MaxResults, 100))
	return true
}

func (t *task) describe() ecsTask {
	group := "family:" + t.Family
	if t.Service != "" {
		group = "service:" + t.Service
	}
	container := ecsContainer{Name: t.Family}
	switch {
	case t.Killed:
		container.ExitCode = new(137)
	case t.Last == taskStopped:
		container.ExitCode = new(0)
	}
	return ecsTask{t.ARN, t.host.arn, group, t.Desired, t.Last, t.definition(), []ecsContainer{container}}
}

func describeTaskDefinition(r *request, arn string) (*reply, *apiError) {
	if err := r.authorize(r.operation, conditionKeys{}, "*"); err != nil {
		return nil, err
	}
	var out struct {
		Definition struct {
			Containers []ecsContainer `json:"containerDefinitions"`
		} `json:"taskDefinition"`
	}
	for _, cl := range r.cloud.clusters {
		for _, t := range cl.tasks {
			if lastPart(t.definition()) == lastPart(arn) {
				out.Definition.Containers = []ecsContainer{{Name: t.Family, StopTimeout: int(t.StopTimeout.Seconds())}}
				return jsonReply(ecsJSON, out), nil
			}
		}
	}
	return nil, badRequest("ClientException", "Unable to describe task definition.")
}

func (cl *cluster) describeTask(id string, _ ecsInput, out *ecsOutput) bool {
	t := cl.tasks[id]
	if t != nil {
		out.Tasks = append(out.Tasks, t.describe())
	}
	return t != nil
}

func (cl *cluster) stopTask(id string, _ ecsInput, out *ecsOutput) bool {
	t := cl.tasks[id]
	if t != nil {
		t.stop()
		out.Task = t.describe()
	}
	return t != nil
}

func (cl *cluster) describeService(name string, _ ecsInput, out *ecsOutput) bool {
	opts, found := cl.services[name]
	service := ecsService{ARN: strings.Replace(cl.arn, ":cluster/", ":service/", 1) + "/" + name, Name: name, Strategy: "REPLICA"}
	if opts.TargetGroup != nil {
		service.Balancers = []ecsBalancer{{opts.TargetGroup.arn}}
	}
	if opts.Daemon {
		service.Strategy = "DAEMON"
	}
	if found {
		out.Services = append(out.Services, service)
	}
	return found
}

// serveECSAgent is the agent's introspection endpoint. It lists stopped tasks
// too, and does not say which belong to a service.
func serveECSAgent(r *request) (*reply, *apiError) {
	if r.caller.ecs == nil && r.cloud.opts.AutoCreate {
		r.caller.joinCluster("").runTask(SampleTask())
	}
	ci := r.caller.ecs
	switch {
	case ci == nil:
	case r.URL.Path == "/v1/metadata":
		return jsonReply("application/json", struct{ Cluster, ContainerInstanceArn, Version string }{ci.cluster.name, ci.arn, "Amazon ECS Agent - fake"}), nil
	case r.URL.Path == "/v1/tasks":
		type agentTask struct{ Arn, DesiredStatus, KnownStatus, Family, Version string }
		tasks := []agentTask{}
		for _, t := range ci.tasks {
			desired, known := t.Desired, taskRunning
			switch t.Last {
			case deactivating: // the agent has not been told yet
				desired = taskRunning
			case taskStopped:
				known = taskStopped
			}
			tasks = append(tasks, agentTask{t.ARN, desired, known, t.Family, "1"})
		}
		return jsonReply("application/json", struct{ Tasks []agentTask }{tasks}), nil
	}
	return nil, &apiError{status: http.StatusNotFound}
}
