package cachewarmup

import (
	"fmt"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/snowfence/snowfence/api/v1alpha1"
	"github.com/snowfence/snowfence/controllers/report"
	"github.com/snowfence/snowfence/policy"
)

const everyHour = 1<<24 - 1

// schedule is a cron schedule in a time zone.
type schedule struct {
	cron *cron.SpecSchedule
	zone *time.Location
}

func parseSchedule(triggers v1alpha1.Triggers, now time.Time) (schedule, error) {
	zone, err := time.LoadLocation(triggers.TimeZone)
	if err != nil || triggers.TimeZone == "Local" {
		return schedule{}, report.Stalled("InvalidSchedule",
			"triggers.timeZone %q is not an IANA name such as Europe/Berlin", triggers.TimeZone)
	}
	parsed, err := cron.ParseStandard(triggers.Schedule)
	fields, fiveFields := parsed.(*cron.SpecSchedule)
	if err != nil || !fiveFields {
		return schedule{}, report.Stalled("InvalidSchedule", "triggers.schedule %q is not a cron schedule: %v", triggers.Schedule, err)
	}
	s := schedule{fields, zone}
	if s.next(now).IsZero() {
		return schedule{}, report.Stalled("InvalidSchedule", "triggers.schedule %q names a date that never comes", triggers.Schedule)
	}
	return s, nil
}

// next returns the first slot after t, or zero if there is none.
//
// A schedule for every hour keeps its pace when the clocks change. One that names hours follows the wall clock and
// runs each slot once: in a repeated hour not twice, and from a skipped hour later by the length of the skip.
func (s schedule) next(t time.Time) time.Time {
	if s.cron.Hour&everyHour == everyHour {
		return s.cron.Next(t.In(s.zone))
	}
	for wall := s.cron.Next(wallClock(t.In(s.zone))); !wall.IsZero(); wall = s.cron.Next(wall) {
		slot := time.Date(wall.Year(), wall.Month(), wall.Day(), wall.Hour(), wall.Minute(), 0, 0, s.zone)
		if slot = slot.Add(max(wall.Sub(wallClock(slot)), 0)); slot.After(t) {
			return slot
		}
	}
	return time.Time{}
}

// wallClock returns the time in UTC at which a clock shows what it shows at t.
func wallClock(t time.Time) time.Time {
	_, offset := t.Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}

// longestGap looks at a full week, for weekends, and at enough slots to see the longest month.
func (s schedule) longestGap(from time.Time) (longest time.Duration) {
	const week, leastSlots = 8 * 24 * time.Hour, 13
	slot := s.next(from)
	for seen := 0; seen < leastSlots || slot.Sub(from) < week; seen++ {
		following := s.next(slot)
		if following.IsZero() {
			break
		}
		longest, slot = max(longest, following.Sub(slot)), following
	}
	return longest
}

// nextSlot returns the first slot that no run has served, or zero. It may be in the past.
func (p *pass) nextSlot() (time.Time, error) {
	triggers, status := p.warmup.Spec.Triggers, &p.warmup.Status
	if triggers.Schedule == "" {
		status.Schedule = nil
		return time.Time{}, nil
	}
	parsed, err := parseSchedule(triggers, p.now)
	if err != nil {
		status.Schedule = nil
		return time.Time{}, err
	}
	if spec := strings.TrimSpace(triggers.Schedule + " " + triggers.TimeZone); status.Schedule == nil || status.Schedule.Spec != spec {
		status.Schedule = &v1alpha1.ScheduleStatus{Spec: spec, Since: *p.timestamp()}
	}
	return parsed.next(status.Schedule.Since.Time), nil
}

func (p *pass) reportScheduleGap(ttl policy.Policy) {
	parsed, err := parseSchedule(p.warmup.Spec.Triggers, p.now)
	if err != nil {
		p.report.Remove(v1alpha1.ConditionScheduleCoversTTL)
		return
	}
	if gap := parsed.longestGap(p.warmup.Status.Schedule.Since.Time); gap > ttl.TTL {
		p.report.Set(v1alpha1.ConditionScheduleCoversTTL, metav1.ConditionFalse, "GapLongerThanTTL", fmt.Sprintf(
			"Up to %s pass between runs, but keys are fresh for only %s; run more often, or raise the policy's ttl", gap, ttl.TTL))
		return
	}
	p.report.Set(v1alpha1.ConditionScheduleCoversTTL, metav1.ConditionTrue, "GapWithinTTL",
		"Each run comes before the keys of the last expire")
}
