package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/lastcalld/lastcall/agent/config"
)

// ranBefore reports whether an earlier daemon has served the socket. Its lock file tells, and
// outlasts even a state folder that was deleted.
func ranBefore(cfg config.Config) bool {
	_, err := os.Lstat(lockFile(cfg))
	return err == nil
}

func lockFile(cfg config.Config) string { return cfg.Socket + ".lock" }

// lock makes this the only daemon on its socket and its state folder. The kernel
// lets go of both when the process ends, however it ends.
func lock(cfg config.Config) (unlock func(), err error) {
	folderErr := os.MkdirAll(filepath.Dir(cfg.Socket), 0o755)
	socket, err := os.OpenFile(lockFile(cfg), os.O_CREATE|os.O_RDWR|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, fmt.Errorf("%w; run as root, or set socket and state_dir to paths of your own", cmp.Or(folderErr, err))
	}
	if taken(socket) {
		socket.Close()
		return nil, fmt.Errorf("another lastcall daemon is serving %s", cfg.Socket)
	}
	state, err := lockState(cfg.StateDir)
	if err != nil {
		socket.Close()
		return nil, err
	}
	return func() {
		state.Close()
		socket.Close()
	}, nil
}

// lockState returns nil if the folder cannot be opened. Then nothing can be saved
// there either, which is a problem and no reason to stop.
func lockState(dir string) (*os.File, error) {
	_ = os.MkdirAll(dir, 0o700)
	folder, _ := os.Open(dir)
	if folder != nil && taken(folder) {
		folder.Close()
		return nil, fmt.Errorf("a lastcall daemon is running on the state in %s", dir)
	}
	return folder, nil
}

func taken(file *os.File) bool {
	return errors.Is(unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK)
}
