package policy_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/snowfence/snowfence/policy"
)

func TestSmallestFileTakesTheDefaultsAndUnknownKeysAreIgnored(t *testing.T) {
	got, err := policy.Parse([]byte(`{"version": 1, "name": "products", "keyPrefix": "product:", "ttlMs": 3600000, "jitterMs": 540000, "later": 1}`))
	if err != nil {
		t.Fatal(err)
	}
	want := policy.Policy{
		Name: "products", KeyPrefix: "product:", TTL: time.Hour, Jitter: 9 * time.Minute, NotFoundTTL: 30 * time.Second,
		Origin: policy.Origin{MaxConcurrent: 50, Timeout: 5 * time.Second, MaxWait: time.Second},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestBadFilesAreRefusedWithTheCause(t *testing.T) {
	const start = `{"version": 1, "name": "p", "keyPrefix": "p:", `
	for text, cause := range map[string]string{
		``:                                       "not valid JSON",
		`{"name": "p"}`:                          "version 0",
		`{"version": 2}`:                         "version 2",
		start + `"ttlMs": 0}`:                    "ttl is 0s",
		start + `"ttlMs": 18446744074709}`:       "ttl is",
		start + `"ttlMs": 1000, "jitterMs": -1}`: "jitter is -1ms",
		start + `"ttlMs": 1000, "local": {}}`:    "local.ttl",
	} {
		if _, err := policy.Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%s: got %v, want %q", text, err, cause)
		}
	}
}

func TestAnyPolicySurvivesItsFileAndKeepsTTLsInTheWindow(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ms := func(least int64) time.Duration {
			return time.Duration(rapid.Int64Range(least, policy.MaxDuration.Milliseconds()).Draw(t, "ms")) * time.Millisecond
		}
		p := policy.New("p", rapid.StringN(1, 20, -1).Draw(t, "prefix"), ms(1000), ms(0))
		p.StaleFor, p.NotFoundTTL, p.Origin.MaxWait = ms(0), ms(0), ms(0)
		data, err := p.Encode()
		if err != nil {
			t.Fatal(err)
		}
		if got, err := policy.Parse(data); err != nil || got != p {
			t.Fatalf("got %+v, %v", got, err)
		}
		for _, ttl := range []time.Duration{p.RandomTTL(), p.EvenTTL(rapid.Uint64().Draw(t, "n"))} {
			if share := ttl - p.TTL - p.StaleFor; share < 0 || share >= max(p.Jitter, 1) {
				t.Fatalf("share %s is outside the jitter of %s", share, p.Jitter)
			}
		}
	})
}

func TestEvenTTLsAreWithinTwoPercentOfFlat(t *testing.T) {
	p := policy.New("p", "p:", time.Hour, 600*time.Second)
	perSecond := make([]int, 600)
	for n := range uint64(100_000) {
		perSecond[(p.EvenTTL(n)-p.TTL)/time.Second]++
	}
	if busiest := slices.Max(perSecond); busiest > 170 {
		t.Errorf("the busiest second has %d expiries; flat is 167", busiest)
	}
}
