package s3

import (
	"compress/gzip"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func (r *rig) compress(name string) {
	text, err := os.ReadFile(r.path(name))
	r.must(err)
	file := r.open(name+".gz", 0)
	zip := gzip.NewWriter(file)
	_, err = zip.Write(text)
	r.must(errors.Join(err, zip.Close(), file.Close(), os.Remove(r.path(name))))
}

func TestLinesRotatedAwayBetweenTwoLooksAreShippedOnceAndInOrder(t *testing.T) {
	rotations := map[string]func(r *rig, to string){
		"renamed":               func(r *rig, to string) { r.rename("app.log", to) },
		"copied":                func(r *rig, to string) { r.copyTruncate(to) },
		"renamed and then gzip": func(r *rig, to string) { r.rename("app.log", to); r.compress(to) },
		"copied and then gzip":  func(r *rig, to string) { r.copyTruncate(to); r.compress(to) },
	}
	beginnings := map[string]func(r *rig){
		"a log with lines": func(r *rig) { r.append("app.log", "one\n"); r.notice() },
		"an empty log":     func(r *rig) { r.append("app.log", ""); r.notice(); r.append("app.log", "one\n") },
		"a new log":        func(r *rig) { r.notice(); r.append("app.log", "one\n") },
		"a daemon down":    func(r *rig) { r.append("app.log", "one\n"); r.notice(); r.kill() },
	}
	for how, rotate := range rotations {
		for what, begin := range beginnings {
			t.Run(what+", "+how, func(t *testing.T) {
				story(t, func(r *rig) {
					begin(r)
					rotate(r, "app.log.2")
					r.append("app.log", "two\n")
					rotate(r, "app.log.1")
					r.append("app.log", "three\n")
					r.append("app.key", "not a log\n")
					r.wait(10 * time.Second)
					r.must(r.flush())
					r.expectAt(r.dir, "one\ntwo\nthree\n")
				})
			})
		}
	}
}

func TestACopyOfALogThatIsNotYetTruncatedRepeatsNothing(t *testing.T) {
	story(t, func(r *rig) {
		r.append("app.log", "")
		r.notice()
		r.append("app.log", "one\ntwo\n")
		r.append("app.log.1", "one\n")
		r.must(r.flush())
		r.expectAt(r.dir, "one\ntwo\n")
	})
}

func TestALogThatWasSizedBeforehandKeepsEveryLineAndItsZeros(t *testing.T) {
	const size = 1 << 20
	for name, first := range map[string]string{"with lines": lines(1, minPiece+5), "still blank": ""} {
		t.Run(name, func(t *testing.T) {
			story(t, func(r *rig) {
				file, err := os.Create(r.path("app.log"))
				r.must(errors.Join(err, file.Truncate(size)))
				defer file.Close()
				memory, err := unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
				r.must(err)
				defer func() { r.must(unix.Munmap(memory)) }()

				copy(memory, first)
				r.notice()
				copy(memory[len(first):], "later\n")
				r.wait(10 * time.Second)
				r.expect("app.log", first+"later\n")
				r.kill()
				copy(memory[len(first):], "later\nlast\n")
				r.must(r.flush())
				r.expect("app.log", string(memory))
			})
		})
	}
}

func TestALogThatGivesBackItsSpareRoomIsNotTakenForTruncated(t *testing.T) {
	story(t, func(r *rig) {
		r.append("app.log", "one\n"+strings.Repeat("\x00", 100_000))
		r.notice()
		file := r.open("app.log", 0)
		r.write(file, "one\ntwo\n")
		r.must(errors.Join(file.Truncate(8), file.Close(), r.flush()))
		r.expect("app.log", "one\ntwo\n")
	})
}
