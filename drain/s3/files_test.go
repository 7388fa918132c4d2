package s3

import (
	"compress/gzip"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/test/loggen"
)

func lines(seed uint64, size int) string { return string(loggen.Bytes(seed, size-1)) + "\n" }

func TestTheBucketGetsWhatTheFilesHold(t *testing.T) {
	story(t, func(r *rig) {
		noise := make([]byte, 300_000)
		rand.Read(noise)
		files := map[string]string{
			"large.log": lines(1, 2*pieceSize+5), "exact.log": lines(2, pieceSize), "empty.log": "",
			"unfinished.log": "no newline", "old/app.log.2.gz": string(noise), "old/zeros": "\x00\x00data",
			"old/a b+c&d=é?#[1].log": "odd\n",
		}
		for name, text := range files {
			r.append(name, text)
		}
		r.step.Paths = append(r.step.Paths, r.path("old"), r.path("large.log"), r.path("none/*"))
		r.must(r.flush())

		total := 0
		for name, text := range files {
			r.expect(name, text)
			total += len(text)
		}
		if n := len(r.pieces(r.path("empty.log"))); n != 1 {
			r.Errorf("the empty file has %d pieces, want 1", n)
		}
		stored := r.report()
		if logs := stored.Logs; stored.Reason != "spot" || logs.Files != len(files) || logs.Bytes != int64(total) ||
			len(logs.NotShipped) != 0 || len(logs.Notes) != 1 || logs.Notes[0].Reason != "matches no file" {
			r.Errorf("report.json: %+v", stored)
		}
		if want := "shipped 12.3 MiB of 7 files to s3://example-logs/" + r.folder + "/"; r.host.Detail() != want {
			r.Errorf("the step says %q, want %q", r.host.Detail(), want)
		}
	})
}

func TestNamesThatAKeyCannotHoldStayApart(t *testing.T) {
	story(t, func(r *rig) {
		deep := strings.Repeat(strings.Repeat("é", 100)+"/", 6)
		for _, name := range []string{"a\n\xff", "a%0A%FF", deep + "1", deep + "2"} {
			r.append(name, name)
		}
		r.step.Paths = []string{r.dir}
		r.notice()
		r.kill()
		r.must(r.flush())
		r.expect("a%0A%FF", "a\n\xff")
		r.expect("a%250A%25FF", "a%0A%FF")
		folders := map[string]bool{}
		for _, object := range r.pieces(r.dir) {
			folders[path.Dir(object.Key)] = true
		}
		if len(folders) != 4 || len(r.pieces(r.dir)) != 4 {
			r.Errorf("four files went to %v", folders)
		}
	})
}

func TestTheFlushSendsOnlyTheLastLines(t *testing.T) {
	story(t, func(r *rig) {
		early := lines(1, pieceSize+minPiece)
		r.append("app.log", early)
		r.append("quiet.log", "nothing new\n")
		r.notice()
		r.append("new.log", "born in the drain\n")
		r.wait(2 * time.Second)
		r.expect("app.log", early)
		r.expect("new.log", "born in the drain\n")

		r.append("app.log", "last words\n")
		puts := r.puts()
		r.must(r.flush())
		r.expect("app.log", early+"last words\n")
		keys := puts()
		if last, _ := r.bucket.Object(keys[0]); len(keys) != 2 || len(last.Body) > 100 || path.Base(keys[1]) != "report.json" {
			r.Errorf("the flush stored %q, the first with %d bytes", keys, len(last.Body))
		}
	})
}

func TestASlowLogMakesFewObjectsAndRequests(t *testing.T) {
	story(t, func(r *rig) {
		var written strings.Builder
		r.notice()
		for i := range 1800 {
			line := lines(uint64(i), 200)
			written.WriteString(line)
			r.append("app.log", line)
			r.wait(2 * time.Second)
		}
		r.must(r.flush())
		r.expect("app.log", written.String())
		if objects, puts := len(r.pieces(r.path("app.log"))), r.cloud.Count("PutObject"); objects != 2 || puts > 70 {
			r.Errorf("an hour of lines made %d objects in %d requests", objects, puts)
		}
	})
}

func TestRotationByRenameKeepsLinesWrittenAfterIt(t *testing.T) {
	for name, pattern := range map[string]string{"out of the paths": "*.log", "within the paths": "*"} {
		t.Run(name, func(t *testing.T) {
			story(t, func(r *rig) {
				r.step.Paths = []string{r.path(pattern)}
				old := r.open("app.log", os.O_APPEND)
				defer old.Close()
				r.write(old, "one\n")
				r.notice()
				r.rename("app.log", "app.log.1")
				r.append("app.log", "four\n")
				r.write(old, "two\n")
				r.wait(10 * time.Minute)
				r.write(old, "three\n")
				r.must(r.flush())
				r.expect("app.log", "one\ntwo\nthree\nfour\n")
				r.expect("app.log.1", "")
			})
		})
	}
}

func TestCopyTruncateKeepsTheLinesOnlyTheCopyHas(t *testing.T) {
	for name, flag := range map[string]int{"the writer appends": os.O_APPEND, "the writer keeps its offset": 0} {
		t.Run(name, func(t *testing.T) {
			story(t, func(r *rig) {
				file, want := r.open("app.log", flag), "header\n"
				defer file.Close()
				r.write(file, want)
				r.notice()
				for i, size := range []int{100, 10_000, 20_000} {
					unseen, regrown := fmt.Sprintln("unseen", i), lines(uint64(i), size)
					r.write(file, unseen)
					r.copyTruncate(fmt.Sprint("app.log-", i))
					r.write(file, regrown)
					want += unseen + regrown
					r.wait(2 * time.Second)
				}
				r.must(r.flush())
				r.expect("app.log", want)
			})
		})
	}
}

func TestACopyThatWasCompressedAtOnceStillGivesTheLastLines(t *testing.T) {
	story(t, func(r *rig) {
		r.append("app.log", "sent\n")
		r.notice()
		r.append("app.log", "only in the copy\n")
		file := r.open("app.log.1.gz", 0)
		zip := gzip.NewWriter(file)
		_, err := io.WriteString(zip, "sent\nonly in the copy\n")
		r.must(errors.Join(err, zip.Close(), file.Close(), os.Truncate(r.path("app.log"), 0)))
		r.append("app.log", "after\n")
		r.wait(2 * time.Second)
		r.must(r.flush())
		r.expect("app.log", "sent\nonly in the copy\nafter\n")
		if left, _ := os.ReadDir(r.env.Dir); len(left) != 1 {
			r.Errorf("the step's folder holds %v, want only the ledger", left)
		}
	})
}

func TestAnotherFileIsNotTakenForTheCopy(t *testing.T) {
	story(t, func(r *rig) {
		r.append("app.log", "same start\n")
		r.notice()
		r.append("secret", "same start\npassword\n")
		r.must(os.Symlink("secret", r.path("app.log.1")))
		r.append("private/secret", "same start\npassword\n")
		r.must(os.Link(r.path("private/secret"), r.path("app.log.2")))
		if os.Geteuid() == 0 {
			r.append("app.log.3", "same start\npassword\n")
			r.must(os.Chown(r.path("app.log.3"), 12345, 12345))
		}
		r.must(os.Truncate(r.path("app.log"), 0))
		r.must(r.flush())
		r.expectAt(r.dir, "same start\n")
	})
}

func TestBytesThatWereSeenOutlastTheirFile(t *testing.T) {
	one := lines(1, 2000)
	for name, lose := range map[string]func(r *rig){
		"overwritten": func(r *rig) { r.must(os.Truncate(r.path("app.log"), 0)) },
		"copied too early": func(r *rig) {
			r.append("app.log.1", one)
			r.must(os.Truncate(r.path("app.log"), 0))
		},
		"overwritten in an outage": func(r *rig) {
			heal := r.cloud.Inject(fake.Fault{On: "s3", Kind: fake.ServerError})
			r.wait(time.Minute)
			r.must(os.Truncate(r.path("app.log"), 0))
			r.wait(time.Minute)
			heal()
		},
	} {
		t.Run(name, func(t *testing.T) {
			story(t, func(r *rig) {
				r.append("app.log", one)
				r.notice()
				r.append("app.log", "two\n")
				r.wait(3 * time.Second)
				lose(r)
				r.append("app.log", "three\n")
				r.must(r.flush())
				r.expect("app.log", one+"two\nthree\n")
			})
		})
	}
}

func TestWhatMemoryCouldNotSaveFromATruncationIsReported(t *testing.T) {
	story(t, func(r *rig) {
		const kept = 2 << 20
		heal := r.cloud.Inject(fake.Fault{On: "s3", Kind: fake.ServerError})
		text := lines(1, kept+1000)
		r.append("app.log", text)
		r.notice()
		r.wait(2 * time.Second)
		r.must(os.Truncate(r.path("app.log"), 0))
		r.append("app.log", "after\n")
		heal()
		if err := r.flush(); err == nil || !strings.Contains(err.Error(), "truncated") {
			r.Errorf("the step returned %v", err)
		}
		r.expect("app.log", text[1000:]+"after\n")
		if lost := r.report().Logs.NotShipped; len(lost) != 1 || *lost[0].From != 0 || *lost[0].To != 1000 {
			r.Errorf("not shipped: %+v", lost)
		}
	})
}

func TestADeletedFileIsReadToItsEnd(t *testing.T) {
	story(t, func(r *rig) {
		file := r.open("app.log", os.O_APPEND)
		defer file.Close()
		r.notice()
		r.must(os.Remove(r.path("app.log")))
		r.wait(10 * time.Second)
		r.write(file, "into the void\n")
		r.wait(2 * deletedGrace)
		r.append("app.log", "reborn\n")
		r.must(r.flush())
		r.expect("app.log", "into the void\nreborn\n")
	})
}

func TestHolesAreSkippedAndNoted(t *testing.T) {
	story(t, func(r *rig) {
		file := r.open("sparse.log", 0)
		defer file.Close()
		r.write(file, "start\n")
		_, err := file.WriteAt([]byte("end\n"), 1<<40)
		r.must(err)
		r.must(r.flush())
		r.expect("sparse.log", "start\n"+strings.Repeat("\x00", pieceSize-6)+"end\n")
		if notes := r.report().Logs.Notes; len(notes) != 1 || *notes[0].From != pieceSize || *notes[0].To != 1<<40 {
			r.Errorf("notes: %+v", notes)
		}
	})
}

func TestMoreFilesThanAreHeldOpenStillRotate(t *testing.T) {
	story(t, func(r *rig) {
		const files = maxHeld + 100
		for i := range files {
			r.append(fmt.Sprint(i, ".log"), fmt.Sprintln(i))
		}
		r.must(os.Chtimes(r.path("0.log"), time.Time{}, time.Unix(1e9, 0)))
		r.notice()
		r.rename("0.log", "0.old")
		r.append("0.old", "late\n")
		r.must(r.flush())
		r.expect("0.log", "0\nlate\n")
		if n := len(r.pieces(r.dir)); n != files {
			r.Errorf("%d objects, want %d", n, files)
		}
	})
}

func TestWhatIsRefusedIsListedAndStopsNothing(t *testing.T) {
	story(t, func(r *rig) {
		r.append("secret", "password\n")
		r.append("app.log", "fine\n")
		r.must(os.Symlink(r.path("secret"), r.path("soft.log")))
		r.must(os.Link(r.path("secret"), r.path("hard.log")))
		r.must(unix.Mkfifo(r.path("pipe.log"), 0o600))
		r.must(r.flush())
		r.expectAt(r.dir, "fine\n")
		if refused := r.report().Logs.Refused; len(refused) != 3 || !strings.Contains(r.host.Detail(), "refused 3") {
			r.Errorf("refused %+v; the step says %q", refused, r.host.Detail())
		}
	})
}

func TestALogSwappedForALinkIsNotFollowed(t *testing.T) {
	story(t, func(r *rig) {
		r.append("secret", "fine\npassword\n")
		r.append("app.log", "fine\n")
		heal := r.cloud.Inject(fake.Fault{On: "s3", Kind: fake.ServerError})
		r.notice()
		r.must(os.Remove(r.path("app.log")))
		r.must(os.Symlink(r.path("secret"), r.path("app.log")))
		heal()
		r.must(r.flush())
		r.expectAt(r.dir, "fine\n")
	})
}

func TestAPathThatShipsNothingThroughARefusalFailsTheStep(t *testing.T) {
	story(t, func(r *rig) {
		r.append("secret", "password\n")
		r.must(os.Symlink("secret", r.path("soft.log")))
		if found := r.step.Check(r.Context(), r.env)[0]; found.Level != "failure" || !strings.Contains(found.Message, "would ship nothing") {
			r.Errorf("the check found %+v", found)
		}
		if err := r.flush(); err == nil || !strings.Contains(err.Error(), "*.log was not shipped in full: all that it matches was refused: a symbolic link") {
			r.Errorf("the step returned %v", err)
		}
	})
}

func TestAReleaseFolderThatOneUserLinksToIsShipped(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can give a file away")
	}
	story(t, func(r *rig) {
		r.append("app/v1/log/app.log", "one\n")
		r.append("app/v2/log/app.log", "two\n")
		link := func(release string) {
			r.must(errors.Join(os.RemoveAll(r.path("app/current")), os.Symlink(r.path("app/"+release), r.path("app/current"))))
			r.must(filepath.WalkDir(r.path("app"), func(name string, _ fs.DirEntry, _ error) error { return os.Lchown(name, 12345, 12345) }))
		}
		link("v1")
		r.step.Paths = []string{r.path("app/current/log/*.log")}
		r.notice()
		link("v2")
		r.must(r.flush())
		r.expect("app/current/log/app.log", "one\ntwo\n")
	})
}

func TestTheNewestPiecesGoFirst(t *testing.T) {
	story(t, func(r *rig) {
		r.append("active.log", lines(1, 4*pieceSize))
		r.append("a-stale.log", lines(2, minPiece))
		r.must(os.Chtimes(r.path("a-stale.log"), time.Time{}, time.Unix(1e9, 0)))
		r.instance.LimitUplink(1e6)
		puts := r.puts()
		r.must(r.flush())
		keys := slices.DeleteFunc(puts(), func(key string) bool { return path.Base(key) == "report.json" })
		active := r.pieces(r.path("active.log"))
		at := func(piece fake.Object) int { return slices.Index(keys, piece.Key) }
		if newest, oldest, stale := at(active[len(active)-1]), at(active[0]), at(r.pieces(r.path("a-stale.log"))[0]); newest > 9 || min(oldest, stale) < len(keys)-9 {
			r.Errorf("of %d pieces, the newest came as number %d, the oldest as %d and the stale log as %d", len(keys), newest, oldest, stale)
		}
	})
}
