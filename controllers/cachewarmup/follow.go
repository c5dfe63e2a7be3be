package cachewarmup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/snowfence/snowfence/api/v1alpha1"
	"github.com/snowfence/snowfence/controllers/report"
	"github.com/snowfence/snowfence/internal/warmup"
)

// Why a run is stopped.
const (
	reasonSuspended  = "Suspended"
	reasonSuperseded = "Superseded"
)

// errStale says that the cache is behind, in the form that a refused write would.
func errStale(w *v1alpha1.CacheWarmup) error {
	return apierrors.NewConflict(v1alpha1.GroupVersion.WithResource("cachewarmups").GroupResource(),
		w.Name, errors.New("the cache is behind"))
}

// follow looks after the active run. It returns nil once the run has ended, and otherwise what the run is doing.
func (p *pass) follow(ctx context.Context) error {
	run := p.warmup.Status.LastRun
	job, pods, err := p.observe(ctx)
	if err != nil {
		return err
	}
	if job != nil {
		run.Launched = true
	}
	if result, pod := findResult(pods); pod != nil {
		p.finish(result)
		return p.dismissSidecars(ctx, job, pod)
	}
	if reason := p.reasonToStop(); reason != "" {
		return p.stop(ctx, reason, job, pods)
	}
	switch {
	case !run.Launched:
		return p.relaunch(ctx)
	case job == nil:
		p.end(v1alpha1.OutcomeFailed, "JobDeleted", fmt.Sprintf("Job %s was deleted before it finished", run.Job))
	case jobCondition(job, batchv1.JobComplete) != nil:
		// Its pod is gone, and the result with it. The counts are those of the last progress report.
		p.finish(warmup.Result{Counts: warmup.Counts{Read: run.Read, Written: run.Written, Skipped: run.Skipped, Failed: run.Failed}})
	case jobCondition(job, batchv1.JobFailed) != nil:
		reason, message := explainFailure(job, pods)
		p.end(v1alpha1.OutcomeFailed, reason, message)
	default:
		return p.watchPod(ctx, job, pods)
	}
	return nil
}

// observe returns the run's Job, or nil, and its pods, oldest first. Before the Job's end is believed, the API server
// is asked, since the caches of Jobs and of pods can each be behind.
func (p *pass) observe(ctx context.Context) (*batchv1.Job, []corev1.Pod, error) {
	key, job := client.ObjectKey{Namespace: p.warmup.Namespace, Name: p.warmup.Status.LastRun.Job}, &batchv1.Job{}
	err := p.client.Get(ctx, key, job)
	if apierrors.IsNotFound(err) {
		err = p.live.Get(ctx, key, job)
	}
	if client.IgnoreNotFound(err) != nil {
		return nil, nil, fmt.Errorf("reading Job %s: %w", key.Name, err)
	}
	if err != nil || !metav1.IsControlledBy(job, p.warmup) {
		job = nil
	}

	var pods corev1.PodList
	err = p.client.List(ctx, &pods, client.InNamespace(key.Namespace), client.MatchingFields{byJob: key.Name})
	ended := job == nil || jobCondition(job, batchv1.JobComplete) != nil || jobCondition(job, batchv1.JobFailed) != nil
	if _, withResult := findResult(pods.Items); err == nil && ended && withResult == nil {
		err = p.live.List(ctx, &pods, client.InNamespace(key.Namespace), client.MatchingLabels{batchv1.JobNameLabel: key.Name})
	}
	slices.SortFunc(pods.Items, func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	return job, pods.Items, err
}

func jobCondition(job *batchv1.Job, kind batchv1.JobConditionType) *batchv1.JobCondition {
	for i, condition := range job.Status.Conditions {
		if condition.Type == kind && condition.Status == corev1.ConditionTrue {
			return &job.Status.Conditions[i]
		}
	}
	return nil
}

func workerState(pod *corev1.Pod) corev1.ContainerState {
	for _, container := range pod.Status.ContainerStatuses {
		if container.Name == workerContainer {
			return container.State
		}
	}
	return corev1.ContainerState{}
}

// findResult reads the worker's own verdict, which stands whether or not the Job ever ends.
func findResult(pods []corev1.Pod) (warmup.Result, *corev1.Pod) {
	for i := range slices.Backward(pods) {
		var result warmup.Result
		ended := workerState(&pods[i]).Terminated
		if ended != nil && json.Unmarshal([]byte(ended.Message), &result) == nil && (ended.ExitCode == 0 || result.Reason != "") {
			return result, &pods[i]
		}
	}
	return warmup.Result{}, nil
}

func sidecarRunning(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
		return c.Name != workerContainer && c.State.Terminated == nil
	})
}

// dismissSidecars deletes the Job of a run that has ended, if an injected container would keep it alive for ever.
func (p *pass) dismissSidecars(ctx context.Context, job *batchv1.Job, pod *corev1.Pod) error {
	if job == nil || !sidecarRunning(pod) {
		return nil
	}
	return p.saveAndDelete(ctx, job)
}

// saveAndDelete writes the status first, since the Job's pod is the only other record of how the run went.
func (p *pass) saveAndDelete(ctx context.Context, job *batchv1.Job) error {
	p.setReady(report.Waiting("Stopping", "Job %s is being stopped", job.Name))
	if err := p.report.Save(ctx); err != nil {
		return err
	}
	return p.deleteJob(ctx, job)
}

func (p *pass) reasonToStop() string {
	switch run := p.warmup.Status.LastRun; {
	case run.Reason != "":
		return run.Reason
	case p.warmup.Spec.Suspend:
		return reasonSuspended
	case run.Revision != revision(p.warmup) && (!run.Launched || ptr.Deref(p.warmup.Spec.Triggers.OnChange, true)):
		return reasonSuperseded
	default:
		return ""
	}
}

// stop ends the run only when its worker has, so that it cannot write over the next run.
func (p *pass) stop(ctx context.Context, reason string, job *batchv1.Job, pods []corev1.Pod) error {
	run := p.warmup.Status.LastRun
	run.Reason = reason
	stopping := report.Waiting("Stopping", "Job %s is being stopped", run.Job).RecheckAfter(startRecheck)
	if job != nil {
		if err := p.saveAndDelete(ctx, job); err != nil {
			return err
		}
		return stopping
	}
	if slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return workerState(&pod).Running != nil && !p.abandoned(&pod) }) {
		return stopping
	}
	message := "spec.suspend was set"
	if reason == reasonSuperseded {
		message = "the target, source, key or value changed"
	}
	p.end(v1alpha1.OutcomeStopped, reason, message)
	return nil
}

// finish ends the run as its worker says.
func (p *pass) finish(result warmup.Result) {
	status := &p.warmup.Status
	run := status.LastRun
	setCounts(run, result.Counts)
	if !result.ExpiresUntil.IsZero() {
		run.ExpiresFrom, run.ExpiresUntil = new(metav1.NewTime(result.ExpiresFrom)), new(metav1.NewTime(result.ExpiresUntil))
	}
	if result.Reason != "" {
		p.end(v1alpha1.OutcomeFailed, result.Reason, result.Error)
		return
	}
	p.end(v1alpha1.OutcomeSucceeded, "", strings.Join(result.FailedRows, "; "))
	status.Loaded = &v1alpha1.Loaded{
		Run: run.Number, Revision: run.Revision, Target: run.Target, Endpoint: run.Endpoint,
		ExpiresUntil: run.ExpiresUntil, Shards: formatReadings(result.Shards),
	}
}

func (p *pass) end(outcome v1alpha1.Outcome, reason, message string) {
	status := &p.warmup.Status
	run := status.LastRun
	run.Outcome, run.Reason, run.Error, run.EndTime = outcome, reason, report.Clip(message), p.timestamp()
	switch outcome {
	case v1alpha1.OutcomeSucceeded:
		status.Failures = 0
		p.report.Event(corev1.EventTypeNormal, "RunSucceeded", fmt.Sprintf("Run %d read %d rows: %d written, %d skipped, %d failed",
			run.Number, run.Read, run.Written, run.Skipped, run.Failed))
	case v1alpha1.OutcomeFailed:
		status.Failures++
	case v1alpha1.OutcomeStopped:
		p.report.Event(corev1.EventTypeNormal, "RunStopped", fmt.Sprintf("Run %d was stopped: %s", run.Number, message))
	}
}

func setCounts(run *v1alpha1.Run, counts warmup.Counts) {
	run.Read, run.Written, run.Skipped, run.Failed = counts.Read, counts.Written, counts.Skipped, counts.Failed
}
