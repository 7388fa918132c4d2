package elb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/internal/awsstep"
	"github.com/lastcalld/lastcall/internal/when"
)

// polling spaces out the questions whether connections have drained. That often
// takes minutes, and a whole fleet may be asking.
var polling = when.Backoff{First: 500 * time.Millisecond, Limit: 10 * time.Second}

// A record holds the targets that this drain deregistered, by target group.
type record struct {
	Targets map[string][]types.TargetDescription `json:"targets"`
}

// A departure is one run of the step. It leaves all target groups side by side,
// so that one which fails or is slow holds up no other.
type departure struct {
	env    *drain.Env
	client *elb.Client

	mu     sync.Mutex
	record record
	lines  []string // one for each target group, and one for what is not covered
}

// Run implements drain.Step.
func (s *Step) Run(ctx context.Context, env *drain.Env) error {
	saved, err := drain.Load[record](env)
	if err != nil {
		return err
	}
	arns, uncovered, err := s.targetGroups(ctx, env)
	if err != nil {
		return err
	}
	if saved.Targets == nil {
		saved.Targets = map[string][]types.TargetDescription{}
	}
	d := &departure{env: env, client: elb.NewFromConfig(env.AWS), record: saved, lines: make([]string, len(arns)+1)}
	if len(uncovered) > 0 {
		d.say(len(arns), "not covered, so traffic may still come from "+strings.Join(uncovered, " and "))
	} else if len(arns) == 0 {
		env.Say(noTargetGroups)
	}
	errs := make([]error, len(arns))
	var all sync.WaitGroup
	for i, arn := range arns {
		all.Go(func() {
			defer env.Recover()
			if err := d.leave(ctx, arn, func(line string) { d.say(i, shortName(arn)+": "+line) }); err != nil {
				errs[i] = fmt.Errorf("target group %s: %w", shortName(arn), err)
			}
		})
	}
	all.Wait()
	return errors.Join(errs...)
}

func (d *departure) leave(ctx context.Context, arn string, say func(string)) error {
	registered, draining, err := ownTargets(ctx, d.client, arn, d.env.Instance)
	if err != nil {
		return err
	}
	ours, err := d.deregister(ctx, arn, registered)
	if err != nil {
		return err
	}
	did := "deregistered " + ports(ours)
	switch {
	case len(ours) > 0:
	case len(draining) > 0: // Auto Scaling does that itself at a scale-in
		did = "found " + ports(draining) + " already deregistered"
	default:
		say("this instance is not registered")
		return nil
	}
	say(did + ", waiting for connections to drain")
	switch err := d.await(ctx, arn, append(registered, draining...)); {
	case err == nil:
		say(did + ", " + d.connections(ctx, arn))
	case ctx.Err() != nil:
		say(did + ", time ran out while connections were draining")
		return awsstep.Interrupted(ctx)
	default:
		return err
	}
	return nil
}

// connections says what has become of the connections once the targets have left.
func (d *departure) connections(ctx context.Context, arn string) string {
	ctx, cancel := context.WithTimeout(ctx, cloud.CallTimeout)
	defer cancel()
	switch settings, err := awsstep.ReadDeregistration(ctx, d.client, arn); {
	case err != nil:
		return "waited out the deregistration delay"
	case settings.KeepsConnections:
		return "waited out the deregistration delay, but this Network Load Balancer leaves connections open"
	default:
		return "connections drained"
	}
}

// deregister removes targets, and returns all that this drain has removed from
// their target group.
func (d *departure) deregister(ctx context.Context, arn string, targets []types.TargetDescription) ([]types.TargetDescription, error) {
	d.mu.Lock()
	earlier := d.record.Targets[arn]
	d.mu.Unlock()
	if len(targets) == 0 {
		return earlier, nil
	}
	ours := slices.Clone(targets)
	for _, target := range earlier {
		if !slices.ContainsFunc(targets, func(t types.TargetDescription) bool { return aws.ToInt32(t.Port) == aws.ToInt32(target.Port) }) {
			ours = append(ours, target)
		}
	}
	if err := d.save(arn, ours); err != nil {
		return nil, err
	}
	mayHaveWorked, err := awsstep.Change(ctx, func(ctx context.Context) error {
		_, err := d.client.DeregisterTargets(ctx, &elb.DeregisterTargetsInput{TargetGroupArn: &arn, Targets: targets})
		return err
	})
	if !mayHaveWorked {
		err = errors.Join(err, d.save(arn, earlier))
	}
	return ours, err
}

// await returns once the targets have drained. It asks about them alone, so the
// answer is small in a large target group.
func (d *departure) await(ctx context.Context, arn string, targets []types.TargetDescription) error {
	inUse := func(found types.TargetHealthDescription) bool {
		return found.TargetHealth != nil && found.TargetHealth.State != types.TargetHealthStateEnumUnused
	}
	for polls := 1; len(targets) > 0; polls++ {
		if !polling.Sleep(ctx, polls) {
			return ctx.Err()
		}
		out, err := cloud.Retry(ctx, d.client.DescribeTargetHealth, &elb.DescribeTargetHealthInput{TargetGroupArn: &arn, Targets: targets})
		if deleted(err) || cloud.Code(err) == "InvalidTarget" {
			break
		}
		if err != nil || !slices.ContainsFunc(out.TargetHealthDescriptions, inUse) {
			return err
		}
	}
	return nil
}

func (d *departure) save(arn string, targets []types.TargetDescription) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.record.Targets[arn] = targets; len(targets) == 0 {
		delete(d.record.Targets, arn)
	}
	if len(d.record.Targets) == 0 {
		drain.Forget(d.env)
		return nil
	}
	return drain.Save(d.env, d.record)
}

func (d *departure) say(i int, line string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lines[i] = line
	d.env.Say("%s", strings.Join(slices.DeleteFunc(slices.Clone(d.lines), func(line string) bool { return line == "" }), "; "))
}

func ports(targets []types.TargetDescription) string {
	numbers := make([]int32, len(targets))
	for i, target := range targets {
		numbers[i] = aws.ToInt32(target.Port)
	}
	slices.Sort(numbers)
	list := strings.ReplaceAll(strings.Trim(fmt.Sprint(numbers), "[]"), " ", ", ")
	if len(numbers) == 1 {
		return "port " + list
	}
	return "ports " + list
}

// Restore implements drain.Restorer.
func (*Step) Restore(ctx context.Context, env *drain.Env) error {
	saved, err := drain.Load[record](env)
	if err != nil {
		return err
	}
	client := elb.NewFromConfig(env.AWS)
	var errs []error
	for arn, targets := range saved.Targets {
		_, err := cloud.Retry(ctx, client.RegisterTargets, &elb.RegisterTargetsInput{TargetGroupArn: &arn, Targets: targets})
		if err != nil && !deleted(err) {
			errs = append(errs, fmt.Errorf("register in target group %s: %w", shortName(arn), err))
		}
	}
	return errors.Join(errs...)
}
