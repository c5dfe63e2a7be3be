package redistarget

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/snowfence/snowfence/api/v1alpha1"
)

const (
	// confirmations is how many probes in a row must contradict a condition before it changes.
	confirmations = 3
	// figureProbes is the fewest probes between two updates that only refresh figures.
	figureProbes = 6
	// A figure has moved when it differs by more than a quarter, and by at least this much.
	minKeysMove   = 10
	minMemoryMove = 1 << 20
)

// damper turns a series of readings into one that is steady enough for a status. The zero value believes its first.
type damper struct {
	shown *reading
	// contradicted counts, for each aspect, the latest probes in a row that saw something else.
	contradicted [len(conditionTypes)]int
	// sinceShards counts the probes since the shards were updated.
	sinceShards int
}

// next takes one probe's reading and returns what to show.
func (d *damper) next(seen reading) reading {
	// Ready=False holds up other work, so its end is believed at once, along with all that could not be seen during it.
	if d.shown == nil || d.shown.ready().status != seen.ready().status && improves(d.shown.ready().status, seen.ready().status) {
		*d = damper{shown: &seen}
		return seen
	}
	shown := *d.shown
	doubted := false
	for i, a := range seen.aspects {
		if d.contradicted[i]++; a.equal(shown.aspects[i]) || d.contradicted[i] == confirmations {
			shown.aspects[i], d.contradicted[i] = a, 0
		}
		doubted = doubted || d.contradicted[i] > 0
	}
	d.sinceShards++
	rearranged := !slices.EqualFunc(shown.shards, seen.shards, sameLayout)
	if !doubted && (rearranged || d.sinceShards >= figureProbes && !slices.EqualFunc(shown.shards, seen.shards, similarFigures)) {
		shown.shards, d.sinceShards = seen.shards, 0
	}
	d.shown = &shown
	return shown
}

func improves(from, to metav1.ConditionStatus) bool {
	return from == metav1.ConditionFalse || to == metav1.ConditionTrue
}

func sameLayout(a, b v1alpha1.Shard) bool {
	return a.Master == b.Master && slices.Equal(a.Replicas, b.Replicas)
}

func similarFigures(a, b v1alpha1.Shard) bool {
	return a.Slots == b.Slots && similar(a.Keys, b.Keys, minKeysMove) && similar(a.Memory, b.Memory, minMemoryMove)
}

func similar(a, b, minMove int64) bool {
	moved := max(a, b) - min(a, b)
	return moved < minMove || moved <= min(a, b)/4
}
