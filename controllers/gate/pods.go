package gate

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/snowfence/snowfence/api/v1alpha1"
)

// Closed names the warm-ups whose gates on the pod are not open yet.
func Closed(pod *corev1.Pod) (warmups []string) {
	for _, gate := range pod.Spec.ReadinessGates {
		name, ours := strings.CutPrefix(string(gate.ConditionType), v1alpha1.GatePrefix)
		if ours && state(pod, name) != corev1.ConditionTrue {
			warmups = append(warmups, name)
		}
	}
	return warmups
}

// Open opens one gate for good.
func Open(ctx context.Context, c client.Client, pod *corev1.Pod, warmup, reason, message string) error {
	return set(ctx, c, pod, warmup, corev1.ConditionTrue, reason, message)
}

func find(pod *corev1.Pod, warmup string) int {
	return slices.IndexFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return string(c.Type) == v1alpha1.GatePrefix+warmup })
}

// state is empty for a gate that has never been set.
func state(pod *corev1.Pod, warmup string) corev1.ConditionStatus {
	if i := find(pod, warmup); i >= 0 {
		return pod.Status.Conditions[i].Status
	}
	return ""
}

// set patches only its own condition, and so cannot undo the kubelet's. It leaves pod alone.
func set(ctx context.Context, c client.Client, pod *corev1.Pod, warmup string,
	status corev1.ConditionStatus, reason, message string,
) error {
	changed := pod.DeepCopy()
	condition := corev1.PodCondition{
		Type: corev1.PodConditionType(v1alpha1.GatePrefix + warmup), Status: status,
		Reason: reason, Message: message, LastTransitionTime: metav1.Now(),
	}
	if i := find(pod, warmup); i >= 0 {
		changed.Status.Conditions[i] = condition
	} else {
		changed.Status.Conditions = append(changed.Status.Conditions, condition)
	}
	var options []client.MergeFromOption
	if status != corev1.ConditionTrue {
		// A stale view of the pod must not close a gate that has been opened since.
		options = append(options, client.MergeFromWithOptimisticLock{})
	}
	if err := c.Status().Patch(ctx, changed, client.StrategicMergeFrom(pod, options...)); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("setting the gate of pod %s: %w", pod.Name, err)
	}
	return nil
}
