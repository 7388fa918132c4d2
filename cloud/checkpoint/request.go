package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A job asks for a save by connecting to its socket. The answer is this word, or else the error.
const stored = "stored"

// socketIn returns a path to a folder's socket that is short enough for one, however long the folder's is.
func socketIn(folder *os.File) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", folder.Fd(), socketName)
}

// Request has the holder of a job's folder store it, and returns once that is safe.
func Request(dir string) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	notAFolder := fmt.Errorf("%s is not the checkpoint folder of a running job", dir)
	outer, err := os.Open(filepath.Dir(dir))
	if err != nil {
		return fmt.Errorf("%w: %w", notAFolder, errors.Unwrap(err))
	}
	defer outer.Close()
	if filepath.Base(dir) != filesName {
		return notAFolder
	}
	conn, err := net.Dial("unix", socketIn(outer))
	if err != nil {
		return notAFolder
	}
	defer conn.Close()
	switch answer, _ := io.ReadAll(conn); string(answer) {
	case stored:
		return nil
	case "":
		return errors.New("the job ended before its checkpoint was stored")
	default:
		return errors.New(strings.TrimSpace(string(answer)))
	}
}

// serveRequests answers them one at a time, until stopRequests. That waits for a save which is
// under way, and cuts it off when its context ends.
func (f *Folder) serveRequests() error {
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socketIn(f.local.lock)})
	if err != nil {
		return err
	}
	listener.SetUnlinkOnClose(false) // see removeIfAbandoned
	ctx, cancel := context.WithCancel(context.Background())
	var serving sync.WaitGroup
	serving.Go(func() {
		for {
			conn, err := listener.AcceptUnix()
			if errors.Is(err, net.ErrClosed) {
				return
			} else if err != nil {
				time.Sleep(100 * time.Millisecond) // out of files, for now
				continue
			}
			// Nobody vouches for the folder any more if the caller was killed while it waited for its turn.
			if !hasLeft(conn) {
				answer := stored
				if err := f.Save(ctx); err != nil {
					answer = err.Error()
				}
				_, _ = io.WriteString(conn, answer) // the caller may have been killed since
			}
			conn.Close()
		}
	})
	f.stopRequests = func(limit context.Context) {
		defer cancel()
		defer context.AfterFunc(limit, cancel)()
		listener.Close()
		serving.Wait()
	}
	return nil
}

func hasLeft(conn *net.UnixConn) (left bool) {
	raw, err := conn.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) {
			polled := []unix.PollFd{{Fd: int32(fd)}}
			_, _ = unix.Poll(polled, 0)
			left = polled[0].Revents&unix.POLLHUP != 0
		})
	}
	return left || err != nil
}
