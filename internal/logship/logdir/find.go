package logdir

import (
	"context"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"golang.org/x/sys/unix"
)

const (
	// maxDepth bounds the descriptors that a search holds, two a level.
	maxDepth = 64
	// maxSkipped is how many skipped paths a Listing names.
	maxSkipped = 1000
)

var errTooDeep = errors.New("nested too deeply")

// A Listing is what a search came across, other than the files themselves.
type Listing struct {
	Skipped   map[string]error // by path: a Refusal, or why it could not be read
	Unmatched []string         // patterns that match nothing
	Blocked   map[string]error // patterns that match only what was refused, with one reason
	// MoreRefused and MoreUnread count the paths that Skipped had no room for.
	MoreRefused, MoreUnread int

	seen map[inodeBlock]uint64 // one bit a file, since inode numbers come in runs
}

type inodeBlock struct{ device, number uint64 }

func (id ID) bit() (inodeBlock, uint64) {
	return inodeBlock{id.Device, id.Inode / 64}, 1 << (id.Inode % 64)
}

// Has reports whether the search came across a file.
func (l *Listing) Has(id ID) bool {
	block, bit := id.bit()
	return l.seen[block]&bit != 0
}

// Skip notes that a path could not be read.
func (l *Listing) Skip(name string, err error) {
	switch {
	case len(l.Skipped) < maxSkipped:
		l.Skipped[name] = err
	case Refused(err):
		l.MoreRefused++
	default:
		l.MoreUnread++
	}
}

// Find passes to found, once each, the regular files that match the patterns or lie
// in a folder that does. Patterns are absolute and valid. Those in exclude may also be
// for a last name.
func Find(ctx context.Context, patterns, exclude []string, found func(File)) *Listing {
	s := search{
		Listing: &Listing{Skipped: map[string]error{}, Blocked: map[string]error{}, seen: map[inodeBlock]uint64{}},
		ctx:     ctx, exclude: exclude, found: found, hardLinks: map[ID][]match{},
	}
	all := make([]pattern, len(patterns))
	for i, text := range patterns {
		all[i] = pattern{text: path.Clean(text), levels: strings.Split(path.Clean(text), "/")}
		s.start(&all[i])
	}
	for _, names := range s.hardLinks {
		slices.SortFunc(names, func(a, b match) int { return strings.Compare(a.Path, b.Path) })
		whole := allLinksFound(names)
		for _, name := range names {
			if whole {
				s.add(name.pattern, name.File)
			} else {
				s.skip(name.pattern, name.Path, ErrHardLink)
			}
		}
	}
	// These come last, so that a file which the patterns also reach directly keeps its own name.
	for _, link := range s.symlinks {
		s.add(link.pattern, link.File)
	}
	for i, p := range all {
		switch {
		case p.hasFiles:
		case p.skipped == nil:
			s.Unmatched = append(s.Unmatched, patterns[i])
		case Refused(p.skipped):
			s.Blocked[patterns[i]] = p.skipped
		}
	}
	return s.Listing
}

// Matches reports whether a path is one that a pattern would find.
func Matches(pattern, name string) bool {
	return doublestar.MatchUnvalidated(path.Join(pattern, "**"), name) || doublestar.MatchUnvalidated(path.Clean(pattern), name)
}

// List passes to found the regular files in a folder that have no other name.
func List(folder string, found func(File)) error {
	dir, r, err := reach(folder, unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	self, err := statFD(dir)
	if err != nil {
		return err
	}
	r = r.enter(self.Owner, uint32(self.mode))
	return readNames(dir, func(name string) bool {
		if f, err := statAt(dir, name, unix.AT_SYMLINK_NOFOLLOW); err == nil && f.is(unix.S_IFREG) && f.links == 1 && r.mayRead(f) {
			f.Path = path.Join(folder, name)
			found(f)
		}
		return true
	})
}

type search struct {
	*Listing
	ctx       context.Context
	exclude   []string
	found     func(File)
	hardLinks map[ID][]match // the names found of files that have several
	symlinks  []match        // files that were reached by a link to the file itself
}

// A pattern is one of the configured paths, and what it has led to.
type pattern struct {
	text     string
	levels   []string
	hasFiles bool
	skipped  error
}

// A match is one name of a file.
type match struct {
	File
	folder  ID
	pattern *pattern
}

// start searches from the last folder that the pattern spells out.
func (s *search) start(p *pattern) {
	base, rest := doublestar.SplitPattern(path.Join(p.text, "*"))
	literal := rest == "*"
	dir, r, err := reach(base, unix.O_DIRECTORY)
	if literal && errors.Is(err, unix.ENOTDIR) {
		base, literal = path.Dir(base), false
		dir, r, err = reach(base, unix.O_DIRECTORY)
	}
	if err != nil {
		s.skip(p, base, err)
		return
	}
	defer unix.Close(dir)
	s.walk(p, dir, base, r, literal)
}

// walk searches a folder. If it is chosen, so is all in it.
func (s *search) walk(p *pattern, dir int, folder string, r route, chosen bool) {
	self, err := statFD(dir)
	if err == nil && !r.allows(self.Owner, uint32(self.mode), unix.S_IXOTH) {
		err = ErrBeyondLink
	}
	if err != nil {
		s.skip(p, folder, err)
		return
	}
	prefix := strings.TrimSuffix(folder, "/") + "/"
	s.skip(p, folder, readNames(dir, func(name string) bool {
		full := prefix + name
		wanted := chosen || doublestar.MatchUnvalidated(p.text, full)
		if !wanted && !p.leadsOn(full) || s.excluded(full) {
			return true
		}
		f, err := statAt(dir, name, unix.AT_SYMLINK_NOFOLLOW)
		f.Path = full
		switch {
		case err != nil:
			s.skip(p, full, err)
		case f.is(unix.S_IFDIR) && strings.Count(full, "/") > maxDepth:
			s.skip(p, full, errTooDeep)
		case f.is(unix.S_IFDIR):
			sub, err := unix.Openat(dir, name, unix.O_PATH|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
			if s.skip(p, full, err); err == nil {
				s.walk(p, sub, full, r, wanted)
				unix.Close(sub)
			}
		case f.is(unix.S_IFLNK):
			s.skip(p, full, s.followLink(p, f, wanted))
		case !wanted:
		case !f.is(unix.S_IFREG):
			s.skip(p, full, ErrNotRegular)
		case !r.mayRead(f):
			s.skip(p, full, ErrBeyondLink)
		case f.links > 1:
			s.hardLinks[f.ID] = append(s.hardLinks[f.ID], match{f, self.ID, p})
		default:
			s.add(p, f)
		}
		return s.ctx.Err() == nil
	}))
}

// followLink follows a link that the pattern spells out. One that is merely come across
// must belong to the same ordinary user as its target, and may lead to a folder only
// where the pattern has a level for it, so that no search runs in circles.
func (s *search) followLink(p *pattern, link File, wanted bool) error {
	fd, r, err := reach(link.Path, 0)
	if err != nil && wanted {
		return ErrSymlink
	} else if err != nil {
		return nil
	}
	defer unix.Close(fd)
	target, err := statFD(fd)
	target.Path = link.Path
	level, hasLevel := p.level(link.Path)
	spelledOut := hasLevel && level == path.Base(link.Path)
	switch {
	case err != nil || !wanted && !target.is(unix.S_IFDIR):
		return err
	case !spelledOut && (trusted(link.Owner) || link.Owner != target.Owner), target.is(unix.S_IFDIR) && !hasLevel:
		return ErrSymlink
	case target.is(unix.S_IFDIR):
		s.walk(p, fd, link.Path, r, wanted)
	case !target.is(unix.S_IFREG):
		return ErrNotRegular
	case !r.mayRead(target):
		return ErrBeyondLink
	case target.links > 1:
		return ErrHardLink
	default:
		s.symlinks = append(s.symlinks, match{File: target, pattern: p})
	}
	return nil
}

// level returns the part of the pattern that stands for a path's last name. There is
// none below the pattern's end or from a ** on.
func (p *pattern) level(full string) (string, bool) {
	depth := strings.Count(full, "/")
	if depth >= len(p.levels) || slices.Contains(p.levels[:depth+1], "**") {
		return "", false
	}
	return p.levels[depth], true
}

// leadsOn reports whether a folder at this path could hold a match.
func (p *pattern) leadsOn(full string) bool {
	level, ok := p.level(full)
	if !ok {
		return slices.Contains(p.levels, "**")
	}
	return strings.Count(full, "/")+1 < len(p.levels) && doublestar.MatchUnvalidated(level, path.Base(full))
}

func (s *search) excluded(full string) bool {
	return slices.ContainsFunc(s.exclude, func(pattern string) bool {
		if path.IsAbs(pattern) {
			return doublestar.MatchUnvalidated(path.Join(pattern, "**"), full)
		}
		return doublestar.MatchUnvalidated(pattern, path.Base(full))
	})
}

func (s *search) add(p *pattern, f File) {
	if p.hasFiles = true; !s.Has(f.ID) {
		block, bit := f.ID.bit()
		s.seen[block] |= bit
		s.found(f)
	}
}

// allLinksFound reports whether every name of a file is within the patterns. A
// name that was moved during the search could be met twice, but the move shows
// in the file's change time.
func allLinksFound(names []match) bool {
	type entry struct {
		folder ID
		name   string
	}
	distinct := map[entry]bool{}
	for _, name := range names {
		if name.Changed != names[0].Changed {
			return false
		}
		distinct[entry{name.folder, path.Base(name.Path)}] = true
	}
	return len(distinct) == int(names[0].links)
}

func (s *search) skip(p *pattern, full string, err error) {
	if err != nil && !absent(err) {
		p.skipped = err
		s.Skip(full, err)
	}
}
