package testenv

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
)

// Standalone runs job outside go test, cleans up after it, and reports whether it succeeded.
func Standalone(job func(T)) bool {
	s := &scope{}
	s.run(job)
	s.close()
	suite.close()
	return !s.Failed()
}

// scope is a T that belongs to no test.
type scope struct {
	mu       sync.Mutex
	cleanups []func()
	failed   atomic.Bool
}

// run gives job a goroutine for FailNow to end, and reports whether it ran to its end.
func (s *scope) run(job func(T)) (finished bool) {
	var wg sync.WaitGroup
	wg.Go(func() {
		job(s)
		finished = true
	})
	wg.Wait()
	return finished
}

func (s *scope) close() {
	s.mu.Lock()
	cleanups := s.cleanups
	s.cleanups = nil
	s.mu.Unlock()
	for _, cleanup := range slices.Backward(cleanups) {
		s.run(func(T) { cleanup() })
	}
}

func (s *scope) Helper()      {}
func (s *scope) Name() string { return "testenv" }
func (s *scope) Failed() bool { return s.failed.Load() }

func (s *scope) Cleanup(cleanup func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, cleanup)
}

func (s *scope) TempDir() string {
	dir, err := os.MkdirTemp("", "kafkapush-testenv-")
	if err != nil {
		s.Errorf("%v", err)
		s.FailNow()
	}
	s.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

func (s *scope) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (s *scope) Errorf(format string, args ...any) {
	s.failed.Store(true)
	s.Logf(format, args...)
}

func (s *scope) Skipf(format string, args ...any) {
	s.Logf(format, args...)
	runtime.Goexit()
}

func (s *scope) FailNow() {
	s.failed.Store(true)
	runtime.Goexit()
}

// shared makes a value on first use and keeps it until the suite ends.
func shared[V any](what string, create func(T) V) func(T) V {
	var value V
	once := sync.OnceValue(func() bool { return suite.run(func(t T) { value = create(t) }) })
	return func(t T) V {
		t.Helper()
		if !once() {
			t.Errorf("could not prepare %s; the cause is printed above", what)
			t.FailNow()
		}
		return value
	}
}
