package broker

import (
	"context"
	"time"
)

// signal wakes one loop. Raising it again before the loop has looked does nothing.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func (s signal) lower() {
	select {
	case <-s:
	default:
	}
}

// wait returns when the signal is raised or after d, and false once ctx is done.
func (s signal) wait(ctx context.Context, d time.Duration) bool {
	select {
	case <-s:
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// sleep returns after d, and false once ctx is done.
func sleep(ctx context.Context, d time.Duration) bool { return signal(nil).wait(ctx, d) }
