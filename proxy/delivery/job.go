package delivery

import (
	"slices"
	"time"
)

// job is the records of one request, and of its retries. A job and the chain
// behind it own their lanes, so nothing can overtake them.
type job struct {
	entries []*entry
	then    *job // what was split off, and must follow

	suspicion
	requests  int  // made for exactly these records
	retries   int  // waits so far, which sets the backoff
	setbacks  int  // failures of any kind, those of the batch that it came from too
	started   bool // it has been sent, and not just as a probe that an open breaker let through
	convicted bool
	released  bool // by an Override
	drop      bool // as that asks
	passes    int  // the gate's count when it last failed
	due       time.Time

	// The call that is under way or has just ended.
	sent          time.Time
	reply         Reply
	cancelled     bool
	writingLetter bool
	letterErr     error
	storing       bool // its reply's output
	storeErr      error
	unstored      bool // a write of that output has failed
}

// follower returns a job for records that were in this one, and are suspected with it.
func (j *job) follower(entries []*entry) *job {
	follower := &job{entries: entries, setbacks: j.setbacks, suspicion: j.suspicion}
	clear(follower.refusals[:])
	return follower
}

// split leaves the first n records in the job, and puts the rest behind it.
func (j *job) split(n int) {
	rest := j.follower(slices.Clone(j.entries[n:]))
	rest.then, j.then = j.then, rest
	j.shrink(j.entries[:n])
}

// shrink leaves only some records in the job. Its counts start again, since the
// failures so far may have been the others' doing.
func (j *job) shrink(to []*entry) {
	if len(to) < len(j.entries) {
		j.entries, j.requests, j.retries = to, 0, 0
		clear(j.refusals[:])
	}
}

// keepFailed leaves in the job the records that a partial reply failed, puts what
// must follow them behind it, and returns the rest, which are finished.
func (j *job) keepFailed() (accepted []*entry) {
	var failed, following []*entry
	held := map[*lane]bool{}
	slices.Sort(j.reply.FailedOffsets)
	for _, e := range j.entries {
		_, isFailed := slices.BinarySearch(j.reply.FailedOffsets, e.Offset)
		switch {
		case held[e.lane]:
			following = append(following, e)
		case isFailed:
			failed = append(failed, e)
			held[e.lane] = !e.lane.unordered
		default:
			accepted = append(accepted, e)
		}
	}
	j.shrink(failed)
	if len(following) > 0 {
		j.then = &job{entries: following, then: j.then}
	}
	return accepted
}

// unhitch takes from the chain behind a job the records that share no lane with
// it, and returns them as a chain that need not wait for it.
func (j *job) unhitch() *job {
	if j.then == nil {
		return nil
	}
	held := map[*lane]bool{}
	for _, e := range j.entries {
		held[e.lane] = !e.lane.unordered
	}
	var free job
	lastFree, lastHeld := &free, j
	for next := j.then; next != nil; next = next.then {
		var loose []*entry
		next.entries = slices.DeleteFunc(next.entries, func(e *entry) bool {
			if !held[e.lane] {
				loose = append(loose, e)
			}
			return !held[e.lane]
		})
		if len(loose) > 0 {
			lastFree.then = next.follower(loose)
			lastFree = lastFree.then
		}
		if len(next.entries) > 0 {
			lastHeld.then, lastHeld = next, next
		}
	}
	lastHeld.then = nil
	return free.then
}
