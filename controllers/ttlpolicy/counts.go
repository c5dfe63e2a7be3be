package ttlpolicy

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/snowfence/snowfence/api/v1alpha1"
)

// settleTime is how long fewer consumers must last before each gets a larger share. Too high a count only wastes
// budget, while a count that followed a rollout would cost a write to every pod for every pod.
const settleTime = 5 * time.Minute

// counts remembers which policies have had fewer consumers than they publish. A restart only starts the wait again.
type counts struct {
	mu   sync.Mutex
	dips map[types.NamespacedName]dip
}

type dip struct {
	since time.Time
	// most is the highest count during the dip.
	most int
}

// settle returns the count to publish, and how soon that may change with no further event.
func (c *counts) settle(object *v1alpha1.TTLPolicy, serving int, now time.Time) (count int, recount time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key, published := client.ObjectKeyFromObject(object), int(object.Status.Consumers)
	if serving >= published {
		delete(c.dips, key)
		return serving, 0
	}
	current, dipping := c.dips[key]
	if !dipping || current.most >= published {
		current = dip{since: now}
	}
	current.most = max(current.most, serving)
	if c.dips == nil {
		c.dips = map[types.NamespacedName]dip{}
	}
	c.dips[key] = current
	if left := settleTime - now.Sub(current.since); left > 0 {
		return published, left
	}
	return current.most, 0
}

func (c *counts) forget(key types.NamespacedName) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.dips, key)
}
