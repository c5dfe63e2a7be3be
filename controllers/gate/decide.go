package gate

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/snowfence/snowfence/api/v1alpha1"
	"github.com/snowfence/snowfence/controllers/report"
	"github.com/snowfence/snowfence/controllers/trust"
)

// passing holds the reasons for which a run that is due waits only briefly, or for its turn.
var passing = []string{v1alpha1.ReasonQueued, report.ReasonRetrying, trust.ReasonSecretPending}

// verdict says whether waiting can help the pods behind one warm-up's gate.
type verdict struct {
	hold bool
	// warm means that the wait has paid off, so that held pods are let in one by one.
	warm            bool
	reason, message string
}

// decide takes nil for an object that does not exist.
func decide(warmup *v1alpha1.CacheWarmup, target *v1alpha1.RedisTarget) verdict {
	switch {
	case warmup == nil:
		return verdict{reason: "WarmupNotFound", message: "There is no such CacheWarmup in this namespace"}
	case warmup.Spec.Suspend:
		return verdict{reason: "Suspended", message: "The warm-up is suspended"}
	case target == nil || meta.IsStatusConditionFalse(target.Status.Conditions, v1alpha1.ConditionReady):
		return verdict{reason: "RedisNotReady", message: "The warm-up's RedisTarget is missing or not ready"}
	}

	status := warmup.Status
	hold := verdict{hold: true}
	ready := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReady)
	progress := meta.FindStatusCondition(status.Conditions, v1alpha1.ConditionReconciling)
	switch {
	case ready == nil:
		return hold // the warm-up is new, and its controller is about to speak
	case meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionReady):
		if status.ObservedGeneration != warmup.Generation {
			return hold // the edit may call for a run, as when a release changes its keys and its pods together
		}
		return verdict{warm: true, reason: ready.Reason, message: "The cache is warm"}
	case status.LastRun.Active() && ready.Reason == v1alpha1.ReasonWarming,
		progress != nil && slices.Contains(passing, progress.Reason),
		progress != nil && progress.Reason == v1alpha1.ReasonDeferred && ready.Reason == v1alpha1.ReasonCold:
		return hold
	default:
		return verdict{reason: "NotWarming", message: "Waiting would not help: " + ready.Message}
	}
}
