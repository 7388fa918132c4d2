package agent_test

import (
	"testing"
	"time"

	"github.com/lastcalld/lastcall/fake"
)

func TestLastingThrottlingIsRetriedLessOftenButOnceForEachJob(t *testing.T) {
	tell(t, func(s *story) {
		s.slowPolls()
		s.start()
		s.cloud.Inject(fake.Fault{On: setProtection, Kind: fake.Throttle})
		for range 20 {
			before := s.Count(setProtection)
			s.job(time.Hour).Wait()
			s.expect(s.Count(setProtection) > before, "an attempt for each job")
		}
		s.expect(s.Count(setProtection) < 60, "two or three attempts a job")
	})
}

func TestThrottlingLongAgoDoesNotSlowAJob(t *testing.T) {
	tell(t, func(s *story) {
		s.slowPolls()
		s.start()
		relent := s.cloud.Inject(fake.Fault{On: setProtection, Kind: fake.Throttle})
		s.job(time.Hour).Wait()
		s.pass(10 * time.Minute)
		job := s.job(time.Hour)
		relent()
		s.pass(5 * time.Second)
		s.expectWorking(job)
	})
}

func TestThrottledLookUpOfTheHookMakesWayUntilADepartureNeedsIt(t *testing.T) {
	const describeHooks = "DescribeLifecycleHooks"
	tell(t, func(s *story) {
		s.cloud.Inject(fake.Fault{On: describeHooks, Kind: fake.Throttle, Times: 1})
		s.start()
		s.pass(20 * time.Second)
		s.expectCalls(describeHooks, 1)
		s.ScaleIn()
		s.pass(moment)
		s.expectCalls(describeHooks, 2)
	})
}
