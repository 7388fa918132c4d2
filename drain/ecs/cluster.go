package ecs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain/internal/awsstep"
)

// The most that one call may name.
const (
	tasksPerCall    = 100
	servicesPerCall = 10
)

// A cluster is the ECS API, for this container instance.
type cluster struct {
	client *ecs.Client
	self   containerInstance
}

var errMissing = errors.New("ECS does not know this container instance")

// failure returns what a successful reply says went wrong.
func failure(failures []types.Failure) error {
	switch {
	case len(failures) == 0:
		return nil
	case aws.ToString(failures[0].Reason) == "MISSING":
		return errMissing
	default:
		return errors.New(strings.TrimSpace("ECS refused: " + aws.ToString(failures[0].Reason) + " " + aws.ToString(failures[0].Detail)))
	}
}

func (c cluster) status(ctx context.Context) (types.ContainerInstanceStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, cloud.CallTimeout)
	defer cancel()
	out, err := cloud.Retry(ctx, c.client.DescribeContainerInstances,
		&ecs.DescribeContainerInstancesInput{Cluster: &c.self.Cluster, ContainerInstances: []string{c.self.ARN}})
	if cloud.Code(err) == "ClusterNotFoundException" || err == nil && len(out.ContainerInstances) == 0 {
		err = errMissing
	}
	if err != nil {
		return "", err
	}
	return types.ContainerInstanceStatus(aws.ToString(out.ContainerInstances[0].Status)), nil
}

func (c cluster) setStatus(ctx context.Context, status types.ContainerInstanceStatus) (mayHaveWorked bool, err error) {
	var refused error
	mayHaveWorked, err = awsstep.Change(ctx, func(ctx context.Context) error {
		out, err := c.client.UpdateContainerInstancesState(ctx,
			&ecs.UpdateContainerInstancesStateInput{Cluster: &c.self.Cluster, ContainerInstances: []string{c.self.ARN}, Status: status})
		if err == nil {
			refused = failure(out.Failures)
		}
		return err
	})
	if err = errors.Join(err, refused); err != nil {
		err = fmt.Errorf("set the container instance to %s: %w", status, err)
	}
	return mayHaveWorked && refused == nil, err
}

func (c cluster) describeTasks(ctx context.Context, arns []string) (tasks []types.Task, err error) {
	for batch := range slices.Chunk(arns, tasksPerCall) {
		out, err := cloud.Retry(ctx, c.client.DescribeTasks, &ecs.DescribeTasksInput{Cluster: &c.self.Cluster, Tasks: batch})
		if err != nil {
			return tasks, err
		}
		tasks = append(tasks, out.Tasks...)
	}
	return tasks, nil
}

// describeServices returns the services of these tasks, by name.
func (c cluster) describeServices(ctx context.Context, tasks []types.Task) (map[string]types.Service, error) {
	services := map[string]types.Service{}
	for _, t := range tasks {
		if name, ok := serviceName(t); ok {
			services[name] = types.Service{}
		}
	}
	for batch := range slices.Chunk(slices.Sorted(maps.Keys(services)), servicesPerCall) {
		out, err := cloud.Retry(ctx, c.client.DescribeServices, &ecs.DescribeServicesInput{Cluster: &c.self.Cluster, Services: batch})
		if err != nil {
			return services, err
		}
		for _, service := range out.Services {
			services[aws.ToString(service.ServiceName)] = service
		}
	}
	return services, nil
}
