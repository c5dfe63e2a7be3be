// Package budget admits loads within limits on their number and rate. The limits may change while loads run.
package budget

import (
	"container/list"
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// burstShare is the part of a second's loads that may start at once.
const burstShare = 20

// congestedShare is the part of its patience that the oldest waiter must have spent for the queue to count as congested.
const congestedShare = 4

type waiter struct {
	admitted    chan struct{}
	congestedAt time.Time
}

// Budget is safe for concurrent use. The zero value admits nothing until Resize is called.
type Budget struct {
	mu        sync.Mutex
	limit     int
	inFlight  int
	waiters   list.List // of waiter, oldest first
	perSecond int
	pace      *rate.Limiter // nil if there is no limit on the rate
}

// Resize sets the limits; a perSecond of zero means none. Loads in flight go on, and count against the new limit.
func (b *Budget) Resize(concurrent, perSecond int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.limit = concurrent
	b.admit()
	if perSecond == b.perSecond {
		return
	}
	b.perSecond = perSecond
	// The burst comes out of the rate, so that no window of one second holds more than perSecond starts.
	burst := max(1, perSecond/burstShare)
	refill := rate.Limit(perSecond - burst + 1)
	switch {
	case perSecond == 0:
		b.pace = nil
	case b.pace == nil:
		b.pace = rate.NewLimiter(refill, burst)
	default:
		b.pace.SetLimit(refill)
		b.pace.SetBurst(burst)
	}
}

// Acquire waits its turn for at most patience, and reports whether a load may start. If so, Release must follow.
func (b *Budget) Acquire(ctx context.Context, patience time.Duration) bool {
	b.mu.Lock()
	pace := b.pace
	var place *list.Element
	if b.inFlight < b.limit {
		b.inFlight++
	} else {
		place = b.waiters.PushBack(waiter{make(chan struct{}), time.Now().Add(patience / congestedShare)})
	}
	b.mu.Unlock()
	if place == nil && (pace == nil || pace.Allow()) {
		return true
	}

	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if place != nil && !b.await(ctx, place) {
		return false
	}
	// The rate comes second: turns taken while queueing for a slot would bunch up when several slots came free.
	if pace != nil && pace.Wait(ctx) != nil {
		b.Release()
		return false
	}
	return true
}

func (b *Budget) await(ctx context.Context, place *list.Element) bool {
	admitted := place.Value.(waiter).admitted
	select {
	case <-admitted:
		return true
	case <-ctx.Done():
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	select {
	case <-admitted:
		b.inFlight--
		b.admit()
	default:
		b.waiters.Remove(place)
	}
	return false
}

// HasSpare reports whether AcquireSpare would succeed now.
func (b *Budget) HasSpare() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.hasSpare()
}

// AcquireSpare is Acquire for a load that nobody waits for. It never queues, and it leaves half of the slots to the others.
func (b *Budget) AcquireSpare() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.hasSpare() || b.pace != nil && !b.pace.Allow() {
		return false
	}
	b.inFlight++
	return true
}

func (b *Budget) hasSpare() bool {
	return b.inFlight < (b.limit+1)/2 && (b.pace == nil || b.pace.Tokens() >= 1)
}

// Release ends a load.
func (b *Budget) Release() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.inFlight--
	b.admit()
}

// Usage returns the number of slots taken and of loads that wait for one.
func (b *Budget) Usage() (inFlight, queued int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.inFlight, b.waiters.Len()
}

// admit serves the oldest waiter, or the newest while the queue is congested. Under lasting overload some must be shed either
// way, but serving the oldest would make every load wait out its patience, and spend the budget on callers who have left.
func (b *Budget) admit() {
	for b.inFlight < b.limit && b.waiters.Len() > 0 {
		b.inFlight++
		next := b.waiters.Front()
		if time.Now().After(next.Value.(waiter).congestedAt) {
			next = b.waiters.Back()
		}
		close(b.waiters.Remove(next).(waiter).admitted)
	}
}
