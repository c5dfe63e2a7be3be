// Package health finds out whether a Redis deployment works and whether it would survive a fault. It only observes.
//
// A check first asks every node (survey.go) and then judges the answers without touching the network.
package health

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowfence/snowfence/internal/redisconn"
)

// ConditionType names one question about a deployment.
type ConditionType string

// The condition types.
const (
	// Ready means that every shard has exactly one reachable master.
	Ready ConditionType = "Ready"
	// Redundant means that a replica would take over from any master.
	Redundant ConditionType = "Redundant"
	// Durable means that a restarted master would get its data back.
	Durable ConditionType = "Durable"
	// MemoryHealthy means that every master has a limit and can hold its data within it.
	MemoryHealthy ConditionType = "MemoryHealthy"
)

// Status answers a condition's question.
type Status string

// The statuses. What a server will not tell is Unknown, never healthy and never failed.
const (
	True    Status = "True"
	False   Status = "False"
	Unknown Status = "Unknown"
)

// Condition sums up the findings of one type. Unless it is True, its reason is the code of the gravest.
type Condition struct {
	Type    ConditionType `json:"type"`
	Status  Status        `json:"status"`
	Reason  string        `json:"reason"`
	Message string        `json:"message"`
}

// Finding is one thing that is wrong or cannot be seen.
type Finding struct {
	Code      Code          `json:"code"`
	Severity  Severity      `json:"severity"`
	Condition ConditionType `json:"condition"`
	Node      string        `json:"node,omitempty"`
	// Message names the cause and the fix. It holds no figure that moves while the fault lasts.
	Message string `json:"message"`
	// Detail holds such figures, or a server's own words. It is for a terminal, never for a status.
	Detail string `json:"detail,omitempty"`
}

// Shard is a master and its replicas. A figure that the master did not give is nil.
type Shard struct {
	Master   string   `json:"master"`
	Replicas []string `json:"replicas,omitempty"`
	// Slots counts a cluster shard's slots, and SlotRanges lists the first of them, as in "0-5460,6000".
	Slots      int    `json:"slots,omitempty"`
	SlotRanges string `json:"slotRanges,omitempty"`
	Keys       *int64 `json:"keys,omitempty"`
	// Memory and MaxMemory are in bytes. MaxMemory is zero where there is no limit.
	Memory    *int64 `json:"memory,omitempty"`
	MaxMemory *int64 `json:"maxMemory,omitempty"`
}

// Report is the result of one check. Its order depends only on what was seen, not on who answered first.
type Report struct {
	Mode       redisconn.Mode `json:"mode,omitempty"`
	Conditions []Condition    `json:"conditions"`
	Shards     []Shard        `json:"shards"`
	Findings   []Finding      `json:"findings"`

	evictions map[string]evictionCount
}

// Condition returns the condition of the given type.
func (r Report) Condition(kind ConditionType) Condition {
	for _, condition := range r.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return Condition{Type: kind, Status: Unknown}
}

// evictionCount is a reading of one server's evicted_keys.
type evictionCount struct {
	total int64
	at    time.Time
}

// Check asks every node of the deployment, all at once and each over a new connection, so that it meets what a new
// client would. A node that does not answer costs a few seconds.
//
// Eviction is measured since the previous report. Without one (the zero Report), a server that has ever evicted is
// watched for a second. The report means nothing if ctx ended first.
func Check(ctx context.Context, config redisconn.Config, previous Report) Report {
	seen := takeSurvey(ctx, config, previous.evictions)
	var v verdict
	var shards []shard
	switch {
	case seen.overflowed:
		v.add(TooManyNodes, "", "The deployment has more than %d nodes, which is more than Snowfence checks.", maxNodes)
	case config.Mode == redisconn.Sentinel:
		shards = v.judgeSentinel(seen)
	case config.Mode == redisconn.Cluster:
		shards = v.judgeCluster(seen)
	default:
		shards = v.judgeStandalone(seen.nodes[config.Addresses[0]])
	}
	for _, s := range shards {
		v.judgePersistence(s)
		v.judgeMemory(s.master)
	}
	return v.report(config.Mode, shards)
}

// Undiscovered says why Config.Discover could not complete config. It returns false if one of the servers is sound,
// so that the cause must lie elsewhere.
func Undiscovered(ctx context.Context, config redisconn.Config) (Report, bool) {
	auth, login := config.Auth, eitherLogin
	if config.Mode == redisconn.Sentinel {
		auth, login = config.SentinelAuth, sentinelLogin
	}
	seen := newSurvey(config, nil)
	seen.visit(ctx, seen.nodes, func(ctx context.Context, n *node) {
		session, end := seen.open(ctx, n, auth)
		defer end()
		if session.greet(ctx, login, func(redis.Pipeliner) {}) && config.Mode != "" {
			n.runsAs(config.Mode)
		}
	}, config.Addresses...)
	seen.pending.Wait()

	var v verdict
	for _, n := range seen.nodes {
		if n.fault == nil {
			return Report{}, false
		}
		v.addFault(n)
	}
	return v.report(config.Mode, nil), true
}
