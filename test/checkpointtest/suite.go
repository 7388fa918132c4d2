// Package checkpointtest holds the tests of the checkpoint store that any S3 server must
// pass. They run against the fake in cloud/checkpoint, and against MinIO in test/system.
package checkpointtest

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/lastcalld/lastcall/cloud"
	"github.com/lastcalld/lastcall/cloud/checkpoint"
)

// A Server is an S3 server with a bucket, in us-east-1.
type Server struct {
	Endpoint, Bucket string
	Transport        http.RoundTripper
}

// A Suite says how to run the tests.
type Suite struct {
	Start func(*testing.T) Server // is called for each test
	// Simulated runs each test on simulated time, for a server in memory.
	Simulated bool
	// LaxConditions is for a server that ignores If-Match on a missing key and on a delete.
	// The random schedules then hold no request up for longer than one action of another holder.
	LaxConditions bool
	Schedules     int
}

// Run runs every test.
func (s Suite) Run(t *testing.T) {
	for name, test := range map[string]func(*world){
		"FilesKeepPathsModesAndTimes":        filesKeepPathsModesAndTimes,
		"IDsAreText":                         idsAreText,
		"UnchangedContentIsNotSentAgain":     unchangedContentIsNotSentAgain,
		"SupersededDataIsDeleted":            supersededDataIsDeleted,
		"KillAtAnyPointOfASave":              killAtAnyPointOfASave,
		"KillAtAnyPointOfADelete":            killAtAnyPointOfADelete,
		"EveryRequestMayFailOnce":            everyRequestMayFailOnce,
		"AnEarlierHolderChangesNothing":      anEarlierHolderChangesNothing,
		"OneOfManyHoldersOwnsIt":             oneOfManyHoldersOwnsIt,
		"DamageIsNeverRestored":              damageIsNeverRestored,
		"DataThatVanishedIsSentAgain":        dataThatVanishedIsSentAgain,
		"AManifestCannotLeadOutOfTheFolder":  aManifestCannotLeadOutOfTheFolder,
		"AFolderThatChangesIsNotStored":      aFolderThatChangesIsNotStored,
		"AFullDiskFailsOnlyThatRestore":      aFullDiskFailsOnlyThatRestore,
		"AJobThatNeverStoresLeavesNoObjects": aJobThatNeverStoresLeavesNoObjects,
	} {
		t.Run(name, func(t *testing.T) { s.run(t, test) })
	}
	t.Run("RandomSchedules", s.runSchedules)
}

func (s Suite) run(t *testing.T, test func(*world)) {
	t.Parallel()
	run := func(t *testing.T) {
		server := s.Start(t)
		cfg := cloud.Local(server.Endpoint, &http.Client{Transport: server.Transport}).AWS("us-east-1")
		test(&world{T: t, Server: server, prefix: "p " + rand.Text()[:8], dir: t.TempDir(), s3: s3.NewFromConfig(cfg)})
	}
	if s.Simulated {
		synctest.Test(t, run)
	} else {
		run(t)
	}
}

// A world is one test's part of the bucket.
type world struct {
	*testing.T
	Server
	prefix, dir string
	s3          *s3.Client
}

// must does not stop the test by Fatal, since some actions run inside another's request.
func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Error(err)
	}
}

func value[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A host is a process with a link of its own to the server.
type host struct {
	*checkpoint.Folder
	*link
	w     *world
	ctx   context.Context // ends when the host is killed
	store *checkpoint.Store

	mu  sync.Mutex
	log []string
}

func (w *world) newHost() *host {
	ctx, kill := context.WithCancel(w.Context())
	h := &host{w: w, ctx: ctx, link: &link{next: w.Transport, kill: kill}}
	session := cloud.Local(w.Endpoint, &http.Client{Transport: h.link})
	h.store = value(checkpoint.NewStore(ctx, session, checkpoint.Options{
		URL: "s3://" + w.Bucket + "/" + w.prefix, Dir: w.dir, Region: "us-east-1", NoSocket: true,
		Log: func(line string) {
			h.mu.Lock()
			defer h.mu.Unlock()
			h.log = append(h.log, line)
		},
	}))
	return h
}

func (h *host) restore(id string) (err error) {
	if h.Folder, err = h.store.Restore(h.ctx, id); err == nil {
		h.w.Cleanup(func() {
			h.plan(func(*http.Request, int) fate { return forbidden })
			h.Close()
		})
	}
	return err
}

// restored returns a new host that has restored id.
func (w *world) restored(id string) *host {
	w.Helper()
	h := w.newHost()
	if err := h.restore(id); err != nil {
		w.Fatal(err)
	}
	return h
}

// saved stores the folder, and returns what it holds.
func (h *host) saved() tree {
	h.w.Helper()
	if err := h.Save(h.ctx); err != nil {
		h.w.Fatal(err)
	}
	return h.tree()
}

// expect restores id on a new host, and checks that this gives one of the trees.
func (w *world) expect(id string, allowed ...tree) *host {
	w.Helper()
	h := w.restored(id)
	if got := h.tree(); !got.isOneOf(allowed) {
		w.Fatalf("restored\n%s\nwant one of\n%s", got, allowed)
	}
	return h
}

// objects returns the size of each object, by its key below the prefix.
func (w *world) objects() map[string]int64 {
	sizes := map[string]int64{}
	for _, object := range value(w.s3.ListObjectsV2(w.Context(), &s3.ListObjectsV2Input{Bucket: &w.Bucket, Prefix: &w.prefix})).Contents {
		sizes[strings.TrimPrefix(*object.Key, w.prefix+"/")] = *object.Size
	}
	return sizes
}

func (w *world) storedBytes() (total int64) {
	for _, size := range w.objects() {
		total += size
	}
	return total
}

func (w *world) expectNothingStored() {
	w.Helper()
	uploads := value(w.s3.ListMultipartUploads(w.Context(), &s3.ListMultipartUploadsInput{Bucket: &w.Bucket})).Uploads
	if objects := w.objects(); len(objects)+len(uploads) > 0 {
		w.Errorf("the bucket still has %v, and %d multipart uploads", objects, len(uploads))
	}
}

func (w *world) get(key string) []byte {
	body := value(w.s3.GetObject(w.Context(), &s3.GetObjectInput{Bucket: &w.Bucket, Key: new(w.prefix + "/" + key)})).Body
	defer body.Close()
	return value(io.ReadAll(body))
}

func (w *world) put(key string, body []byte) {
	value(w.s3.PutObject(w.Context(), &s3.PutObjectInput{Bucket: &w.Bucket, Key: new(w.prefix + "/" + key), Body: bytes.NewReader(body)}))
}

func (w *world) delete(key string) {
	value(w.s3.DeleteObject(w.Context(), &s3.DeleteObjectInput{Bucket: &w.Bucket, Key: new(w.prefix + "/" + key)}))
}
