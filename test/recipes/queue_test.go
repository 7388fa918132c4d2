package recipes

import (
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/agent/api"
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
	return node, s.job(node, "encode", 3*time.Hour)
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

func TestASpotNoticeLeavesAJob85SecondsAndShipsItsLog(t *testing.T) {
	queueWorkers.tell(t, func(s *story) {
		s.poll = 500 * time.Millisecond
		s.writeFile("log/encoder/encode.log", "part 1\n")
		node, job := bootEncoder(s)
		noticed := time.Now()
		node.Interrupt(fake.SpotTerminate, fake.SpotWarning)

		s.pass(fake.SpotWarning - time.Second)
		left := s.expectFate(job, sim.Stopped).Ended.Sub(noticed)
		s.expect(left.Round(time.Second) == 85*time.Second, "85 s for the job, not %s", left)
		logs := path.Join("drains", node.ID(), s.cleanReport(node).ID) + "/"
		shipped := s.cloud.Bucket(s.find(`bucket: (\S+)`)).Objects(logs)
		s.expect(len(shipped) == 2, "the log and the report under %s, not %d objects", logs, len(shipped))
	})
}

// installEncoder installs the page's script. Its parts are slow until the file hurry exists.
func (h *host) installEncoder(hurry string) {
	h.install("encode", h.block("encode-part"))
	h.install("encode-part", "#!/bin/sh\necho \"$1 $2\"\n[ -e "+hurry+" ] || sleep 0.3\n")
	must(h.t, os.MkdirAll(h.Path("checkpoints"), 0o755))
	h.WriteFile("log/encoder/encode.log", "")
}

func TestASpotNoticeCheckpointsTheJobAndAnotherInstanceTakesItUp(t *testing.T) {
	t.Parallel()
	first := queueWorkers.follow(t, encoderInstance)
	first.installEncoder("hurry")
	queue := first.Cloud.AddQueue(fake.QueueOptions{Name: first.find(`consume --queue (\S+)`), Visibility: time.Hour})
	checkpoint := path.Join("checkpoints", queue.Send("video-42"))
	first.StartDaemon()
	first.startUnit("encoder.service")
	first.Eventually("a part is done", func() bool { return strings.Contains(first.ReadFile("log/encoder/encode.log"), "video-42 1\n") })

	first.ShowSpotNotice(fake.SpotTerminate, fake.SpotWarning)
	first.WaitFile(checkpoint)
	if counts := queue.Counts(); counts.InFlight != 1 || first.Status().JobCount != 1 {
		t.Fatalf("the job did not go on after its checkpoint: %+v", counts)
	}
	first.ShowSpotNotice(fake.SpotTerminate, 2*time.Second) // spares the test the rest of the two minutes
	first.Eventually("the message is back", func() bool { return queue.Counts().Visible == 1 })

	second := queueWorkers.follow(t, func(*fake.Cloud, page) *fake.Instance { return first.Group().Launch(fake.InstanceOptions{}) })
	second.installEncoder("hurry")
	second.WriteFile(checkpoint, first.ReadFile(checkpoint))
	second.WriteFile("hurry", "")
	second.StartDaemon()
	second.startUnit("encoder.service")
	second.Eventually("the message is deleted", func() bool { return queue.Counts().Deleted == 1 })

	var want []string
	saved, _ := strconv.Atoi(strings.TrimSpace(first.ReadFile(checkpoint)))
	for part := saved; part < 100; part++ {
		want = append(want, "video-42 "+strconv.Itoa(part)+"\n")
	}
	if got := slices.Collect(strings.Lines(second.ReadFile("log/encoder/encode.log"))); saved == 0 || !slices.Equal(got, want) {
		t.Errorf("after a checkpoint at part %d, the second instance did %q", saved, got)
	}
}
