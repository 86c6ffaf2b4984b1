package delivery

import (
	"slices"
	"time"

	"kafkapush/proxy/backoff"
)

const (
	// A record stands out when it has had over flakyFactor times the attempts of any
	// request that got through on a retry during the last flakyMemory.
	flakyFactor = 4
	flakyMemory = 2 * time.Minute
	// culpritMemory is how long one record that proved bad makes the next one likely to be.
	culpritMemory = 10 * time.Minute
	// longestWait ends the doubling of the grace, and of the wait for an empty budget.
	longestWait = time.Hour
)

// evidence is what a topic's recent requests say of the webhook.
type evidence struct {
	lastAccepted   time.Time // when the newest accepted request was sent
	lastNewFailure time.Time // when records were last refused that were not yet suspected
	lastCulprit    time.Time // when a request last passed right after a dead letter
	// recoveries has, for each class, the requests that got through after refusals:
	// oldest first, and each with fewer refusals than the one before.
	recoveries [Failed + 1][]recovery
	graces     int // records dead-lettered without evidence since a request was accepted
	lastGrace  time.Time
}

type recovery struct {
	refusals int
	at       time.Time
}

func (e *evidence) accepted(s *suspicion, sent time.Time, afterLetter bool) {
	if sent.After(e.lastAccepted) {
		e.lastAccepted = sent
	}
	if afterLetter {
		e.lastCulprit = sent
	}
	e.graces, e.lastGrace = 0, time.Time{}
	for class, refusals := range s.refusals {
		if refusals > 0 {
			worse := slices.DeleteFunc(e.recoveries[class], func(r recovery) bool { return r.refusals <= refusals })
			e.recoveries[class] = append(worse, recovery{refusals, time.Now()})
		}
	}
}

// singlesOut reports whether the webhook has worked for others while a job failed: it accepted a request
// after the job's retry was refused, or after every new failure. That request must have been sent after the
// refusal came back. Requests that overlap can end in any order, and an outage may begin between them.
func (e *evidence) singlesOut(s *suspicion) bool {
	return !e.lastAccepted.Before(s.since) || !e.lastAccepted.Before(e.lastNewFailure)
}

func (e *evidence) hadCulprit() bool { return time.Since(e.lastCulprit) < culpritMemory }

// standsOut reports whether chance cannot explain a record's refusals.
func (e *evidence) standsOut(s *suspicion, class Class) bool {
	for _, r := range e.recoveries[class] {
		if time.Since(r.at) < flakyMemory {
			return s.refusals[class] > flakyFactor*(r.refusals+1)
		}
	}
	return true
}

// graceEnd is when a record that has failed since some time may go without evidence.
func (e *evidence) graceEnd(since time.Time, grace time.Duration) time.Time {
	if e.lastGrace.After(since) {
		since = e.lastGrace
	}
	return since.Add(backoff.Doubling(e.graces+1, grace, max(grace, longestWait)))
}

func (e *evidence) graceUsed() {
	e.graces++
	e.lastGrace = time.Now()
}
