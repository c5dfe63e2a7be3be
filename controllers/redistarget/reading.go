package redistarget

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/snowfence/snowfence/api/v1alpha1"
	"github.com/snowfence/snowfence/controllers/report"
	"github.com/snowfence/snowfence/internal/health"
)

// maxFindings is how many findings of one condition a status holds, the gravest first.
const maxFindings = 16

// conditionTypes gives the order of a reading's aspects.
var conditionTypes = [...]health.ConditionType{health.Ready, health.Redundant, health.Durable, health.MemoryHealthy}

// reading is a target's health as its status shows it.
type reading struct {
	aspects [len(conditionTypes)]aspect
	shards  []v1alpha1.Shard
}

// aspect is a condition and the findings behind it. They change together, so that a status never contradicts itself.
type aspect struct {
	status          metav1.ConditionStatus
	reason, message string
	findings        []v1alpha1.Finding
}

func (r reading) ready() aspect { return r.aspects[0] }

func (a aspect) equal(b aspect) bool {
	return a.status == b.status && a.reason == b.reason && a.message == b.message && slices.Equal(a.findings, b.findings)
}

// readingOf leaves out the findings' details, which move from one check to the next and may hold a server's words.
func readingOf(checked health.Report) reading {
	var r reading
	for i, kind := range conditionTypes {
		condition := checked.Condition(kind)
		a := aspect{status: metav1.ConditionStatus(condition.Status), reason: condition.Reason, message: report.Clip(condition.Message)}
		for _, f := range checked.Findings {
			if f.Condition == kind && len(a.findings) < maxFindings {
				a.findings = append(a.findings, v1alpha1.Finding{
					Code: string(f.Code), Severity: string(f.Severity), Node: report.Clip(f.Node), Message: report.Clip(f.Message),
				})
			}
		}
		r.aspects[i] = a
	}
	for _, s := range checked.Shards {
		r.shards = append(r.shards, v1alpha1.Shard{
			Master: s.Master, Replicas: s.Replicas, Slots: int32(s.Slots), Keys: ptr.Deref(s.Keys, 0), Memory: ptr.Deref(s.Memory, 0),
		})
	}
	return r
}

// unprobed is the reading of a target that cannot be probed at all.
func unprobed(why *report.Problem) reading {
	r := reading{}
	for i := range r.aspects {
		r.aspects[i] = aspect{status: metav1.ConditionUnknown, reason: health.NotObserved, message: "Redis is not being probed; see Ready."}
	}
	r.aspects[0] = aspect{status: metav1.ConditionFalse, reason: why.Reason, message: why.Message}
	return r
}

// inherited returns what an earlier operator last said of the same spec, so that a restart lets no blip through.
// It returns nil if that was Ready=False, which is not worth holding on to.
func inherited(target *v1alpha1.RedisTarget) *reading {
	status := target.Status.DeepCopy()
	r := &reading{shards: status.Shards}
	for i, kind := range conditionTypes {
		condition := meta.FindStatusCondition(status.Conditions, string(kind))
		if condition == nil || condition.ObservedGeneration != target.Generation {
			return nil
		}
		r.aspects[i] = aspect{status: condition.Status, reason: condition.Reason, message: condition.Message}
		for _, f := range status.Findings {
			if health.Code(f.Code).Condition() == kind {
				r.aspects[i].findings = append(r.aspects[i].findings, f)
			}
		}
	}
	if r.ready().status == metav1.ConditionFalse {
		return nil
	}
	return r
}

// apply copies the reading into the target's status. They share no memory, since the status write decodes into the target.
func (r reading) apply(rep *report.Report, target *v1alpha1.RedisTarget) {
	target.Status.Shards, target.Status.Findings = nil, nil
	for i, a := range r.aspects {
		rep.Set(string(conditionTypes[i]), a.status, a.reason, a.message)
		target.Status.Findings = append(target.Status.Findings, a.findings...)
	}
	for _, shard := range r.shards {
		target.Status.Shards = append(target.Status.Shards, *shard.DeepCopy())
	}
}
