package codec

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"
)

const (
	maxCached = 2048

	latestAge   = 30 * time.Second // how long a subject's latest version is used before asking again
	missingAge  = 5 * time.Second  // likewise for a schema that is unknown or unusable
	outageAge   = 250 * time.Millisecond
	loadTimeout = 5 * time.Minute // for a schema with all of its references
	// refreshTimeout is short because a caller waits, though there is a version to go on with.
	refreshTimeout = 2 * time.Second

	// replicaLag is how long a registry may deny a new id, having only just given it out on another replica.
	replicaLag = 4 * time.Second
	// lastWait is the end of replicaLag, which a caller waits out. Its own backoff could overshoot by seconds.
	lastWait = 2500 * time.Millisecond
	// junkGap is the longest pause within a run of unknown ids.
	junkGap = 2 * time.Second
)

type cacheEntry struct {
	schema  *registered
	err     error
	expires time.Time // zero for a schema by id, which never changes
	// believeAt is when "no such schema" stops being an outage; zero until the registry has said it.
	believeAt time.Time
	hung      bool // the error is an outage that was slow to show
}

func (r *Registry) cached(key schemaKey) (entry cacheEntry, fresh bool) {
	r.mu.RLock()
	entry, found := r.cache[key]
	r.mu.RUnlock()
	return entry, found && (entry.expires.IsZero() || time.Now().Before(entry.expires))
}

// schema returns a compiled schema.
func (r *Registry) schema(ctx context.Context, key schemaKey) (*registered, error) {
	for {
		entry, fresh := r.cached(key)
		if !fresh {
			// Callers that miss together share one load, which none of them can cancel.
			select {
			case loaded := <-r.loading.DoChan(fmt.Sprint(key), func() (any, error) { return r.load(key), nil }):
				entry = loaded.Val.(cacheEntry)
			case <-ctx.Done():
				return nil, r.outage(ctx.Err())
			}
		}
		if !errors.Is(entry.err, errNotKnownYet) || time.Until(entry.believeAt) > lastWait {
			return entry.schema, entry.err
		}
		select {
		case <-time.After(time.Until(entry.expires)):
		case <-ctx.Done():
			return nil, entry.err
		}
	}
}

var errNotKnownYet = &Error{Outage: true, Cause: "the schema registry does not know a record's schema yet; if it is new, a replica may be behind"}

func (r *Registry) load(key schemaKey) cacheEntry {
	old, fresh := r.cached(key)
	if fresh { // another load has just ended
		return old
	}
	began, timeout := time.Now(), loadTimeout
	if old.schema != nil {
		timeout = refreshTimeout
	}
	if old.schema != nil || old.hung { // later callers do not wait, but go on with what was known
		r.store(key, cacheEntry{schema: old.schema, err: old.err, expires: began.Add(timeout)})
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	entry := cacheEntry{believeAt: old.believeAt}
	entry.schema, entry.err = r.fetch(ctx, key, old.schema)
	_, isOutage := errors.AsType[*Error](entry.err)
	switch now := time.Now(); {
	case isOutage && old.schema != nil:
		entry = cacheEntry{schema: old.schema, expires: now.Add(missingAge)}
	case isOutage:
		entry.expires, entry.hung = now.Add(outageAge), now.Sub(began) > refreshTimeout
	case errors.Is(entry.err, errMissing) && !key.isLatest() && !r.believes(key.name, &entry, old):
		entry.err = errNotKnownYet
		entry.expires = now.Add(min(replicaLag/4, entry.believeAt.Sub(now)))
	case entry.err != nil:
		entry.expires = now.Add(missingAge)
	case key.isLatest():
		entry.expires = now.Add(latestAge)
	}
	r.store(key, entry)
	return entry
}

// believes decides whether "no such schema" is the record's fault. It is once the answer has stood for
// replicaLag. Junk can have another id in each record, so ids that closely follow such a one get no wait.
func (r *Registry) believes(topic string, entry *cacheEntry, old cacheEntry) bool {
	if errors.Is(old.err, errMissing) { // one id that stays unknown says nothing of others
		return true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(r.lastJunk, func(_ string, at time.Time) bool { return now.Sub(at) > junkGap })
	if entry.believeAt.IsZero() {
		entry.believeAt = now.Add(replicaLag)
		if _, inRun := r.lastJunk[topic]; inRun {
			entry.believeAt = now
		}
	}
	if now.Before(entry.believeAt) {
		return false
	}
	r.lastJunk[topic] = now
	return true
}

// store makes room by dropping a failure if there is one, so that junk ids
// cannot push out good schemas, and otherwise a schema at random.
func (r *Registry) store(key schemaKey, entry cacheEntry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, replaces := r.cache[key]; !replaces && len(r.cache) >= maxCached {
		var victim schemaKey
		for victim = range r.cache {
			if r.cache[victim].err != nil {
				break
			}
		}
		delete(r.cache, victim)
	}
	r.cache[key] = entry
}
