package rehearsal

import (
	"slices"
	"time"

	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/drain/ecs"
	"github.com/lastcalld/lastcall/drain/elb"
	"github.com/lastcalld/lastcall/drain/route53"
	"github.com/lastcalld/lastcall/drain/sqs"
	"github.com/lastcalld/lastcall/fake"
)

// shortDelay stands in for every TTL, deregistration delay and task's stop. It is
// long enough to show on the timeline.
const shortDelay = time.Second

// build launches the instance, and gives the fake what the config's steps expect
// to find. A bucket appears by itself, in the region that its step looks in.
func (s *stage) build(cfg config.Config) error {
	var group fake.GroupOptions
	if slices.ContainsFunc(steps[*elb.Step](cfg), func(step *elb.Step) bool { return len(step.TargetGroupARNs) == 0 }) {
		group.TargetGroups = append(group.TargetGroups, s.cloud.AddTargetGroup(fake.TargetGroupOptions{Delay: shortDelay}))
	}
	group.NoReplacements = true
	if err := s.launch(cfg, group); err != nil {
		return err
	}
	for _, step := range steps[*elb.Step](cfg) {
		for _, arn := range step.TargetGroupARNs {
			s.cloud.AddTargetGroup(fake.TargetGroupOptions{Name: arn, Delay: shortDelay}).Register(s.instance.ID())
		}
	}
	for _, step := range steps[*sqs.Step](cfg) {
		s.cloud.AddQueue(fake.QueueOptions{Name: step.QueueURL})
	}
	if found := steps[*ecs.Step](cfg); len(found) > 0 {
		member := s.instance.JoinCluster(found[0].Cluster)
		member.RunTask(fake.TaskOptions{Service: "web", StopTakes: shortDelay})
		member.RunTask(fake.TaskOptions{Service: "log-router", Daemon: true})
	}
	s.buildZones(steps[*route53.Step](cfg))
	return nil
}

// buildZones puts the instance's value in each record, so that even a step which
// would register it finds a brief TTL.
func (s *stage) buildZones(steps []*route53.Step) {
	type setKey struct{ zone, name, recordType, id string }
	zones, values := map[string]*fake.Zone{}, map[setKey][]string{}
	for _, step := range steps {
		entry, err := step.Entry(&drain.Env{Instance: s.instance.Identity()})
		if err != nil {
			continue // the step will fail, and say why
		}
		if zones[entry.Zone] == nil {
			zones[entry.Zone] = s.cloud.AddZone(fake.ZoneOptions{ID: entry.Zone})
		}
		key := setKey{entry.Zone, entry.Name, string(entry.Type), entry.SetID}
		if !slices.Contains(values[key], entry.Value) {
			values[key] = append(values[key], entry.Value)
		}
		record := fake.Record{Name: key.name, Type: key.recordType, SetIdentifier: key.id, TTL: int64(shortDelay.Seconds()), Values: values[key]}
		if key.id != "" {
			record.Weight = new(int64(1))
		}
		zones[entry.Zone].Put(record)
	}
}

// steps returns the config's steps of one type.
func steps[Step drain.Step](cfg config.Config) (found []Step) {
	for _, spec := range cfg.Steps {
		if step, ok := spec.Step.(Step); ok {
			found = append(found, step)
		}
	}
	return found
}
