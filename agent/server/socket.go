package server

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net"
	"net/http"
	"os"
	"os/user"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/lastcalld/lastcall/agent"
	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/internal/proc"
)

// socketGroup may use the socket, besides root and the daemon's own user.
const socketGroup = "lastcall"

// nobody is the uid of a caller whom the kernel does not name. It is no user's.
const nobody = math.MaxUint32

// Listen opens the socket at path, in place of one that a crash has left. The caller
// must have made sure that no other daemon uses it.
func Listen(path string) (net.Listener, error) {
	if old, err := os.Lstat(path); err == nil && old.Mode().Type() != fs.ModeSocket {
		return nil, fmt.Errorf("%s is not a socket; remove it, or set socket to another path", path)
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("remove the old socket: %w", err)
	}
	// Listening only once its access is set, nobody is let in, or turned away, by mistake.
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open a socket: %w", err)
	}
	socket := os.NewFile(uintptr(fd), path)
	defer socket.Close()
	if err := unix.Bind(fd, &unix.SockaddrUnix{Name: path}); err != nil {
		return nil, fmt.Errorf("create the socket %s: %w", path, err)
	}
	if err := errors.Join(restrict(path), unix.Listen(fd, math.MaxUint16)); err != nil {
		return nil, fmt.Errorf("open the socket %s: %w", path, err)
	}
	return net.FileListener(socket)
}

func restrict(path string) error {
	if group, err := user.LookupGroup(socketGroup); err == nil {
		// A daemon that is not root can only give it to a group that it is in.
		if gid, err := strconv.Atoi(group.Gid); err == nil && os.Chown(path, -1, gid) == nil {
			return os.Chmod(path, 0o660)
		}
	}
	return os.Chmod(path, 0o600)
}

type callerKey struct{}

func withCaller(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, callerKey{}, peer(conn))
}

func peer(conn net.Conn) unix.Ucred {
	found := unix.Ucred{Uid: nobody}
	if socket, ok := conn.(*net.UnixConn); ok {
		if raw, err := socket.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) {
				if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
					found = *peer
				}
			})
		}
	}
	return found
}

// caller returns the process at the other end.
func caller(r *http.Request) unix.Ucred { return r.Context().Value(callerKey{}).(unix.Ucred) }

// originOf says where a request for a job with a ttl comes from. pid is the caller's.
func originOf(pid int, request api.JobRequest) (origin agent.Origin, err error) {
	if request.Hold {
		return origin, nil
	}
	origin.Cgroup = proc.Cgroup(pid)
	for _, ancestor := range proc.Ancestors(pid) {
		origin.Ancestors = append(origin.Ancestors, ancestor.PID)
	}
	if request.PID == 0 {
		return origin, nil
	}
	if proc.InContainer(pid) {
		return origin, api.Errorf(api.CodeInvalid, `"pid" cannot name a process in a container, which numbers them its own way; hold the job instead`)
	}
	if origin.Process, err = proc.Identify(request.PID); err != nil {
		return origin, api.Errorf(api.CodeInvalid, `"pid": there is no process %d`, request.PID)
	}
	return origin, nil
}
