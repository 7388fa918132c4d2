package archive_test

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/lastcalld/lastcall/fake"
)

func TestALogIsReadAsWrittenHoweverItWasRotated(t *testing.T) {
	const shift = `for i in 4 3 2 1; do for z in "" .gz; do [ ! -e app.log.$i$z ] || mv app.log.$i$z app.log.$((i+1))$z; done; done; `
	for name, rotate := range map[string]string{
		"never":                  ":",
		"renamed":                shift + "mv app.log app.log.1",
		"renamed and compressed": shift + "mv app.log app.log.1; gzip app.log.1",
		"compressed a turn late": shift + "mv app.log app.log.1; [ ! -e app.log.2 ] || gzip app.log.2",
		"copied":                 shift + "cp app.log app.log.1; : >app.log",
		"copied and compressed":  shift + "cp app.log app.log.1; : >app.log; gzip app.log.1",
		"by date":                "mv app.log app.log-2027010$(ls | wc -l)",
		"by time, compressed":    "n=app-2027-01-0$(ls | wc -l)T08-29-07.797.log; mv app.log $n; gzip $n",
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			turn := func() {
				r.log(300)
				r.sh(rotate)
				r.append("a header\n")
				r.log(20)
			}
			turn()
			turn()
			r.drain()
			r.log(7)
			r.drain()
			turn()
			r.drain()
			turn()
			r.ship()
			r.expect("app.log", r.written.String())
			r.log(1)
			r.drain()
			r.expect("app.log", r.written.String())
		})
	}
}

func TestFilesThatOnlyLookAlikeAreAllKept(t *testing.T) {
	r := newRig(t)
	r.append("ok\nok\n")
	r.sh("mv app.log app.log.2")
	r.append("ok\n")
	r.sh("mv app.log app.log.1; echo other >app-1.log")
	r.append("ok\nfirst\n")
	r.drain()
	r.sh(": >app.log")
	r.append("ok\nsecond\n")
	r.drain()
	r.expect("app.log", r.written.String())
	r.expect("app.log.1", "ok\n")
	r.expect("app-*", "other\n")
}

func TestSpareRoomAndHolesAreNoGaps(t *testing.T) {
	r := newRig(t)
	r.sh("echo one >app.log; head -c 5000 /dev/zero >>app.log; echo start >sparse; echo end | dd of=sparse bs=4M seek=3 conv=notrunc 2>/dev/null")
	r.drain()
	r.sh("printf 'one\\ntwo\\n' | dd of=app.log conv=notrunc 2>/dev/null")
	r.drain()
	r.expect("app.log", "one\ntwo\n"+strings.Repeat("\x00", 4996))
	r.expect("sparse", "start\n"+strings.Repeat("\x00", 4<<20-6)+"end\n")
}

func TestWhatIsMissingOrDamagedIsNamed(t *testing.T) {
	offset := func(piece fake.Object) int {
		n, _ := strconv.Atoi(strings.TrimSuffix(piece.Key[strings.LastIndex(piece.Key, "-")+1:], ".gz"))
		return n
	}
	for name, c := range map[string]struct {
		piece  int // counted from the end if negative
		damage func([]byte) []byte
	}{
		"the first is gone": {}, "one in the middle is gone": {piece: 1}, "the last is gone": {piece: -1},
		"cut short":   {1, func(body []byte) []byte { return body[:len(body)/2] }},
		"a wrong bit": {1, func(body []byte) []byte { body[len(body)-6] ^= 1; return body }},
		"no gzip":     {-1, func([]byte) []byte { return []byte("text") }},
		"empty":       {0, func([]byte) []byte { return nil }},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.log(100_000)
			r.sh("echo other >other.log")
			r.drain()
			text, pieces := r.written.String(), r.bucket.Objects(path.Join(instance, r.env.DrainID, r.dir, "app.log"))
			i := (c.piece + len(pieces)) % len(pieces)
			from, to := offset(pieces[i]), len(text)
			if i+1 < len(pieces) {
				to = offset(pieces[i+1])
			}
			problems := []string{fmt.Sprintf("app.log: bytes %d to %d are missing", from, to)}
			if r.remove(pieces[i].Key); c.damage != nil {
				r.bucket.Put(pieces[i].Key, c.damage(append([]byte{}, pieces[i].Body...)))
				problems = append(problems, pieces[i].Key+": it is damaged")
			}
			r.expect("app.log", text[:from]+text[to:], problems...)

			r.drain()
			if got, _ := r.read(instance, "app.log"); got != text {
				r.Errorf("a second drain has all %d bytes, and %d were read", len(text), len(got))
			}
		})
	}
}

func TestALogThatIsGoneAltogetherIsMissedByTheTotals(t *testing.T) {
	r := newRig(t)
	r.log(1)
	r.sh("echo other >other.log")
	r.drain()
	r.remove(r.bucket.Objects(path.Join(instance, r.env.DrainID, r.dir, "other.log"))[0].Key)
	r.bucket.Put(path.Join(instance, r.env.DrainID, r.dir, "notes.txt"), nil)
	r.expect(r.dir, "line 1\n", "lacks 6 bytes that its report counts", "notes.txt is left out")
}

func TestAPieceThatUnpacksWithoutEndIsRefused(t *testing.T) {
	r := newRig(t)
	r.plant(instance+"/20270102T080000.000Z-spot/app.log/0000000000000000001-00000000-000000000000000.gz", strings.Repeat("x", 5<<20))
	r.expect("app.log", "", "it is larger than any that lastcall stores")
}

func TestJournalsOfSeveralDrainsAreMergedByTime(t *testing.T) {
	r := newRig(t)
	entry := func(second int, message string) string {
		return fmt.Sprintf("2027-01-02T08:00:%02d.000000Z app[7]: %s\n", second, message)
	}
	a, b, c, d := entry(1, "early"), entry(2, "panic\n  at one\n  at one"), entry(3, "twice")+entry(3, "twice"), entry(4, "late")
	first, second := instance+"/20270102T080003.000Z-manual/journal/app.service/", instance+"/20270102T080005.000Z-spot/journal/app.service/"
	r.plant(first+"0-999999999.gz", b)
	r.plant(first+"1-000000000.gz", c)
	r.plant(second+"0-999999998.gz", a+b)
	r.plant(second+"0-999999999.gz", c+d)
	r.expect("journal/app.service", a+b+c+d)
	r.plant(second+"1-000000002.gz", entry(9, "last"))
	r.expect("app.service", a+b+c+d+entry(9, "last"), "2 pieces missing before s3://example-logs/"+second+"1-000000002.gz")
}

func TestTheFirstReleasesLogsAreReadWhole(t *testing.T) {
	r := newRig(t)
	if got, problems := r.read(r.plantReleased(), "/var/log/app/app.log"); got != numbered(1, 306) || problems != "" {
		t.Errorf("got %q, with the problems %q", got, problems)
	}
}

func TestSavingWritesNothingOutsideItsFolder(t *testing.T) {
	r := newRig(t)
	const folder, piece = instance + "/20270102T080000.000Z-spot/", "/0000000000000000001-00000000-000000000000000.gz"
	for i := range 1100 { // more than a page
		r.plant(fmt.Sprint(folder, "var/many/", i, piece), fmt.Sprintln(i))
	}
	for _, name := range []string{"../../escaped", "var/../../escaped", "linked/escaped", "var/soft", "var/hard", "var/a b%0A"} {
		r.plant(folder+name+piece, "from the bucket\n")
	}
	r.sh("mkdir -p to/var outside; echo mine >outside/file; ln -s ../outside to/linked; ln -s ../../outside/file to/var/soft; ln outside/file to/var/hard")
	catalog, logs, problems := r.choose(instance)
	r.must(catalog.Save(t.Context(), filepath.Join(r.dir, "to"), logs))
	for name, want := range map[string]string{
		"outside/file": "mine\n", "outside/escaped": "", "escaped": "", "to/var/many/1099": "1099\n",
		"to/var/soft": "from the bucket\n", "to/var/hard": "from the bucket\n", "to/var/a b%0A": "from the bucket\n",
	} {
		if got, _ := os.ReadFile(filepath.Join(r.dir, name)); string(got) != want {
			t.Errorf("%s holds %q, want %q", name, got, want)
		}
	}
	if n := strings.Count(problems.String(), "escaped"); n < 3 {
		t.Errorf("the problems are:\n%s", problems)
	}
}

func TestALogIsFoundByAnyEndOfItsPathAndWithOnlyRotatedFilesLeft(t *testing.T) {
	r := newRig(t)
	r.sh(`mkdir web; printf one >app.log; echo two >web/app.log; echo 1 | gzip >gone.log.2.gz; echo 2 >gone.log.1
		echo monday >day-2027-01-04.log; echo tuesday >day-2027-01-05.log; echo new >packed.log; echo zstd >packed.log.1.zst`)
	r.drain()
	r.expect("app.log", "one\ntwo\n")
	for _, asked := range []string{"web/app.log", "./web/app.log", "web", "web/", "w*/*.log"} {
		r.expect(asked, "two\n")
	}
	r.expect(r.dir+"/app.log", "one")
	r.expect("gone.log", "1\n2\n")
	r.expect("gone.log.2.gz", "1\n")
	r.expect("day.log", "monday\ntuesday\n")
	r.expect("packed.log", "new\n", "packed.log.1.zst is left out")
	r.expect("packed.log.1.zst", "zstd\n")
}
