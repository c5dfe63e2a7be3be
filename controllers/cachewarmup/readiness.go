package cachewarmup

import (
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/snowfence/snowfence/api/v1alpha1"
	"github.com/snowfence/snowfence/controllers/report"
)

const askForRun = "set the annotation " + v1alpha1.RunAnnotation + " to a new value"

// readiness derives Ready from the status and from what the warm-up is waiting for, if anything.
func readiness(warmup *v1alpha1.CacheWarmup, waitingFor error, now time.Time) metav1.Condition {
	loaded := warmup.Status.Loaded
	if loadedAsSpecified(warmup) && !lost(warmup) {
		if loaded.ExpiresUntil != nil && !now.Before(loaded.ExpiresUntil.Time) {
			return metav1.Condition{Status: metav1.ConditionTrue, Reason: v1alpha1.ReasonExpired,
				Message: fmt.Sprintf("The keys of run %d have aged out, and Redis has not lost its data since", loaded.Run)}
		}
		return metav1.Condition{Status: metav1.ConditionTrue, Reason: v1alpha1.ReasonWarm,
			Message: fmt.Sprintf("Run %d has loaded the cache, and Redis has not lost its data since", loaded.Run)}
	}

	problem := &report.Problem{Message: "No trigger will start a run; to start one, " + askForRun}
	if waitingFor != nil {
		problem = report.Classify(waitingFor)
	} else if warmup.Spec.Suspend {
		problem.Message = "The warm-up is suspended; unset spec.suspend to run it"
	}
	notReady := metav1.Condition{Status: metav1.ConditionFalse, Reason: v1alpha1.ReasonWaiting, Message: problem.Message}
	switch last := warmup.Status.LastRun; {
	case last.Active() && !problem.Stalled:
		notReady.Reason = v1alpha1.ReasonWarming
	case failing(warmup) && problem.Reason == last.Reason:
		notReady.Reason = v1alpha1.ReasonFailed
	case lost(warmup):
		notReady.Reason, notReady.Message = v1alpha1.ReasonCold, "Redis has lost its data. "+problem.Message
	}
	return notReady
}

// failing reports whether the last attempt at the current spec has failed. A refresh that began before a loss was no
// attempt at the refill.
func failing(warmup *v1alpha1.CacheWarmup) bool {
	last := warmup.Status.LastRun
	if last == nil || last.Outcome != v1alpha1.OutcomeFailed || last.Revision != revision(warmup) {
		return false
	}
	refresh := loadedAsSpecified(warmup) && last.Trigger != v1alpha1.TriggerCold
	return !refresh || !lost(warmup) || last.StartTime.After(warmup.Status.Loaded.LostAt.Time)
}

// idle returns what there is to say of a warm-up that has no run due now, and perhaps some other fault.
func idle(warmup *v1alpha1.CacheWarmup, fault error) error {
	status := warmup.Status
	next := "To run it again, " + askForRun
	if status.NextRunTime != nil {
		next = fmt.Sprintf("The next run is at %s; to start it sooner, %s", status.NextRunTime.UTC().Format(time.RFC3339), askForRun)
	}
	switch {
	case failing(warmup):
		return report.Stalled(status.LastRun.Reason, "Run %d failed: %s. %s", status.LastRun.Number, status.LastRun.Error, next)
	case fault != nil:
		return fault
	case status.NextRunTime != nil && (lost(warmup) || !loadedAsSpecified(warmup)):
		return report.Waiting(v1alpha1.ReasonDeferred, "%s", next)
	default:
		return nil
	}
}
