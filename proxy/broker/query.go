package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"kafkapush/proxy/config"
	"kafkapush/proxy/record"
)

// queryTimeout bounds one question of a command, with its retries. Someone waits
// for the answer, so unlike the loops of a running process these give up.
const queryTimeout = 2 * requestTimeout

// Fault is why a question went unanswered, and the way out. It holds no secret.
type Fault struct {
	Cause, Fix string
	err        error
}

func (f *Fault) Error() string { return f.Cause + "; " + f.Fix }

// Denied reports whether an error is a Fault for want of a permission on a group.
func Denied(err error) bool {
	fault, ok := errors.AsType[*Fault](err)
	return ok && errors.Is(fault.err, kerr.GroupAuthorizationFailed)
}

type explainer func(error, config.Kafka) (cause, fix string)

func (c *Cluster) fault(subject string, explain explainer, err error) *Fault {
	cause, fix := explain(err, c.settings)
	return newFault(subject+": "+cause, fix, err)
}

func newFault(cause, fix string, err error) *Fault {
	return &Fault{cause, strings.TrimSuffix(fix, retried), err}
}

// query tries something until it works, or cannot be expected to soon. Its error is a *Fault.
func (c *Cluster) query(ctx context.Context, subject string, explain explainer, try func() error) error {
	for began, failures := time.Now(), 1; ; failures++ {
		err := try()
		if err == nil {
			return nil
		}
		// An election or a coordinator's move is worth waiting for. A connection gets one more try.
		passing := kerr.IsRetriable(err) || errors.Is(err, errNoLeader)
		if !passing && failures > 1 || time.Since(began) > queryTimeout || !sleep(ctx, c.reconnectDelay(failures)) {
			return c.fault(subject, explain, err)
		}
	}
}

// Await returns once a broker has answered, or a *Fault once none has.
func (c *Cluster) Await(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*queryTimeout)
	defer cancel()
	for c.layout.Load().from == nil {
		for _, trouble := range c.monitor.Troubles.List() {
			if trouble.Subject == clusterSubject {
				return newFault("Kafka: "+trouble.Cause, trouble.Fix, nil)
			}
		}
		if !sleep(ctx, 5*time.Millisecond) {
			return c.fault("Kafka", explainCluster, ctx.Err())
		}
	}
	return nil
}

// Partitions lists, in order, the partitions of some topics and of those that also
// accepts among the ones in the settings. Missing has a *Fault for each named one that has none.
func (c *Cluster) Partitions(ctx context.Context, names []string, also func(topic string) bool) (ids []record.TopicPartition, missing map[string]error, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	l, err := c.fresh(ctx, names...)
	if err != nil {
		return nil, nil, c.fault("Kafka", explainCluster, err)
	}
	for _, name := range slices.Sorted(maps.Keys(l.topics)) {
		if slices.Contains(names, name) || also != nil && also(name) {
			ids = append(ids, l.partitionsOf(name)...)
		}
	}
	missing = map[string]error{}
	for _, name := range names {
		if t := l.topics[name]; !t.exists() {
			cause, _ := explainRead(t.failure(), c.settings)
			missing[name] = newFault("topic "+name+": "+cause, "`kafkapush check` says more", t.failure())
		}
	}
	return ids, missing, nil
}

// Logs returns the offsets that each partition holds, up to the last that may be
// read. With an error, it returns those that it found.
func (c *Cluster) Logs(ctx context.Context, ids []record.TopicPartition) (map[record.TopicPartition]record.Span, error) {
	var oldest map[record.TopicPartition]int64
	var oldestErr error
	var asking sync.WaitGroup
	asking.Go(func() { oldest, oldestErr = c.Offsets(ctx, ids, config.Start{}) })
	ends, err := c.Offsets(ctx, ids, config.Start{Latest: true})
	asking.Wait()
	logs := map[record.TopicPartition]record.Span{}
	for id, end := range ends {
		if from, found := oldest[id]; found {
			logs[id] = record.Span{From: min(from, end), To: end}
		}
	}
	return logs, cmp.Or(err, oldestErr)
}

// Offsets finds a place in each partition. With an error, it returns those that it found.
func (c *Cluster) Offsets(ctx context.Context, ids []record.TopicPartition, place config.Start) (offsets map[record.TopicPartition]int64, err error) {
	err = c.query(ctx, "reading offsets", explainRead, func() (err error) {
		offsets, err = c.listOffsets(ctx, ids, listTime(place))
		return err
	})
	return offsets, err
}

// Scan calls read for each partition, side by side and as no group's member. What
// keeps one from being read shows among the troubles, and is tried until ctx is done.
func (c *Cluster) Scan(ctx context.Context, from map[record.TopicPartition]int64, bufferBytes int, read func(context.Context, *Partition)) error {
	f, layout := newFetcher(c, bufferBytes), c.layout.Load()
	defer f.stop()
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	f.loops.Go(func() { f.watch(ctx) })
	var readers sync.WaitGroup
	for id, offset := range from {
		t := layout.topics[id.Topic]
		if !t.exists() {
			abort(fmt.Errorf("topic %s is gone", id.Topic))
			break
		}
		p := f.open(id, t.id, record.Progress{Offset: offset}, func() bool { return true }, abort)
		readers.Go(func() {
			defer f.close(p)
			read(ctx, p)
		})
	}
	readers.Wait()
	return context.Cause(ctx)
}
