package logdir

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/lastcalld/lastcall/internal/safepath"
)

// A route is how a folder was reached. Whoever owns a link on the way, or the folder
// that holds the link, decides where it leads. So only what they could read
// themselves may be shipped through it.
type route struct {
	users  []uint32 // those owners, other than root and this process's user
	closed bool     // one of them may not be able to enter a folder on the way
}

func trusted(user uint32) bool { return user == 0 || int(user) == os.Geteuid() }

// allows reports whether the route's users all own an entry, or have this right
// as everybody does. Their groups are not known, so those give no right.
func (r route) allows(owner, mode, right uint32) bool {
	return !r.closed && mode&right != 0 || !slices.ContainsFunc(r.users, func(user uint32) bool { return user != owner })
}

func (r route) mayRead(f File) bool { return r.allows(f.Owner, uint32(f.mode), unix.S_IROTH) }

func (r route) enter(owner, mode uint32) route {
	r.closed = r.closed || !r.allows(owner, mode, unix.S_IXOTH)
	return r
}

// reach returns an O_PATH descriptor of a path, which may be or pass through a link.
func reach(name string, flags int) (fd int, r route, err error) {
	fd, err = safepath.Open(name, unix.O_PATH|flags, func(folder, entry *unix.Stat_t) error {
		r = r.enter(folder.Uid, folder.Mode)
		if safepath.IsLink(entry) {
			r.users = slices.DeleteFunc(append(r.users, entry.Uid, folder.Uid), trusted)
		}
		return nil
	})
	return fd, r, err
}
