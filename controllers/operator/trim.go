package operator

import (
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/snowfence/snowfence/api/v1alpha1"
)

// trim drops from an object, before it is cached, what no controller reads. Each warm-up keeps its last Job and pod,
// and their specs would be half of the operator's memory. The operator never updates either.
func trim(cached any) (any, error) {
	if object, ok := cached.(metav1.Object); ok {
		object.SetManagedFields(nil)
	}
	switch object := cached.(type) {
	case *batchv1.Job:
		object.Spec = batchv1.JobSpec{}
	case *corev1.Pod:
		if object.Labels[v1alpha1.RoleLabel] == v1alpha1.RoleWorker {
			object.Annotations, object.Spec = nil, corev1.PodSpec{}
		}
	}
	return cached, nil
}
