package s3

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/lastcalld/lastcall/drain"
	"github.com/lastcalld/lastcall/fake"
)

func TestASecondRunSendsOnlyWhatIsNew(t *testing.T) {
	story(t, func(r *rig) {
		r.step.Prefix, r.folder = "{reason}", "spot/i-0abc/"+r.env.DrainID
		r.append("quiet.log", "nothing new\n")
		r.append("app.log", "one\n")
		r.notice()
		r.kill()
		if n := len(r.bucket.Objects("")); n != 2 {
			r.Errorf("called off, the step left %d objects, want two pieces and no report", n)
		}
		r.env.Reason = drain.Shutdown
		r.append("app.log", "two\n")
		r.rename("app.log", "app.log.1")
		r.append("app.log", "three\n")
		puts := r.puts()
		r.must(r.flush())
		r.expect("app.log", "one\ntwo\nthree\n")
		if keys := puts(); len(keys) != 3 || r.report().Logs.Files != 2 {
			r.Errorf("the second run stored %q, and reports %+v", keys, r.report().Logs)
		}
	})
}

func TestWithoutALedgerASecondRunDoublesNothing(t *testing.T) {
	story(t, func(r *rig) {
		r.loseLedger()
		var want strings.Builder
		for i := range uint64(3) {
			r.notice()
			for j := range uint64(2) {
				text := lines(2*i+j, pieceSize/5)
				r.append("app.log", text)
				want.WriteString(text)
				r.wait(10 * time.Second)
			}
			r.kill()
		}
		r.must(r.flush())
		r.expect("app.log", want.String())
	})
}

func TestWithoutALedgerATruncationOverwritesNothing(t *testing.T) {
	story(t, func(r *rig) {
		r.loseLedger()
		r.append("app.log", "before\n")
		r.notice()
		r.kill()
		r.copyTruncate("app.log.1")
		r.append("app.log", "after\n")
		r.must(r.flush())
		if got := r.zcat(r.path("app.log")); got != "before\nafter\n" && got != "after\nbefore\n" {
			r.Errorf("the bucket has %q", got)
		}
	})
}

func TestAnUploadThatArrivesLateReplacesNothingNewer(t *testing.T) {
	for name, restart := range map[string]bool{"after a timeout": false, "after a restart": true} {
		t.Run(name, func(t *testing.T) {
			story(t, func(r *rig) {
				r.cloud.Inject(fake.Fault{On: "PutObject", Kind: fake.Delay, Delay: time.Minute, Times: 1})
				r.append("app.log", "one\n")
				r.notice()
				if restart {
					r.kill()
				}
				r.append("app.log", "two\n")
				r.must(r.flush())
				r.wait(time.Minute)
				r.expect("app.log", "one\ntwo\n")
			})
		})
	}
}

func TestAnUploadThatHangsAtTheTurnIsSentAgain(t *testing.T) {
	story(t, func(r *rig) {
		r.cloud.Inject(fake.Fault{On: "PutObject", Kind: fake.Hang, Times: 3})
		r.append("app.log", "one\n")
		r.notice()
		r.wait(16 * time.Second) // into the last and longest try
		r.append("app.log", "two\n")
		r.must(r.flush())
		r.expect("app.log", "one\ntwo\n")
	})
}

func TestEveryByteArrivesOnceWhateverHappens(t *testing.T) {
	text := lines(1, 3*minPiece)
	for seed := range uint64(5) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			story(t, func(r *rig) {
				random := rand.New(rand.NewPCG(seed, 0))
				kinds := []fake.FaultKind{fake.Throttle, fake.Deny, fake.Reset, fake.Hang, fake.LoseAnswer, fake.HangAnswer, fake.Delay}
				var want strings.Builder
				write := func(turn, size int) {
					more := fmt.Sprintln("turn", turn) + text[len(text)-size:]
					r.append("app.log", more)
					want.WriteString(more)
				}
				write(0, 0)
				r.notice()
				for turn := 1; turn <= 40; turn++ {
					restart := random.IntN(5) == 0
					if restart {
						r.kill()
					}
					write(turn, random.IntN(len(text))>>random.IntN(12))
					switch random.IntN(10) {
					case 0:
						r.rename("app.log", fmt.Sprint("app.log.", turn))
					case 1:
						r.copyTruncate(fmt.Sprint("app.log.", turn))
					case 2, 3:
						r.cloud.Inject(fake.Fault{On: "s3", Kind: kinds[random.IntN(len(kinds))], Times: 1 + random.IntN(4), Delay: 20 * time.Second})
					}
					write(-turn, 0)
					if restart {
						r.notice()
					}
					r.wait(time.Duration(2+random.IntN(10)) * time.Second)
				}
				r.cloud.ClearFaults()
				r.must(r.flush())
				r.wait(time.Minute)
				r.expect("app.log", want.String())
			})
		})
	}
}

func TestOneDeniedFileStopsNoOther(t *testing.T) {
	story(t, func(r *rig) {
		r.must(r.cloud.SetPolicy([]byte(`{"Statement": [{"Effect": "Allow", "Action": "s3:PutObject", "Resource": "*"},
			{"Effect": "Deny", "Action": "s3:PutObject", "Resource": "*/audit.log/*"}]}`)))
		r.append("audit.log", "denied\n")
		r.append("app.log", "fine\n")
		r.notice()
		r.wait(time.Minute)
		began := time.Now()
		if err := r.flush(); err == nil || !strings.Contains(err.Error(), "explicit deny") || time.Since(began) > 0 {
			r.Errorf("after %s the step returned %v", time.Since(began), err)
		}
		r.expect("app.log", "fine\n")
		if lost := r.report().Logs.NotShipped; len(lost) != 1 || string(lost[0].Path) != r.path("audit.log") || *lost[0].To != 7 {
			r.Errorf("not shipped: %+v", lost)
		}
	})
}

func TestOneUnreadableFileStopsNoOther(t *testing.T) {
	if os.Geteuid() == 0 {
		t.Skip("root can read every file")
	}
	story(t, func(r *rig) {
		r.append("closed.log", "private\n")
		r.append("app.log", "fine\n")
		r.must(os.Chmod(r.path("closed.log"), 0))
		if err := r.flush(); err == nil || !strings.Contains(err.Error(), "closed.log was not shipped in full: permission denied") {
			r.Errorf("the step returned %v", err)
		}
		r.expect("app.log", "fine\n")
	})
}

func TestWhenTimeRunsOutTheReportSaysWhatIsMissing(t *testing.T) {
	story(t, func(r *rig) {
		r.append("app.log", "sent\n")
		r.notice()
		r.append("app.log", "too late\n")
		heal := r.cloud.Inject(fake.Fault{On: "PutObject", Kind: fake.Hang})
		time.AfterFunc(15*time.Second+time.Millisecond, heal)
		began := time.Now()
		if err := r.flush(); err == nil || time.Since(began).Truncate(time.Second) != 15*time.Second {
			r.Errorf("after %s the step returned %v", time.Since(began), err)
		}
		r.expect("app.log", "sent\n")
		if lost := r.report().Logs.NotShipped; len(lost) != 1 || *lost[0].From != 5 || *lost[0].To != 14 || lost[0].Reason != outOfTime {
			r.Errorf("not shipped: %+v", lost)
		}
	})
}

func TestAnOutageThatEndsInTheFlushCostsNothing(t *testing.T) {
	story(t, func(r *rig) {
		heal := r.cloud.Inject(fake.Fault{On: "s3", Kind: fake.Throttle})
		r.append("app.log", "one\n")
		r.notice()
		r.wait(20 * time.Minute)
		if n := r.cloud.Count("PutObject"); n > 60 {
			r.Errorf("%d requests in 20 minutes of throttling", n)
		}
		r.append("app.log", "two\n")
		time.AfterFunc(10*time.Second, heal)
		r.must(r.flush())
		r.expect("app.log", "one\ntwo\n")
	})
}
