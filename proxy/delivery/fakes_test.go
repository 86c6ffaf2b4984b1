package delivery

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"kafkapush/proxy/config"
	"kafkapush/proxy/monitor"
	"kafkapush/proxy/record"
)

// defaults returns the Options that a user gets with no settings but the required ones.
func defaults(t testing.TB, env ...string) Options {
	cfg, _, err := config.Load(append([]string{"KAFKA_BROKERS=k:9092", "KAFKA_TOPICS=t", "KAFKA_GROUP=g", "WEBHOOK_URL=http://h/"}, env...))
	require.NoError(t, err)
	return Options{Delivery: cfg.Delivery, Timeout: cfg.Webhook.Timeout, Monitor: monitor.New(slog.New(slog.DiscardHandler))}
}

func valueOf(offset int64) []byte { return strconv.AppendInt([]byte("v"), offset, 10) }

func numbered(n int) []record.Record {
	records := make([]record.Record, n)
	for i := range records {
		records[i] = record.Record{Offset: int64(i), Timestamp: 1, Value: valueOf(int64(i))}
	}
	return records
}

// fakeLog is a Source. It lends copies of its values and spoils them when they
// are given back, so that any use after that shows.
type fakeLog struct {
	ready chan struct{}

	mu        sync.Mutex
	records   []record.Record
	end       int64
	random    *rand.Rand // nil for a log that is always at hand
	stalled   bool
	refetch   time.Duration // how long it stalls after a Drop, from the next Read
	dropped   bool
	crowded   bool
	lent      int
	position  int64
	onAdvance func(offset int64)
}

func newFakeLog(records []record.Record, end int64) *fakeLog {
	return &fakeLog{ready: make(chan struct{}, 1), records: records, end: end}
}

func (l *fakeLog) Ready() <-chan struct{} { return l.ready }
func (l *fakeLog) Drop()                  { l.change(func() { l.dropped = true }) }
func (l *fakeLog) Owned() bool            { return true }

func (l *fakeLog) Crowded() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.crowded
}

func (l *fakeLog) change(do func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	do()
}

func (l *fakeLog) wake() {
	select {
	case l.ready <- struct{}{}:
	default:
	}
}

// append writes records at the end of the log.
func (l *fakeLog) append(records []record.Record) {
	l.change(func() {
		l.records = slices.Clip(l.records) // other logs may share them
		for _, r := range records {
			r.Offset = l.end
			l.records, l.end = append(l.records, r), l.end+1
		}
	})
	l.wake()
}

func (l *fakeLog) Advance(offset int64) {
	if l.onAdvance != nil {
		l.onAdvance(offset)
	}
	l.change(func() { l.position = offset })
}

func (l *fakeLog) done() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.position == l.end
}

func (l *fakeLog) stall(d time.Duration) {
	l.stalled = true
	time.AfterFunc(d, func() {
		l.change(func() { l.stalled = false })
		l.wake()
	})
}

func (l *fakeLog) Read(from int64, dst []record.Record) record.Chunk {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.stalled && from < l.end && l.random != nil && l.random.IntN(4) == 0 {
		l.stall(time.Duration(l.random.IntN(30)) * time.Millisecond)
	}
	if l.dropped && l.refetch > 0 {
		l.stall(l.refetch)
	}
	l.dropped = false
	if l.stalled || from >= l.end {
		return record.Chunk{Next: from}
	}
	most := cap(dst)
	if l.random != nil {
		most = 1 + l.random.IntN(most)
	}
	at, _ := slices.BinarySearchFunc(l.records, from, func(r record.Record, offset int64) int { return int(r.Offset - offset) })
	chunk := record.Chunk{Records: append(dst[:0], l.records[at:min(at+most, len(l.records))]...), Next: l.end}
	if len(chunk.Records) == 0 {
		return chunk
	}
	chunk.Next = chunk.Records[len(chunk.Records)-1].Offset + 1
	var values [][]byte
	for i := range chunk.Records {
		chunk.Records[i].Value = slices.Clone(chunk.Records[i].Value)
		values = append(values, chunk.Records[i].Value)
	}
	l.lent++
	chunk.Release = func() {
		for _, value := range values {
			clear(value)
		}
		l.change(func() { l.lent-- })
	}
	return chunk
}

// rig runs an Engine over some logs until the test ends. It needs a synctest bubble.
type rig struct {
	*Engine
	logs []*fakeLog

	mu       sync.Mutex
	requests []sent
	letters  []Letter
}

type sent struct {
	at        time.Time
	partition int32
	offsets   []int64
	attempt   int
	class     Class
}

func answer(status int) Reply {
	class := map[int]Class{200: Accepted, 413: Rejected, 422: Rejected, 404: Unavailable, 429: Unavailable, 503: Unavailable, 500: Failed}[status]
	return Reply{Class: class, Status: status, Cause: "HTTP " + strconv.Itoa(status), TooBig: status == 413, Overloaded: status == 429 || status == 503}
}

func offsetsOf(request Request) []int64 {
	var offsets []int64
	for _, r := range request.Records {
		offsets = append(offsets, r.Offset)
	}
	return offsets
}

// startRig gives each of some partitions the same records. Each request takes a millisecond.
func startRig(t *testing.T, o Options, partitions int, records []record.Record, webhook func(Request) Reply) *rig {
	r := &rig{}
	o.Send = func(_ context.Context, request Request) Reply {
		at := time.Now()
		time.Sleep(time.Millisecond)
		reply := webhook(request)
		reply.Sent = len(request.Records)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.requests = append(r.requests, sent{at, request.Partition, offsetsOf(request), request.Attempt, reply.Class})
		return reply
	}
	if o.GiveUp != nil {
		giveUp := o.GiveUp
		o.GiveUp = func(ctx context.Context, letter Letter) error {
			err := giveUp(ctx, letter)
			r.mu.Lock()
			defer r.mu.Unlock()
			if err == nil {
				r.letters = append(r.letters, letter)
			}
			return err
		}
	}
	r.Engine = New(o)
	ctx, cancel := context.WithCancel(context.Background())
	var workers sync.WaitGroup
	for partition := range partitions {
		log := newFakeLog(records, int64(len(records)))
		r.logs = append(r.logs, log)
		workers.Go(func() {
			r.Run(ctx, ctx, record.TopicPartition{Topic: "t", Partition: int32(partition)}, log, record.Progress{})
		})
	}
	t.Cleanup(func() {
		cancel()
		workers.Wait()
	})
	return r
}

func storeLetter(context.Context, Letter) error { return nil }

func (r *rig) seen() ([]sent, []Letter) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.requests), slices.Clone(r.letters)
}

func (r *rig) done() bool {
	return !slices.ContainsFunc(r.logs, func(l *fakeLog) bool { return !l.done() })
}

func (r *rig) status() monitor.Status {
	status := monitor.Status{Partitions: []monitor.PartitionStatus{{Topic: "t"}}}
	r.Describe(&status)
	return status
}
