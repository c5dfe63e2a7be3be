//go:build distro

package monitoring

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// promtool comes from the distribution's prometheus package, because conda-forge's has only the server.
func TestAlertsFireWhenTheyShould(t *testing.T) {
	t.Parallel()
	var rule struct{ Spec json.RawMessage }
	decode(t, "config/prometheus/alerts.yaml", &rule)
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "rules.yaml"), rule.Spec, 0o600))
	must(t, os.CopyFS(dir, os.DirFS("testdata")))
	if output, err := exec.CommandContext(t.Context(), "promtool", "test", "rules", filepath.Join(dir, "alerts.yaml")).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}
