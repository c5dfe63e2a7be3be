package testserver

import (
	"fmt"
	"os"
	"slices"
	"sync"
)

// Scope is a TB for code that runs outside a test: TestMain, a benchmark program or the demo.
type Scope struct {
	mu       sync.Mutex
	cleanups []func()
}

// Helper does nothing.
func (*Scope) Helper() {}

// Cleanup registers f to run at Close.
func (s *Scope) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

// Fatalf prints the message, cleans up and exits with status 1.
func (s *Scope) Fatalf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
	s.Close()
	os.Exit(1)
}

// Close runs the clean-ups, last first.
func (s *Scope) Close() {
	s.mu.Lock()
	cleanups := s.cleanups
	s.cleanups = nil
	s.mu.Unlock()
	for _, cleanup := range slices.Backward(cleanups) {
		cleanup()
	}
}
