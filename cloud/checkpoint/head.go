package checkpoint

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/lastcalld/lastcall/cloud"
)

const (
	formatVersion = 1
	headName      = "head.json"
	maxHead       = 16 << 10
)

var errNewerFormat = errors.New("a newer lastcall stored it")

// A head says who owns a job's checkpoint, and which one is the latest.
type head struct {
	Version int    `json:"version"`
	Holder  string `json:"holder"`
	// Write counts the holder's attempts. So no two heads have the same ETag, and a
	// request that arrives late finds its condition false.
	Write  int      `json:"write"`
	Latest *summary `json:"checkpoint"` // nil if there is none
}

// A summary names a checkpoint.
type summary struct {
	Stored   time.Time `json:"stored"`
	Files    int       `json:"files"`
	Bytes    int64     `json:"bytes"`
	Manifest piece     `json:"manifest"`
}

func parseHead(body []byte) (h head, err error) {
	var loose struct {
		Version    int
		Checkpoint json.RawMessage
	}
	if json.Unmarshal(body, &loose) == nil && loose.Version > formatVersion {
		return head{}, fmt.Errorf("%w, in format %d", errNewerFormat, loose.Version)
	}
	// Read loosely, a damaged head could pass for one without a checkpoint, and the job would start over.
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if decoder.Decode(&h) != nil || h.Version != formatVersion || loose.Checkpoint == nil {
		return head{}, damaged("%s cannot be read", headName)
	}
	return h, nil
}

// readHead returns no ETag if there is no head.
func (r request) readHead() (_ head, etag string, _ error) {
	var body []byte
	read := func(from io.Reader, _ int64) (err error) {
		body, err = io.ReadAll(io.LimitReader(from, maxHead))
		return err
	}
	etag, err := r.get(headName, read)
	if cloud.Denied(err) {
		// Unless the caller may list the whole bucket, this is also the answer for a missing key.
		switch found, listErr := r.list(r.ctx, headName); {
		case listErr != nil:
			return head{}, "", listErr
		case len(found) == 0:
			return head{}, "", nil
		}
		etag, err = r.get(headName, read) // it may have just been made
	}
	if cloud.Code(err) == "NoSuchKey" {
		return head{}, "", nil
	}
	if err != nil {
		return head{}, "", err
	}
	h, err := parseHead(body)
	return h, etag, err
}

// lostRace turns S3's answers to a false condition into an error that is retried.
func lostRace(err error) error {
	switch cloud.Code(err) {
	case "PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey":
		return errHeadMoved
	}
	return err
}

// A holder is one owner of a job's head.
//
// Each attempt reads the head afresh and writes on condition that it is still the same. So
// after a lost answer nobody has to find out what happened: the write is simply made again.
type holder struct {
	name      string
	writes    int // attempted so far
	confirmed int // the number of the last write that is known to have worked
}

func newHolder() *holder { return &holder{name: strings.ToLower(rand.Text()[:16])} }

// owns is false also for a head of its own that a late request brought back after a delete.
func (h *holder) owns(current head) bool {
	return current.Holder == h.name && current.Write >= h.confirmed
}

func (h *holder) write(r request, etag string, latest *summary) error {
	h.writes++
	body, err := json.Marshal(head{formatVersion, h.name, h.writes, latest})
	if err != nil {
		return err
	}
	condition := s3.PutObjectInput{IfMatch: &etag}
	if etag == "" {
		condition = s3.PutObjectInput{IfNoneMatch: new("*")}
	}
	condition.ContentType = new("application/json")
	if err := r.put(headName, append(body, '\n'), condition); err != nil {
		return lostRace(err)
	}
	h.confirmed = h.writes
	return nil
}

// claim takes the head from whoever has it, and returns its checkpoint.
func (h *holder) claim(ctx context.Context, from remote) (latest *summary, err error) {
	err = from.retry(ctx, func(r request) error {
		current, etag, err := r.readHead()
		if err != nil {
			return err
		}
		latest = current.Latest
		return h.write(r, etag, latest)
	})
	return latest, err
}

// whileOwner calls act with the head's ETag, unless the head is another's.
func (h *holder) whileOwner(ctx context.Context, at remote, act func(r request, etag string) error) error {
	return at.retry(ctx, func(r request) error {
		current, etag, err := r.readHead()
		if err != nil {
			return err
		}
		if !h.owns(current) {
			return ErrTakenOver
		}
		return act(r, etag)
	})
}

// commit makes latest the job's checkpoint, or with nil leaves it none.
func (h *holder) commit(ctx context.Context, to remote, latest *summary) error {
	return h.whileOwner(ctx, to, func(r request, etag string) error { return h.write(r, etag, latest) })
}

// deleteHead deletes the head, unless it is gone or another's.
func (h *holder) deleteHead(ctx context.Context, from remote) error {
	err := h.whileOwner(ctx, from, func(r request, etag string) error {
		_, err := r.client.DeleteObject(r.ctx, &s3.DeleteObjectInput{Bucket: &r.bucket.Name, Key: new(r.prefix + headName), IfMatch: &etag})
		return lostRace(err)
	})
	if errors.Is(err, ErrTakenOver) {
		return nil
	}
	return err
}
