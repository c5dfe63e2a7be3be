package redistarget

import (
	"context"
	"math/rand/v2"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/snowfence/snowfence/controllers/background"
	"github.com/snowfence/snowfence/internal/health"
	"github.com/snowfence/snowfence/internal/redisconn"
)

// probe is all that a target's checks depend on. Any change to it starts them afresh.
type probe struct {
	owner    types.UID
	config   redisconn.Config
	interval time.Duration
}

// work checks at once and then at every interval, and publishes each damped reading that differs from the last.
// With no resumed reading, the first check is believed as it is.
func (p probe) work(resumed *reading) background.Work[reading] {
	return func(ctx context.Context, publish func(reading)) {
		var (
			damper    = damper{shown: resumed}
			checked   health.Report
			published reading
		)
		for ctx.Err() == nil {
			// Up to a tenth early, so that the targets of an operator that has just started drift apart.
			next := time.After(p.interval - rand.N(p.interval/10))
			checked = health.Check(ctx, p.config, checked)
			if steady := damper.next(readingOf(checked)); !reflect.DeepEqual(steady, published) {
				published = steady
				publish(steady)
			}
			select {
			case <-ctx.Done():
			case <-next:
			}
		}
	}
}
