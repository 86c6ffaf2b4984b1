package delivery

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"kafkapush/proxy/record"
)

// replyTopic makes an Output of each request's offsets.
type replyTopic struct {
	write func(ctx context.Context, offsets []int64) error
	held  atomic.Int64 // outputs that are not released

	mu     sync.Mutex
	stored []int64
}

type fakeOutput struct {
	*replyTopic
	offsets []int64
}

func (topic *replyTopic) answer(request Request) Reply {
	topic.held.Add(1)
	return Reply{Status: 200, Output: fakeOutput{topic, offsetsOf(request)}}
}

func (topic *replyTopic) read() []int64 {
	topic.mu.Lock()
	defer topic.mu.Unlock()
	return slices.Clone(topic.stored)
}

func (o fakeOutput) Release() { o.held.Add(-1) }

func (o fakeOutput) Store(ctx context.Context) error {
	err := o.write(ctx, o.offsets)
	if err == nil {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.stored = append(o.stored, o.offsets...)
	}
	return err
}

var errKafkaDown = errors.New("its reply cannot be written: Kafka is down")

func withKeys(n, keys int) []record.Record {
	records := numbered(n)
	for i := range records {
		records[i].Key = fmt.Append(nil, i%keys)
	}
	return records
}

func TestOnlyTheWriteOfAnOutputIsRetried(t *testing.T) {
	for _, ordering := range []string{"partition", "key", "none"} {
		synctest.Test(t, func(t *testing.T) {
			var up atomic.Bool
			topic := &replyTopic{write: func(context.Context, []int64) error {
				if up.Load() {
					return nil
				}
				time.Sleep(7 * time.Second)
				return errKafkaDown
			}}
			r := startRig(t, defaults(t, "ORDERING="+ordering, "BATCH_MAX_RECORDS=2", "CONCURRENCY=8", "BATCH_MAX_WAIT=1s"), 1, withKeys(1001, 50), topic.answer)
			log := r.logs[0]
			log.change(func() { log.crowded = true })
			for range 60 {
				time.Sleep(time.Minute)
				require.Empty(t, r.Monitor.Watchdog.Hung())
			}

			status := r.status()
			assert.Contains(t, status.Partitions[0].Waiting.Reason, "HTTP 200")
			assert.Contains(t, status.Partitions[0].Waiting.Reason, errKafkaDown.Error())
			assert.NotContains(t, status.Partitions[0].Waiting.Fix, "SKIP_RECORDS")
			assert.False(t, status.Partitions[0].Waiting.WebhookAtFault)
			assert.Equal(t, "closed", status.Breaker)
			assert.LessOrEqual(t, topic.held.Load(), int64(9), "replies must not pile up")
			log.change(func() { assert.Zero(t, log.position) })

			up.Store(true)
			r.finishWithin(t, 2*time.Hour)
			assert.Equal(t, 1001, r.delivered(), "each record reaches the handler once")
			assert.Len(t, topic.read(), 1001)
			assert.Zero(t, topic.held.Load())
			assert.Zero(t, r.status().InFlight)
			assert.Nil(t, r.status().Partitions[0].Waiting)
		})
	}
}

func TestAnOutputThatCannotBeStoredFailsItsRecordAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		topic := &replyTopic{write: func(_ context.Context, offsets []int64) error {
			if slices.Contains(offsets, 41) {
				return &BadOutput{Cause: "is too large", Detail: "Bearer secret"}
			}
			return nil
		}}
		o := defaults(t)
		o.WriteLetter = storeLetter
		r := startRig(t, o, 1, numbered(100), topic.answer)
		r.finishWithin(t, time.Hour)

		_, letters := r.seen()
		require.Len(t, letters, 1)
		assert.EqualValues(t, 41, letters[0].Record.Offset)
		assert.Equal(t, "HTTP 200 with a reply that is too large", letters[0].Reply.Cause)
		assert.Empty(t, letters[0].Reply.Detail, "only the sender knows which secrets to take out")
		assert.Len(t, topic.read(), 99)
	})
}

func TestARecordWhoseOutputWaitsCanBeReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		topic := &replyTopic{write: func(_ context.Context, offsets []int64) error {
			if offsets[0] == 0 {
				return errKafkaDown
			}
			return nil
		}}
		o := defaults(t)
		o.WriteLetter = storeLetter
		o.Overrides = func(record.TopicPartition) []Override { return []Override{{Offset: 0}} }
		o.OnRelease = func(record.ID, string) {}
		r := startRig(t, o, 1, numbered(10), topic.answer)
		r.finishWithin(t, time.Minute)

		_, letters := r.seen()
		require.Len(t, letters, 1)
		assert.Equal(t, "HTTP 200; "+errKafkaDown.Error(), letters[0].Reply.Cause)
		assert.Equal(t, []int64{1, 2, 3, 4, 5, 6, 7, 8, 9}, topic.read())
		assert.Zero(t, topic.held.Load())
	})
}

// takenLog is a log that can be lost to another member.
type takenLog struct {
	*fakeLog
	lost atomic.Bool
}

func (l *takenLog) Owned() bool { return !l.lost.Load() }

func TestAStopStoresTheOutputInFlightAndALostPartitionDoesNot(t *testing.T) {
	for _, ordering := range []string{"partition", "key"} {
		for _, lost := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				topic := &replyTopic{write: func(context.Context, []int64) error { return nil }}
				log := &takenLog{fakeLog: newFakeLog(numbered(1), 1)}
				stop, end := context.WithCancel(t.Context())
				o := defaults(t, "ORDERING="+ordering)
				o.Send = func(_ context.Context, request Request) Reply {
					end()
					log.lost.Store(lost)
					reply := topic.answer(request)
					reply.Sent = 1
					return reply
				}
				progress := New(o).Run(stop, t.Context(), record.TopicPartition{Topic: "t"}, log, record.Progress{})

				assert.Equal(t, !lost, progress.Finished(0))
				assert.Equal(t, !lost, len(topic.read()) == 1)
				assert.Zero(t, topic.held.Load())
			})
		}
	}
}

func TestNothingIsFinishedBeforeItsOutputIsStored(t *testing.T) {
	const records, keys = 300, 7
	for seed := range uint64(40) {
		synctest.Test(t, func(t *testing.T) {
			var mu sync.Mutex
			random := rand.New(rand.NewPCG(seed, 0))
			roll := func(n int) int {
				mu.Lock()
				defer mu.Unlock()
				return random.IntN(n)
			}
			topic := &replyTopic{write: func(ctx context.Context, _ []int64) error {
				time.Sleep(time.Duration(roll(20)) * time.Millisecond)
				if roll(3) == 0 {
					return errKafkaDown
				}
				return ctx.Err()
			}}
			o := defaults(t, "ORDERING="+[]string{"partition", "key"}[seed%2], "BATCH_MAX_RECORDS=5")
			o.Send = func(_ context.Context, request Request) Reply {
				reply := topic.answer(request)
				reply.Sent = 1 + roll(len(request.Records))
				reply.Output = fakeOutput{topic, offsetsOf(request)[:reply.Sent]}
				return reply
			}
			engine := New(o)

			for progress := (record.Progress{}); progress.Offset < records; {
				log := newFakeLog(withKeys(records, keys), records)
				log.crowded = roll(2) == 0
				stop, end := context.WithTimeout(t.Context(), time.Duration(roll(2000))*time.Millisecond)
				abort, cut := context.WithTimeout(t.Context(), time.Duration(roll(4000))*time.Millisecond)
				progress = engine.Run(stop, abort, record.TopicPartition{Topic: "t"}, log, progress)
				end()
				cut()
				stored := topic.read()
				for offset := range int64(records) {
					if progress.Finished(offset) != slices.Contains(stored, offset) {
						t.Fatalf("seed %d: offset %d is finished or stored, but not both", seed, offset)
					}
				}
				require.Zero(t, topic.held.Load())
				require.Zero(t, engine.gate.inFlight)
				require.Zero(t, log.lent)
			}
			var next [keys]int64
			for _, offset := range topic.read() {
				require.Equal(t, next[offset%keys], offset/keys, "seed %d", seed)
				next[offset%keys]++
			}
		})
	}
}
