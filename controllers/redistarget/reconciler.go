// Package redistarget probes each RedisTarget in the background, and reports its health.
package redistarget

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/snowfence/snowfence/api/v1alpha1"
	"github.com/snowfence/snowfence/controllers/background"
	"github.com/snowfence/snowfence/controllers/report"
	"github.com/snowfence/snowfence/controllers/trust"
	"github.com/snowfence/snowfence/controllers/watch"
	"github.com/snowfence/snowfence/internal/health"
)

// +kubebuilder:rbac:groups=snowfence.dev,resources=redistargets,verbs=get;list;watch
// +kubebuilder:rbac:groups=snowfence.dev,resources=redistargets/status,verbs=update

// needPerson holds the reasons for Ready=False that lie in the spec or its Secrets. The others may pass by themselves.
var needPerson = []health.Code{
	health.AuthenticationFailed, health.TLSFailed, health.WrongMode, health.WrongDatabase,
	health.UnknownMasterName, health.NotRedis, health.AddressForbidden,
}

type reconciler struct {
	client   client.Client
	guard    trust.Guard
	reporter report.Reporter
	probes   background.Tasks[reading]
}

// Setup adds the controller to the manager.
func Setup(_ context.Context, mgr manager.Manager) error {
	r := &reconciler{client: mgr.GetClient(), guard: trust.NewGuard(mgr), reporter: report.NewReporter(mgr)}
	return builder.ControllerManagedBy(mgr).
		For(&v1alpha1.RedisTarget{}).
		Watches(&corev1.Secret{}, watch.Namespace(r.client, &v1alpha1.RedisTargetList{})).
		WatchesRawSource(&r.probes).
		Complete(r)
}

// Reconcile never talks to Redis. It keeps the right probe running and copies out its latest reading, so a status
// write, which leads back here, causes no probe.
func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	target := &v1alpha1.RedisTarget{}
	if err := r.client.Get(ctx, request.NamespacedName, target); client.IgnoreNotFound(err) != nil {
		return reconcile.Result{}, err
	} else if apierrors.IsNotFound(err) || !target.DeletionTimestamp.IsZero() {
		r.probes.Stop(request.NamespacedName)
		return reconcile.Result{}, nil
	}
	rep := r.reporter.Begin(target)
	wanted, err := r.probeFor(ctx, target)
	if err != nil {
		r.probes.Stop(request.NamespacedName)
		unprobed(report.Classify(err)).apply(rep, target)
		return rep.Finish(ctx, err)
	}
	var resumed *reading
	if r.probes.Latest(request.NamespacedName) == nil {
		resumed = inherited(target)
	}
	latest := r.probes.Ensure(request.NamespacedName, wanted, wanted.work(resumed))
	if latest == nil {
		return reconcile.Result{}, nil // the status keeps its old observedGeneration until the first probe ends
	}
	latest.apply(rep, target)
	return rep.Finish(ctx, problem(target))
}

func (r *reconciler) probeFor(ctx context.Context, target *v1alpha1.RedisTarget) (probe, error) {
	interval, err := time.ParseDuration(string(target.Spec.Interval))
	if err != nil {
		return probe{}, report.Stalled("InvalidSpec", "interval: %s", err)
	}
	config, err := r.guard.Redis(ctx, target)
	return probe{owner: target.UID, config: config, interval: interval}, err
}

// problem returns what keeps the target from being Ready, if anything is known to.
func problem(target *v1alpha1.RedisTarget) error {
	ready := meta.FindStatusCondition(target.Status.Conditions, v1alpha1.ConditionReady)
	switch {
	case ready.Status != metav1.ConditionFalse:
		return nil
	case slices.Contains(needPerson, health.Code(ready.Reason)):
		return report.Stalled(ready.Reason, "%s", ready.Message)
	default:
		return report.Waiting(ready.Reason, "%s", ready.Message)
	}
}
