package announce_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"testing"

	"example.com/custom-step/announce"

	"github.com/lastcalld/lastcall/drain/draintest"
	"github.com/lastcalld/lastcall/fake"
	"github.com/lastcalld/lastcall/fake/faketest"
)

func TestTheSchedulerHearsOfTheDepartureAndTheReturn(t *testing.T) {
	host := faketest.Standard(t)
	queue := host.Cloud.AddQueue(fake.QueueOptions{Name: "scheduler"})
	host.Cloud.Inject(fake.Fault{On: "SendMessage", Kind: fake.Throttle, Times: 1})
	env, _ := draintest.NewEnv(t, host.Identity(), host.AWS)
	step := &announce.Step{QueueURL: queue.URL(), SigningKey: "sixteen-or-more-letters", Labels: map[string]string{"Pool": "a"}}

	if err := step.Run(t.Context(), env); err != nil {
		t.Fatal(err)
	}
	step.QueueURL += "-renamed" // the restore goes to the queue that Run used
	if err := step.Restore(t.Context(), env); err != nil {
		t.Fatal(err)
	}

	for _, state := range []string{"leaving", "back"} {
		message, _ := queue.Receive()
		var got announce.Message
		if err := json.Unmarshal([]byte(message.Body), &got); err != nil || got.State != state || got.Instance != host.ID() || got.Labels["Pool"] != "a" {
			t.Errorf("want %s, got %q", state, message.Body)
		}
		signature := hmac.New(sha256.New, []byte("sixteen-or-more-letters"))
		signature.Write([]byte(message.Body))
		if got, want := message.Attributes["signature"].StringValue, fmt.Sprintf("%x", signature.Sum(nil)); got != want {
			t.Errorf("the signature is %q, want %q", got, want)
		}
	}
}
