package health

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/snowfence/snowfence/internal/redisconn"
)

const (
	// maxNodes bounds a check's memory: every cluster node describes every other.
	maxNodes = 300
	// maxConnections is how many nodes of one deployment are asked at a time.
	maxConnections = 32
)

// survey holds the answer of every node that the configuration, or another node, named.
type survey struct {
	config    redisconn.Config
	evictions map[string]evictionCount

	pending     sync.WaitGroup
	connections chan struct{}

	mu               sync.Mutex
	nodes, sentinels map[string]*node
	overflowed       bool
}

func newSurvey(config redisconn.Config, evictions map[string]evictionCount) *survey {
	return &survey{
		config: config, evictions: evictions, connections: make(chan struct{}, maxConnections),
		nodes: map[string]*node{}, sentinels: map[string]*node{},
	}
}

func takeSurvey(ctx context.Context, config redisconn.Config, evictions map[string]evictionCount) *survey {
	s := newSurvey(config, evictions)
	switch config.Mode {
	case redisconn.Sentinel:
		s.visit(ctx, s.sentinels, s.askSentinel, config.Addresses...)
	case redisconn.Cluster:
		s.visit(ctx, s.nodes, s.askClusterNode, config.Addresses...)
	default:
		s.visit(ctx, s.nodes, s.askDataNode, config.Addresses[0])
	}
	s.pending.Wait()
	return s
}

// visit asks each address that is not yet in visited. It does not wait, so a silent node holds up no other.
func (s *survey) visit(ctx context.Context, visited map[string]*node, ask func(context.Context, *node), addresses ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, address := range addresses {
		if visited[address] != nil {
			continue
		}
		if len(s.nodes)+len(s.sentinels) == maxNodes {
			s.overflowed = true
			return
		}
		n := &node{address: address}
		visited[address] = n
		s.pending.Go(func() {
			s.connections <- struct{}{}
			defer func() { <-s.connections }()
			ask(ctx, n)
		})
	}
}

func byAddress(nodes map[string]*node) []*node {
	sorted := make([]*node, 0, len(nodes))
	for _, address := range slices.Sorted(maps.Keys(nodes)) {
		sorted = append(sorted, nodes[address])
	}
	return sorted
}
