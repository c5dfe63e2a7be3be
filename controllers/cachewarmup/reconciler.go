// Package cachewarmup runs each CacheWarmup as a Job when it is due, and notices when Redis has lost what it loaded.
//
// A run's identity is written to the status before its Job is created, and the Job's name follows from it. Neither a
// crash, a stale cache nor a deleted Job can therefore start a run twice.
package cachewarmup

import (
	"cmp"
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/snowfence/snowfence/api/v1alpha1"
	"github.com/snowfence/snowfence/controllers/report"
	"github.com/snowfence/snowfence/controllers/trust"
)

// +kubebuilder:rbac:groups=snowfence.dev,resources=cachewarmups,verbs=get;list;watch
// +kubebuilder:rbac:groups=snowfence.dev,resources=cachewarmups/status,verbs=update
// +kubebuilder:rbac:groups=batch,resources=jobs,verbs=get;list;watch;create;delete
// +kubebuilder:rbac:groups="",resources=pods,verbs=list;watch
// +kubebuilder:rbac:groups="",resources=events,verbs=list

type reconciler struct {
	client   client.Client
	live     client.Reader
	guard    trust.Guard
	reporter report.Reporter
	lookout  *lookout
	slots    slots
	image    string
}

// pass is one reconciliation of one warm-up.
type pass struct {
	*reconciler
	warmup *v1alpha1.CacheWarmup
	report *report.Report
	now    time.Time
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	warmup := &v1alpha1.CacheWarmup{}
	if err := r.client.Get(ctx, request.NamespacedName, warmup); client.IgnoreNotFound(err) != nil {
		return reconcile.Result{}, err
	} else if apierrors.IsNotFound(err) || !warmup.DeletionTimestamp.IsZero() {
		r.slots.release(request.NamespacedName)
		return reconcile.Result{}, nil
	}
	p := &pass{reconciler: r, warmup: warmup, report: r.reporter.Begin(warmup), now: time.Now()}
	err := p.advance(ctx)
	p.setReady(err)
	return p.report.Finish(ctx, err)
}

// setReady must come before every status write, since readiness gates act on each.
func (p *pass) setReady(waitingFor error) {
	ready := readiness(p.warmup, waitingFor, p.now)
	p.report.Set(v1alpha1.ConditionReady, ready.Status, ready.Reason, ready.Message)
	if ready.Reason == v1alpha1.ReasonWarm && p.warmup.Status.Loaded.ExpiresUntil != nil {
		p.report.RequeueAfter(p.warmup.Status.Loaded.ExpiresUntil.Sub(p.now))
	}
}

// advance moves the warm-up on as far as it can go now. Its error is what the warm-up is waiting for.
func (p *pass) advance(ctx context.Context) error {
	status := &p.warmup.Status
	p.recordSighting()
	wasRunning := status.LastRun.Active()
	if wasRunning {
		if err := p.follow(ctx); err != nil {
			return err
		}
	}

	queuedSince := status.QueuedSince
	status.QueuedSince, status.NextRunTime = nil, nil
	if p.warmup.Spec.Suspend {
		status.Schedule = nil // slots that pass while suspended are not made up
		return nil
	}
	slot, scheduleErr := p.nextSlot()
	due := decide(p.warmup, slot, p.now)
	if due.trigger != "" && due.at.After(p.now) {
		status.NextRunTime = new(metav1.NewTime(due.at))
		p.report.RequeueAfter(due.at.Sub(p.now))
	}
	in, err := p.gather(ctx)
	if err != nil {
		return err
	}
	p.reportScheduleGap(in.policy)
	if due.trigger == "" || due.at.After(p.now) {
		return idle(p.warmup, cmp.Or(scheduleErr, p.lookout.sighting(p.warmup).blindness(p.warmup)))
	}

	// Only a run that could start may queue, or it would hold up those behind it.
	if err := cmp.Or(p.checkReferences(ctx), awaitTargets(in.targets[1:])); err != nil {
		return err
	}
	if status.QueuedSince = queuedSince; queuedSince == nil {
		status.QueuedSince = p.timestamp()
	}
	if wasRunning {
		// The end of a run gets a status write of its own, or its counts would never be seen.
		return report.Waiting(v1alpha1.ReasonQueued, "The next run is about to start")
	}
	return p.start(ctx, in, due.trigger)
}

// timestamp has whole seconds, as it will when it is read back.
func (p *pass) timestamp() *metav1.Time { return new(metav1.NewTime(p.now).Rfc3339Copy()) }

// recordSighting copies what the lookout saw in Redis into the status.
func (p *pass) recordSighting() {
	seen := p.lookout.sighting(p.warmup)
	if run := p.warmup.Status.LastRun; run.Active() && seen.running == run.Number {
		setCounts(run, seen.counts)
	}
	switch loaded := p.warmup.Status.Loaded; {
	case seen.newlyCold(p.warmup):
		loaded.LostAt, loaded.Shards = p.timestamp(), nil
	case seen.drifted(p.warmup):
		loaded.Shards, loaded.Endpoint = formatReadings(seen.Shards), seen.endpoint
	}
}
