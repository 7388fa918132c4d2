package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/lastcalld/lastcall/internal/logship"
)

// A joiner writes each byte of a file once, from pieces that come by offset and may overlap.
type joiner struct {
	out io.Writer
	gap func(from, to int64) error
	at  int64
	// A piece's last zeros are held back until zerosTo. They may be spare room that a
	// later drain found lines in.
	zerosTo int64
}

func (j *joiner) add(offset int64, data []byte) error {
	if err := j.moveTo(offset); err != nil {
		return err
	}
	j.zerosTo = max(j.zerosTo, offset+int64(len(data)))
	if data = bytes.TrimRight(data, "\x00"); j.at-offset >= int64(len(data)) {
		return nil
	}
	n, err := j.out.Write(data[j.at-offset:])
	j.at += int64(n)
	return err
}

func (j *joiner) moveTo(offset int64) error {
	for j.at < min(j.zerosTo, offset) {
		n, err := j.out.Write(make([]byte, min(min(j.zerosTo, offset)-j.at, 64<<10)))
		if j.at += int64(n); err != nil {
			return err
		}
	}
	if from := j.at; from < offset {
		j.at = offset
		return j.gap(from, offset)
	}
	return nil
}

func (c *Catalog) join(ctx context.Context, j *joiner, pieces []*piece, length int64) error {
	for u := range c.fetch(ctx, pieces, logship.MaxPiece, readAhead) {
		if u.err != nil {
			return u.err
		}
		if err := j.add(u.position, u.text.Bytes()); err != nil {
			return err
		}
	}
	return j.moveTo(max(j.zerosTo, length))
}

func (c *Catalog) writeFile(ctx context.Context, out io.Writer, log *Log) error {
	generations, err := c.generations(ctx, log)
	for _, g := range generations {
		if err == nil {
			err = c.writeGeneration(ctx, out, g)
		}
	}
	return err
}

// writeGeneration prefers a compressed copy, which was made when the file was complete.
func (c *Catalog) writeGeneration(ctx context.Context, out io.Writer, g generation) error {
	last := g[len(g)-1]
	j := &joiner{out: out, gap: func(from, to int64) error {
		isHole := func(v *version) bool {
			return slices.ContainsFunc(v.holes, func(hole [2]int64) bool { return hole[0] <= from && to <= hole[1] })
		}
		if !slices.ContainsFunc(g, isHole) {
			c.tell("%s: bytes %d to %d are missing; their pieces would be %s/%s-*", last.name, from, to,
				c.archive.url(string(last.drain.folder))+last.name, last.stream)
		}
		return nil
	}}
	var length int64
	for _, v := range slices.Backward(g) {
		if !v.zipped {
			length = max(length, v.length)
			continue
		}
		err := c.unzip(ctx, j, v)
		if !isFault(err) {
			return errors.Join(err, j.moveTo(j.zerosTo))
		}
		c.tell("cannot unpack %s of drain %s: %v", v.name, v.drain.id(), err)
	}
	return c.join(ctx, j, g.plainPieces(), length)
}

// unzip adds the content of a version that is a gzip file.
func (c *Catalog) unzip(ctx context.Context, j *joiner, v *version) error {
	zipped, w := io.Pipe()
	joined := make(chan error, 1)
	go func() {
		err := c.join(ctx, &joiner{out: w, gap: func(from, to int64) error {
			return fault{fmt.Errorf("its bytes %d to %d are missing", from, to)}
		}}, v.pieces, v.length)
		w.CloseWithError(err)
		joined <- err
	}()
	err := gunzip(&joinerWriter{joiner: j}, zipped)
	zipped.Close()
	if cause := <-joined; cause != nil && !errors.Is(cause, io.ErrClosedPipe) {
		return cause
	}
	return err
}

// A joinerWriter adds a file from its start.
type joinerWriter struct {
	*joiner
	offset int64
}

func (w *joinerWriter) Write(data []byte) (int, error) {
	w.offset += int64(len(data))
	return len(data), w.add(w.offset-int64(len(data)), data)
}
