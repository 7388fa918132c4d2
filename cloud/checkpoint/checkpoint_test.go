package checkpoint_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cloud/checkpoint"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
	"github.com/lastcalld/lastcall/test/checkpointtest"
)

func TestAgainstTheFake(t *testing.T) {
	checkpointtest.Suite{Simulated: true, Schedules: 30, Start: func(t *testing.T) checkpointtest.Server {
		host := faketest.Standard(t)
		return checkpointtest.Server{Endpoint: host.Endpoint, Bucket: host.Cloud.AddBucket(fake.BucketOptions{}).Name(), Transport: host.Client().Transport}
	}}.Run(t)
}

// A site is an instance with a store, whose bucket is in another region.
type site struct {
	*faketest.Host
	*testing.T
	bucket *fake.Bucket
	opts   checkpoint.Options

	mu  sync.Mutex
	log strings.Builder
}

func newSite(t *testing.T) *site {
	s := &site{Host: faketest.Standard(t), T: t}
	s.bucket = s.Cloud.AddBucket(fake.BucketOptions{Region: "eu-west-1"})
	s.opts = checkpoint.Options{URL: "s3://" + s.bucket.Name() + "/c", Dir: t.TempDir(), Log: func(line string) { fmt.Fprintln(s, line) }}
	return s
}

// simulate runs a test on simulated time, which an open socket would hold still.
func simulate(t *testing.T, test func(*site)) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t)
		s.opts.NoSocket = true
		test(s)
	})
}

func (s *site) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.Write(p)
}

func (s *site) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *site) expect(got any, text string) {
	s.Helper()
	if !strings.Contains(fmt.Sprint(got), text) {
		s.Fatalf("got %v, want %q in it", got, text)
	}
}

func (s *site) store() *checkpoint.Store {
	store, err := checkpoint.NewStore(s.Context(), s.Session, s.opts)
	s.must(err)
	return store
}

func (s *site) restore() *checkpoint.Folder {
	s.Helper()
	folder, err := s.store().Restore(s.Context(), "job")
	s.must(err)
	s.Cleanup(folder.Close)
	return folder
}

func (s *site) write(folder *checkpoint.Folder, state string) string {
	path := filepath.Join(folder.Path(), "state")
	s.must(os.WriteFile(path, []byte(state), 0o600))
	return path
}

func (s *site) expectState(want string) {
	s.Helper()
	if got, _ := os.ReadFile(filepath.Join(s.restore().Path(), "state")); string(got) != want {
		s.Fatalf("restored %.50q, want %.50q", got, want)
	}
}

func TestALeavingJobUsesAllTheTimeItHas(t *testing.T) {
	simulate(t, func(s *site) {
		folder := s.restore()
		s.write(folder, "one")
		time.AfterFunc(10*time.Minute, s.Cloud.Inject(fake.Fault{On: "s3", Kind: fake.Hang}))
		if !folder.Leave(s.Context(), "") {
			s.Fatal(s.log.String())
		}

		folder = s.restore()
		s.write(folder, "two")
		mend := s.Cloud.Inject(fake.Fault{On: "PutObject", Kind: fake.Throttle})
		ctx, cancel := context.WithTimeout(s.Context(), 100*time.Second)
		defer cancel()
		if began := time.Now(); folder.Leave(ctx, "") || time.Since(began) != 100*time.Second {
			s.Fatalf("it gave up after %s", time.Since(began))
		}
		s.expect(&s.log, "was not stored: PutObject: SlowDown")
		mend()
		s.expectState("one")
	})
}

func TestAJobNeverStartsOverBecauseS3IsDownOrRefuses(t *testing.T) {
	for kind, cause := range map[fake.FaultKind]string{fake.ServerError: "ServiceUnavailable", fake.Hang: "no answer in time", fake.Deny: "denied"} {
		simulate(t, func(s *site) {
			s.must(s.restore().Save(s.Context()))
			defer s.Cloud.Inject(fake.Fault{On: "GetObject", Kind: kind})()
			began := time.Now()
			_, err := s.store().Restore(s.Context(), "job")
			if s.expect(strings.ToLower(fmt.Sprint(err)), strings.ToLower(cause)); time.Since(began) > 2*time.Minute {
				s.Errorf("%s: it took %s", kind, time.Since(began))
			}
		})
	}
}

// slowLink sends 10,000 bytes a second.
type slowLink struct{ next http.RoundTripper }

func (l slowLink) RoundTrip(req *http.Request) (*http.Response, error) {
	if body := req.Body; body != nil {
		req = req.Clone(req.Context())
		req.Body = slowBody{body}
	}
	return l.next.RoundTrip(req)
}

type slowBody struct{ io.ReadCloser }

func (b slowBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p[:min(len(p), 10_000)])
	time.Sleep(time.Duration(n) * time.Second / 10_000)
	return n, err
}

func TestASlowLinkIsNotCutOffAndShowsProgress(t *testing.T) {
	simulate(t, func(s *site) {
		s.Session, s.opts.Terminal = cloud.Local(s.Endpoint, &http.Client{Transport: slowLink{s.Client().Transport}}), s
		folder, began := s.restore(), time.Now()
		s.write(folder, strings.Repeat("x", 1<<20))
		s.must(folder.Save(s.Context()))
		if took := time.Since(began); took > 106*time.Second {
			s.Errorf("1 MiB took %s", took)
		}
		s.expect(&s.log, "storing the checkpoint: 0 bytes of 1.0 MiB")
	})
}

// Behind a proxy that takes a whole upload at once, a slow link looks like a late answer.
func TestALargeUploadIsGivenTimeForItsAnswer(t *testing.T) {
	simulate(t, func(s *site) {
		folder := s.restore()
		s.write(folder, strings.Repeat("x", 8<<20))
		puts := s.Count("PutObject")
		s.Cloud.Inject(fake.Fault{On: "PutObject", Kind: fake.DelayAnswer, Delay: 20 * time.Second, Times: 1})
		s.must(folder.Save(s.Context()))
		if n := s.Count("PutObject") - puts; n != 3 {
			s.Errorf("the content, the manifest and the head took %d uploads", n)
		}
	})
}

func TestAFolderPastTheLimitsIsRefusedBeforeAnythingIsSent(t *testing.T) {
	s := newSite(t)
	folder := s.restore()
	path, puts := s.write(folder, ""), s.Count("PutObject")
	s.must(os.Truncate(path, 1<<40+1))
	s.expect(folder.Save(s.Context()), "larger than 1024.0 GiB, which is the limit")
	s.must(os.Remove(path))
	s.must(os.MkdirAll(filepath.Join(folder.Path(), strings.Repeat(strings.Repeat("d", 250)+"/", 9)), 0o700))
	s.expect(folder.Save(s.Context()), "longer than 2048 bytes")
	if s.Count("PutObject") != puts {
		t.Error("something was sent")
	}
}

// A write to memory that is mapped and dirty already changes nothing that stat shows.
func TestAChangeThroughMappedMemoryIsStored(t *testing.T) {
	s := newSite(t)
	folder := s.restore()
	file, err := os.OpenFile(s.write(folder, "000"), os.O_RDWR, 0)
	s.must(err)
	memory, err := syscall.Mmap(int(file.Fd()), 0, 3, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	s.must(errors.Join(err, file.Close()))
	copy(memory, "one")
	s.must(folder.Save(s.Context()))
	copy(memory, "two")
	s.must(syscall.Munmap(memory))
	s.must(folder.Save(s.Context()))
	s.expectState("two")
}

func TestAFileThatMayBeHalfWrittenIsNotStored(t *testing.T) {
	simulate(t, func(s *site) {
		folder := s.restore()
		closing, err := os.OpenFile(s.write(folder, "one"), os.O_WRONLY, 0)
		s.must(err)
		time.AfterFunc(time.Second, func() { closing.Close() })
		if !folder.LeaveWhenIdle(s.Context()) {
			s.Fatal(s.log.String())
		}

		folder = s.restore()
		file, err := os.OpenFile(s.write(folder, "tw"), os.O_WRONLY, 0)
		s.must(err)
		defer file.Close()
		if folder.LeaveWhenIdle(s.Context()) {
			s.Fatal("it was stored")
		}
		s.expect(&s.log, `was not stored: the worker still has "state" open for writing; the one from 2000-01-01T00:00:01Z stands`)
		s.expectState("one")
	})
}

func TestAWorkerThatWorksOnAfterItsRequestStillLeavesACheckpoint(t *testing.T) {
	simulate(t, func(s *site) {
		folder, last := s.restore(), make(chan int)
		s.Cloud.Inject(fake.Fault{On: "s3", Kind: fake.DelayAnswer, Delay: time.Second})
		go func() {
			step := 0
			for ; step < 1000 && os.WriteFile(filepath.Join(folder.Path(), "state"), fmt.Append(nil, step), 0o600) == nil; step++ {
				time.Sleep(90 * time.Millisecond)
			}
			last <- step - 1
		}()
		folder.LeaveWhenIdle(s.Context())
		s.expectState(fmt.Sprint(<-last))
		s.Cloud.ClearFaults()
	})
}

func TestAJobAsksForASaveThroughItsFolder(t *testing.T) {
	s := newSite(t)
	s.opts.Dir = filepath.Join(s.opts.Dir, strings.Repeat("longer than a socket's path", 6))
	folder := s.restore()
	s.write(folder, "one")
	s.must(checkpoint.Request(folder.Path() + "/"))
	s.expectState("one")
	s.expect(checkpoint.Request(folder.Path()), "was not stored: another holder")
	folder.Delete(s.Context())
	s.expect(checkpoint.Request(folder.Path()), "is not the checkpoint folder of a running job")
}

func TestAFolderThatBecameALinkIsNotFollowed(t *testing.T) {
	s := newSite(t)
	folder := s.restore()
	s.must(errors.Join(os.Remove(folder.Path()), os.Symlink(t.TempDir(), folder.Path())))
	s.expect(folder.Save(s.Context()), "was not stored")
}

func TestAJobKeepsItsPathUnlessThatMayBeInUse(t *testing.T) {
	s := newSite(t)
	pathOfOneRun := func() string {
		folder, err := s.store().Restore(s.Context(), "job")
		s.must(err)
		defer folder.Close()
		return folder.Path()
	}
	first := pathOfOneRun()
	if living := s.restore(); living.Path() != first || pathOfOneRun() == first {
		t.Errorf("the paths were %s and %s, or two holders shared one", first, living.Path())
	} else {
		s.write(living, "the other holder has removed nothing")
	}
	s.opts.Dir, s.opts.Warm = t.TempDir(), true
	if first = pathOfOneRun(); pathOfOneRun() == first {
		t.Error("a warm worker got one path twice")
	}
}
