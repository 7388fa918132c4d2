// Package cloudwatch publishes whether this instance is busy, under its group's
// name. The group's average is then the share of instances at work, which a
// target-tracking policy can scale on.
package cloudwatch

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatch"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatch/types"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/agent/config"
	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/internal/when"
)

// The metric's name and its one dimension.
const (
	Metric    = "Busy"
	Dimension = "AutoScalingGroupName"
)

// Permissions lists what a Publisher needs from IAM, which is nothing when it is off.
func Permissions(settings config.CloudWatch) []cloud.Permission {
	if settings.Namespace == "" {
		return nil
	}
	return []cloud.Permission{{
		Actions:    []string{"cloudwatch:PutMetricData"},
		Resources:  []string{"*"},
		Conditions: []cloud.Condition{{Operator: "StringEquals", Key: "cloudwatch:namespace", Values: []string{settings.Namespace}}},
	}}
}

// A Publisher sends 100 for each interval in which a job ran, and 0 for any other.
type Publisher struct {
	settings config.CloudWatch
	summary  func() api.Summary
	ended    atomic.Bool // a job has ended since the last sample
}

// New returns a Publisher, which calls summary only from Publish.
func New(settings config.CloudWatch, summary func() api.Summary) *Publisher {
	return &Publisher{settings: settings, summary: summary}
}

// Observe makes a job count even if it starts and ends between two samples. It
// never blocks.
func (p *Publisher) Observe(event api.Event) {
	if event.Type == api.EventJobEnded {
		p.ended.Store(true)
	}
}

// Publish sends samples until ctx ends, and gives report the outcome of each. It
// sends nothing outside a group, in a warm pool or in Standby, and returns at once when off.
func (p *Publisher) Publish(ctx context.Context, cfg aws.Config, report func(error)) {
	if p.settings.Namespace == "" {
		return
	}
	client := cloudwatch.NewFromConfig(cfg)
	// The group is found moments after the start, and a new instance should count soon.
	for looks := 1; p.summary().Group == ""; looks++ {
		if !(when.Backoff{First: time.Second / 4, Limit: p.settings.Interval}).Sleep(ctx, looks) {
			return
		}
	}
	ticker := time.NewTicker(p.settings.Interval)
	defer ticker.Stop()
	for {
		if err := p.sample(ctx, client); ctx.Err() == nil {
			report(err)
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

func (p *Publisher) sample(ctx context.Context, client *cloudwatch.Client) error {
	now := p.summary()
	busy := p.ended.Swap(false) || now.JobCount > 0
	// An instance that can get no work would only lower the group's average.
	if now.Group == "" || now.State == api.Waiting || now.Place == api.PlacePooled || now.Place == api.PlaceStandby ||
		(now.Place == api.PlaceLeaving && now.State == api.Drained) {
		return nil
	}
	datum := types.MetricDatum{
		MetricName: new(Metric),
		Dimensions: []types.Dimension{{Name: new(Dimension), Value: &now.Group}},
		Unit:       types.StandardUnitPercent,
		Value:      new(0.0),
	}
	if busy {
		datum.Value = new(100.0)
	}
	if p.settings.Interval < time.Minute { // or CloudWatch would keep one value a minute
		datum.StorageResolution = new(int32(1))
	}
	// A late sample would be counted beside the next one.
	ctx, cancel := context.WithTimeout(ctx, p.settings.Interval/2)
	defer cancel()
	_, err := cloud.Retry(ctx, client.PutMetricData, &cloudwatch.PutMetricDataInput{
		Namespace: &p.settings.Namespace, MetricData: []types.MetricDatum{datum},
	})
	return err
}
