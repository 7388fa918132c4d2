package agent

import (
	"container/list"
	"time"
)

// A waitlist holds admissions in order of arrival. The zero value is empty.
type waitlist struct {
	order    list.List
	byClient map[Client]*list.Element
}

func (w *waitlist) len() int { return w.order.Len() }

// since returns when the first has asked, or zero.
func (w *waitlist) since() time.Time {
	if first := w.order.Front(); first != nil {
		return first.Value.(admission).asked
	}
	return time.Time{}
}

func (w *waitlist) add(a admission) {
	if w.byClient == nil {
		w.byClient = map[Client]*list.Element{}
	}
	w.byClient[a.Client] = w.order.PushBack(a)
}

func (w *waitlist) remove(client Client) (a admission, found bool) {
	entry, found := w.byClient[client]
	if found {
		delete(w.byClient, client)
		a = w.order.Remove(entry).(admission)
	}
	return a, found
}

// serve removes those that answer deals with. Unless told to try all, it stops at
// the first that must go on waiting.
func (w *waitlist) serve(all bool, answer func(admission) bool) {
	for entry := w.order.Front(); entry != nil; {
		a := entry.Value.(admission)
		if entry = entry.Next(); answer(a) {
			w.remove(a.Client)
		} else if !all {
			return
		}
	}
}
