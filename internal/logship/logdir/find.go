package logdir

import (
	"context"
	"errors"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sys/unix"
)

// maxDepth bounds the descriptors that a search holds, two a level.
const maxDepth = 64

var errTooDeep = errors.New("nested too deeply")

// A Listing is what a search found.
type Listing struct {
	Files     []File           // regular, and each only once
	Skipped   map[string]error // by path: a Refusal, or why it could not be read
	Unmatched []string         // patterns
}

// Find lists the files that match the patterns or lie in a folder that does.
// Patterns are absolute and valid. Those in exclude may also be for a last name.
func Find(ctx context.Context, patterns, exclude []string) Listing {
	s := search{ctx: ctx, exclude: exclude, seen: map[ID]bool{}, linked: map[ID]map[entry]File{}}
	s.Skipped = map[string]error{}
	for _, pattern := range patterns {
		s.matched = false
		if s.start(path.Clean(pattern)); !s.matched {
			s.Unmatched = append(s.Unmatched, pattern)
		}
	}
	s.Files = slices.DeleteFunc(s.Files, func(f File) bool {
		if s.allLinksFound(f) {
			return false
		}
		s.Skipped[f.Path] = ErrHardLink
		return true
	})
	return s.Listing
}

// List returns the regular files in a folder that have no other name.
func List(folder string) (files []File, err error) {
	dir, err := openFolder(folder)
	if err != nil {
		return nil, err
	}
	defer unix.Close(dir)
	names, err := readNames(dir)
	for _, base := range names {
		if f, err := statAt(dir, base, unix.AT_SYMLINK_NOFOLLOW); err == nil && f.kind == unix.S_IFREG && f.links == 1 {
			f.Path = path.Join(folder, base)
			files = append(files, f)
		}
	}
	return files, err
}

type search struct {
	Listing
	ctx     context.Context
	exclude []string
	seen    map[ID]bool
	linked  map[ID]map[entry]File // the names found of files that have several

	pattern string
	levels  []string // the pattern's
	matched bool
}

// An entry is one name of a file, by whatever path it was reached.
type entry struct {
	folder ID
	name   string
}

// start searches from the last folder that the pattern spells out.
func (s *search) start(pattern string) {
	s.pattern, s.levels = pattern, strings.Split(pattern, "/")
	base, rest := doublestar.SplitPattern(path.Join(pattern, "*"))
	literal := rest == "*"
	dir, err := openFolder(base)
	if literal && errors.Is(err, unix.ENOTDIR) {
		base, literal = path.Dir(base), false
		dir, err = openFolder(base)
	}
	if err != nil {
		s.skip(base, err)
		return
	}
	s.walk(dir, base, literal)
}

// walk searches a folder, and closes it. If it is chosen, so is all in it.
func (s *search) walk(dir int, folder string, chosen bool) {
	defer unix.Close(dir)
	names, err := readNames(dir)
	s.skip(folder, err)
	for _, name := range names {
		if s.ctx.Err() != nil {
			return
		}
		full := path.Join(folder, name)
		wanted := chosen || doublestar.MatchUnvalidated(s.pattern, full)
		if !wanted && !s.leadsOn(full) || s.excluded(full) {
			continue
		}
		f, err := statAt(dir, name, unix.AT_SYMLINK_NOFOLLOW)
		f.Path = full
		switch {
		case err != nil:
			s.skip(full, err)
		case f.kind == unix.S_IFDIR && strings.Count(full, "/") > maxDepth:
			s.skip(full, errTooDeep)
		case f.kind == unix.S_IFDIR:
			if sub, err := openFolderAt(dir, name); err != nil {
				s.skip(full, err)
			} else {
				s.walk(sub, full, wanted)
			}
		case f.kind == unix.S_IFLNK:
			if wanted || leadsToFolder(dir, name) {
				s.skip(full, ErrSymlink)
			}
		case !wanted:
		case f.kind == unix.S_IFREG:
			s.add(dir, f)
		default:
			s.skip(full, ErrNotRegular)
		}
	}
}

// leadsOn reports whether a folder at this path could hold a match.
func (s *search) leadsOn(full string) bool {
	depth := strings.Count(full, "/")
	if slices.Contains(s.levels[:min(depth+1, len(s.levels))], "**") {
		return true
	}
	return depth+1 < len(s.levels) && doublestar.MatchUnvalidated(s.levels[depth], path.Base(full))
}

func leadsToFolder(dir int, name string) bool {
	target, err := statAt(dir, name, 0)
	return err == nil && target.kind == unix.S_IFDIR
}

func (s *search) excluded(full string) bool {
	return slices.ContainsFunc(s.exclude, func(pattern string) bool {
		if path.IsAbs(pattern) {
			return doublestar.MatchUnvalidated(path.Join(pattern, "**"), full)
		}
		return doublestar.MatchUnvalidated(pattern, path.Base(full))
	})
}

func (s *search) add(dir int, f File) {
	s.matched = true
	if !s.seen[f.ID] {
		s.seen[f.ID] = true
		s.Files = append(s.Files, f)
	}
	if f.links == 1 {
		return
	}
	if folder, err := statFD(dir); err == nil {
		if s.linked[f.ID] == nil {
			s.linked[f.ID] = map[entry]File{}
		}
		s.linked[f.ID][entry{folder.ID, path.Base(f.Path)}] = f
	}
}

// allLinksFound reports whether every name of a file is within the patterns. A
// name that was moved during the search could be met twice, but the move shows
// in the file's change time.
func (s *search) allLinksFound(f File) bool {
	if f.links == 1 {
		return true
	}
	for _, other := range s.linked[f.ID] {
		if other.changed != f.changed {
			return false
		}
	}
	return len(s.linked[f.ID]) == int(f.links)
}

func (s *search) skip(full string, err error) {
	if err != nil && !absent(err) {
		s.Skipped[full], s.matched = err, true
	}
}

func readNames(dir int) ([]string, error) {
	fd, err := unix.Openat(dir, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	folder := os.NewFile(uintptr(fd), "folder")
	defer folder.Close()
	names, err := folder.Readdirnames(0)
	slices.Sort(names)
	return names, err
}
