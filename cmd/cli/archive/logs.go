package archive

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/lastcalld/lastcall/internal/words"
)

// largeLog is the compressed size from which a log counts as filling its read-ahead.
const largeLog = 256 << 10

func (c *Catalog) write(ctx context.Context, out io.Writer, log *Log) error {
	if log.versions[0].stream == "" {
		return c.writeJournal(ctx, out, log)
	}
	return c.writeFile(ctx, out, log)
}

// expect returns each log's compressed size, and makes their sum the goal of progress.
func (c *Catalog) expect(logs []*Log) []int64 {
	sizes := make([]int64, len(logs))
	for i, log := range logs {
		for _, v := range log.versions {
			sizes[i] += v.storedSize()
		}
		c.total.Add(sizes[i])
	}
	return sizes
}

// A lineWriter knows whether it has stopped in the middle of a line.
type lineWriter struct {
	io.Writer
	inLine bool
}

func (w *lineWriter) Write(data []byte) (int, error) {
	if len(data) > 0 {
		w.inLine = data[len(data)-1] != '\n'
	}
	return w.Writer.Write(data)
}

// Print writes the logs to out, each from the start of a line.
func (c *Catalog) Print(ctx context.Context, out io.Writer, logs []*Log) error {
	c.expect(logs)
	lines := &lineWriter{Writer: out}
	for _, log := range logs {
		if lines.inLine {
			if _, err := io.WriteString(lines, "\n"); err != nil {
				return err
			}
		}
		if c.Heading != nil {
			c.Heading(log.Name)
		}
		// A rotated file is text when printed alone too. Save leaves it as its name says.
		if base, _ := rotationOf(log.Name); base != "" && path.Ext(log.Name) == ".gz" {
			for _, v := range log.versions {
				v.zipped = true
			}
		}
		if err := c.write(ctx, lines, log); err != nil {
			return err
		}
	}
	c.checkTotals()
	return nil
}

// Save writes each log to its path below dir, and nowhere else whatever links are there.
func (c *Catalog) Save(ctx context.Context, dir string, logs []*Log) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	group, ctx := errgroup.WithContext(ctx)
	room := semaphore.NewWeighted(parallel)
	for i, size := range c.expect(logs) {
		// Memory holds two large logs' read-ahead, or many small logs.
		weight := min(1+size*4/largeLog, parallel*3/8)
		if room.Acquire(ctx, weight) != nil {
			break
		}
		group.Go(func() error {
			defer room.Release(weight)
			file, err := create(root, strings.TrimPrefix(logs[i].Name, "/"))
			if err != nil {
				c.tell("cannot save %s: %v", logs[i].Name, err)
				return nil
			}
			return errors.Join(c.write(ctx, file, logs[i]), file.Close())
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	c.checkTotals()
	return nil
}

// create replaces a file, rather than writing to it, as it may be a hard link.
func create(root *os.Root, name string) (*os.File, error) {
	if err := root.MkdirAll(path.Dir(name), 0o777); err != nil {
		return nil, err
	}
	if err := root.Remove(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
}

// checkTotals compares each drain that was read in full with its report. Only that shows
// that a small log or a journal's last piece has left the bucket.
func (c *Catalog) checkTotals() {
	for _, d := range c.drains {
		lacking, known := d.logs.Bytes, true
		for _, v := range d.versions {
			for _, p := range v.pieces {
				lacking, known = lacking-p.size, known && p.counted
			}
		}
		if known && lacking > 0 {
			c.tell("%s lacks %s that its report counts as shipped", c.archive.url(string(d.folder)), words.Bytes(lacking))
		}
	}
}
