//go:build bench

package bench

import (
	"bytes"
	"net"
	"strings"
	"sync"
	"testing"
	"time"
)

const (
	linkRate  = 1e9 / 8               // bytes a second, each way
	linkDelay = 10 * time.Millisecond // each way
	// linkQueue is how far ahead of the wire a connection may send. It covers the
	// lateness of sleeps, so that one connection can fill the link.
	linkQueue = 4 * time.Millisecond
)

// slowLink relays TCP to an endpoint as a shared link with a rate and a delay
// would, and returns its own endpoint. It loses nothing and has no slow start.
func slowLink(t *testing.T, endpoint string) string {
	near, _ := relay(t, endpoint, linkRate)
	return near
}

// relay is slowLink with a rate of one's choice. It also returns the wire towards the endpoint.
func relay(t *testing.T, endpoint string, rate float64) (string, *wire) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	up, down := &wire{rate: rate}, &wire{rate: rate}
	connect := func(near net.Conn) {
		defer near.Close()
		time.Sleep(2 * linkDelay) // the handshake
		far, err := net.Dial("tcp", strings.TrimPrefix(endpoint, "http://"))
		if err == nil {
			go down.carry(near, far)
			up.carry(far, near)
		}
	}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			go connect(near)
		}
	}()
	return "http://" + listener.Addr().String(), up
}

// A wire is one direction of the link.
type wire struct {
	rate float64
	mu   sync.Mutex
	free time.Time
	sent int64
}

func (w *wire) carried() int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.sent
}

// book returns when the last of size bytes will have left.
func (w *wire) book(size int) time.Time {
	w.mu.Lock()
	defer w.mu.Unlock()
	if now := time.Now(); w.free.Before(now) {
		w.free = now
	}
	w.free = w.free.Add(time.Duration(float64(size) / w.rate * float64(time.Second)))
	w.sent += int64(size)
	return w.free
}

// carry copies until from ends, and then closes to.
func (w *wire) carry(to, from net.Conn) {
	type packet struct {
		data    []byte
		arrives time.Time
	}
	underWay := make(chan packet, 256)
	go func() {
		defer close(underWay)
		for buffer := make([]byte, 64<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			left := w.book(n)
			underWay <- packet{bytes.Clone(buffer[:n]), left.Add(linkDelay)}
			time.Sleep(time.Until(left) - linkQueue)
		}
	}()
	defer to.Close()
	for p := range underWay {
		time.Sleep(time.Until(p.arrives))
		_, _ = to.Write(p.data) // the sender learns of a broken connection from the other direction
	}
}
