//go:build bench

package bench

import (
	"archive/tar"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"os/exec"
	"path"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/lastcalld/lastcall/test/rig"
)

const (
	bucketName           = "example-logs"
	accessKey, secretKey = "bench", "bench-secret"
)

// A bucket is the only one on a MinIO server.
type bucket struct {
	t        *testing.T
	endpoint string
	server   *rig.Process
	client   *s3.Client
}

func startMinIO(t *testing.T) *bucket {
	if !installed(t, "minio") {
		t.SkipNow()
	}
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, free.Close())
	r := rig.New(t)
	cmd := exec.Command("minio", "server", "--quiet", "--address", free.Addr().String(), r.Path("data"))
	cmd.Env = []string{
		"MINIO_ROOT_USER=" + accessKey, "MINIO_ROOT_PASSWORD=" + secretKey,
		"MINIO_UPDATE=off", "MINIO_CALLHOME_ENABLE=off", "MINIO_BROWSER=off",
	}
	b := &bucket{t: t, endpoint: "http://" + free.Addr().String(), server: r.StartCommand(cmd)}
	b.client = s3.NewFromConfig(r.AWS, func(o *s3.Options) {
		o.BaseEndpoint, o.Credentials = &b.endpoint, credentials.NewStaticCredentialsProvider(accessKey, secretKey, "")
	})
	r.Eventually("MinIO takes a bucket", func() bool {
		_, err := b.client.CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: aws.String(bucketName)})
		return err == nil
	})
	return b
}

// list returns the keys under a prefix, in order, and the objects' total size.
func (b *bucket) list(prefix string) (keys []string, size int64) {
	pages := s3.NewListObjectsV2Paginator(b.client, &s3.ListObjectsV2Input{Bucket: aws.String(bucketName), Prefix: aws.String(prefix + "/")})
	for pages.HasMorePages() {
		page, err := pages.NextPage(b.t.Context())
		must(b.t, err)
		for _, object := range page.Contents {
			keys, size = append(keys, *object.Key), size+*object.Size
		}
	}
	return keys, size
}

// check fails the test unless the objects under a prefix unpack to these logs. It returns their size.
func (b *bucket) check(prefix string, want contents) (stored int64) {
	keys, stored := b.list(prefix)
	got := contents{}
	for _, key := range keys {
		object, err := b.client.GetObject(b.t.Context(), &s3.GetObjectInput{Bucket: aws.String(bucketName), Key: &key})
		must(b.t, err)
		must(b.t, errors.Join(got.unpack(key, object.Body), object.Body.Close()))
	}
	must(b.t, got.match(want))
	return stored
}

// Contents identifies what each log holds, by the log's name.
type contents map[string]*digest

type digest struct {
	size int64
	sum  uint32
}

func (d *digest) Write(p []byte) (int, error) {
	d.size, d.sum = d.size+int64(len(p)), crc32.Update(d.sum, crc32.IEEETable, p)
	return len(p), nil
}

// log returns the digest to which a log's next bytes are written.
func (c contents) log(file string) *digest {
	name := path.Base(file)
	if c[name] == nil {
		c[name] = new(digest)
	}
	return c[name]
}

// unpack adds an object: a whole log, an archive of logs, or one of lastcall's pieces.
func (c contents) unpack(key string, body io.Reader) error {
	switch path.Ext(key) {
	case ".gz":
		text, err := gzip.NewReader(body)
		if err != nil {
			return err
		}
		if strings.HasSuffix(key, ".tar.gz") {
			return c.untar(text)
		}
		return c.unpack(path.Dir(key), text)
	case ".zst":
		archive, err := zstd.NewReader(body)
		if err != nil {
			return err
		}
		defer archive.Close()
		return c.untar(archive)
	case ".log":
		_, err := io.Copy(c.log(key), body)
		return err
	}
	return nil
}

func (c contents) untar(archive io.Reader) error {
	for files := tar.NewReader(archive); ; {
		file, err := files.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = c.unpack(file.Name, files)
		}
		if err != nil {
			return err
		}
	}
}

func (c contents) match(want contents) error {
	if len(c) != len(want) {
		return fmt.Errorf("%d of %d logs arrived", len(c), len(want))
	}
	for name, written := range want {
		if arrived := c.log(name); *arrived != *written {
			return fmt.Errorf("%s arrived as %+v, not %+v", name, *arrived, *written)
		}
	}
	return nil
}
