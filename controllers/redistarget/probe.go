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

// resumeSpread is the time over which a starting operator spreads the first checks of targets that were Ready.
// All at once, they would set its peak memory.
const resumeSpread = 2 * time.Second

// probe is all that a target's checks depend on. Any change to it starts them afresh.
type probe struct {
	owner    types.UID
	config   redisconn.Config
	interval time.Duration
}

// work checks at every interval, and publishes each damped reading that differs from the last. With no resumed
// reading, the first check comes at once and is believed as it is.
func (p probe) work(resumed *reading) background.Work[reading] {
	return func(ctx context.Context, publish func(reading)) {
		var (
			damper    = damper{shown: resumed}
			checked   health.Report
			published reading
		)
		next := time.NewTimer(0)
		if resumed != nil {
			next.Reset(rand.N(min(p.interval, resumeSpread)))
		}
		for {
			select {
			case <-ctx.Done():
				return
			case <-next.C:
			}
			// Up to a tenth early, so that targets that began together drift apart.
			next.Reset(p.interval - rand.N(p.interval/10))
			checked = health.Check(ctx, p.config, checked)
			if steady := damper.next(readingOf(checked)); !reflect.DeepEqual(steady, published) {
				published = steady
				publish(steady)
			}
		}
	}
}
