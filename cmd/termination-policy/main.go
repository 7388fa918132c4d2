// Command termination-policy is a Lambda function that an Auto Scaling group asks
// which instances to terminate. It names only those whose agent says it is idle.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strconv"

	"github.com/aws/aws-lambda-go/lambda"
	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cmd/termination-policy/policy"
)

func main() {
	h, err := newHandler()
	if err != nil {
		fmt.Fprintln(os.Stderr, "termination-policy:", err)
		os.Exit(1)
	}
	lambda.Start(h)
}

type handler struct {
	policy *policy.Policy
	log    *slog.Logger
}

func newHandler() (handler, error) {
	port := cmp.Or(os.Getenv("AGENT_PORT"), "9753")
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 {
		return handler{}, fmt.Errorf("AGENT_PORT is %q; set it to the port of the agents' listen key, such as 9753", port)
	}
	session, err := cloud.Load(context.Background())
	if err != nil {
		return handler{}, err
	}
	f := fleet{ec2.NewFromConfig(session.AWS("")), port, &http.Transport{DisableKeepAlives: true}}
	return handler{&policy.Policy{Find: f.find, Ask: f.ask, Members: f.members}, slog.New(slog.NewJSONHandler(os.Stdout, nil))}, nil
}

// Invoke implements lambda.Handler. It takes the request undecoded so that
// decoding, of 4 MB at worst, counts against the budget.
func (h handler) Invoke(ctx context.Context, payload []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, policy.Budget)
	defer cancel()
	var req policy.Request
	if err := json.Unmarshal(payload, &req); err != nil {
		return nil, fmt.Errorf("the event is not a termination policy request from Auto Scaling: %w", err)
	}
	choice := h.policy.Choose(ctx, req)
	log := h.log.With("group", req.AutoScalingGroupName, "cause", req.Cause, "candidates", len(req.Instances),
		"idle", choice.Idle, "busy", choice.Busy, "unknown", len(req.Instances)-choice.Idle-choice.Busy,
		"chosen", len(choice.InstanceIDs), "others", choice.Others)
	if choice.Err != nil {
		log.Warn("chose instances, counting the unknown as busy", "error", choice.Err)
	} else {
		log.Info("chose instances")
	}
	return json.Marshal(choice)
}
