package control

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"kafkapush/proxy/broker"
	"kafkapush/proxy/broker/group"
	"kafkapush/proxy/delivery"
	"kafkapush/proxy/monitor"
	"kafkapush/proxy/record"
)

const (
	pollInterval = 500 * time.Millisecond
	// refusedInterval is longer, since brokers log each refusal.
	refusedInterval = 30 * time.Second
	// waitsInterval is how often waits are collected, and how old one must be to be worth a commit.
	waitsInterval = time.Second
	// rewordInterval bounds the commits that a wait's changing text costs.
	rewordInterval = 5 * time.Second
)

// Agent is an instance's side of control. It stands between a Consumer and an Engine, and
// lets each partition be delivered as its orders allow.
type Agent struct {
	cluster  *broker.Cluster
	control  *group.Coordinator
	consumer *group.Consumer
	engine   *delivery.Engine
	pollSoon broker.Signal
	polls    atomic.Int64 // how many have begun

	mu          sync.Mutex // taken before the Consumer's and the Engine's
	partitions  map[record.TopicPartition]*partition
	board       board
	answered    bool   // Kafka has given the orders, or refused to, at least once
	refused     string // why, while it does
	pausedLog   string // the partitions that the log last called paused
	pausedCount int
}

// NewAgent builds a Consumer and an Engine, and fills in the options that join them to it.
func NewAgent(cluster *broker.Cluster, consume group.ConsumerOptions, deliver delivery.Options) *Agent {
	a := &Agent{
		cluster: cluster, control: &group.Coordinator{Cluster: cluster, Group: consume.Group + GroupSuffix},
		pollSoon: broker.NewSignal(), partitions: map[record.TopicPartition]*partition{},
	}
	consume.Handler, deliver.Overrides, deliver.OnRelease = a.handle, a.overrides, a.released
	a.consumer, a.engine = group.NewConsumer(cluster, consume), delivery.New(deliver)
	return a
}

// Run pushes records until stop is done, and then winds down within grace.
func (a *Agent) Run(stop context.Context, grace time.Duration) {
	var loops sync.WaitGroup
	loops.Go(func() { a.pollLoop(stop) })
	loops.Go(func() {
		for broker.Sleep(stop, waitsInterval) {
			a.publishWaits()
		}
	})
	a.consumer.Run(stop, grace)
	loops.Wait()
}

// Describe adds the partitions, and all that is known of their delivery, to a status.
func (a *Agent) Describe(status *monitor.Status) {
	a.consumer.Describe(status)
	a.engine.Describe(status)
	a.mu.Lock()
	defer a.mu.Unlock()
	for i := range status.Partitions {
		shown := &status.Partitions[i]
		p := a.partitions[record.TopicPartition{Topic: shown.Topic, Partition: shown.Partition}]
		if p == nil {
			continue
		}
		shown.Paused = p.Orders.pause()
		if shown.Paused != nil {
			shown.Waiting = nil
		} else if !p.informed && time.Since(p.since) > broker.Patience {
			shown.Waiting = &monitor.Wait{
				Reason: "the group " + a.control.Group + " cannot be read, and may hold a pause", Since: p.since, Offset: shown.Position,
				Fix: "it goes on once Kafka answers; the troubles listed say more",
			}
		}
	}
}

func (a *Agent) pollLoop(ctx context.Context) {
	m, subject := a.cluster.Monitor, "reading the group "+a.control.Group
	pulse := m.Watchdog.Watch("control")
	defer pulse.Close()
	if _, err := a.cluster.MetadataAfter(ctx, time.Time{}); err != nil {
		return
	}
	for lastAnswer := time.Now(); ctx.Err() == nil; {
		pulse.Expect(broker.Patience)
		err := a.poll(ctx)
		pulse.Rest()
		if err == nil || isRefusal(err) {
			lastAnswer = time.Now()
			m.Troubles.Clear(monitor.AreaGroup, subject)
		} else if ctx.Err() == nil && a.cluster.Answers() && time.Since(lastAnswer) > broker.Patience {
			cause, fix := group.Explain(err, a.cluster.Settings)
			m.Troubles.Raise(monitor.AreaGroup, subject, cause, fix)
		}
		if isRefusal(err) {
			broker.Sleep(ctx, refusedInterval)
		} else {
			a.pollSoon.Wait(ctx, pollInterval)
		}
	}
}

// isRefusal reports that Kafka will not let us use the control group, so that waiting for it is no use.
// A login that fails says nothing of the group, and one broker may fail it while the others serve records.
func isRefusal(err error) bool {
	code, fromKafka := errors.AsType[*kerr.Error](err)
	return fromKafka && !code.Retriable && !group.IsAny(err, kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState)
}

// poll reads the orders, and hands them to the partitions that were ours before it began. So a
// partition that has just arrived sends nothing before the orders that its last owner may have missed.
func (a *Agent) poll(ctx context.Context) error {
	began := a.polls.Add(1)
	ctx, cancel := context.WithTimeout(ctx, broker.Patience)
	defer cancel()
	metadata, err := a.control.Metadata(ctx)

	a.mu.Lock()
	defer a.mu.Unlock()
	changed := false
	if err == nil {
		changed = a.board.update(metadata)
		a.answered, a.refused = true, ""
	} else if isRefusal(err) {
		a.noteRefusal(err)
	}
	var paused []record.TopicPartition
	for id, p := range a.partitions {
		if p.Refused != a.refused {
			p.Refused = a.refused
			a.publish(p)
		}
		if changed || !p.current {
			a.obey(p, err == nil)
		}
		a.prune(p)
		if !p.informed && (p.arrived < began && a.answered || a.refused != "") {
			p.informed = true
			p.wake.Raise()
		}
		if p.Orders.pause() != nil {
			paused = append(paused, id)
		}
	}
	if changed || len(paused) != a.pausedCount {
		a.logPaused(paused)
	}
	return err
}

// obey has a partition take its new orders. Unless they are fresh, one that is carried out once may have been withdrawn.
func (a *Agent) obey(p *partition, fresh bool) {
	for _, o := range a.board.ordersFor(p.id) {
		if (fresh || o.standing()) && !o.expired() && p.Orders.lacks(o) {
			a.take(p, o)
		}
	}
	p.current = fresh
}

func (a *Agent) noteRefusal(err error) {
	cause, _ := group.Explain(err, a.cluster.Settings)
	if cause != a.refused {
		a.cluster.Monitor.Log.Info("pause, release and seek will not reach this instance", "group", a.control.Group, "cause", cause, "fix", "grant the login Read on that group")
	}
	a.answered, a.refused = true, cause
}

func (a *Agent) logPaused(paused []record.TopicPartition) {
	text := group.DescribeAssignment(paused)
	switch text {
	case a.pausedLog:
	case "":
		a.cluster.Monitor.Log.Info("no partition of this instance is paused any more")
	default:
		a.cluster.Monitor.Log.Info("delivery is paused", "partitions", text, "fix", "`kafkapush resume`")
	}
	a.pausedLog, a.pausedCount = text, len(paused)
}

// publishWaits puts why each partition waits into its note, for the status command.
func (a *Agent) publishWaits() {
	var status monitor.Status
	a.consumer.Describe(&status)
	a.engine.Describe(&status)
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, shown := range status.Partitions {
		p := a.partitions[record.TopicPartition{Topic: shown.Topic, Partition: shown.Partition}]
		if p == nil {
			continue
		}
		var wait *monitor.Wait
		if w := shown.Waiting; w != nil && time.Since(w.Since) >= waitsInterval && p.Orders.pause() == nil {
			wait = new(*w)
			wait.Since, wait.Attempts = w.Since.UTC().Truncate(time.Second), 0 // or each retry would cost a commit
		}
		last, next := *cmp.Or(p.Waiting, noWait), *cmp.Or(wait, noWait)
		if next != last && (next.Offset != last.Offset || next.Status != last.Status || time.Since(p.waitAt) >= rewordInterval) {
			p.Waiting, p.waitAt = wait, time.Now()
			a.publish(p)
		}
	}
}

var noWait = &monitor.Wait{Offset: -1}

// prune leaves out of a note the releases that are over.
func (a *Agent) prune(p *partition) {
	over := func(o Order) bool {
		return (o.Do == Release || o.Do == Lift && (o.Result != Done || p.source.Progress().Offset >= o.Offset)) && (o.expired() || a.board.orders[p.id].index(o.ID) < 0)
	}
	if slices.ContainsFunc(p.Orders, over) {
		p.Orders = p.Orders.without(over)
		a.publish(p)
	}
}
