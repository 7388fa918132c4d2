package archive

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sync/errgroup"

	"github.com/lastcalld/lastcall/internal/logship"
)

// A Catalog is the logs of one instance, from all its drains.
type Catalog struct {
	archive *Archive
	drains  []*storedDrain
	byName  map[string][]*version
	// tell hears of each thing that is missing or damaged, from any goroutine.
	tell func(format string, args ...any)

	// Heading, if set, is told each log's name before Print writes it.
	Heading func(name string)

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
	if own := folderOf(a.prefix); own != "" && string(own)+"/" != a.prefix {
		return nil, fmt.Errorf("end the URL at the drain, %s, and give a log's path after it as an argument of its own", a.url(string(own)))
	}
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
