package store

import (
	"context"
	"crypto/tls"
	"errors"
	"regexp"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/snowfence/snowfence/internal/dial"
)

// Patience is how long a run waits for Redis to come back. It outlasts a failover with default settings, and is
// less than maxAge, so that a Redis which stays away is not mistaken for a slow source.
const Patience = 40 * time.Second

// Redis 6.2 puts the errors of a script's commands behind a preamble, so these match anywhere.
var (
	passing = regexp.MustCompile(`\b(MOVED|ASK|TRYAGAIN|CLUSTERDOWN|LOADING|READONLY|MASTERDOWN|NOREPLICAS|BUSY|NOSCRIPT|UNBLOCKED)\b|` +
		`max number of clients`)
	outOfMemory = regexp.MustCompile(`\bOOM\b`)
)

// Transient reports whether an error from Redis, or from the way to it, may pass without anybody's help.
func Transient(err error) bool {
	if reply, ok := errors.AsType[redis.Error](err); ok {
		return passing.MatchString(reply.Error())
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, final := errors.AsType[finalError](err)
	return !untrusted && !final && !errors.Is(err, ErrTooOld) && !errors.Is(err, errProtocol) &&
		!errors.Is(err, dial.ErrLinkLocal) && !Full(err)
}

// Full reports whether Redis has no room left, by its own limit or by the run's.
func Full(err error) bool {
	reply, ok := errors.AsType[redis.Error](err)
	return ok && outOfMemory.MatchString(reply.Error()) || errors.Is(err, errOverBudget)
}

type finalError struct{ error }

func (e finalError) Unwrap() error { return e.error }

// Final marks an error as one that another try cannot cure.
func Final(err error) error { return finalError{err} }

// Retry calls try until it succeeds, fails for good, or has failed for the length of patience.
func Retry(ctx context.Context, patience time.Duration, try func() error) error {
	deadline := time.Now().Add(patience)
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 500*time.Millisecond) {
		err := try()
		if err == nil || !Transient(err) || time.Now().After(deadline) {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause):
		}
	}
}
