package cli_test

import (
	"bytes"
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/snowfence/snowfence/internal/cli"
	"github.com/snowfence/snowfence/internal/testserver"
)

func run(ctx context.Context, args string) (status int, stdout, stderr string) {
	var out, errOut bytes.Buffer
	status = cli.Run(ctx, append([]string{}, strings.Fields(args)...), strings.NewReader(""), &out, &errOut)
	return status, out.String(), errOut.String()
}

func TestExitStatuses(t *testing.T) {
	t.Setenv("SNOWFENCE_REDIS_URL", "")
	up := " --redis " + testserver.StartRedis(t, testserver.RedisOptions{}).Masters[0].Addr
	down := fmt.Sprint(" --redis 127.0.0.1:", testserver.Port(t))
	for _, c := range []struct {
		args           string
		status         int
		stdout, stderr string
	}{
		{"", 0, "Usage:", ""},
		{"check --help", 0, "--strict", ""},
		{"check" + up, 0, "Connected", ""},
		{"check --strict" + up, 1, "NoReplica", ""},
		{"check" + down, 1, "ConnectionRefused", ""},
		{"forecast" + down, 1, "", "connection refused"},
		{"chek", 2, "", "Did you mean this?"},
		{"check", 2, "", "say where Redis is"},
		{"check --nosuch" + up, 2, "", "See 'snowfence check --help'."},
		{"check extra" + up, 2, "", "extra"},
		{"check -o yaml" + up, 2, "", "text or json"},
		{"respread" + up, 2, "", "prefix"},
		{"check --\x1b[2J", 2, "", `\x1b[2J`},
		{"check redis://:hunter2@cache", 2, "", "redis://***@cache"},
	} {
		status, stdout, stderr := run(t.Context(), c.args)
		has := func(got, want string) bool { return strings.Contains(got, want) && (want != "" || got == "") }
		if status != c.status || !has(stdout, c.stdout) || !has(stderr, c.stderr) {
			t.Errorf("%q: status %d\nstdout: %s\nstderr: %s", c.args, status, stdout, stderr)
		}
	}
}

func TestAnInterruptedCheckReportsNothing(t *testing.T) {
	server := testserver.StartRedis(t, testserver.RedisOptions{})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if status, stdout, stderr := run(ctx, "check --redis "+server.Masters[0].Addr); status != 1 || stdout != "" || stderr == "" {
		t.Errorf("status %d\nstdout: %s\nstderr: %s", status, stdout, stderr)
	}
}
