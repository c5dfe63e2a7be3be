package operator

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/snowfence/snowfence/api/v1alpha1"
)

// startInformers fills the caches before any controller starts, and in the standby too, so that it can take over at once.
func startInformers(ctx context.Context, mgr manager.Manager) error {
	for _, kind := range []client.Object{
		&v1alpha1.RedisTarget{}, &v1alpha1.TTLPolicy{}, &v1alpha1.CacheWarmup{},
		&corev1.Secret{}, &corev1.ConfigMap{}, &corev1.Pod{}, &batchv1.Job{},
	} {
		if _, err := mgr.GetCache().GetInformer(ctx, kind); meta.IsNoMatchError(err) {
			return fmt.Errorf("%w; install Snowfence's custom resource definitions first", err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func synced(informers cache.Informers) healthz.Checker {
	return func(request *http.Request) error {
		ctx, cancel := context.WithTimeout(request.Context(), 500*time.Millisecond)
		defer cancel()
		if !informers.WaitForCacheSync(ctx) {
			return errors.New("the caches are not filled yet")
		}
		return nil
	}
}
