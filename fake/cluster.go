package fake

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// TaskOptions sets up an ECS task. The zero value is a standalone task, which
// draining leaves running.
type TaskOptions struct {
	Family    string        // default the service's name, or "batch"
	Service   string        // the service that it belongs to
	Daemon    bool          // that service runs one task an instance; it is stopped last
	MoveAfter time.Duration // from DRAINING until the service stops it
	Stuck     bool          // the service never finds it another place
	StopTakes time.Duration // from SIGTERM until it would exit
	// StopTimeout is its container's stopTimeout, after which it is killed. Without one
	// the agent allows 30 s.
	StopTimeout time.Duration
	// TargetGroup is its service's. SIGTERM waits for the deregistration delay.
	TargetGroup *TargetGroup `json:"-"`
}

// SampleTask is a service's task that draining moves, and that takes a moment to stop.
func SampleTask() TaskOptions { return TaskOptions{Service: "web", StopTakes: time.Second} }

// A Task is an ECS task.
type Task struct {
	TaskOptions
	ARN           string
	Desired, Last string    // RUNNING or STOPPED; Last also DEACTIVATING, then STOPPING
	StopAsked     time.Time // when Desired became STOPPED
	Stopped       time.Time
	Killed        bool // it outlasted its stop timeout
}

const (
	taskRunning  = "RUNNING"
	taskStopped  = "STOPPED"
	deactivating = "DEACTIVATING"
	ecsActive    = "ACTIVE"
	ecsDraining  = "DRAINING"
)

type task struct {
	Task
	host *ContainerInstance
	move *time.Timer
}

// A ContainerInstance is an instance's place in an ECS cluster. The instance's
// endpoint then also serves the ECS agent's /v1/metadata and /v1/tasks.
type ContainerInstance struct {
	instance *Instance
	cluster  *cluster
	arn      string
	status   string
	tasks    []*task
}

type cluster struct {
	name, arn string
	instances map[string]*ContainerInstance // by the ARN's last part, like tasks
	tasks     map[string]*task
	services  map[string]TaskOptions // those of each one's latest task
}

// JoinCluster registers the instance with a cluster, given by name or ARN, which
// is created if need be.
func (i *Instance) JoinCluster(name string) *ContainerInstance {
	defer i.cloud.lock()()
	return i.joinCluster(name)
}

func (i *Instance) joinCluster(name string) *ContainerInstance {
	c := i.cloud
	name = cmp.Or(lastPart(name), "default")
	if c.clusters[name] == nil {
		c.clusters[name] = &cluster{name, c.arn("ecs", "cluster/"+name), map[string]*ContainerInstance{}, map[string]*task{}, map[string]TaskOptions{}}
	}
	i.ecs = &ContainerInstance{instance: i, cluster: c.clusters[name], status: ecsActive}
	i.ecs.arn = i.ecs.newARN("container-instance")
	i.ecs.cluster.instances[lastPart(i.ecs.arn)] = i.ecs
	return i.ecs
}

func (ci *ContainerInstance) newARN(kind string) string {
	c := ci.instance.cloud
	return c.arn("ecs", fmt.Sprintf("%s/%s/%032x", kind, ci.cluster.name, c.next()))
}

// ARN returns the container instance's ARN.
func (ci *ContainerInstance) ARN() string { return ci.arn }

// Status returns ACTIVE or DRAINING.
func (ci *ContainerInstance) Status() string {
	defer ci.instance.cloud.lock()()
	return ci.status
}

// SetStatus changes the status, as someone other than the daemon would.
func (ci *ContainerInstance) SetStatus(status string) {
	defer ci.instance.cloud.lock()()
	ci.setStatus(status)
}

// RunTask starts a task, and returns its ARN.
func (ci *ContainerInstance) RunTask(opts TaskOptions) string {
	defer ci.instance.cloud.lock()()
	return ci.runTask(opts)
}

func (ci *ContainerInstance) runTask(opts TaskOptions) string {
	if opts.Daemon {
		opts.Service = cmp.Or(opts.Service, "daemon")
	}
	opts.Family = cmp.Or(opts.Family, opts.Service, "batch")
	t := &task{Task: Task{TaskOptions: opts, ARN: ci.newARN("task"), Desired: taskRunning, Last: taskRunning}, host: ci}
	ci.tasks, ci.cluster.tasks[lastPart(t.ARN)] = append(ci.tasks, t), t
	if opts.Service != "" {
		ci.cluster.services[opts.Service] = opts
	}
	return t.ARN
}

// EndTask has a task end by itself.
func (ci *ContainerInstance) EndTask(arn string) {
	defer ci.instance.cloud.lock()()
	ci.cluster.tasks[lastPart(arn)].stop()
}

// Tasks returns all tasks, stopped ones too, in the order started.
func (ci *ContainerInstance) Tasks() (all []Task) {
	defer ci.instance.cloud.lock()()
	for _, t := range ci.tasks {
		all = append(all, t.Task)
	}
	return all
}

func (ci *ContainerInstance) setStatus(status string) {
	c := ci.instance.cloud
	if ci.status == status {
		return
	}
	ci.status = status
	ci.instance.emit(ClusterChanged, ci.arn, "is %s in the ECS cluster %s", status, ci.cluster.name)
	for _, t := range ci.tasks {
		c.cancel(t.move)
		if status == ecsDraining && t.Service != "" && !t.Daemon && !t.Stuck {
			t.move = c.after(t.MoveAfter, t.stop)
		}
	}
	ci.stopDaemons()
}

// stopDaemons stops a draining instance's daemon tasks once those of the other
// services have stopped.
func (ci *ContainerInstance) stopDaemons() {
	replica := func(t *task) bool { return t.Service != "" && !t.Daemon && t.Last != taskStopped }
	if ci.status != ecsDraining || slices.ContainsFunc(ci.tasks, replica) {
		return
	}
	for _, t := range ci.tasks {
		if t.Daemon && !t.Stuck {
			t.stop()
		}
	}
}

func (t *task) stop() {
	if t.Desired == taskStopped {
		return
	}
	c := t.host.instance.cloud
	t.Desired, t.Last, t.StopAsked = taskStopped, deactivating, time.Now()
	var delay time.Duration
	if t.TargetGroup != nil {
		delay = t.TargetGroup.opts.Delay
	}
	timeout := cmp.Or(t.StopTimeout, 30*time.Second)
	c.after(delay, func() {
		t.Last = "STOPPING"
		c.after(min(t.StopTakes, timeout), func() {
			t.Last, t.Stopped, t.Killed = taskStopped, time.Now(), t.StopTakes > timeout
			c.emit(ClusterChanged, t.ARN, "ECS task %s has stopped", t.Family)
			t.host.stopDaemons()
		})
	})
}

func (t *task) definition() string {
	return t.host.instance.cloud.arn("ecs", "task-definition/"+t.Family+":1")
}
