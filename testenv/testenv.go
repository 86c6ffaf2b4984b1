// Package testenv runs the real kafkapush binary against a broker and a
// scriptable webhook. docs/testing.md describes the switches that it reads.
package testenv

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"testing"
	"time"
)

// Patience bounds every wait. It is far more than anything needs, so that a
// busy machine fails no test.
const Patience = 90 * time.Second

// T is the part of testing.TB that the harness uses. Standalone supplies one outside go test.
type T interface {
	Helper()
	Name() string
	Cleanup(func())
	TempDir() string
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Skipf(format string, args ...any)
	FailNow()
	Failed() bool
}

// suite owns what outlives one test: the binaries and the shared real broker.
var suite = &scope{}

// Main is the body of a TestMain.
func Main(m *testing.M) {
	// The tests mostly wait, so more of them can run at once than there are cores.
	_ = flag.Set("test.parallel", "12")
	flag.Parse()
	code := m.Run()
	suite.close()
	os.Exit(code)
}

// Long reports whether tests run at their full size.
func Long() bool { return os.Getenv("TESTENV_LONG") != "" }

// Sized picks between the scaled-down and the full form of a figure.
func Sized[V any](short, long V) V {
	if Long() {
		return long
	}
	return short
}

// Eventually waits until the condition holds, and fails the test if it never does.
// The condition runs on the caller's goroutine, so it may use require.
func Eventually(t T, what string, condition func() bool) {
	t.Helper()
	Within(t, Sized(Patience, 5*Patience), what, condition)
}

// Within is Eventually with a limit of the caller's.
func Within(t T, limit time.Duration, what string, condition func() bool) {
	t.Helper()
	deadline := time.Now().Add(limit)
	for pause := 2 * time.Millisecond; !condition(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Errorf("waited %s in vain for: %s", limit, what)
			t.FailNow()
		}
		time.Sleep(pause)
	}
}

var (
	runID = rand.Uint32()
	names atomic.Int64
)

// Name returns a topic or group name that no other test, or run, uses.
func Name(prefix string) string { return fmt.Sprintf("%s-%x-%d", prefix, runID, names.Add(1)) }
