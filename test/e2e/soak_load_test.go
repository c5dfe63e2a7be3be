//go:build e2e && soak

package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Each caller has one request in flight at most, so the load is at most 100 requests a second.
const (
	callers     = 10
	callerPause = 100 * time.Millisecond
)

// startLoad asks the shop for products, some of which do not exist, and checks every answer until stop is called.
func (s shop) startLoad(seed uint64) (stop func()) {
	var (
		ctx, cancel        = context.WithCancel(s.t.Context())
		pods               = s.pods()
		group              sync.WaitGroup
		right, shed, wrong atomic.Int64
	)
	for caller := range callers {
		group.Go(func() {
			random := rand.New(rand.NewPCG(seed, uint64(caller)+1))
			for pace := time.Tick(callerPause); ; <-pace {
				// Half of the requests are for a few hot products, which the local tier serves.
				id := 1 + random.IntN([]int{50, sampleProducts * 11 / 10}[random.IntN(2)])
				body, err := s.get(ctx, pods[caller%len(pods)], fmt.Sprint("/products/", id))
				switch {
				case ctx.Err() != nil:
					return
				case id <= sampleProducts && err == nil && body == product(id), id > sampleProducts && apierrors.IsNotFound(err):
					right.Add(1)
				case apierrors.IsServiceUnavailable(err):
					shed.Add(1)
				case wrong.Add(1) <= 10:
					s.t.Errorf("the shop answered %q, %v for product %d", body, err, id)
				}
			}
		})
	}
	stop = sync.OnceFunc(func() {
		cancel()
		group.Wait()
		s.t.Logf("the shop gave %d right answers, shed %d requests and got %d wrong", right.Load(), shed.Load(), wrong.Load())
		if shed.Load()*100 >= right.Load() {
			s.t.Error("this load is well within the budget, so it should not have been shed")
		}
	})
	s.t.Cleanup(stop)
	return stop
}
