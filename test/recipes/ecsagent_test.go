package recipes

import (
	"io"
	"net/http"
	"sync"

	"github.com/lastcalld/lastcall/fake"
)

// An ecsAgent relays the fake ECS agent's answers out of a synctest bubble. The ecs
// step asks over a socket, a listener inside would stop the bubble's clock, and one
// outside may not touch the fake.
type ecsAgent struct {
	url     string
	answers sync.Map // by path
}

func (a *ecsAgent) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if answer, found := a.answers.Load(req.URL.Path); found {
		_, _ = w.Write(answer.([]byte))
	} else {
		http.NotFound(w, req)
	}
}

// relay keeps the answers those of this instance.
func (a *ecsAgent) relay(instance *fake.Instance) {
	var mu sync.Mutex
	refresh := func() {
		mu.Lock()
		defer mu.Unlock()
		for _, path := range []string{"/v1/metadata", "/v1/tasks"} {
			if resp, err := instance.Client().Get(fake.MemoryEndpoint + path); err == nil {
				answer, _ := io.ReadAll(resp.Body) // which is in memory
				a.answers.Store(path, answer)
			}
		}
	}
	refresh()
	instance.Cloud().Observe(func(e fake.Event) {
		if e.Kind == fake.ClusterChanged {
			refresh()
		}
	})
}
