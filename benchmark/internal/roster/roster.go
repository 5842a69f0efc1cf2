// Package roster keeps the members of a chat room, for the peers that have no such type of their own.
package roster

import (
	"slices"
	"sync"
)

// A Roster is safe for concurrent use. Its members are in a slice, which is the cheapest to walk.
type Roster[M comparable] struct {
	mu      sync.Mutex
	members []M
}

// Add makes m a member.
func (r *Roster[M]) Add(m M) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.members = append(r.members, m)
}

// Remove ends m's membership. Once it returns, Each no longer visits m.
func (r *Roster[M]) Remove(m M) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.Index(r.members, m); i >= 0 {
		r.members = slices.Delete(r.members, i, i+1)
	}
}

// Each visits every member. Calls take turns, so that all members get broadcasts in one order.
func (r *Roster[M]) Each(visit func(M)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, m := range r.members {
		visit(m)
	}
}
