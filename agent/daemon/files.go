package daemon

import (
	"net"
	"net/http"
	"slices"
	"sync"

	"github.com/lastcalld/lastcall/agent/api"
	"github.com/lastcalld/lastcall/internal/proc"
)

// A fileShare is how many connections clients may have. With all of the process's
// files they would blind it: every poll of IMDS needs one, and so does every step.
type fileShare struct {
	socket  int
	streams int // those of the socket's that may last
	port    int
}

// shareFiles leaves the daemon a third of its open files, or more.
func shareFiles() fileShare {
	sixteenth := proc.MaxFiles() / 16
	streams, brief := min(9*sixteenth, 2*api.MaxJobs), min(sixteenth, 1024)
	return fileShare{socket: streams + brief, streams: streams, port: brief / 2}
}

// serveAtMost serves so many connections at once. More wait in the kernel's queue.
func serveAtMost(connections int, server *http.Server, listener net.Listener) error {
	limited := &limitedListener{Listener: listener, open: make(chan struct{}, max(connections, 1)), closed: make(chan struct{})}
	server.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			<-limited.open
		}
	}
	return server.Serve(limited)
}

type limitedListener struct {
	net.Listener
	open    chan struct{} // holds a token for each connection
	closed  chan struct{}
	closing sync.Once
}

func (l *limitedListener) Accept() (net.Conn, error) {
	select {
	case l.open <- struct{}{}:
	case <-l.closed:
		return nil, net.ErrClosed
	}
	conn, err := l.Listener.Accept()
	if err != nil {
		<-l.open
	}
	return conn, err
}

func (l *limitedListener) Close() error {
	l.closing.Do(func() { close(l.closed) })
	return l.Listener.Close()
}

// closeOldestPast limits the connections of a server whose requests are all brief. A new one
// pushes the oldest out, so that idle connections cannot keep a health check waiting.
func closeOldestPast(connections int) func(net.Conn, http.ConnState) {
	var mu sync.Mutex
	var open []net.Conn
	return func(conn net.Conn, state http.ConnState) {
		mu.Lock()
		defer mu.Unlock()
		switch state {
		case http.StateNew:
			if open = append(open, conn); len(open) > max(connections, 1) {
				_ = open[0].Close()
				open = open[1:]
			}
		case http.StateClosed:
			open = slices.DeleteFunc(open, func(other net.Conn) bool { return other == conn })
		}
	}
}
