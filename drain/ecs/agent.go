package ecs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/lastcalld/lastcall/cloud"
)

const (
	// agentTimeout outlasts a restart of the agent. One that is away for longer
	// stops no task either, so there is nothing to wait for.
	agentTimeout = 30 * time.Second
	// maxAgentReply has room for the stopped tasks that the agent keeps for hours.
	maxAgentReply = 64 << 20
)

// direct never uses a proxy: the agent is on this host.
var direct = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

// A containerInstance is this instance as ECS knows it, and the step's saved record.
type containerInstance struct {
	Cluster string `json:"Cluster"`
	ARN     string `json:"ContainerInstanceArn"`
}

// clusterName copes with an agent that was given its cluster's ARN.
func (c containerInstance) clusterName() string { return lastPart(c.Cluster) }

func lastPart(arn string) string { return arn[strings.LastIndex(arn, "/")+1:] }

// A task is one entry of the agent's list.
type task struct {
	ARN           string `json:"Arn"`
	DesiredStatus string `json:"DesiredStatus"`
	KnownStatus   string `json:"KnownStatus"`
}

const stopped = "STOPPED"

func (s *Step) identify(ctx context.Context) (self containerInstance, err error) {
	if err = s.ask(ctx, "/v1/metadata", &self); err == nil && self.ARN == "" {
		err = errors.New("the ECS agent has not registered this instance with a cluster; see journalctl -u ecs")
	}
	return self, err
}

// liveTasks lists the tasks whose containers have not all exited. The agent is
// asked because ECS's own counts reach zero while containers are still shutting
// down, and because a fleet can ask its agents without being throttled.
func (s *Step) liveTasks(ctx context.Context) ([]task, error) {
	var reply struct{ Tasks []task }
	err := s.ask(ctx, "/v1/tasks", &reply)
	return slices.DeleteFunc(reply.Tasks, func(t task) bool { return t.KnownStatus == stopped }), err
}

func (s *Step) ask(ctx context.Context, path string, reply any) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(s.AgentURL, "/")+path, nil)
	if err != nil {
		return err
	}
	resp, err := cmp.Or(s.agentClient, direct).Do(req)
	if err != nil {
		return fmt.Errorf("reach the ECS agent (see systemctl status ecs): %w", err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("the ECS agent answered %s for %s", resp.Status, path)
	}
	if err := json.NewDecoder(io.LimitReader(resp.Body, maxAgentReply)).Decode(reply); err != nil {
		return fmt.Errorf("read the ECS agent's answer for %s: %w", path, err)
	}
	return nil
}

// retryAgent repeats a question to the agent for up to agentTimeout.
func retryAgent[Answer any](ctx context.Context, question func(context.Context) (Answer, error)) (Answer, error) {
	ctx, cancel := context.WithTimeout(ctx, agentTimeout)
	defer cancel()
	return cloud.RetryValue(ctx, question)
}
