package delivery

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"kafkapush/proxy/config"
	"kafkapush/proxy/monitor"
	"kafkapush/proxy/record"
)

const (
	// maxParked bounds a partition's failing jobs, and with them its rate of retries.
	maxParked = 1024
	// crowdCheck is how often a worker that holds records and cannot send them
	// looks whether others need the memory.
	crowdCheck = 200 * time.Millisecond
	// probePatience is how long a probe waits for its records to be fetched again, before another
	// partition gets it. It doubles with each miss, or slow fetches could keep every probe from being sent.
	probePatience = time.Second
)

// scratch holds slices for the records of one read or one request.
var scratch = sync.Pool{New: func() any { return new([]record.Record) }}

// worker delivers one partition. One goroutine owns all of its state; a call
// that runs beside it touches only its own job.
type worker struct {
	*Engine
	id          record.TopicPartition
	source      Source
	stop, abort context.Context
	log         *slog.Logger
	delivered   prometheus.Counter
	skip        map[int64]bool

	window      window
	lanes       *lanes
	size        batchSize
	inflation   float64   // a request's bytes for each byte of its entries
	lingerUntil time.Time // when a batch that is not full goes
	reported    int       // the window's bytes, as the Engine has them

	ready    []*job // want a permit, and perhaps their bytes back
	parked   []*job // wait for a retry, the soonest first
	spare    *job   // finished, and kept for its slice
	inFlight int
	results  chan *job

	ticket     ticket
	permit     permit    // granted and not yet used, if its ticket is set
	probeUntil time.Time // when that goes back, if it is a probe that still lacks its records
	misses     int       // probes it was woken for since its last request
	dormant    bool      // it has given its bytes back, and reads nothing until the breaker lets it go

	waitFor    *entry // the record that wait is about
	waitLogged string
	wait       atomic.Pointer[monitor.Wait]
	oldest     atomic.Int64 // the timestamp of the window's head; 0 with none
}

func newWorker(e *Engine, id record.TopicPartition, source Source, start record.Progress) *worker {
	w := &worker{
		Engine:    e,
		id:        id,
		source:    source,
		log:       e.Monitor.Log.With("topic", id.Topic, "partition", id.Partition),
		window:    window{end: start.Offset, inherited: start.Ahead},
		lanes:     newLanes(e.Ordering),
		size:      batchSize{now: e.BatchMaxRecords, most: e.BatchMaxRecords},
		inflation: 1,
		ticket:    ticket{granted: make(chan permit, 1)},
		results:   make(chan *job, 16),
	}
	for _, outcome := range monitor.Outcomes {
		w.outcome(outcome).Add(0)
	}
	w.delivered = w.outcome(monitor.Delivered)
	for _, skip := range e.SkipRecords {
		if skip.TopicPartition == id {
			if w.skip == nil {
				w.skip = map[int64]bool{}
			}
			w.skip[skip.Offset] = true
		}
	}
	return w
}

func (w *worker) outcome(name string) prometheus.Counter {
	return w.Monitor.Metrics.Records.WithLabelValues(w.id.Topic, name)
}

func (w *worker) run(stop, abort context.Context) record.Progress {
	w.stop, w.abort = stop, abort
	pulse := w.Monitor.Watchdog.Watch("worker " + w.id.String())
	defer pulse.Close()
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()

	for stop.Err() == nil && abort.Err() == nil && w.source.Owned() {
		// One turn may make a request and then write a dead letter.
		pulse.Expect(2 * w.Timeout)
		for len(w.results) > 0 {
			w.settle(<-w.results)
		}
		started := w.step()
		w.publish()
		if started {
			continue
		}
		var alarm <-chan time.Time
		if at := w.nextAlarm(); !at.IsZero() {
			timer.Reset(time.Until(at))
			alarm = timer.C
		}
		if w.inFlight == 0 {
			pulse.Rest()
			w.window.shed()
		}
		select {
		case j := <-w.results:
			w.settle(j)
		case w.permit = <-w.ticket.granted:
			if w.dormant && w.permit.probe {
				w.probeUntil = time.Now().Add(probePatience << w.misses)
				w.misses++
			}
			w.dormant = false
		case <-w.source.Ready():
		case <-alarm:
		case <-stop.Done():
		case <-abort.Done():
		}
	}

	w.returnPermit()
	w.gate.withdraw(&w.ticket)
	for w.inFlight > 0 {
		pulse.Expect(w.Timeout)
		w.settle(<-w.results)
	}
	w.publish()
	w.windowBytes.Add(-int64(w.reported))
	w.window.evict()
	return w.window.progress()
}

// step starts one request if it can.
func (w *worker) step() (started bool) {
	for len(w.parked) > 0 && time.Until(w.parked[0].due) <= 0 {
		w.ready = append(w.ready, w.parked[0])
		w.parked = slices.Delete(w.parked, 0, 1)
	}
	if w.dormant {
		return false
	}
	w.fill()

	var first, leastFailed *job
	for _, j := range w.ready {
		if w.window.firstEvicted(j.entries) >= 0 {
			continue
		}
		if first == nil {
			first, leastFailed = j, j
		} else if j.setbacks < leastFailed.setbacks {
			leastFailed = j
		}
	}
	if first == nil {
		if time.Until(w.probeUntil) <= 0 {
			w.returnPermit()
		}
		w.makeRoom()
		return false
	}
	if w.permit.ticket == nil {
		setbacks := leastFailed.setbacks
		if w.misses > 0 {
			setbacks = -w.misses // it keeps its turn, or every partition would miss a probe before one was sent
		}
		var granted bool
		if w.permit, granted = w.gate.ask(&w.ticket, setbacks, len(first.entries)); !granted {
			w.lieDormant()
			return false
		}
	}
	j := first
	if w.permit.probe {
		j = leastFailed
	}
	at := slices.Index(w.ready, j)
	w.ready = slices.Delete(w.ready, at, at+1)
	if !w.forgetGone(j) || !w.source.Owned() {
		w.returnPermit()
		return true
	}
	p := w.takePermit()
	w.misses = 0
	w.call(j, func() { w.attempt(j, p) })
	return true
}

func (w *worker) takePermit() (p permit) {
	p, w.permit, w.probeUntil = w.permit, permit{}, time.Time{}
	return p
}

func (w *worker) returnPermit() {
	if p := w.takePermit(); p.ticket != nil {
		w.gate.release(p, nil, false)
	}
}

// call runs a job's request or dead-letter write, and has the job settled.
func (w *worker) call(j *job, do func()) {
	w.inFlight++
	if w.Ordering == config.OrderingPartition {
		// Nothing may happen beside it, so a goroutine would only cost time.
		w.publish()
		do()
		w.settle(j)
		return
	}
	go func() {
		do()
		w.results <- j
	}()
}

// attempt makes one request. It may run beside the worker.
func (w *worker) attempt(j *job, p permit) {
	records := scratch.Get().(*[]record.Record)
	for _, e := range j.entries {
		*records = append(*records, e.Record)
	}
	j.sent = time.Now()
	j.reply = w.Send(w.abort, Request{TopicPartition: w.id, Records: *records, Attempt: j.requests + 1})
	recycle(records)

	if j.cancelled = w.abort.Err() != nil && j.reply.Class != Accepted; j.cancelled {
		w.gate.release(p, nil, false)
		return
	}
	leader := j.entries[0]
	if w.gate.release(p, &j.reply, !leader.led) {
		leader.led = true
	}
	w.attempts[j.reply.Class].Inc()
	if j.reply.Local {
		return
	}
	took, metrics := time.Since(j.sent), w.Monitor.Metrics
	metrics.RequestSeconds.Observe(took.Seconds())
	metrics.BatchRecords.Observe(float64(j.reply.Sent))
	if j.reply.Class == Accepted && leader.Timestamp > 0 {
		metrics.EndToEndSeconds.Observe(max(0, (j.sent.Sub(time.UnixMilli(leader.Timestamp)) + took).Seconds()))
	}
}

func recycle(records *[]record.Record) {
	clear(*records)
	*records = (*records)[:0]
	scratch.Put(records)
}

// publish shows the window's state to the committer, the Engine and /status.
func (w *worker) publish() {
	w.source.Advance(w.window.offset())
	var oldest int64
	if w.window.head != nil {
		oldest = w.window.head.Timestamp
	}
	w.oldest.Store(oldest)
	if change := w.window.bytes - w.reported; change != 0 {
		w.windowBytes.Add(int64(change))
		w.reported += change
	}
}

// nextAlarm is when the worker must look again although nothing has woken it; zero for never.
func (w *worker) nextAlarm() time.Time {
	at := w.lingerUntil
	sooner := func(t time.Time) {
		if at.IsZero() || t.Before(at) {
			at = t
		}
	}
	if len(w.parked) > 0 {
		sooner(w.parked[0].due)
	}
	if !w.probeUntil.IsZero() {
		sooner(w.probeUntil)
	}
	if w.inFlight == 0 && w.window.holds > 0 {
		sooner(time.Now().Add(crowdCheck))
	}
	return at
}
