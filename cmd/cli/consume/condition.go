package consume

import (
	"sync"
	"time"
)

// A condition is logged when it begins and when it is over, and not in between.
type condition struct {
	log  func(string)
	over string

	mu    sync.Mutex
	what  string // empty unless it holds
	since time.Time
}

func (c *condition) begin(what string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.what == "" {
		c.what, c.since = what, time.Now()
		c.log(what)
	}
}

func (c *condition) end() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.what != "" {
		c.what = ""
		c.log(c.over)
	}
}

func (c *condition) current() (what string, since time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.what, c.since
}
