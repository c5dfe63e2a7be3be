package cachewarmup

import (
	"context"
	"fmt"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/snowfence/snowfence/api/v1alpha1"
	"github.com/snowfence/snowfence/controllers/report"
)

const (
	// startRecheck is how often a pod that has not started is looked at. Some causes show only in events.
	startRecheck = 3 * time.Second
	// startTimeout frees the target's slot from a pod that cannot start.
	startTimeout = 10 * time.Minute
)

// watchPod says what the pod of an unfinished Job is doing, and ends a run that can get no further.
func (p *pass) watchPod(ctx context.Context, job *batchv1.Job, pods []corev1.Pod) error {
	var subject client.Object = job
	var problem *report.Problem
	if len(pods) > 0 {
		pod := &pods[len(pods)-1]
		switch state := workerState(pod); {
		case state.Running != nil:
			return report.Waiting(v1alpha1.ReasonWarming, "Job %s is loading", job.Name)
		case state.Terminated != nil && sidecarRunning(pod) && pod.DeletionTimestamp == nil:
			// The Job controller does not replace a pod that is still running.
			p.end(v1alpha1.OutcomeFailed, "WorkerFailed", describeExit(pod))
			return p.saveAndDelete(ctx, job)
		case state.Terminated == nil && pod.Status.Phase != corev1.PodFailed:
			subject, problem = pod, podObstacle(pod)
		}
	}
	waited := p.now.Sub(subject.GetCreationTimestamp().Time)
	if problem == nil && waited >= startRecheck {
		var err error
		if problem, err = p.obstacleInEvents(ctx, subject); err != nil {
			return err
		}
	}
	if problem == nil {
		problem = report.Waiting(v1alpha1.ReasonWarming, "Job %s is starting", job.Name)
	} else if waited >= startTimeout {
		p.end(v1alpha1.OutcomeFailed, problem.Reason, problem.Message)
		return p.saveAndDelete(ctx, job)
	}
	return problem.RecheckAfter(startRecheck)
}

// podObstacle returns what a pod's own status says is keeping it from starting, or nil.
func podObstacle(pod *corev1.Pod) *report.Problem {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return report.Waiting("PodUnschedulable",
				"No node can take the worker's pod; check spec.job, or add capacity: %s", condition.Message)
		}
	}
	switch waiting := workerState(pod).Waiting; {
	case waiting == nil || waiting.Reason == "ContainerCreating" || waiting.Reason == "PodInitializing":
		return nil
	case strings.Contains(waiting.Reason, "Image"):
		return report.Stalled("ImageUnavailable",
			"The worker's image %s cannot be pulled; make it available to the nodes, or set spec.job.imagePullSecrets: %s",
			pod.Spec.Containers[0].Image, waiting.Message)
	default:
		return report.Stalled("PodCannotStart", "The worker's container cannot start (%s): %s", waiting.Reason, waiting.Message)
	}
}

// obstacleInEvents finds the two causes that show in no status: a Job whose pod is refused, and a volume that will
// not mount.
func (p *pass) obstacleInEvents(ctx context.Context, subject client.Object) (*report.Problem, error) {
	var events corev1.EventList
	err := p.live.List(ctx, &events, client.InNamespace(subject.GetNamespace()),
		client.MatchingFields{"involvedObject.uid": string(subject.GetUID())})
	if err != nil {
		return nil, fmt.Errorf("reading the events of %s: %w", subject.GetName(), err)
	}
	var problem *report.Problem
	// Events are listed by name, which ends in their time.
	for _, event := range events.Items {
		switch event.Reason {
		case "FailedCreate":
			problem = report.Stalled("PodRefused",
				"Kubernetes refuses the worker's pod; change spec.job, or the namespace's quota or policy: %s", event.Message)
		case "FailedMount", "FailedAttachVolume":
			problem = report.Stalled("PodCannotStart", "The worker's pod cannot mount a volume: %s", event.Message)
		case "SuccessfulCreate":
			problem = nil
		}
	}
	return problem, nil
}

// explainFailure gives the cause for a Job that has failed with no word from its worker.
func explainFailure(job *batchv1.Job, pods []corev1.Pod) (reason, message string) {
	failed := jobCondition(job, batchv1.JobFailed)
	switch {
	case failed.Reason == batchv1.JobReasonDeadlineExceeded:
		return "DeadlineExceeded", "it took longer than spec.job.deadline; raise that, or limits.maxRowsPerSecond"
	case len(pods) > 0:
		return "WorkerFailed", describeExit(&pods[len(pods)-1])
	default:
		return "WorkerFailed", fmt.Sprintf("Job %s failed: %s", job.Name, failed.Message)
	}
}

func describeExit(pod *corev1.Pod) string {
	switch ended := workerState(pod).Terminated; {
	case ended == nil:
		return fmt.Sprintf("pod %s failed (%s): %s", pod.Name, pod.Status.Reason, pod.Status.Message)
	case ended.Reason == "OOMKilled":
		return "the worker ran out of memory; raise spec.job.resources.limits.memory"
	default:
		return fmt.Sprintf("the worker exited with status %d and no result; see: kubectl -n %s logs %s",
			ended.ExitCode, pod.Namespace, pod.Name)
	}
}
