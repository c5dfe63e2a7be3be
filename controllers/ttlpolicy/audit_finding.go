package ttlpolicy

import (
	"math"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/snowfence/snowfence/api/v1alpha1"
	"github.com/snowfence/snowfence/internal/expiry"
)

// finding is the little that is kept of one forecast. It holds no part of any key's name.
type finding struct {
	// failure says why there is no forecast, and gaps what the forecast left out.
	failure, gaps string
	doubtful      bool
	status        v1alpha1.Forecast
	// weight is how many keys a sampled one stood for, or zero if all were read.
	weight float64
	// next and peak are when the first cliff and the one with the busiest second last.
	next, peak period
	// flattened says that the policy's jitter would do, and movable that re-spreading would lower a cliff.
	flattened, movable bool
	// horizon is how far ahead nearly all the expiries lie.
	horizon time.Duration
	outcome outcome
}

type period struct{ start, end time.Time }

// holds allows for the rounding of a status's times, and for sampling at the period's edges.
func (p period) holds(t time.Time) bool {
	const slack = 2 * time.Second
	return t.After(p.start.Add(-slack)) && t.Before(p.end.Add(slack))
}

func summarize(f expiry.Forecast, plan expiry.Plan) finding {
	found := finding{
		gaps: strings.Join(f.Gaps, "; "), doubtful: f.Doubtful, horizon: f.Horizon(),
		flattened: f.FlattenedBy(plan.Jitter), movable: plan.Validate() == nil && len(f.Movable(plan)) > 0,
		status: v1alpha1.Forecast{
			Keys: round(f.Keys), WithoutTTL: round(f.WithoutTTL), Examined: round(f.Examined), PeakPerSecond: round(f.PeakPerSecond),
			Cliff: f.Cliff, JitterSeconds: int64(f.Jitter().Seconds()), Outlook: outlook(f),
		},
	}
	if f.Sampled {
		found.weight = f.Weight
	}
	if f.Cliff {
		next := f.Cliffs[0]
		found.next = period{next.Start, next.End}
		found.status.NextCliff = &v1alpha1.Cliff{At: metav1.NewTime(next.At).Rfc3339Copy(), Keys: round(next.Keys)}
	}
	// In an even cache the busiest second is wherever chance puts it, and would differ at every audit.
	if i := slices.IndexFunc(f.Cliffs, func(c expiry.Cliff) bool { return c.PeakPerSecond >= f.PeakPerSecond }); i >= 0 {
		found.peak = period{f.Cliffs[i].Start, f.Cliffs[i].End}
		found.status.PeakAt = new(metav1.NewTime(f.Cliffs[i].At).Rfc3339Copy())
	}
	return found
}

// outlook is nil if no key is going to expire.
func outlook(f expiry.Forecast) *v1alpha1.Outlook {
	const steps = 24
	if f.PeakPerSecond == 0 {
		return nil
	}
	step := f.Step(steps)
	peaks := f.Series(step, steps)
	for i, peak := range peaks {
		peaks[i] = round(peak)
	}
	return &v1alpha1.Outlook{From: metav1.NewTime(f.At).Rfc3339Copy(), StepSeconds: int64(step.Seconds()), Peaks: peaks}
}

// round keeps two significant digits.
func round(n int64) int64 {
	unit := int64(1)
	for n/unit >= 100 {
		unit *= 10
	}
	return (n + unit/2) / unit * unit
}

// settle returns the forecast for the status: the old one, unless this one clearly differs. Rounding alone would not do,
// since a count near a rounding boundary would cross it at every other audit.
func (f finding) settle(old *v1alpha1.Forecast) *v1alpha1.Forecast {
	now := f.status.DeepCopy()
	if old == nil || old.Cliff != now.Cliff || !near(old.Keys, now.Keys, f.weight) || !near(old.WithoutTTL, now.WithoutTTL, f.weight) ||
		!near(old.PeakPerSecond, now.PeakPerSecond, max(f.weight, 1)) {
		return f.keepTimes(old, now)
	}
	if !now.Cliff {
		return old
	}
	// Of two cliffs that are about as high, either may come out as the peak.
	peakPassed := old.PeakAt != nil && old.PeakAt.Before(&now.NextCliff.At) && !f.next.holds(old.PeakAt.Time)
	if old.NextCliff == nil || !f.next.holds(old.NextCliff.At.Time) || !near(old.NextCliff.Keys, now.NextCliff.Keys, f.weight) ||
		peakPassed || old.JitterSeconds < now.JitterSeconds {
		return f.keepTimes(old, now)
	}
	return old
}

// keepTimes gives a cliff that is already known its known time, so that it is not announced again.
func (f finding) keepTimes(old, now *v1alpha1.Forecast) *v1alpha1.Forecast {
	if old != nil && old.NextCliff != nil && now.NextCliff != nil && f.next.holds(old.NextCliff.At.Time) {
		now.NextCliff.At = old.NextCliff.At
	}
	if old != nil && old.PeakAt != nil && now.PeakAt != nil && f.peak.holds(old.PeakAt.Time) {
		now.PeakAt = old.PeakAt
	}
	return now
}

// near reports whether two counts differ by no more than a fifth, plus what sampling at this weight could explain.
func near(a, b int64, weight float64) bool {
	larger := float64(max(a, b))
	return math.Abs(float64(a-b)) <= larger/5+5*math.Sqrt(larger*weight)
}
