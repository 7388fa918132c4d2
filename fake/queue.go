package fake

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
)

// QueueOptions sets up an SQS queue.
type QueueOptions struct {
	// Name is a name, "jobs" by default, or a whole URL. With the suffix .fifo,
	// the queue is FIFO.
	Name       string
	Visibility time.Duration // default 30s
	// A message received MaxReceives times goes to DeadLetter instead of out again.
	MaxReceives int
	DeadLetter  *Queue
	KMSKey      string // the ARN of the user's own key, which a receive needs kms:Decrypt on
}

// An Attribute is a message attribute.
type Attribute struct {
	DataType    string
	StringValue string `json:",omitempty"`
	BinaryValue []byte `json:",omitempty"`
}

// A Message is an SQS message. To send one, set the first three fields.
type Message struct {
	Body       string               `json:"body"`
	Group      string               `json:"group,omitempty"`
	Attributes map[string]Attribute `json:"attributes,omitempty"`

	ID        string    `json:"id"`
	Sent      time.Time `json:"sent"`
	Receives  int       `json:"receives"`
	InFlight  bool      `json:"in_flight"`
	VisibleAt time.Time `json:"visible_at,omitzero"` // while in flight
	Handle    string    `json:"-"`                   // of the latest receive
}

type message struct {
	Message
	order                   int
	bodyDigest              string
	firstReceived, received time.Time
	timer                   *time.Timer
}

// A poll is a receive. It stays open for its whole wait, even if its caller
// has left, and so can swallow a message.
type poll struct {
	limit      int
	visibility time.Duration
	deliver    func([]*message)
	timer      *time.Timer
}

// A Queue is an SQS queue.
type Queue struct {
	cloud     *Cloud
	opts      QueueOptions
	name, url string

	messages map[string]*message // all but the deleted, by id
	ready    []*message          // in the order sent
	busy     map[string]int      // messages in flight, by FIFO group
	polls    []*poll
	deleted  int
}

// AddQueue creates a queue.
func (c *Cloud) AddQueue(opts QueueOptions) *Queue {
	defer c.lock()()
	return c.addQueue(opts)
}

func (c *Cloud) addQueue(opts QueueOptions) *Queue {
	opts.Visibility = cmp.Or(opts.Visibility, 30*time.Second)
	q := &Queue{cloud: c, opts: opts, name: cmp.Or(lastPart(opts.Name), "jobs"), url: opts.Name, messages: map[string]*message{}, busy: map[string]int{}}
	if !strings.Contains(q.url, "/") {
		q.url = "https://sqs." + c.opts.Region + ".amazonaws.com/" + c.opts.Account + "/" + q.name
	}
	c.queues[q.name] = q
	return q
}

// Queue returns the queue with this name or URL, or nil.
func (c *Cloud) Queue(name string) *Queue {
	defer c.lock()()
	return c.queues[lastPart(name)]
}

// URL returns the queue's URL. It names the queue only: the SDK sends requests
// to its endpoint.
func (q *Queue) URL() string { return q.url }

// ARN returns the queue's ARN.
func (q *Queue) ARN() string { return q.cloud.queueARN(q.url) }

// queueARN takes the region and account from a queue's URL where it has them.
func (c *Cloud) queueARN(url string) string {
	// https://sqs.REGION.amazonaws.com/ACCOUNT/NAME
	if parts := strings.Split(url, "/"); len(parts) == 5 && strings.HasPrefix(parts[2], "sqs.") {
		return "arn:aws:sqs:" + strings.Split(parts[2], ".")[1] + ":" + parts[3] + ":" + parts[4]
	}
	return c.arn("sqs", lastPart(url))
}

func (q *Queue) fifo() bool { return strings.HasSuffix(q.name, ".fifo") }

// Send adds a message with this body, and returns its id.
func (q *Queue) Send(body string) string { return q.SendMessage(Message{Body: body}) }

// SendMessage adds a message, and returns its id.
func (q *Queue) SendMessage(m Message) string {
	defer q.cloud.lock()()
	return q.send(m)
}

// Receive takes one message as another consumer would, if one is visible.
func (q *Queue) Receive() (Message, bool) {
	defer q.cloud.lock()()
	for _, m := range q.take(&poll{limit: 1, visibility: q.opts.Visibility}) {
		return m.Message, true
	}
	return Message{}, false
}

// Messages returns the messages not yet deleted, in the order sent.
func (q *Queue) Messages() (all []Message) {
	defer q.cloud.lock()()
	for _, m := range slices.SortedFunc(maps.Values(q.messages), inOrder) {
		all = append(all, m.Message)
	}
	return all
}

// QueueCounts sums a queue up.
type QueueCounts struct {
	Visible  int `json:"visible"`
	InFlight int `json:"in_flight"`
	Deleted  int `json:"deleted"`
	Polls    int `json:"polls"` // long polls now open
}

// Counts sums the queue up.
func (q *Queue) Counts() QueueCounts {
	defer q.cloud.lock()()
	return q.counts()
}

func (q *Queue) counts() QueueCounts {
	return QueueCounts{len(q.ready), len(q.messages) - len(q.ready), q.deleted, len(q.polls)}
}

func inOrder(a, b *message) int { return a.order - b.order }

func (q *Queue) note(m *message, what string) {
	q.cloud.emit(MessageChanged, m.ID, "queue %s: message %.40q %s", q.name, m.Body, what)
}

func (q *Queue) send(in Message) string {
	m := &message{Message: Message{Body: in.Body, Group: in.Group, Attributes: in.Attributes, ID: q.cloud.uuid(), Sent: time.Now()}, bodyDigest: digest([]byte(in.Body))}
	q.note(m, "sent")
	q.add(m)
	return m.ID
}

func (q *Queue) add(m *message) {
	m.order = q.cloud.next()
	q.messages[m.ID] = m
	q.ready = append(q.ready, m)
	q.feedPolls()
}

func (q *Queue) feedPolls() {
	for len(q.polls) > 0 {
		p := q.polls[0]
		taken := q.take(p)
		if len(taken) == 0 {
			return
		}
		q.polls = q.polls[1:]
		q.cloud.cancel(p.timer)
		p.deliver(taken)
	}
}

func (q *Queue) receive(p *poll, wait time.Duration) {
	if taken := q.take(p); len(taken) > 0 || wait == 0 {
		p.deliver(taken)
		return
	}
	q.polls = append(q.polls, p)
	p.timer = q.cloud.after(wait, func() {
		q.polls = slices.DeleteFunc(q.polls, func(other *poll) bool { return other == p })
		p.deliver(nil)
	})
}

// take puts the next messages in flight.
func (q *Queue) take(p *poll) (taken []*message) {
	for n := 0; n < len(q.ready) && len(taken) < p.limit; {
		m := q.ready[n]
		if q.fifo() && q.busy[m.Group] > 0 {
			n++
			continue
		}
		q.removeReady(n)
		if q.opts.DeadLetter != nil && m.Receives >= max(q.opts.MaxReceives, 1) {
			delete(q.messages, m.ID)
			q.note(m, "moved to the dead-letter queue")
			q.opts.DeadLetter.add(m)
			continue
		}
		taken = append(taken, m)
	}
	for _, m := range taken {
		m.Receives++
		m.InFlight, m.received, m.Handle = true, time.Now(), handlePrefix+m.ID+"."+q.cloud.uuid()
		if m.Receives == 1 {
			m.firstReceived = m.received
		}
		q.busy[m.Group]++
		q.note(m, "received")
		q.hide(m, p.visibility)
	}
	return taken
}

// removeReady removes ready[n] at a cost that follows n, not the queue's length.
func (q *Queue) removeReady(n int) {
	copy(q.ready[1:], q.ready[:n])
	q.ready = q.ready[1:]
}

func (q *Queue) hide(m *message, d time.Duration) {
	m.VisibleAt = time.Now().Add(d)
	q.cloud.schedule(&m.timer, d, func() {
		q.endFlight(m)
		n, _ := slices.BinarySearchFunc(q.ready, m, inOrder)
		q.ready = slices.Insert(q.ready, n, m)
		q.note(m, "is visible again")
		q.feedPolls()
	})
}

func (q *Queue) endFlight(m *message) {
	q.cloud.cancel(m.timer)
	m.InFlight, m.VisibleAt = false, time.Time{}
	if q.busy[m.Group]--; q.busy[m.Group] == 0 {
		delete(q.busy, m.Group)
	}
}

func (q *Queue) remove(m *message) {
	if m.InFlight {
		q.endFlight(m)
	} else {
		n, _ := slices.BinarySearchFunc(q.ready, m, inOrder)
		q.removeReady(n)
	}
	delete(q.messages, m.ID)
	q.deleted++
	q.note(m, "deleted")
	q.feedPolls()
}
