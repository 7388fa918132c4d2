// Package safepath lets root open a path that other users have a say in.
package safepath

import (
	"strings"

	"golang.org/x/sys/unix"
)

// maxLinks is the kernel's own limit for one path.
const maxLinks = 40

// IsLink reports whether an entry is a symbolic link.
func IsLink(entry *unix.Stat_t) bool { return entry.Mode&unix.S_IFMT == unix.S_IFLNK }

// Open returns a descriptor of an absolute path, and never blocks on a FIFO. It
// shows visit each entry on the way, links included, with the folder that holds
// it, and stops at visit's first error.
//
// Each name is opened relative to its folder's descriptor, so a link that is put in
// place meanwhile cannot lead past visit.
func Open(path string, flags int, visit func(folder, entry *unix.Stat_t) error) (int, error) {
	const noFollow = unix.O_NOFOLLOW | unix.O_CLOEXEC
	var folder, entry unix.Stat_t
	dir := unix.AT_FDCWD
	defer func() { unix.Close(dir) }()
	for names, links := split("/"+path), 0; ; {
		name := names[0]
		names = names[1:]
		fd, err := unix.Openat(dir, name, unix.O_PATH|noFollow, 0)
		if err != nil {
			return -1, err
		}
		if err = unix.Fstat(fd, &entry); err == nil && name != "/" {
			err = visit(&folder, &entry)
		}
		switch {
		case err != nil:
		case IsLink(&entry):
			target := make([]byte, unix.PathMax)
			var length int
			if length, err = unix.Readlinkat(fd, "", target); err == nil {
				names = append(split(string(target[:length])), names...)
			}
			if links++; links > maxLinks {
				err = unix.ELOOP
			}
		case len(names) == 0:
			unix.Close(fd)
			return unix.Openat(dir, name, flags|noFollow|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
		default:
			dir, fd, folder = fd, dir, entry
		}
		if unix.Close(fd); err != nil {
			return -1, err
		}
	}
}

// split returns a path's names. The first is "/" if the path is absolute.
func split(path string) []string {
	names := strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
	if strings.HasPrefix(path, "/") {
		return append([]string{"/"}, names...)
	}
	return names
}
