package testserver

import "os/exec"

// StartProgram runs any program until clean-up, and does not wait for it to be ready.
func StartProgram(t TB, path string, args ...string) *Process {
	t.Helper()
	process := newProcess(t, Dir(t), func() *exec.Cmd { return command(path, args...) }, func() error { return nil })
	process.Start()
	return process
}

// PID returns the id of the running process.
func (p *Process) PID() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.cmd.Process.Pid
}
