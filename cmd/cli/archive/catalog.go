package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sync/errgroup"

	"github.com/lastcalld/lastcall/internal/logship"
	"github.com/lastcalld/lastcall/internal/logship/logdir"
)

// A Catalog is the logs of one instance, from all its drains.
type Catalog struct {
	archive *Archive
	drains  []*storedDrain
	byName  map[string][]*version
	// tell hears of each thing that is missing or damaged, from any goroutine.
	tell func(format string, args ...any)

	done, total atomic.Int64 // compressed bytes, for progress
}

type storedDrain struct {
	folder
	number   int // counts from the oldest
	logs     logship.Outcome
	versions map[[2]string]*version // by name and stream
	strays   []string               // the keys of objects that lastcall did not store
}

// A version is what one drain stored of one file between two truncations, or of a journal.
type version struct {
	drain  *storedDrain
	name   string
	stream string // empty for a journal
	pieces []*piece
	// From the drain's report:
	length int64
	holes  [][2]int64

	// Of a rotated file, as part of the log that it was rotated from:
	rotated, zipped bool
	rank            int64 // rises from the oldest
}

type piece struct {
	key      string
	position int64
	stored   int64 // compressed
	// size is known once the piece has been read whole.
	size    int64
	counted bool
	twins   []*piece // of other drains, with the same bytes
}

func (v *version) storedSize() (size int64) {
	for _, p := range v.pieces {
		size += p.stored
	}
	return size
}

// A Log is a file with its rotations, or a unit's journal.
type Log struct {
	Name     string // a path as in the keys, or journal/UNIT
	versions []*version
}

// Catalog lists the objects of the instance or the drain that the archive's folder is for.
// Reading tells problem of whatever is missing or damaged, one call at a time.
func (a *Archive) Catalog(ctx context.Context, problem func(string)) (*Catalog, error) {
	folders, err := a.instanceDrains(ctx)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	c := &Catalog{archive: a, byName: map[string][]*version{}, tell: func(format string, args ...any) {
		mu.Lock()
		defer mu.Unlock()
		problem(fmt.Sprintf(format, args...))
	}}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallel / 4)
	for i, f := range folders {
		d := &storedDrain{folder: f, number: i, versions: map[[2]string]*version{}}
		c.drains = append(c.drains, d)
		group.Go(func() error { return c.load(ctx, d) })
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	for _, d := range c.drains {
		for _, v := range d.versions {
			c.byName[v.name] = append(c.byName[v.name], v)
		}
	}
	return c, nil
}

func (d *storedDrain) version(name, stream string) *version {
	key := [2]string{name, stream}
	if d.versions[key] == nil {
		d.versions[key] = &version{drain: d, name: name, stream: stream}
	}
	return d.versions[key]
}

func (c *Catalog) load(ctx context.Context, d *storedDrain) error {
	// The report is read first. The instance may still be shipping, and all that it counts must be in the listing.
	report, err := c.archive.report(ctx, d.folder)
	if isFault(err) && !errors.Is(err, errMissing) {
		c.tell("cannot tell what is missing from %s, by its report.json: %v", c.archive.url(string(d.folder)), err)
	} else if err != nil && !isFault(err) {
		return err
	}
	d.logs = report.Logs
	for _, r := range slices.Concat(d.logs.NotShipped, d.logs.Lengths) {
		if r.Pieces != "" && r.To != nil {
			v := d.version(r.Path.InKey(), r.Pieces)
			v.length = max(v.length, *r.To)
		}
	}
	for _, r := range d.logs.Notes {
		if r.Pieces != "" && r.From != nil && r.To != nil {
			v := d.version(r.Path.InKey(), r.Pieces)
			v.holes = append(v.holes, [2]int64{*r.From, *r.To})
		}
	}
	return c.archive.list(ctx, s3.ListObjectsV2Input{Prefix: aws.String(string(d.folder) + "/")}, func(page *s3.ListObjectsV2Output) {
		for _, object := range page.Contents {
			rest := strings.TrimPrefix(*object.Key, string(d.folder))
			name, base := path.Split(rest)
			switch parsed, ok := logship.ParsePieceName(base); {
			case rest == "/report.json" || base == "": // the console makes empty objects for folders
			case !ok || name == "/" || path.Clean(rest) != rest:
				d.strays = append(d.strays, *object.Key)
			default:
				if name = path.Clean(name); parsed.Stream == "" {
					name = name[1:]
				}
				v := d.version(name, parsed.Stream)
				v.pieces = append(v.pieces, &piece{key: *object.Key, position: parsed.Position, stored: aws.ToInt64(object.Size)})
			}
		}
	})
}

// matches reports whether a log is one that the user asked for: by its path, a folder, a
// glob or its last name alone.
func matches(asked, name string) bool {
	rooted := path.Join("/", name)
	return slices.ContainsFunc([]string{asked, logship.Path(asked).InKey()}, func(asked string) bool {
		full := path.Join("/", asked)
		return strings.HasPrefix(rooted+"/", full+"/") || logdir.Matches(full, rooted) ||
			!strings.Contains(asked, "/") && (asked == path.Base(name) || logdir.Matches("/"+asked, "/"+path.Base(name)))
	})
}

// Select returns the logs that were asked for in that order, or all by name. A rotated file
// is part of its log, unless it was asked for alone.
func (c *Catalog) Select(asked []string) ([]*Log, error) {
	names := slices.Sorted(maps.Keys(c.byName))
	chosen, order := map[string]*Log{}, []string{}
	if len(asked) == 0 {
		asked = []string{"/"}
	}
	for _, pattern := range asked {
		found := pattern == "/"
		for _, name := range names {
			if !matches(pattern, name) {
				continue
			}
			if found = true; chosen[name] == nil {
				chosen[name], order = &Log{Name: name, versions: slices.Clone(c.byName[name])}, append(order, name)
			}
		}
		if told := c.tellUnshipped(pattern); !found && !told {
			return nil, fmt.Errorf("%s has no log %s; without a path, this command lists them", c.archive.url(c.archive.prefix), pattern)
		}
	}
	for _, name := range names {
		if base, rank := rotationOf(name); chosen[base] != nil && len(c.byName[name][0].stream) > 0 {
			for _, v := range c.byName[name] {
				v.rotated, v.zipped, v.rank = true, path.Ext(name) == ".gz", rank
			}
			chosen[base].versions = append(chosen[base].versions, c.byName[name]...)
			delete(chosen, name)
		}
	}
	var logs []*Log
	for _, name := range order {
		if log := chosen[name]; log != nil {
			slices.SortFunc(log.versions, olderFirst)
			logs = append(logs, log)
		}
	}
	return logs, nil
}

// tellUnshipped tells of what no piece shows: logs that the last drain could not ship or that
// it has no offsets for, and objects that are no pieces. It reports whether there were any logs.
func (c *Catalog) tellUnshipped(asked string) (told bool) {
	last := c.drains[len(c.drains)-1]
	for _, r := range last.logs.NotShipped {
		if r.Pieces == "" && (matches(asked, r.Path.InKey()) || logdir.Matches(string(r.Path), asked)) {
			c.tell("%s was not shipped in full: %s", r.Path, r.Reason)
			told = true
		}
	}
	if n := last.logs.Unlisted.NotShipped; n > 0 && asked == "/" {
		c.tell("%d more logs were not shipped in full, which the report does not name", n)
	}
	for _, d := range c.drains {
		for _, key := range d.strays {
			if matches(asked, path.Dir(strings.TrimPrefix(key, string(d.folder)))) {
				c.tell("%s is left out, as it is not named like a piece of a log", c.archive.url(key))
			}
		}
	}
	return told
}

var rotatedNames = sync.OnceValue(func() [2]*regexp.Regexp {
	const date = `\d{4}-?\d\d-?\d\d[\d._:TZ-]*?`
	return [2]*regexp.Regexp{
		regexp.MustCompile(`^(.*[^/])[._-](` + date + `)(\.[a-z]+?)??(?:\.gz)?$`), // app.log-20270102, app-2027-01-02.log
		regexp.MustCompile(`^(.*[^/])\.(\d{1,4}|old)()(?:\.gz)?$`),                // app.log.1
	}
})

// rotationOf returns the log that a name would be a rotation of, and its place among the others.
// A name such as worker-1.log is taken for a log of its own.
func rotationOf(name string) (log string, rank int64) {
	if match := rotatedNames()[0].FindStringSubmatch(name); match != nil {
		digits := strings.Map(func(r rune) rune {
			if r < '0' || r > '9' {
				return -1
			}
			return r
		}, match[2])
		rank, _ = strconv.ParseInt((digits + "0000000000")[:18], 10, 64)
		return match[1] + strings.TrimSuffix(match[3], ".gz"), rank
	}
	if match := rotatedNames()[1].FindStringSubmatch(name); match != nil {
		number, _ := strconv.ParseInt(match[2], 10, 64)
		return match[1], -number
	}
	return "", 0
}

// olderFirst orders versions by drain, and within one has rotated files come before the log itself.
func olderFirst(a, b *version) int {
	place := func(v *version) int64 {
		if v.rotated {
			return v.rank
		}
		return 1 << 62
	}
	return cmp.Or(cmp.Compare(a.drain.number, b.drain.number), cmp.Compare(place(a), place(b)), cmp.Compare(a.name, b.name), cmp.Compare(a.stream, b.stream))
}
