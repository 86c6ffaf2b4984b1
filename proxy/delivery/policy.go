package delivery

import (
	"sync"
	"time"

	"kafkapush/proxy/config"
)

// The failure policy decides who is to blame for a refused request. It has four steps:
//
//  1. Isolate (isolate, below). A refused batch is halved until one record stands alone.
//  2. Convict on evidence (evidence.go). That record is to blame only if the webhook works for others.
//  3. Spend from a budget (budget.go). Dead letters must stay a small share of their topic.
//  4. Pace with the breaker (breaker.go), which slows retries down and blames nobody.

// suspicion is what is known against the records of one job.
type suspicion struct {
	// refusals counts, by class, the replies to exactly these records that they may have caused.
	refusals [Failed + 1]int
	// The halves of a batch inherit the rest.
	suspected  bool      // they may have caused a refusal
	since      time.Time // from when a retry was refused too; zero before that
	singledOut bool      // other records of the topic were accepted between two of their failures
}

// isolate reports whether a refused batch is to be halved now, and not sent again whole.
func (s *suspicion) isolate(reply *Reply) bool {
	return !reply.blameless() && (reply.TooBig || !s.since.IsZero())
}

// verdict says whether a record that stands alone is to blame, or why that is not settled.
type verdict uint8

const (
	guilty       verdict = iota
	attemptsLeft         // it has not had RETRY_MAX_ATTEMPTS
	flaky                // records that got through in the end have failed nearly as often
	inGrace              // nothing shows that the webhook works for other records
	overBudget           // too many records of its topic are failing
)

// policy is the failure policy of one topic. The workers of its partitions share it.
type policy struct {
	settings *config.Delivery

	mu       sync.Mutex
	evidence evidence
	budget   budget
	decodes  bool // a record of the topic has been decoded, so the codec's settings are right
}

func newPolicy(settings *config.Delivery) *policy {
	return &policy{settings: settings, budget: newBudget(settings.DeadLetterStreak, settings.DeadLetterMaxShare)}
}

// beforeSend adds what has happened in the topic since a job was refused. What is
// accepted later does not count: the webhook may recover while the request is out.
func (p *policy) beforeSend(s *suspicion) {
	if s.since.IsZero() || s.singledOut {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	s.singledOut = p.evidence.singlesOut(s)
}

// refused notes a reply that did not accept all of a job's records.
func (p *policy) refused(j *job) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !j.suspected {
		p.evidence.lastNewFailure = time.Now()
	}
	if j.reply.blameless() {
		return
	}
	class := j.reply.Class
	j.suspected = true
	j.refusals[class]++
	if j.since.IsZero() && (class == Rejected || j.refusals[class] >= min(2, p.attempts())) {
		j.since = time.Now()
	}
	p.decodes = p.decodes || !j.reply.Local
}

// accepted notes that some records of a job got through. afterLetter says that the
// request came right after a failed record of its partition was dead-lettered.
func (p *policy) accepted(j *job, records int, afterLetter bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.decodes = true
	p.evidence.accepted(&j.suspicion, j.sent, afterLetter)
	p.budget.earn(records, j.sent)
}

// filtered notes records that FILTER has left out. They show that it works, as accepted ones do.
func (p *policy) filtered(records int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.budget.earn(records, time.Now())
}

// beganFailing counts records that the webhook has refused one by one. Each is
// passed to stoppedFailing in the end.
func (p *policy) beganFailing(records int, sent time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.budget.beganFailing(records, sent)
}

func (p *policy) stoppedFailing(accepted bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.budget.stoppedFailing(accepted)
}

// worthRetrying reports whether the next attempt at a job could end otherwise than the last:
// it has attempts left, or there is new evidence or budget.
func (p *policy) worthRetrying(j *job) bool {
	if j.refusals[Failed]+j.refusals[Unavailable] < p.attempts() {
		return true
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.evidence.lastAccepted.After(j.sent) || p.budget.refilledAt.After(j.sent)
}

// attempts is how many refusals a record gets at full pace.
func (p *policy) attempts() int {
	if p.settings.RetryMaxAttempts == 0 {
		return p.settings.BreakerFailures
	}
	return p.settings.RetryMaxAttempts
}

// hasAttemptsLeft reports whether a failed job has yet to use RETRY_MAX_ATTEMPTS.
func (p *policy) hasAttemptsLeft(j *job) bool {
	limit := p.settings.RetryMaxAttempts
	return j.reply.Class == Failed && (limit == 0 || j.refusals[Failed] < limit)
}

// convict judges a lone record that was rejected or has failed. A guilty one has
// been paid for. until is when the grace ends, or the budget allows the next letter.
func (p *policy) convict(j *job) (v verdict, until time.Time) {
	if p.hasAttemptsLeft(j) {
		return attemptsLeft, until
	}
	failed := j.reply.Class == Failed
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.settings.DeadLetterStreak == 0 || j.reply.undecodable() && p.decodes {
		return guilty, until
	}
	if failed && !p.evidence.standsOut(&j.suspicion, Failed) {
		return flaky, until
	}
	// One bad record makes the next likely, but not a flood of them.
	likely := p.evidence.hadCulprit() && !p.budget.flooded()
	unproven := failed && !j.singledOut && !likely
	until = p.evidence.graceEnd(j.since, p.settings.DeadLetterGrace)
	if unproven && j.sent.Before(until) {
		return inGrace, until
	}
	if !p.budget.spend(j.sent) {
		return overBudget, p.budget.nextOverdraft()
	}
	if unproven {
		p.evidence.graceUsed()
	}
	return guilty, time.Time{}
}

// looksBad reports whether the evidence points at a lone record, and not at the
// webhook. Only then may an operator be told how to get rid of the record.
func (p *policy) looksBad(j *job) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch class := j.reply.Class; {
	case j.reply.blameless():
		return false
	case j.reply.undecodable():
		return p.decodes
	case p.budget.flooded() || p.budget.letters < 1:
		return false
	case class == Rejected:
		return j.singledOut || p.budget.failing == 1
	default:
		return j.singledOut && j.refusals[class] >= p.attempts() && p.evidence.standsOut(&j.suspicion, class)
	}
}
