// Package cold recognises that a Redis shard has lost its data.
//
// A finished run leaves a marker key on each shard. A lost marker or a changed server is only a suspicion, since
// eviction, resharding and failover cause them too; it takes a second sign to call the shard cold.
package cold

import (
	"fmt"
	"slices"
)

// Reading describes one shard at one moment. Its text form is stored in the status of a CacheWarmup.
type Reading struct {
	// Slot is the shard's first slot, which holds the marker, and Slots how many it serves.
	Slot, Slots int
	Keys        int64
	// Node is a digest of the master's address. Server and History are digests of its run id and replication id.
	// The last two, and Flushes, are zero where INFO is denied.
	Node, Server, History uint16
	// Flushes counts the FLUSHALL and FLUSHDB calls since the server started.
	Flushes int64
}

const readingFormat = "%d+%d %d %x/%x/%x %d"

func (r Reading) String() string {
	return fmt.Sprintf(readingFormat, r.Slot, r.Slots, r.Keys, r.Node, r.Server, r.History, r.Flushes)
}

// MarshalText is compact because a worker's whole result must fit in a termination message.
func (r Reading) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (r *Reading) UnmarshalText(text []byte) error {
	_, err := fmt.Sscanf(string(text), readingFormat, &r.Slot, &r.Slots, &r.Keys, &r.Node, &r.Server, &r.History, &r.Flushes)
	if err != nil {
		return fmt.Errorf("shard reading %q: %w", text, err)
	}
	return nil
}

// lost compares a healthy reading with that of the shard which now serves its first slot.
func lost(before, now Reading, marked bool) bool {
	sameSlots := before.Slot == now.Slot && before.Slots == now.Slots
	// After resharding the shard may be any size, so compare the keys for each slot.
	halved := 2*now.Keys*int64(before.Slots) < before.Keys*int64(now.Slots)
	visible := before.Server != 0 && now.Server != 0
	if marked {
		// A server can come back from an old snapshot that holds the marker and little else.
		return halved && sameSlots && visible && before.History != now.History
	}
	// Traffic or another warm-up may have put back more than half of the keys before anybody looked.
	sameNode := visible && before.Node == now.Node
	restarted := sameNode && before.Server != now.Server
	flushed := sameNode && now.Flushes > before.Flushes
	return halved || restarted || flushed
}

// Drifted reports whether stored readings are too far from the current ones to stand in for them.
// Small moves do not count, so that a busy cache does not cause a write at every probe.
func Drifted(stored, now []Reading) bool {
	return !slices.EqualFunc(stored, now, func(a, b Reading) bool {
		near := b.Keys >= a.Keys-a.Keys/8 && b.Keys <= a.Keys+a.Keys/4+100
		a.Keys = b.Keys
		return near && a == b
	})
}
