package credentials

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

const (
	fetchTimeout = 10 * time.Second
	// assumedLife is for credentials that do not say when they expire.
	assumedLife = 10 * time.Minute
	// After a failed fetch, and after a refusal of credentials that never
	// worked, the next fetch waits. The wait doubles up to these.
	firstPause      = 500 * time.Millisecond
	maxFailurePause = 4 * time.Second
	maxRefusalPause = time.Minute
)

// Lease is a credential as it was fetched once.
type Lease[T any] struct {
	Value T

	fetched, renewAt, expiry time.Time
	worked                   atomic.Bool
}

// Worked notes that the other side took the credential.
func (l *Lease[T]) Worked() {
	if !l.worked.Load() {
		l.worked.Store(true)
	}
}

// Source keeps a credential fresh for any number of goroutines, with one fetch at a time.
type Source[T any] struct {
	// Patience is how long Get waits for a renewal while the old credential would still do.
	Patience time.Duration

	fetch   func(context.Context) (value T, expiry time.Time, err error)
	current atomic.Pointer[Lease[T]]

	mu           sync.Mutex
	fetching     chan struct{} // closed when the fetch ends; nil if there is none
	err          error         // of the last fetch
	notBefore    time.Time
	failurePause time.Duration
	refusalPause time.Duration
}

// Get returns a credential that has not expired. Renewal starts halfway through
// its life, so a short outage of the issuer goes unnoticed. An error is a *LoginError.
func (s *Source[T]) Get(ctx context.Context) (*Lease[T], error) {
	lease := s.current.Load()
	if lease != nil && time.Now().Before(lease.renewAt) {
		return lease, nil
	}
	if done := s.renew(lease); done != nil {
		var impatient <-chan time.Time
		if lease != nil && time.Until(lease.expiry) > 0 {
			impatient = time.After(min(s.Patience, time.Until(lease.expiry)/2))
		}
		select {
		case <-done:
		case <-impatient:
		case <-ctx.Done():
		}
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if lease = s.current.Load(); lease != nil && time.Now().Before(lease.expiry) {
		return lease, nil
	}
	if s.err != nil {
		return nil, s.err
	}
	return nil, &LoginError{Cause: "still waiting for credentials from their issuer", Fix: "check that the issuer is up and can be reached", err: ctx.Err()}
}

// renew starts a fetch if one is due, and returns the one under way, if any.
// The fetch belongs to no caller, so none can cancel it; it ends within fetchTimeout.
func (s *Source[T]) renew(stale *Lease[T]) <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fetching == nil && s.current.Load() == stale && !time.Now().Before(s.notBefore) {
		s.fetching = make(chan struct{})
		go s.fetchOnce()
	}
	return s.fetching
}

func (s *Source[T]) fetchOnce() {
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	value, expiry, err := s.fetch(ctx)

	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if s.err = err; err != nil {
		s.failurePause = min(max(2*s.failurePause, firstPause), maxFailurePause)
		s.notBefore = now.Add(s.failurePause)
	} else {
		life := assumedLife
		if !expiry.IsZero() {
			life = max(expiry.Sub(now), time.Second) // our clock may be ahead
		}
		s.failurePause = 0
		s.current.Store(&Lease[T]{Value: value, fetched: now, renewAt: now.Add(life / 2), expiry: now.Add(life - min(life/10, 10*time.Second))})
	}
	close(s.fetching)
	s.fetching = nil
}

// Refused notes that the other side did not take the credential, so that Get fetches
// another. If new ones fare no better, the fault is elsewhere and the issuer is spared.
func (s *Source[T]) Refused(lease *Lease[T]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if lease.worked.Load() {
		s.refusalPause = 0
	}
	pause := min(max(2*s.refusalPause, firstPause), maxRefusalPause)
	if time.Since(lease.fetched) >= pause && s.current.CompareAndSwap(lease, nil) {
		s.refusalPause = pause
	}
}
