// Shop is a small service that reads products from PostgreSQL through a Snowfence cache.
//
// It is set up by REDIS_ADDR, REDIS_PASSWORD, DATABASE_URL and POLICY_FILE, and listens on LISTEN_ADDR or :8080.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/redis/go-redis/v9"

	"github.com/snowfence/snowfence/cache"
	"github.com/snowfence/snowfence/policy"
)

const shutdownTimeout = 10 * time.Second

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Getenv)
	stop()
	if err != nil {
		slog.Error("The shop stopped", "error", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, getenv func(string) string) error {
	for _, name := range []string{"REDIS_ADDR", "DATABASE_URL", "POLICY_FILE"} {
		if getenv(name) == "" {
			return fmt.Errorf("%s is not set", name)
		}
	}
	source, err := policy.Watch(ctx, getenv("POLICY_FILE"))
	if err != nil {
		return err
	}
	db, err := openDatabase(ctx, getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer db.Close()
	rdb := redis.NewClient(&redis.Options{Addr: getenv("REDIS_ADDR"), Password: getenv("REDIS_PASSWORD")})
	defer rdb.Close()

	metrics := prometheus.NewRegistry()
	metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	products, err := cache.New(rdb, source, cache.Options[Product]{Registerer: metrics})
	if err != nil {
		return err
	}
	defer products.Close()

	return serve(ctx, cmp.Or(getenv("LISTEN_ADDR"), ":8080"), shop{db: db, products: products}.routes(metrics))
}

func openDatabase(ctx context.Context, url string) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		// The parser's message may quote the password.
		return nil, errors.New("DATABASE_URL is not a PostgreSQL URL such as postgres://user:password@host/database")
	}
	// The policy's budget limits the queries, so the pool need not. It opens connections only as they are needed.
	config.MaxConns, config.MaxConnIdleTime = 100, time.Minute
	return pgxpool.NewWithConfig(ctx, config)
}

// serve answers requests until ctx ends, and then finishes those in progress.
func serve(ctx context.Context, address string, handler http.Handler) error {
	server := &http.Server{Addr: address, Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	failed := make(chan error, 1)
	go func() { failed <- server.ListenAndServe() }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	return server.Shutdown(ctx)
}
