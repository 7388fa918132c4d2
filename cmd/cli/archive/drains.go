package archive

import (
	"cmp"
	"context"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sync/errgroup"
)

// skimsOfAPage is how many listings share out one page of instances.
const skimsOfAPage = 8

// A folder is the key of a drain's folder, without the slash.
type folder string

func (f folder) id() string       { return path.Base(string(f)) }
func (f folder) instance() string { return path.Base(path.Dir(string(f))) }

// started returns the time in the drain's id.
func (f folder) started() time.Time {
	stamp, _, _ := strings.Cut(f.id(), "-")
	started, _ := time.Parse("20060102T150405Z", stamp)
	return started
}

func byAge(a, b folder) int {
	return cmp.Or(cmp.Compare(a.id(), b.id()), cmp.Compare(a.instance(), b.instance()), cmp.Compare(a, b))
}

var drainFolder = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^((?:[^/]*/)*?\d{8}T\d{6}(?:\.\d+)?Z-[^/]+)/`)
})

// folderOf returns the drain's folder that a key lies in, or nothing.
func folderOf(key string) folder {
	if match := drainFolder().FindStringSubmatch(key); match != nil {
		return folder(match[1])
	}
	return ""
}

// drains finds the archive's drains, oldest first. If its prefix ends in an instance that
// is not there, that instance may lie deeper, as under a step's prefix with {group}.
func (a *Archive) drains(ctx context.Context) ([]folder, error) {
	found, err := a.drainsBelow(ctx, a.prefix)
	own := folderOf(a.prefix)
	parent, instance := path.Split(strings.TrimSuffix(a.prefix, "/"))
	if own != "" {
		parent, instance = path.Split(path.Dir(string(own)))
	}
	if len(found) > 0 || err != nil || !strings.HasPrefix(instance, "i-") {
		return found, err
	}
	found, err = a.drainsBelow(ctx, parent)
	return slices.DeleteFunc(found, func(f folder) bool { return f.instance() != instance || own != "" && f.id() != own.id() }), err
}

// drainsBelow finds the drains at any depth, oldest first, without listing all their logs.
func (a *Archive) drainsBelow(ctx context.Context, prefix string) ([]folder, error) {
	if own := folderOf(prefix); own != "" {
		page, err := a.page(ctx, s3.ListObjectsV2Input{Prefix: aws.String(string(own) + "/"), MaxKeys: aws.Int32(1)})
		if err != nil || len(page.Contents) == 0 {
			return nil, err
		}
		return []folder{own}, nil
	}
	s := drainSearch{Archive: a, requests: make(chan struct{}, parallel/4)}
	s.group, ctx = errgroup.WithContext(ctx)
	s.start(func() error { return s.descend(ctx, prefix) })
	err := s.group.Wait()
	slices.SortFunc(s.found, byAge)
	return slices.Compact(s.found), err
}

type drainSearch struct {
	*Archive
	group    *errgroup.Group
	requests chan struct{}
	mu       sync.Mutex
	found    []folder
}

func (s *drainSearch) start(work func() error) {
	s.group.Go(func() error {
		s.requests <- struct{}{}
		defer func() { <-s.requests }()
		return work()
	})
}

func (s *drainSearch) add(f folder) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.found = append(s.found, f)
}

// descend searches the folders below a prefix. Instances' folders are taken many at a
// time, since a listing for each would double the requests.
func (s *drainSearch) descend(ctx context.Context, prefix string) error {
	return s.list(ctx, s3.ListObjectsV2Input{Prefix: &prefix, Delimiter: aws.String("/")}, func(page *s3.ListObjectsV2Output) {
		var instances []string
		for _, child := range page.CommonPrefixes {
			switch name := *child.Prefix; {
			case folderOf(name) != "":
				s.add(folderOf(name))
			case strings.HasPrefix(name, prefix+"i-"):
				instances = append(instances, name)
			default:
				s.start(func() error { return s.descend(ctx, name) })
			}
		}
		for some := range slices.Chunk(instances, len(instances)/skimsOfAPage+1) {
			s.start(func() error { return s.skim(ctx, prefix, some) })
		}
	})
}

// skim lists the keys in a run of instances' folders. Each page starts after the last drain
// that was seen. It is as long as the rest seems to need, or short where drains have so
// many objects that skipping them is quicker.
func (s *drainSearch) skim(ctx context.Context, prefix string, instances []string) error {
	in := s3.ListObjectsV2Input{Prefix: &prefix, StartAfter: aws.String(strings.TrimSuffix(instances[0], "/"))}
	last := instances[len(instances)-1]
	for keysADrain := 2; ; {
		passed, _ := slices.BinarySearch(instances, *in.StartAfter)
		if in.MaxKeys = aws.Int32(50); keysADrain <= 30 {
			in.MaxKeys = aws.Int32(int32(min(50+(len(instances)-passed)*keysADrain, 1000)))
		}
		page, err := s.page(ctx, in)
		if err != nil {
			return err
		}
		var current folder
		drains := 0
		for _, object := range page.Contents {
			key := *object.Key
			if key > last && !strings.HasPrefix(key, last) {
				return nil
			}
			if current != "" && strings.HasPrefix(key, string(current)+"/") {
				continue
			}
			if current, in.StartAfter = folderOf(key), &key; current != "" {
				s.add(current)
				drains++
				in.StartAfter = aws.String(string(current) + "0") // which follows "/"
			}
		}
		if !aws.ToBool(page.IsTruncated) || len(page.Contents) == 0 {
			return nil
		}
		keysADrain = len(page.Contents)/max(drains, 1) + 1
	}
}
