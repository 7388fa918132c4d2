package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud"
)

// maxSummary is many times the size of a real one.
const maxSummary = 16 << 10

// A fleet is the real EC2 and the real agents.
type fleet struct {
	ec2  *ec2.Client
	port string
	// A bare transport uses no proxy and follows no redirect.
	agents http.RoundTripper
}

// find filters by id, because naming the ids would fail the whole call for one
// instance that has just gone.
func (f fleet) find(ctx context.Context, ids []string) (map[string]string, error) {
	addresses := map[string]string{}
	in := &ec2.DescribeInstancesInput{Filters: []types.Filter{{Name: new("instance-id"), Values: ids}}}
	for {
		out, err := cloud.Retry(ctx, f.ec2.DescribeInstances, in)
		if err != nil {
			return addresses, err
		}
		for _, reservation := range out.Reservations {
			for _, instance := range reservation.Instances {
				addresses[aws.ToString(instance.InstanceId)] = aws.ToString(instance.PrivateIpAddress)
			}
		}
		if in.NextToken = out.NextToken; aws.ToString(in.NextToken) == "" {
			return addresses, nil
		}
	}
}

func (f fleet) ask(ctx context.Context, address string) (summary api.Summary, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+net.JoinHostPort(address, f.port)+"/summary", nil)
	if err != nil {
		return summary, err
	}
	resp, err := f.agents.RoundTrip(req)
	if err != nil {
		return summary, fmt.Errorf("%w; check the agent's listen key, and that its security group lets this function reach port %s", err, f.port)
	}
	defer resp.Body.Close()
	summary.JobCount = -1 // a reply without the field is not a reply that says 0
	err = json.NewDecoder(io.LimitReader(resp.Body, maxSummary)).Decode(&summary)
	if resp.StatusCode != http.StatusOK || err != nil || summary.JobCount < 0 {
		return summary, fmt.Errorf("what answers on port %s is not lastcall (HTTP %d)", f.port, resp.StatusCode)
	}
	return summary, nil
}
