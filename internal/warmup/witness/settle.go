package witness

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/snowfence/snowfence/internal/redisconn"
)

const (
	// replicaWait is how long the end of a pass waits for replicas. One that is down must not fail the run.
	replicaWait = 3 * time.Second
	// sentinelWait is how long it waits for a sentinel's opinion.
	sentinelWait = 2 * time.Second
)

var errFailingOver = errors.New("a Sentinel failover is under way")

// Settle is the check that ends a pass. An old master takes writes for some time after its replica was promoted,
// so it first waits for the replicas to catch up, and gives no verdict while any sentinel knows of a failover.
func (w *Watch) Settle(ctx context.Context) error {
	_ = w.each(func(s *shard) error {
		if s.Replicas > 0 && s.conn != nil {
			// WAIT covers everything up to this connection's last write.
			s.conn.Set(ctx, w.keys(s.Slot)[0]+":last", "", time.Millisecond)
			s.conn.Wait(ctx, s.Replicas, replicaWait)
		}
		return nil
	})
	failover := w.failingOver(ctx)
	if err := w.Check(ctx); err != nil {
		return err
	}
	return failover
}

func (w *Watch) failingOver(ctx context.Context) error {
	if w.config.Mode != redisconn.Sentinel {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, sentinelWait)
	defer cancel()
	var group errgroup.Group
	for _, address := range w.config.Addresses {
		group.Go(func() error {
			sentinel := w.config.SentinelNode(address)
			defer sentinel.Close()
			// A sentinel that does not answer has no say. Check fails if none does.
			master := sentinel.Master(ctx, w.config.MasterName).Val()
			elsewhere := len(master) > 0 && net.JoinHostPort(master["ip"], master["port"]) != w.shards[0].Address
			if elsewhere || slices.Contains(strings.Split(master["flags"], ","), "failover_in_progress") {
				return errFailingOver
			}
			return nil
		})
	}
	return group.Wait()
}
