package cli_test

import (
	"os"
	"strings"
	"testing"
)

func TestTheProgramSpeaksOfItselfByTheNameItWasCalled(t *testing.T) {
	defer func(program string) { os.Args[0] = program }(os.Args[0])
	for _, c := range []struct{ program, args, want string }{
		{"/bin/snowfence", "run --help", "Usage:\n  snowfence run NAME"},
		{"/bin/snowfence", "completion bash", "__start_snowfence"},
		{"/bin/snowfence", "version", "snowfence (devel) (go"},
		{"/bin/snowfence", "version -o json", `"version": "(devel)"`},
		{"/bin/kubectl-snowfence", "--help", "kubectl snowfence [command]"},
		{"/bin/kubectl-snowfence", "run --help", "Examples:\n  kubectl snowfence run products"},
		{"/bin/kubectl-snowfence", "run", "See 'kubectl snowfence run --help'."},
		{"kubectl-snowfence.exe", "status --help", "Usage:\n  kubectl snowfence status"},
		{"/bin/kubectl_complete-snowfence", "sta", "status\t"},
	} {
		os.Args[0] = c.program
		if _, stdout, stderr := run(t.Context(), c.args); !strings.Contains(stdout+stderr, c.want) {
			t.Errorf("%s %s does not say %q:\n%s%s", c.program, c.args, c.want, stdout, stderr)
		}
	}
}
