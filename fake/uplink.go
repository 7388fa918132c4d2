package fake

import (
	"context"
	"io"
	"sync"
	"time"

	"github.com/lastcalld/lastcall/internal/when"
)

// packetSize is how much of one request crosses an uplink before another has its turn.
const packetSize = 16 << 10

// An Uplink is a slow way out of an instance. The requests that are under way share it evenly.
type Uplink struct {
	rate float64

	mu      sync.Mutex
	free    time.Time // when all that has been sent so far will have crossed
	carried int64
}

// LimitUplink has the bodies of the instance's requests travel at this many bytes a second in all.
func (i *Instance) LimitUplink(bytesPerSecond float64) *Uplink {
	link := &Uplink{rate: bytesPerSecond}
	i.uplink.Store(link)
	return link
}

// Carried returns the bytes that have been sent, those of abandoned requests included.
func (u *Uplink) Carried() int64 {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.carried
}

// carry slows a body down, unless u is nil.
func (u *Uplink) carry(ctx context.Context, body io.ReadCloser) io.ReadCloser {
	if u == nil {
		return body
	}
	return slowBody{body, ctx, u}
}

// send returns how long until size more bytes will have crossed.
func (u *Uplink) send(size int) time.Duration {
	u.mu.Lock()
	defer u.mu.Unlock()
	wait := max(time.Until(u.free), 0) + time.Duration(float64(size)/u.rate*float64(time.Second))
	u.free, u.carried = time.Now().Add(wait), u.carried+int64(size)
	return wait
}

type slowBody struct {
	io.ReadCloser
	ctx  context.Context
	link *Uplink
}

func (b slowBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p[:min(len(p), packetSize)])
	if n > 0 && !when.Sleep(b.ctx, b.link.send(n)) {
		return 0, b.ctx.Err()
	}
	return n, err
}
