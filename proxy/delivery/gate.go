package delivery

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sony/gobreaker/v2"

	"kafkapush/proxy/config"
	"kafkapush/proxy/monitor"
)

const (
	breakerSubject = "the breaker is open"
	breakerFix     = "mend the webhook; one request probes it each BREAKER_COOLDOWN, and delivery resumes by itself"
	// rateSlack lets a late timer be made up for, so that a high RATE_LIMIT is reached.
	rateSlack = 10 * time.Millisecond
)

// What the breaker is told of a request that was neither accepted nor rejected.
var (
	errCounted = errors.New("the webhook failed")
	errNoNews  = errors.New("this says nothing new about the webhook")
)

// gate decides whose request goes next, under the breaker, CONCURRENCY and RATE_LIMIT.
//
// A handler that answers with errors may be broken for only some topics or
// records. So an open breaker then holds a partition only once it has failed itself.
type gate struct {
	settings config.Delivery

	mu       sync.Mutex
	breaker  *gobreaker.TwoStepCircuitBreaker[struct{}]
	cause    string    // of the last failure
	answers  bool      // that failure came with an HTTP status
	vouched  bool      // a request has passed since the breaker last opened
	openedAt time.Time // zero while the breaker is closed
	probeAt  time.Time
	limit    float64 // halved on overload, and grown by about one each round trip
	cuts     int     // how often limit was halved
	inFlight int
	rateAt   time.Time // when RATE_LIMIT allows the next request
	waiting  []*ticket
	timer    *time.Timer
}

// ticket is a worker's place in the queue. The gate's lock guards its fields.
type ticket struct {
	setbacks int // how often its best request has failed; the lowest gets the probe
	records  int
	failing  bool // its last reply was neither accepted nor rejected
	queued   bool
	granted  chan permit
}

// permit allows one request, and must be released exactly once.
type permit struct {
	ticket *ticket
	done   func(error) // nil for a request that goes past an open breaker
	probe  bool
	cuts   int
	cost   time.Duration // under RATE_LIMIT
}

func newGate(settings config.Delivery, troubles *monitor.Troubles) *gate {
	g := &gate{settings: settings, limit: float64(settings.Concurrency)}
	g.breaker = gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Timeout:     settings.BreakerCooldown,
		ReadyToTrip: func(c gobreaker.Counts) bool { return int(c.ConsecutiveFailures) >= settings.BreakerFailures },
		IsExcluded:  func(err error) bool { return errors.Is(err, errNoNews) },
		// Every call into the breaker holds g.mu, and so does this.
		OnStateChange: func(_ string, _, to gobreaker.State) {
			switch to {
			case gobreaker.StateOpen:
				g.openedAt, g.vouched = cmp.Or(g.openedAt, time.Now()), false
				g.probeAt = time.Now().Add(settings.BreakerCooldown + time.Millisecond)
				troubles.Raise(monitor.AreaWebhook, breakerSubject, g.cause, breakerFix)
			case gobreaker.StateClosed:
				g.openedAt = time.Time{}
				// An outage of 503s leaves the limit at 1, which says nothing of the webhook that is back.
				g.limit = max(g.limit, float64(settings.Concurrency)/2)
				troubles.Clear(monitor.AreaWebhook, breakerSubject)
			}
		},
	})
	return g
}

// ask returns a permit, or queues the ticket for one. Asking again keeps its place.
func (g *gate) ask(t *ticket, setbacks, records int) (permit, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	t.setbacks, t.records = setbacks, records
	if !t.queued && len(t.granted) == 0 {
		t.queued = true
		g.waiting = append(g.waiting, t)
		g.grant()
	}
	select {
	case p := <-t.granted:
		return p, true
	default:
		return permit{}, false
	}
}

// withdraw takes a ticket out of the queue, and gives back what it was granted meanwhile.
func (g *gate) withdraw(t *ticket) {
	g.mu.Lock()
	if t.queued {
		t.queued = false
		g.waiting = slices.DeleteFunc(g.waiting, func(other *ticket) bool { return other == t })
	}
	g.mu.Unlock()
	select {
	case p := <-t.granted:
		g.release(p, nil, false)
	default:
	}
}

// release ends a request. reply is nil if none was made or we cancelled it. news
// is whether its first record has yet to lead a counted failure: one bad record,
// however often retried, must not look like an outage. It reports whether this one counted.
func (g *gate) release(p permit, reply *Reply, news bool) (counted bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.inFlight--
	verdict := errNoNews
	switch {
	case reply == nil:
		g.rateAt = g.rateAt.Add(-p.cost) // or partitions that must first fetch again would use the rate up
	case reply.Local:
	case reply.Class == Accepted || reply.Class == Rejected:
		verdict = nil
		g.limit = min(g.limit+1/g.limit, float64(g.settings.Concurrency))
	case p.probe:
		verdict = errCounted
	case !news:
	case !reply.Overloaded:
		verdict = errCounted
	case p.cuts == g.cuts:
		// Only the first refusal of a burst counts. The rest were sent under the
		// old limit, and would open the breaker on a webhook that is merely busy.
		verdict = errCounted
		g.cuts++
		g.limit = max(1, g.limit/2)
	}
	if reply != nil && !reply.Local {
		if p.ticket.failing = verdict != nil; p.ticket.failing {
			g.cause, g.answers = reply.Cause, reply.Status != 0
		}
	}
	if p.done != nil {
		p.done(verdict)
	} else if verdict == nil {
		g.vouched = true
	}
	g.grant()
	return errors.Is(verdict, errCounted)
}

// grant hands out permits for as long as the limits allow.
func (g *gate) grant() {
	for len(g.waiting) > 0 && g.inFlight < int(g.limit) {
		if g.settings.RateLimit > 0 && time.Until(g.rateAt) > 0 {
			g.grantAt(g.rateAt)
			return
		}
		next, p := g.choose()
		if next < 0 {
			return
		}
		t := g.waiting[next]
		g.waiting = slices.Delete(g.waiting, next, next+1)
		g.inFlight++
		if g.settings.RateLimit > 0 {
			if earliest := time.Now().Add(-rateSlack); g.rateAt.Before(earliest) {
				g.rateAt = earliest
			}
			p.cost = time.Duration(float64(t.records) / g.settings.RateLimit * float64(time.Second))
			g.rateAt = g.rateAt.Add(p.cost)
		}
		t.queued, p.ticket, p.cuts = false, t, g.cuts
		t.granted <- p
	}
}

// choose returns the place in the queue that the breaker lets go next, or -1.
func (g *gate) choose() (int, permit) {
	done, err := g.breaker.Allow()
	switch {
	case err != nil:
		if errors.Is(err, gobreaker.ErrOpenState) {
			g.grantAt(g.probeAt)
		}
		return slices.IndexFunc(g.waiting, g.spares), permit{}
	case g.openedAt.IsZero():
		return 0, permit{done: done}
	case g.vouched:
		done(nil) // the request that passed stands for the probe
		return g.choose()
	}
	leastFailed := slices.MinFunc(g.waiting, func(a, b *ticket) int { return a.setbacks - b.setbacks })
	return slices.Index(g.waiting, leastFailed), permit{done: done, probe: true}
}

// spares reports whether a partition may send although the breaker is open.
func (g *gate) spares(t *ticket) bool { return g.answers && !t.failing }

func (g *gate) grantAt(when time.Time) {
	if g.timer != nil {
		g.timer.Stop()
	}
	g.timer = time.AfterFunc(time.Until(when), func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.grant()
	})
}

// describe fills in the gate's part of a status.
func (g *gate) describe(status *monitor.Status) {
	g.mu.Lock()
	defer g.mu.Unlock()
	status.Breaker, status.InFlight, status.Concurrency = g.breaker.State().String(), g.inFlight, int(g.limit)
}

// holdsBack says why a partition waits, if the breaker is the reason.
func (g *gate) holdsBack(t *ticket) *monitor.Wait {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.openedAt.IsZero() || g.spares(t) {
		return nil
	}
	return &monitor.Wait{Reason: breakerSubject + ": " + g.cause, Fix: breakerFix, Since: g.openedAt}
}
