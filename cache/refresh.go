package cache

import (
	"context"
	"errors"
	"slices"
	"time"
)

const (
	// maxRefreshing bounds the keys being refreshed. The others are served stale until a later read finds room.
	maxRefreshing = MaxKeys
	// refreshPause follows a refresh that stored nothing, so that a hot key does not ask for its lease on every read.
	refreshPause = 100 * time.Millisecond
)

// refresh reloads stale keys in the background, if the budget has room to spare.
func (c *Cache[V]) refresh(ctx context.Context, keys []string, load loader[V]) {
	if !c.origin.hasSpare() {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed.Load() || c.jobs >= maxJobs/2 {
		return
	}
	var targets []*target[V]
	for _, key := range keys {
		if _, busy := c.refreshing[key]; !busy && len(c.refreshing) < maxRefreshing {
			c.refreshing[key] = struct{}{}
			targets = append(targets, &target[V]{flight: &flight[V]{miss: miss{key: key}, done: make(chan struct{})}})
		}
	}
	if len(targets) > 0 {
		j := c.newJob(ctx, load)
		c.spawn(func() { j.renewValues(targets) })
	}
}

func (j job[V]) renewValues(targets []*target[V]) {
	ours, _ := j.claim(targets, j.leases.newToken(), j.p.StaleFor)
	// Without a lease the result could not be stored, and the stale value still serves.
	ours = slices.DeleteFunc(ours, func(t *target[V]) bool { return t.lease == nil })
	if len(ours) > 0 {
		j.loadAndStore(ours, j.origin.admitSpare())
	}
	complete := len(ours) == len(targets)
	for _, t := range ours {
		complete = complete && t.err == nil
		if t.err != nil && !errors.Is(t.err, ErrOverloaded) && !errors.Is(t.err, ErrClosed) {
			j.observer.refreshFailed(t.err)
		}
	}
	if !complete {
		sleep(j.ctx, refreshPause)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, t := range targets {
		delete(j.refreshing, t.key)
	}
}
