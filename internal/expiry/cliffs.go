package expiry

import (
	"math"
	"slices"
	"time"
)

const (
	// steepness is how many times the surrounding mean a cliff reaches, and reach how far that mean looks each way.
	steepness = 3
	reach     = 5 * 60 * ticksPerSecond
	// imminent is too near to judge: keys that live for a second or two always look like a cliff there.
	imminent = 2 * ticksPerSecond
	// Steep seconds with no more than joinGap between them are one cliff.
	joinGap = 3 * ticksPerSecond

	// A sampled cliff needs the surprise certain, which noise reaches less than once in a million seconds. Ruling a cliff
	// out needs only likely, since there is no crowd of seconds in which chance could pick the one that misleads.
	certain = 14
	likely  = 3
)

// span is a run of steep seconds, in ticks.
type span struct {
	from, to int64
	// peak is the count of the busiest second, which starts at peakAt. bar is the highest that any of them had to clear.
	peak, bar float64
	peakAt    int64
	proven    bool
}

// findCliffs returns the cliffs in order of time, and whether the sample could hide another.
func (l *timeline) findCliffs() (cliffs []span, doubt bool) {
	// A second in which the sample met no key at all must be under the threshold too.
	doubt = l.sampled && l.threshold < likely
	var spans []span
	calm := 0.0
	for _, t := range l.ticks {
		count, mean := l.second(t), l.mean(t-reach, t+reach)
		// A cache with short TTLs is busy from now until its longest TTL and then empty, only because the keys that will
		// expire later are not written yet. What goes on from now until t shows its usual rate.
		if t-l.now < reach {
			mean = max(mean, calm/seconds(max(t-l.now, 1)))
		}
		bar := max(l.threshold, steepness*mean)
		switch {
		case t-l.now < imminent:
		case count > l.threshold && count >= bar:
			spans = l.extend(spans, t, count, bar)
		case l.sampled && !doubt:
			doubt = surprise(count, max(bar, steepness*l.plateau(t))) < likely
		}
		if len(spans) == 0 || t >= spans[len(spans)-1].to {
			calm += l.sum(t, t+1)
		}
	}
	cliffs = slices.DeleteFunc(spans, func(s span) bool {
		if s.proven || l.proves(l.sum(s.from, s.to), s.bar*seconds(s.to-s.from)) {
			return false
		}
		bar := steepness * l.plateau(s.peakAt)
		doubt = doubt || s.peak >= bar || surprise(s.peak, bar) < likely
		return true
	})
	return cliffs, doubt
}

func (l *timeline) proves(count, bar float64) bool {
	return !l.sampled || count > bar && surprise(count, bar) >= certain
}

func (l *timeline) extend(spans []span, t int64, count, bar float64) []span {
	if len(spans) == 0 || t > spans[len(spans)-1].to+joinGap {
		spans = append(spans, span{from: t})
	}
	s := &spans[len(spans)-1]
	s.to, s.bar = t+ticksPerSecond, max(s.bar, bar)
	s.proven = s.proven || l.proves(count, bar)
	if count > s.peak {
		s.peak, s.peakAt = count, t
	}
	return spans
}

// plateau returns the mean of the five minutes on one side of t, if they are evenly filled. At the edge of an even
// spread the ten-minute mean halves, and without this no sample could tell that edge from a cliff.
func (l *timeline) plateau(t int64) (level float64) {
	for _, side := range [][2]float64{
		{l.mean(t-reach, t), l.mean(t-reach/5, t)},
		{l.mean(t, t+reach), l.mean(t, t+reach/5)},
	} {
		if whole, near := side[0], side[1]; whole >= near*0.75 {
			level = max(level, whole)
		}
	}
	return level
}

// spread predicts the keys per second around a cliff that is spread over jitter: the mean, and the most that chance adds.
func (l *timeline) spread(s span, jitter time.Duration) (level, noise float64) {
	const steps = 16
	width := max(int64(jitter/tick), ticksPerSecond)
	for step := range int64(steps + 1) {
		from := s.peakAt - (width-ticksPerSecond)*step/steps
		level = max(level, l.sum(from, from+width))
	}
	level = max(level, l.sum(s.from, s.from+width)) * l.weight / seconds(width)
	return level, 4.5*math.Sqrt(level) + 2
}

// flattens reports whether a cliff would be none once it was spread over jitter.
func (l *timeline) flattens(s span, jitter time.Duration) bool {
	level, noise := l.spread(s, jitter)
	background := min(level, l.weight*min(l.mean(s.from-reach, s.from), l.mean(s.to, s.to+reach)))
	// The ten-minute mean is lowest at the edge of the spread.
	mean := background + (level-background)*min(jitter.Seconds(), seconds(reach))/seconds(2*reach)
	return level+noise < max(l.threshold*l.weight, steepness*mean)
}

// gains reports whether spreading a cliff over jitter is worth it. It is not for one that is already spread that far.
func (l *timeline) gains(s span, jitter time.Duration) bool {
	level, noise := l.spread(s, jitter)
	return l.flattens(s, jitter) || s.peak*l.weight > 1.5*level+noise*math.Sqrt(l.weight)
}

// roundDurations are those that a person would choose, for a jitter or a chart's column.
var roundDurations = []time.Duration{
	time.Second, 2 * time.Second, 5 * time.Second, 10 * time.Second, 15 * time.Second, 30 * time.Second,
	time.Minute, 90 * time.Second, 2 * time.Minute, 3 * time.Minute, 5 * time.Minute, 10 * time.Minute, 15 * time.Minute, 30 * time.Minute,
	time.Hour, 2 * time.Hour, 3 * time.Hour, 6 * time.Hour, 12 * time.Hour, 24 * time.Hour,
}

// leastRound returns the shortest round duration that is enough, or the longest if none is.
func leastRound(enough func(time.Duration) bool) time.Duration {
	if i := slices.IndexFunc(roundDurations, enough); i >= 0 {
		return roundDurations[i]
	}
	return roundDurations[len(roundDurations)-1]
}
