package fake

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// chooseAfter asks the custom termination policy. As on AWS, the group can
// change while the policy thinks.
func (g *Group) chooseAfter(d time.Duration) {
	if g.choosing {
		return
	}
	g.choosing = true
	g.cloud.after(d, func() {
		if offered, excess := g.offer(), g.capacity-g.desired; excess > 0 && len(offered) > 0 {
			g.cloud.unlock()
			chosen := g.opts.Choose(offered, excess)
			g.cloud.lock()
			g.scaleInBy(chosen)
		}
		g.choosing = false
		if g.capacity > g.desired && g.candidates.Len() > 0 {
			g.chooseAfter(10 * time.Second)
		}
	})
}

// offer returns the unprotected instances of the fullest zones that have any.
func (g *Group) offer() []InstanceState {
	var candidates []InstanceState
	fullest := 0
	for e := g.candidates.Front(); e != nil; e = e.Next() {
		state := e.Value.(*Instance).state
		candidates, fullest = append(candidates, state), max(fullest, g.inZone[state.Zone])
	}
	return slices.DeleteFunc(candidates, func(state InstanceState) bool { return g.inZone[state.Zone] < fullest })
}

// scaleInBy takes as many of these instances as must go, each time from the fullest zone.
func (g *Group) scaleInBy(ids []string) {
	byZone := map[string][]*Instance{}
	for _, id := range ids {
		if i := g.members[id]; i != nil {
			byZone[i.state.Zone] = append(byZone[i.state.Zone], i)
		}
	}
	for len(byZone) > 0 {
		zone := slices.MaxFunc(slices.Sorted(maps.Keys(byZone)), g.compareZones)
		if i := byZone[zone][0]; i.candidate != nil && g.canSpare(i) {
			i.leave(CauseScaleIn)
		}
		if byZone[zone] = byZone[zone][1:]; len(byZone[zone]) == 0 {
			delete(byZone, zone)
		}
	}
}

func (g *Group) compareZones(a, b string) int { return cmp.Compare(g.inZone[a], g.inZone[b]) }
