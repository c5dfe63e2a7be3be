package expiry

import (
	"maps"
	"math"
	"slices"
	"time"
)

// timeline answers how many of the examined keys go stale in any span of ticks from now on.
type timeline struct {
	now int64
	// ticks holds those with any key, in order, and before[i] the number of keys in ticks[:i].
	ticks, before []int64
	// weight is how many keys each examined key stands for.
	weight  float64
	sampled bool
	// threshold is in examined keys, like every other count here.
	threshold float64
}

func newTimeline(counts *tally, now time.Time, weight float64, sampled bool) *timeline {
	l := &timeline{now: tickOf(now), weight: weight, sampled: sampled, threshold: float64(counts.options.Threshold) / weight}
	l.ticks = slices.AppendSeq(make([]int64, 0, len(counts.ticks)), maps.Keys(counts.ticks))
	slices.Sort(l.ticks)
	l.ticks = l.ticks[l.index(l.now):]
	l.before = make([]int64, len(l.ticks)+1)
	for i, t := range l.ticks {
		l.before[i+1] = l.before[i] + counts.ticks[t]
	}
	return l
}

func (l *timeline) index(t int64) int {
	i, _ := slices.BinarySearch(l.ticks, t)
	return i
}

// sum counts the keys in the ticks [from, to).
func (l *timeline) sum(from, to int64) float64 {
	return float64(l.before[l.index(to)] - l.before[l.index(from)])
}

// second counts the keys in the second that starts at tick t.
func (l *timeline) second(t int64) float64 { return l.sum(t, t+ticksPerSecond) }

// mean is the keys per second in [from, to), leaving out the past, which cannot be seen.
func (l *timeline) mean(from, to int64) float64 {
	from = max(from, l.now)
	return l.sum(from, to) / seconds(max(to-from, 1))
}

func seconds(ticks int64) float64 { return float64(ticks) / float64(ticksPerSecond) }

func (l *timeline) scale(count float64) int64 { return int64(math.Round(count * l.weight)) }

// surprise bounds the chance that a Poisson count with this mean lies as far out as count: it is under e^-surprise.
func surprise(count, mean float64) float64 {
	if count == 0 {
		return mean
	}
	return count*math.Log(count/mean) - count + mean
}

// rate is the best estimate of second(t). The largest of thousands of sampled counts is mostly noise, so a second that
// does not stand out from its neighbours is given their mean.
func (l *timeline) rate(t int64) float64 {
	const neighbours = 15 * ticksPerSecond
	count := l.second(t)
	if !l.sampled {
		return count
	}
	// Each side by itself keeps the edge of a spread sharp.
	mean := l.mean(t, t+neighbours)
	if t-neighbours >= l.now {
		mean = max(mean, l.mean(t-neighbours, t+ticksPerSecond))
	}
	if count > mean && surprise(count, mean) >= certain {
		return count
	}
	return mean
}

// busiestTick returns the tick with the most keys in the second that starts at t.
func (l *timeline) busiestTick(t int64) int64 {
	best := t
	for next := t + 1; next < t+ticksPerSecond; next++ {
		if l.sum(next, next+1) > l.sum(best, best+1) {
			best = next
		}
	}
	return best
}

// peak returns the highest rate among the seconds that start in [from, to), and where that second starts.
func (l *timeline) peak(from, to int64) (rate float64, at int64) {
	for _, t := range l.ticks[l.index(from):l.index(to)] {
		if r := l.rate(t); r > rate {
			rate, at = r, t
		}
	}
	return rate, at
}

// horizon returns the tick by which all but a hundredth of the keys have gone stale.
func (l *timeline) horizon() int64 {
	if len(l.ticks) == 0 {
		return l.now
	}
	total := l.before[len(l.ticks)]
	i, _ := slices.BinarySearch(l.before, total-total/100)
	return l.ticks[i-1] + 1
}
