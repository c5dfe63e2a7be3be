package cachewarmup

import (
	"cmp"
	"context"
	"fmt"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/snowfence/snowfence/api/v1alpha1"
	"github.com/snowfence/snowfence/controllers/report"
	"github.com/snowfence/snowfence/controllers/watch"
)

// start begins a run that is due, if the target is up and has a slot for it.
func (p *pass) start(ctx context.Context, in inputs, trigger v1alpha1.Trigger) error {
	if err := awaitTargets(in.targets[:1]); err != nil {
		return err
	}
	if err := p.takeSlot(ctx, in.targets[0]); err != nil {
		return err
	}
	before := p.warmup.Status.DeepCopy()
	run := p.beginRun(trigger, in.targets[0])
	p.setReady(report.Waiting(v1alpha1.ReasonWarming, "Job %s is starting", run.Job))
	if err := p.report.Save(ctx); err != nil {
		p.slots.release(client.ObjectKeyFromObject(p.warmup))
		p.warmup.Status = *before
		return err
	}
	return p.launch(ctx, in)
}

// beginRun records a new run, which serves the run annotation and the schedule too.
func (p *pass) beginRun(trigger v1alpha1.Trigger, target *v1alpha1.RedisTarget) *v1alpha1.Run {
	status := &p.warmup.Status
	last := cmp.Or(status.LastRun, &v1alpha1.Run{})
	run := &v1alpha1.Run{
		Number:     last.Number + 1,
		Trigger:    trigger,
		Request:    cmp.Or(p.warmup.Annotations[v1alpha1.RunAnnotation], last.Request),
		Revision:   revision(p.warmup),
		Target:     p.warmup.Spec.TargetRef.Name,
		Endpoint:   endpoint(target),
		Generation: p.warmup.Generation,
		Job:        jobName(p.warmup, last.Number+1),
		StartTime:  *p.timestamp(),
	}
	if run.Revision != last.Revision {
		status.Failures = 0
	}
	if status.Loaded != nil && status.Loaded.Revision != run.Revision {
		// This run writes over the earlier one's values, so going back to that spec must load it again.
		status.Loaded.Revision = ""
	}
	if status.Schedule != nil {
		status.Schedule.Since = run.StartTime
	}
	status.LastRun, status.QueuedSince = run, nil
	return run
}

// launch creates the Job of the run that the status has just been seen to hold, in the API server and not the cache.
func (p *pass) launch(ctx context.Context, in inputs) error {
	run := p.warmup.Status.LastRun
	job, err := newJob(p.warmup, in, p.image)
	if err == nil {
		err = client.IgnoreAlreadyExists(p.client.Create(ctx, job))
		if err != nil && !apierrors.IsInvalid(err) && !apierrors.IsForbidden(err) {
			return fmt.Errorf("creating Job %s: %w", run.Job, err)
		}
	}
	if err != nil {
		p.end(v1alpha1.OutcomeFailed, "JobRefused",
			fmt.Sprintf("its Job cannot be created; check spec.job and the namespace's quota: %s", err))
		return idle(p.warmup, nil)
	}
	run.Launched = true
	p.report.Event(corev1.EventTypeNormal, "RunStarted", fmt.Sprintf("Run %d (%s) has started as Job %s", run.Number, run.Trigger, run.Job))
	if err := p.deleteEarlierJobs(ctx); err != nil {
		return err
	}
	return report.Waiting(v1alpha1.ReasonWarming, "Job %s is starting", run.Job).RecheckAfter(startRecheck)
}

// relaunch finishes a start that was cut short between the status write and the Job.
func (p *pass) relaunch(ctx context.Context) error {
	var fresh v1alpha1.CacheWarmup
	if err := p.live.Get(ctx, client.ObjectKeyFromObject(p.warmup), &fresh); err != nil {
		return err
	}
	if fresh.ResourceVersion != p.warmup.ResourceVersion {
		return errStale(p.warmup)
	}
	in, err := p.gather(ctx)
	if err == nil {
		err = p.checkReferences(ctx)
	}
	if err == nil {
		return p.launch(ctx, in)
	}
	if problem := report.Classify(err); problem.Reason != report.ReasonRetrying {
		p.end(v1alpha1.OutcomeFailed, problem.Reason, problem.Message)
	}
	return err
}

// deleteEarlierJobs leaves only the last run's Job, for its logs.
func (p *pass) deleteEarlierJobs(ctx context.Context) error {
	var jobs batchv1.JobList
	err := p.client.List(ctx, &jobs, client.InNamespace(p.warmup.Namespace), client.MatchingFields{watch.ByOwner: string(p.warmup.UID)})
	if err != nil {
		return err
	}
	for i := range jobs.Items {
		number, _ := strconv.ParseInt(jobs.Items[i].Labels[runLabel], 10, 64)
		if number < p.warmup.Status.LastRun.Number {
			if err := p.deleteJob(ctx, &jobs.Items[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *pass) deleteJob(ctx context.Context, job *batchv1.Job) error {
	if err := p.client.Delete(ctx, job, client.PropagationPolicy(metav1.DeletePropagationBackground)); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting Job %s: %w", job.Name, err)
	}
	return nil
}
