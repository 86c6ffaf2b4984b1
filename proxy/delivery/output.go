package delivery

import (
	"context"
	"errors"
	"strconv"
	"time"
)

// Output is what an accepted reply holds for REPLY_TOPIC. Its records are finished only once it is stored.
type Output interface {
	// Store returns within its own timeout. It is called again after any error but a *BadOutput.
	Store(context.Context) error
	// Release is called once, last.
	Release()
}

// BadOutput is an error of a reply that can never be stored. It fails the request.
type BadOutput struct {
	Cause  string // ends "a reply that ...", by the rules for Reply.Cause
	Detail string // may quote the reply, and so a secret of the request
	TooBig bool   // the reply to a smaller batch may pass
}

func (b *BadOutput) Error() string { return "with a reply that " + b.Cause }

// Fail makes an accepted reply a failed one. It leaves Detail to the sender, who knows what to redact.
func (b *BadOutput) Fail(reply *Reply) {
	reply.Class, reply.FailedOffsets, reply.TooBig = Failed, nil, b.TooBig && reply.Sent > 1
	reply.Cause = "HTTP " + strconv.Itoa(reply.Status) + " " + b.Error()
}

// store makes one attempt to write a job's output. It does so during a stop too, so that a
// request that has been answered need not be repeated.
func (w *worker) store(j *job) {
	if !w.source.Owned() { // the write would land behind the new owner's later replies
		w.dropOutput(j)
		return
	}
	j.storing = true
	w.call(j, func() { j.storeErr = j.reply.Output.Store(w.abort) })
}

func (w *worker) storeEnded(j *job) {
	j.storing = false
	bad, isBad := errors.AsType[*BadOutput](j.storeErr)
	switch {
	case j.storeErr == nil:
		w.dropOutput(j)
		w.requestEnded(j)
	case w.abort.Err() != nil:
		w.dropOutput(j)
	case isBad:
		w.dropOutput(j)
		bad.Fail(&j.reply)
		w.requestEnded(j)
	default:
		if !j.unstored {
			w.gate.vacate()
			j.unstored = true
			w.unstored++
			if !j.released { // or one whose dead letter cannot be written either would never back off
				j.retries = 0
			}
		}
		w.lingerUntil = time.Time{}
		j.reply.Cause = "HTTP " + strconv.Itoa(j.reply.Status)
		w.retry(j, advice{state: j.storeErr.Error(), fix: "fix that topic or Kafka; the write is retried, and the handler is not called again"})
	}
}

// dropOutput ends a job's output, stored or not.
func (w *worker) dropOutput(j *job) {
	if j.reply.Output == nil {
		return
	}
	j.reply.Output.Release()
	j.reply.Output = nil
	if j.unstored {
		j.unstored = false
		w.unstored--
	} else {
		w.gate.vacate()
	}
}

// occupy keeps a request's share of the concurrency taken, past its permit, until vacate. Held
// through the first write of its output, that stops replies from piling up before a slow Kafka.
func (g *gate) occupy() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.inFlight++
}

func (g *gate) vacate() { g.cancel(permit{}) }
