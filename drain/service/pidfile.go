package service

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/lastcalld/lastcall/internal/proc"
	"github.com/lastcalld/lastcall/internal/safepath"
)

// clockSlack is how much younger than its pid file a process may seem, after a
// step of the clock, before it is taken for another process that got the same pid.
const clockSlack = 10 * time.Second

// readPIDFile returns the process in a pid file. The daemon is root and the file
// may be anybody's, so whoever had a say in what it reads, by owning the file or
// a link on the way to it, must be able to signal that process themselves.
func readPIDFile(path string) (proc.ID, error) {
	text, stat, authors, err := readWithAuthors(path)
	if errors.Is(err, fs.ErrNotExist) {
		return proc.ID{}, notRunning("nothing was running: there is no " + path)
	} else if err != nil {
		return proc.ID{}, fmt.Errorf("read the pid file %s: %w", path, err)
	}
	words := strings.Fields(text)
	if len(words) == 0 {
		return proc.ID{}, notRunning("nothing was running: " + path + " is empty")
	}
	pid, err := strconv.Atoi(words[0])
	switch {
	case err != nil || pid < 1:
		return proc.ID{}, fmt.Errorf("%s does not start with a process id", path)
	case pid == 1 || pid == os.Getpid():
		return proc.ID{}, fmt.Errorf("%s names process %d, which is init or lastcall itself; a pid written inside a container means nothing outside it", path, pid)
	}

	id, err := proc.Identify(pid)
	if errors.Is(err, proc.ErrGone) || err == nil && id.Started().After(time.Unix(stat.Mtim.Unix()).Add(clockSlack)) {
		return proc.ID{}, notRunning("nothing was running: the process in " + path + " has exited")
	} else if err != nil {
		return proc.ID{}, err
	}
	for _, uid := range authors {
		if !id.OpenTo(uid) {
			return proc.ID{}, fmt.Errorf("%s, or a link to it, belongs to user %d, who may not signal process %d; give it to root or to the process's user", path, uid, pid)
		}
	}
	return id, nil
}

// readWithAuthors reads the start of a regular file, and lists the owners of the
// file and of each link that leads to it.
func readWithAuthors(path string) (text string, stat unix.Stat_t, authors []uint32, err error) {
	fd, err := safepath.Open(path, unix.O_RDONLY, func(_, entry *unix.Stat_t) error {
		if safepath.IsLink(entry) {
			authors = append(authors, entry.Uid)
		}
		return nil
	})
	if err != nil {
		return "", stat, nil, err
	}
	file := os.NewFile(uintptr(fd), path)
	defer file.Close()
	switch err := unix.Fstat(fd, &stat); {
	case err != nil:
		return "", stat, nil, err
	case stat.Mode&unix.S_IFMT != unix.S_IFREG:
		return "", stat, nil, errors.New("it is not a regular file")
	case stat.Nlink > 1:
		return "", stat, nil, errors.New("it is a hard link, so its owner says nothing of who put it there")
	case stat.Mode&0o002 != 0 || stat.Mode&0o020 != 0 && stat.Uid == 0 && stat.Gid != 0:
		return "", stat, nil, errors.New("others than its owner may write to it; use chmod go-w")
	}
	start, err := io.ReadAll(io.LimitReader(file, 64))
	return string(start), stat, append(authors, stat.Uid), err
}
