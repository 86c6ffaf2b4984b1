package delivery

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// In these tests every record is good, and the webhook is at fault.

var outages = map[string]Reply{"500": answer(500), "502": answer(502), "504": answer(504), "hung up": hungUp, "timeout": timedOut}

// startTrouble has a handler that is well for a while, so that its trouble begins with requests in flight.
// The trouble lasts until some time after the start, beside a backlog and live records.
func startTrouble(t *testing.T, s shape, until time.Duration, trouble func(Request) Reply) *rig {
	from, to := time.Now().Add(30*time.Millisecond), time.Now().Add(until)
	r := startRig(t, s.options(t), s.partitions, keyed(max(2*s.batch, 400/s.partitions), 200), func(request Request) Reply {
		if now := time.Now(); now.After(from) && now.Before(to) {
			return trouble(request)
		}
		return after(answer(200))
	})
	interval := time.Second
	if long() {
		interval /= 5
	}
	r.feed(r.logs, interval, until)
	return r
}

func always(reply Reply) func(Request) Reply {
	return func(Request) Reply {
		if reply.Status == 0 && reply.TooBig {
			time.Sleep(30 * time.Second)
		}
		return reply
	}
}

func TestAShortOutageCostsNoDeadLetter(t *testing.T) {
	t.Parallel()
	for name, reply := range outages {
		inShapes(t, name, allShapes, func(t *testing.T, s shape) {
			r := startTrouble(t, s, 45*time.Second, always(reply))
			time.Sleep(3 * time.Minute)

			requests, letters := r.seen()
			assert.Empty(t, letters)
			assert.True(t, r.done())
			recovered := r.began.Add(45 * time.Second)
			for _, request := range requests {
				if request.class != Accepted && request.ended.After(recovered) {
					recovered = request.ended
				}
			}
			resumed := map[int32]bool{}
			for _, request := range requests {
				if request.class == Accepted && request.at.After(r.began.Add(time.Second)) && request.at.Before(recovered.Add(10*time.Second)) {
					resumed[request.partition] = true
				}
			}
			assert.Len(t, resumed, s.partitions, "every partition resumes within 10 s")
		})
	}
}

// Replies overtake each other, so the last request before a crash may pass while an earlier one is cut off.
func TestACrashInLightTrafficCostsNoDeadLetter(t *testing.T) {
	t.Parallel()
	for name, throttled := range map[string]float64{"well before": 0, "throttling before": 0.2} {
		inShapes(t, name, shapes(3, 12), func(t *testing.T, s shape) {
			for seed := range uint64(40) {
				var mu sync.Mutex
				random := rand.New(rand.NewPCG(seed, 0))
				from, to := time.Now().Add(time.Second), time.Now().Add(46*time.Second)
				r := startRig(t, s.options(t), s.partitions, nil, func(Request) Reply {
					mu.Lock()
					work, refuses := time.Duration(random.Int64N(int64(300*time.Millisecond))), random.Float64() < throttled
					mu.Unlock()
					if refuses && time.Now().Before(from) {
						return answer(429)
					}
					time.Sleep(work)
					if now := time.Now(); now.After(from) && now.Before(to) {
						return answer(502)
					}
					return answer(200)
				})
				r.feed(r.logs, 90*time.Millisecond, 950*time.Millisecond)
				time.Sleep(time.Minute)

				require.Zero(t, r.letterCount(), "seed %d", seed)
				require.True(t, r.done(), "seed %d", seed)
			}
		})
	}
}

func TestALongOutageCostsAFewDeadLettersAndFewRequests(t *testing.T) {
	t.Parallel()
	for name, reply := range outages {
		inShapes(t, name, allShapes, func(t *testing.T, s shape) {
			r := startTrouble(t, s, 10*time.Minute, always(reply))
			time.Sleep(10 * time.Minute)
			r.finishWithin(t, 15*time.Minute)

			requests, letters := r.seen()
			assert.LessOrEqual(t, len(letters), 4)
			byMinute := map[time.Duration]int{}
			for _, request := range requests {
				byMinute[request.at.Sub(r.began)/time.Minute]++
			}
			for minute := range time.Duration(9) {
				assert.LessOrEqual(t, byMinute[minute+1], 30, "requests in minute %d", minute+1)
			}
		})
	}
}

func TestAnOutageSoonAfterABadRecordCostsNoMoreThanTheStreak(t *testing.T) {
	t.Parallel()
	inShapes(t, "", allShapes, func(t *testing.T, s shape) {
		from, to := time.Now().Add(90*time.Second), time.Now().Add(135*time.Second)
		r := startRig(t, s.options(t), s.partitions, keyed(50, 50), func(request Request) Reply {
			if now := time.Now(); now.After(from) && now.Before(to) {
				return answer(502)
			}
			return refusing(answer(500), only(17, 18))(request)
		})
		time.Sleep(91 * time.Second)
		require.Equal(t, 1, r.letterCount())

		for _, log := range r.logs {
			log.append(keyed(50, 50))
		}
		r.finishWithin(t, 150*time.Second)

		most := 10
		if s.partitions > 10 {
			most = 0 // so many fail at once that it is plainly an outage
		}
		assert.LessOrEqual(t, r.letterCount()-1, most)
	})
}

func TestABrownoutCostsAlmostNoDeadLetter(t *testing.T) {
	t.Parallel()
	for percent, most := range map[int]int{20: 2, 50: 2, 70: 2, 90: 30} {
		inShapes(t, fmt.Sprint(percent), allShapes, func(t *testing.T, s shape) {
			// By chance a good record can look bad before any other has got through on a retry. About one
			// brownout in a hundred costs a few letters more, so the limit is for the median of three.
			var letters []int
			for range 3 {
				r := startTrouble(t, s, 10*time.Minute, func(Request) Reply {
					if rand.IntN(100) < percent {
						return after(answer(500))
					}
					return after(answer(200))
				})
				time.Sleep(10 * time.Minute)
				r.finishWithin(t, 15*time.Minute)
				letters = append(letters, r.letterCount())
			}

			slices.Sort(letters)
			t.Log("dead letters:", letters)
			assert.LessOrEqual(t, letters[1], most)
			assert.LessOrEqual(t, letters[2], most+20)
		})
	}
}

// As when a database is down, and a cache is not.
func TestAHandlerThatFailsMostRecordsCannotPayWithTheRest(t *testing.T) {
	t.Parallel()
	for _, status := range []int{500, 207, 422} {
		inShapes(t, fmt.Sprint(status), allShapes, func(t *testing.T, s shape) {
			if status == 422 && !long() {
				s.ordering = "partition" // in the others, thousands of records are retried for all of this time
			}
			r := startTrouble(t, s, 10*time.Minute, refusing(answer(status), atRandom(0.8)))
			time.Sleep(10 * time.Minute)
			r.finishWithin(t, 15*time.Minute)

			t.Log("dead letters:", r.letterCount())
			assert.LessOrEqual(t, r.letterCount(), 30)
		})
	}
}

func TestOneBrokenTopicCostsLittleAndDelaysNoOther(t *testing.T) {
	t.Parallel()
	for name, reply := range map[string]Reply{"502": answer(502), "400": answer(400), "503": answer(503)} {
		inShapes(t, name, allShapes, func(t *testing.T, s shape) {
			from := time.Now().Add(10 * time.Millisecond)
			r := startRig(t, s.options(t), s.partitions, keyed(max(4, 400/s.partitions), 200), func(request Request) Reply {
				if request.Topic == "t" && time.Now().After(from) {
					return reply
				}
				return after(answer(200))
			})
			r.feed(r.logs, 10*time.Second, 10*time.Minute)
			other := r.addTopic("other", 1, nil)[0]

			for r.elapsed() < 10*time.Minute {
				other.append(numbered(1))
				time.Sleep(time.Second)
				require.True(t, other.done(), "after %s", r.elapsed())
				time.Sleep(rand.N(8 * time.Second))
			}

			assert.LessOrEqual(t, r.letterCount(), 20)
		})
	}
}

func TestAHandlerThatShedsLoadWith500sIsKeptBusyAndBlamesNoRecord(t *testing.T) {
	t.Parallel()
	inShapes(t, "", []shape{{1, "key", 1}, {12, "key", 1}, {100, "partition", 1}, {3, "none", 1}}, func(t *testing.T, s shape) {
		const workers, lasts = 8, 25 * time.Second
		capacity := int(workers * lasts / handlerTime)
		var busy atomic.Int64
		r := startRig(t, s.options(t), s.partitions, keyed(capacity/s.partitions, 1000), func(Request) Reply {
			if busy.Add(1) > workers {
				busy.Add(-1)
				return answer(500)
			}
			defer busy.Add(-1)
			return after(answer(200))
		})
		time.Sleep(lasts)

		requests, letters := r.seen()
		t.Logf("%d of %d delivered in %d requests, with %d dead letters", r.delivered(), capacity, len(requests), len(letters))
		assert.LessOrEqual(t, len(letters), 10)
		assert.GreaterOrEqual(t, r.delivered(), capacity/2)
	})
}

// The handler also works through the requests that have timed out.
func TestAHandlerThatQueuesRequestsGetsFewerOfThem(t *testing.T) {
	t.Parallel()
	for _, each := range []time.Duration{600 * time.Millisecond, time.Second} {
		inShapes(t, each.String(), allShapes, func(t *testing.T, s shape) {
			const lasts = 10 * time.Minute
			perRecord := each / time.Duration(s.batch)
			capacity := int(lasts / perRecord)
			var mu sync.Mutex
			var freeAt time.Time
			r := startRig(t, s.options(t), s.partitions, keyed(capacity/s.partitions+s.batch, 10_000), func(request Request) Reply {
				mu.Lock()
				wait := max(0, time.Until(freeAt)) + perRecord*time.Duration(len(request.Records))
				freeAt = time.Now().Add(wait)
				mu.Unlock()
				if wait > 30*time.Second {
					return always(timedOut)(request)
				}
				time.Sleep(wait)
				return answer(200)
			})
			time.Sleep(lasts)

			t.Logf("%d%% of its capacity", 100*r.delivered()/capacity)
			assert.GreaterOrEqual(t, r.delivered(), capacity*3/4)
			assert.Zero(t, r.letterCount())
		})
	}
}

func TestAGatewaysTimeoutIsAsGoodAsOurOwn(t *testing.T) {
	t.Parallel()
	inShapes(t, "", batched(allShapes), func(t *testing.T, s shape) {
		const lasts, limit = 2 * time.Minute, 1500 * time.Millisecond
		atOnce := 64
		if s.ordering == "partition" {
			atOnce = min(atOnce, s.partitions)
		}
		capacity := atOnce * int(lasts/handlerTime)
		rate := func(late Reply) int {
			r := startRig(t, s.options(t), s.partitions, keyed(capacity/s.partitions, 10_000), func(request Request) Reply {
				work := handlerTime * time.Duration(len(request.Records))
				time.Sleep(min(work, limit))
				if work > limit {
					return late
				}
				return answer(200)
			})
			time.Sleep(lasts)
			assert.Zero(t, r.letterCount())
			return r.delivered()
		}

		behindGateway, own := rate(answer(504)), rate(timedOut)

		t.Logf("%d%% of its capacity", 100*behindGateway/capacity)
		assert.GreaterOrEqual(t, behindGateway, own*8/10)
		assert.GreaterOrEqual(t, behindGateway, capacity*8/10)
	})
}

func TestNoSkipIsOfferedWhileTheWebhookIsAtFault(t *testing.T) {
	t.Parallel()
	for name, reply := range map[string]Reply{"500": answer(500), "404": answer(404), "503": answer(503), "429": answer(429), "no connection": {Class: Unavailable}} {
		inShapes(t, name, allShapes, func(t *testing.T, s shape) {
			r := startTrouble(t, s, 2*time.Minute, always(reply))
			for r.elapsed() < 2*time.Minute {
				for _, partition := range r.status().Partitions {
					if wait := partition.Waiting; wait != nil {
						require.NotContains(t, wait.Fix, "SKIP_RECORDS")
						require.Equal(t, wait.Records > 1, strings.Contains(wait.Reason, "a batch of"), wait.Reason)
					}
				}
				time.Sleep(10*time.Millisecond + r.elapsed()/4)
			}
		})
	}
}
