package rehearsal

import (
	"bufio"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/lastcalld/lastcall/cmd/cli/timeline"
)

// A voice is who a line of the story is about.
type voice struct {
	name string
	ink  timeline.Ink
}

var (
	byAWS     = voice{"AWS", timeline.Yellow}
	byDaemon  = voice{"lastcall", timeline.Cyan}
	byWorker  = voice{"worker", timeline.Green}
	byJob     = voice{"job", timeline.Green}
	byTrouble = voice{"lastcall", timeline.Red}
)

const (
	lineWidth = 79
	// reorderWindow is how long a line is held back, so that a cause which reached the narrator
	// by a longer way is still told before its effect.
	reorderWindow = 50 * time.Millisecond
)

// A narrator prints what several goroutines have to say, in the order it happened.
type narrator struct {
	Screen
	began time.Time
	timer *time.Timer

	mu      sync.Mutex
	pending []passage
	closed  bool
	aliases map[string]string // what the story calls a message, by its id
}

type passage struct {
	at   time.Time
	text string
}

func newNarrator(screen Screen) *narrator {
	n := &narrator{Screen: screen, began: time.Now(), aliases: map[string]string{}}
	n.timer = time.AfterFunc(time.Hour, func() { n.flush(time.Now().Add(-reorderWindow)) })
	return n
}

func (n *narrator) add(at time.Time, text string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return
	}
	if n.pending = append(n.pending, passage{at, text}); len(n.pending) == 1 {
		n.timer.Reset(reorderWindow)
	}
}

func (n *narrator) flush(until time.Time) {
	n.mu.Lock()
	defer n.mu.Unlock()
	slices.SortStableFunc(n.pending, func(a, b passage) int { return a.at.Compare(b.at) })
	var due strings.Builder
	for len(n.pending) > 0 && !n.pending[0].at.After(until) {
		due.WriteString(n.pending[0].text)
		n.pending = n.pending[1:]
	}
	_, _ = io.WriteString(n.Out, due.String()) // a reader that left changes nothing
	if len(n.pending) > 0 {
		n.timer.Reset(reorderWindow)
	}
}

// close prints what is pending, and drops whatever is said later.
func (n *narrator) close() {
	n.mu.Lock()
	n.closed = true
	n.mu.Unlock()
	n.flush(time.Now().Add(time.Hour))
}

func (n *narrator) print(text string) { n.add(time.Now(), text) }

func (n *narrator) heading(text string) { n.headingAt(time.Now(), text) }

func (n *narrator) headingAt(at time.Time, text string) {
	n.add(at, "\n"+n.Palette.Paint(timeline.Bold, text)+"\n")
}

// aside prints a paragraph that explains, and is no event.
func (n *narrator) aside(format string, args ...any) {
	n.print(n.Palette.Paint(timeline.Dim, wrapIndented(fmt.Sprintf(format, args...), 0)) + "\n")
}

func (n *narrator) say(who voice, format string, args ...any) {
	n.sayAt(time.Now(), who, fmt.Sprintf(format, args...))
}

// alias has later lines say name in place of a message's id, and of its job's.
func (n *narrator) alias(id, name string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.aliases[id] = name
}

func (n *narrator) withAliases(text string) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	for id, name := range n.aliases {
		text = regexp.MustCompile(regexp.QuoteMeta(id)+`(-\w+)?`).ReplaceAllLiteralString(text, name)
	}
	return text
}

func (n *narrator) sayAt(at time.Time, who voice, text string) {
	text = n.withAliases(text)
	clock, name := fmt.Sprintf("%6.1fs", max(at.Sub(n.began), 0).Seconds()), fmt.Sprintf("  %-8s  ", who.name)
	n.add(at, n.Palette.Paint(timeline.Dim, clock)+n.Palette.Paint(who.ink, name)+wrapIndented(text, len(clock+name))+"\n")
}

// wrapIndented wraps text that starts in a later column.
func wrapIndented(text string, indent int) string {
	return strings.Join(timeline.Wrap(text, lineWidth-indent), "\n"+strings.Repeat(" ", indent))
}

// relay tells each line of a process's output, until that ends.
func relay(output io.Reader, tell func(line string)) {
	for lines := bufio.NewReader(output); ; {
		line, _, err := lines.ReadLine() // an endless one comes in parts
		if err != nil {
			return
		}
		tell(string(line))
	}
}

// verdict prints one line of a list of things that should be so.
func (n *narrator) verdict(ok bool, subject, text string) {
	mark := n.Palette.Paint(timeline.Green, "✓")
	if !ok {
		mark = n.Palette.Paint(timeline.Red, "✗")
	}
	label := fmt.Sprintf(" %-14s", subject)
	n.print(mark + label + wrapIndented(text, 1+len(label)) + "\n")
}
