package doctor

import (
	"context"
	"errors"
	"io/fs"
	"strings"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cmd/cli/explain"
	"github.com/lastcalld/lastcall/cmd/cli/iam"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/finding"
	"github.com/lastcalld/lastcall/internal/words"
)

// maxSkew is where AWS begins to refuse signatures.
const maxSkew = 5 * time.Minute

func (e *exam) identify(ctx context.Context) findings {
	metadata := e.session.Metadata()
	instance, err := metadata.Identify(ctx)
	if err != nil { // IMDS drops a packet now and then
		instance, err = metadata.Identify(ctx)
	}
	const mend = `aws ec2 modify-instance-metadata-options --instance-id "${INSTANCE_ID:?}" --http-endpoint enabled`
	if errors.Is(err, cloud.ErrNoToken) {
		return findings{finding.Fail("%v", err).FixWith(mend + " --http-put-response-hop-limit 2")}
	} else if err != nil {
		return findings{finding.Fail("%v; doctor has to run on the EC2 instance, with IMDS switched on", err).FixWith(mend)}
	}
	e.instance, e.aws = instance, e.session.AWS(instance.Region)

	found := findings{finding.Pass("%s in %s", instance.ID, instance.Zone)}
	if e.aws.Region != instance.Region {
		found = append(found, finding.Fail("AWS calls go to %s, where this instance's group cannot be; set no region, or %s", e.aws.Region, instance.Region).
			FixWith("export AWS_REGION=%s", words.Quote(instance.Region)))
	}
	if item, _ := metadata.Get(ctx, "instance-id"); !item.Date.IsZero() && time.Since(item.Date).Abs() >= maxSkew {
		found = append(found, finding.Warn("this clock is %s off AWS's, which may refuse its signatures", time.Since(item.Date).Abs().Round(time.Second)).
			FixWith("sudo timedatectl set-ntp true"))
	}
	return found
}

func (e *exam) credentials(ctx context.Context) findings {
	keys, err := e.aws.Credentials.Retrieve(ctx)
	if err != nil {
		return findings{finding.Fail("no AWS credentials; give the instance a role with the policy from lastcall iam-policy (%v)", err).
			FixWith(`%s --instance-id %s --iam-instance-profile "Name=${PROFILE:?}"`, e.cli("ec2 associate-iam-instance-profile"), words.Quote(e.instance.ID))}
	}
	if keys.Source == "EC2RoleProvider" {
		return findings{finding.Pass("from the instance's role")}
	}
	return findings{finding.Pass("not from the instance's role, but from AWS_* variables; the daemon has only those in its environment file")}
}

// cli starts an AWS CLI command for this instance's region.
func (e *exam) cli(command string) string {
	return "aws " + command + " --region " + words.Quote(e.instance.Region)
}

func (e *exam) permissions(context.Context) findings {
	policy, err := iam.For(e.cfg, iam.Options{Partition: cloud.PartitionOf(e.instance.Region)})
	if err != nil {
		return findings{finding.Fail("%v", err)}
	}
	tried := "only reads were tried"
	if e.Write {
		tried = "only reads and the steps' test writes were tried"
	}
	return findings{finding.Pass("%s; the role also needs %s (see lastcall iam-policy)", tried, strings.Join(policy.Writes(), ", "))}
}

func (e *exam) timeBudget(context.Context) findings {
	cordon := explain.Cutoff(e.cfg, drain.Cordon, drain.Spot, drain.SpotWarning)
	switch {
	case cordon < drain.SpotWarning/4 && e.cfg.Drain.MaxWait == 0 && !e.instance.OnDemand:
		return findings{finding.Warn("drain.reserve leaves jobs only %s after a Spot notice; lower it unless the steps need that much", config.Short(cordon))}
	case e.cfg.Drain.MaxWait > 0:
		return findings{finding.Pass("jobs get %s after a Spot notice, and drain.max_wait ends every drain after %s", config.Short(cordon), config.Short(e.cfg.Drain.MaxWait))}
	default:
		return findings{finding.Pass("jobs get %s after a Spot notice", config.Short(cordon))}
	}
}

func (e *exam) daemon(ctx context.Context) findings {
	status, err := api.NewClient(e.cfg.Socket).Status(ctx)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return findings{finding.Warn("this user may not ask the daemon on %s", e.cfg.Socket).FixWith("sudo lastcall doctor")}
	case err != nil:
		return findings{finding.Warn("no daemon answers on %s, so nothing is protected or drained", e.cfg.Socket).FixWith("sudo systemctl enable --now lastcall")}
	}
	found := findings{finding.Pass("%s", status.State)}
	if status.State == api.Drained && status.Reason == drain.Manual {
		found[0] = finding.Warn("drained by hand, and takes no jobs").FixWith("sudo lastcall resume")
	}
	for _, problem := range status.Problems {
		found = append(found, finding.Warn("%s problem: %s", problem.Code, problem.Message))
	}
	return found
}
