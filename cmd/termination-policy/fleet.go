package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cmd/termination-policy/policy"
)

const (
	// maxSummary is many times the size of a real one.
	maxSummary = 16 << 10
	// membersPerPage keeps EC2's answer well within the function's time.
	membersPerPage = 200
)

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
		page, next, err := f.describe(ctx, in)
		for _, member := range page {
			addresses[member.InstanceID] = member.Address
		}
		if in.NextToken = &next; err != nil || next == "" {
			return addresses, err
		}
	}
}

// members goes by the tag that Auto Scaling gives its instances, which needs no further permission.
func (f fleet) members(ctx context.Context, group, token string) ([]policy.Member, string, error) {
	literal := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`).Replace(group)
	in := &ec2.DescribeInstancesInput{MaxResults: aws.Int32(membersPerPage), Filters: []types.Filter{
		{Name: new("tag:aws:autoscaling:groupName"), Values: []string{literal}},
		{Name: new("instance-state-name"), Values: []string{"running"}},
	}}
	if token != "" {
		in.NextToken = &token
	}
	return f.describe(ctx, in)
}

func (f fleet) describe(ctx context.Context, in *ec2.DescribeInstancesInput) (page []policy.Member, next string, err error) {
	out, err := cloud.Retry(ctx, f.ec2.DescribeInstances, in)
	if err != nil {
		return nil, "", err
	}
	for _, reservation := range out.Reservations {
		for _, instance := range reservation.Instances {
			member := policy.Member{Address: cmp.Or(aws.ToString(instance.PrivateIpAddress), aws.ToString(instance.Ipv6Address))}
			member.InstanceID, member.InstanceMarketOption = aws.ToString(instance.InstanceId), cmp.Or(string(instance.InstanceLifecycle), "on-demand")
			if member.Address != "" {
				page = append(page, member)
			}
		}
	}
	return page, aws.ToString(out.NextToken), nil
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
