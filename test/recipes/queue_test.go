package recipes

import (
	"fmt"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/cloud/checkpoint"
	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/sim"
)

func encoderInstance(c *fake.Cloud, p page) *fake.Instance {
	c.AddBucket(fake.BucketOptions{Name: p.find(`bucket: (\S+)`)})
	return c.AddGroup(p.group()).Launch(fake.InstanceOptions{Age: time.Hour})
}

// bootEncoder returns an instance that has just begun a three-hour job.
func bootEncoder(s *story) (*sim.Node, *sim.Job) {
	node := s.boot(encoderInstance(s.cloud, s.page))
	job := node.Run(&sim.Job{ID: "encode", Length: 3 * time.Hour, Request: api.JobRequest{Grace: api.Duration(checkpoint.Grace)}})
	s.pass(0)
	return node, job
}

func TestAScaleInWaitsOutAThreeHourJob(t *testing.T) {
	queueWorkers.tell(t, func(s *story) {
		node, job := bootEncoder(s)
		node.Group().SetDesired(0)

		s.pass(3 * time.Hour)
		s.expectFate(job, sim.Finished)
		s.expect(node.State().Lifecycle == fake.InService, "the instance to have stayed in service: %+v", node.State())

		s.within(3*time.Minute, "the idle instance is terminated", gone(node))
		s.expectHookCompleted(node, s.cleanReport(node).Ended)
	})
}

func TestATerminationThatIgnoresProtectionWaitsForTheJobOnHeartbeats(t *testing.T) {
	queueWorkers.tell(t, func(s *story) {
		node, job := bootEncoder(s)
		node.ForceTerminate()

		s.pass(3*time.Hour + time.Minute)
		s.expectHookCompleted(node, s.expectFate(job, sim.Finished).Ended)
		s.expect(!heard(job, api.EventNotice, drain.Lifecycle).Time.IsZero(), "the job to have been told")
		s.cleanReport(node)
	})
}

func TestAHintedEncoderFinishesItsJobAndMakesWayForItsReplacement(t *testing.T) {
	queueWorkers.tell(t, func(s *story) {
		node, job := bootEncoder(s)
		s.pass(150 * time.Minute)
		node.Rebalance()

		s.pass(30 * time.Minute)
		s.expectFate(job, sim.Finished)
		s.expect(!heard(job, api.EventNotice, drain.Rebalance).Time.IsZero(), "the job to have been told")
		s.expectFate(s.job(node, "next", time.Hour), sim.Refused)
		s.within(2*time.Minute, "the instance is terminated", gone(node))
	})
}

func TestASpotNoticeStopsTheJobAfter9SecondsAndShipsItsLog(t *testing.T) {
	queueWorkers.tell(t, func(s *story) {
		s.poll = 500 * time.Millisecond
		s.writeFile("log/encoder/encode.log", "part 1\n")
		node, job := bootEncoder(s)
		noticed := time.Now()
		node.Interrupt(fake.SpotTerminate, fake.SpotWarning)

		s.pass(fake.SpotWarning - time.Second)
		left := s.expectFate(job, sim.Stopped).Ended.Sub(noticed)
		s.expect(left.Round(time.Second) == 9*time.Second, "9 s for the job, not %s", left)
		logs := path.Join("drains", node.ID(), s.cleanReport(node).ID) + "/"
		shipped := s.cloud.Bucket(s.find(`bucket: (\S+)`)).Objects(logs)
		s.expect(len(shipped) == 2, "the log and the report under %s, not %d objects", logs, len(shipped))
	})
}

// installEncoder installs the page's script. The part slow takes until it is stopped.
func (h *host) installEncoder(slow string) {
	h.install("encode", h.block("encode-part"))
	h.install("encode-part", "#!/bin/sh\necho \"$2\"\nexec >\"$3\"\nprintf '%s ' \"$1\"\n[ $2 != "+slow+" ] || sleep 600\necho \"$2\"\n")
	h.install("publish-video", "#!/bin/sh\ncat >"+h.Path("published")+"\n")
	h.WriteFile("log/encoder/encode.log", "")
}

func TestASpotNoticeMovesTheJobAndRepeatsOnePart(t *testing.T) {
	t.Parallel()
	first := queueWorkers.follow(t, encoderInstance)
	first.installEncoder("025")
	checkpoints := first.Cloud.AddBucket(fake.BucketOptions{Name: first.find(`--checkpoint s3://([^/]+)`)})
	queue := first.Cloud.AddQueue(fake.QueueOptions{Name: first.find(`consume --queue (\S+)`), Visibility: time.Hour})
	queue.Send("video-42")
	first.StartDaemon()
	first.startUnit("encoder.service")
	first.Eventually("the slow part is under way", func() bool { return strings.Contains(first.ReadFile("log/encoder/encode.log"), "025") })
	first.Interrupt(fake.SpotTerminate, time.Minute)
	first.Eventually("the message is back", func() bool { return queue.Counts().Visible == 1 })

	second := queueWorkers.follow(t, func(*fake.Cloud, page) *fake.Instance { return first.Group().Launch(fake.InstanceOptions{}) })
	second.installEncoder("none")
	second.StartDaemon()
	second.startUnit("encoder.service")
	second.Eventually("the message and its checkpoint are deleted", func() bool { return queue.Counts().Deleted == 1 && len(checkpoints.Objects("")) == 0 })

	var whole strings.Builder
	for part := 1; part <= 100; part++ {
		fmt.Fprintf(&whole, "video-42 %03d\n", part)
	}
	if parts := strings.Fields(second.ReadFile("log/encoder/encode.log")); parts[0] != "025" || second.ReadFile("published") != whole.String() {
		t.Errorf("the second instance did %q, and published:\n%s", parts, second.ReadFile("published"))
	}
}
