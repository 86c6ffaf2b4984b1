package codec

import (
	"context"
	"errors"
	"time"
)

const (
	maxCached = 2048

	latestAge  = 30 * time.Second // how long a subject's latest version is used before asking again
	missingAge = 5 * time.Second  // likewise for a schema that is unknown or unusable
	outageAge  = 250 * time.Millisecond
	// refreshTimeout is short because a caller waits, though there is a version to go on with.
	refreshTimeout = 2 * time.Second
)

// cacheEntry is not changed once it is in the cache.
type cacheEntry struct {
	schema  *registered
	err     error
	expires time.Time     // zero for a schema by id, which never changes
	loading chan struct{} // closed when a newer entry has replaced this one
}

func (e *cacheEntry) isFresh() bool {
	return e != nil && e.loading == nil && (e.expires.IsZero() || time.Now().Before(e.expires))
}

// schema returns a compiled schema. Of callers that miss together, one asks the
// registry; the rest wait for it, or go on with the version that was the latest.
func (r *Registry) schema(ctx context.Context, key schemaKey) (*registered, error) {
	for {
		r.mu.RLock()
		entry := r.cache[key]
		r.mu.RUnlock()
		switch {
		case entry.isFresh():
			return entry.schema, entry.err
		case entry == nil || entry.loading == nil:
			if loaded := r.load(ctx, key, entry); loaded != nil {
				return loaded.schema, loaded.err
			}
		case entry.schema != nil:
			return entry.schema, nil
		default:
			select {
			case <-entry.loading:
			case <-ctx.Done():
				return nil, r.outage(ctx.Err())
			}
		}
	}
}

// load replaces stale, which may be nil. It returns nil if another caller got there first.
func (r *Registry) load(ctx context.Context, key schemaKey, stale *cacheEntry) *cacheEntry {
	claim := &cacheEntry{loading: make(chan struct{})}
	if stale != nil {
		claim.schema = stale.schema
	}
	if !r.replace(key, stale, claim) {
		return nil
	}
	defer close(claim.loading)

	fetchCtx, cancel := ctx, func() {}
	if claim.schema != nil {
		fetchCtx, cancel = context.WithTimeout(ctx, refreshTimeout)
	}
	defer cancel()
	entry := new(cacheEntry)
	entry.schema, entry.err = r.fetch(fetchCtx, key, claim.schema)
	_, isOutage := errors.AsType[*Error](entry.err)
	switch now := time.Now(); {
	case isOutage && claim.schema != nil:
		entry.schema, entry.err, entry.expires = claim.schema, nil, now.Add(missingAge)
	case isOutage && ctx.Err() != nil: // which says nothing to those who wait
		entry.expires = now
	case isOutage:
		entry.expires = now.Add(outageAge)
	case entry.err != nil:
		entry.expires = now.Add(missingAge)
	case key.subject != "":
		entry.expires = now.Add(latestAge)
	}
	r.replace(key, claim, entry)
	return entry
}

func (r *Registry) replace(key schemaKey, old, entry *cacheEntry) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cache[key] != old {
		return false
	}
	if old == nil && len(r.cache) >= maxCached {
		r.evict()
	}
	r.cache[key] = entry
	return true
}

// evict drops a failure if there is one, so that junk ids cannot push out good
// schemas, and otherwise a schema at random.
func (r *Registry) evict() {
	var victim schemaKey
	for key, entry := range r.cache {
		if entry.loading == nil {
			if victim = key; entry.err != nil {
				break
			}
		}
	}
	delete(r.cache, victim)
}
