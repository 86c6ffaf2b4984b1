package control

import (
	"context"
	"math"
	"slices"
	"time"

	"kafkapush/proxy/broker"
	"kafkapush/proxy/broker/fetch"
	"kafkapush/proxy/delivery"
	"kafkapush/proxy/record"
)

// partition is one call of the Consumer's handler. The Agent's lock guards it.
type partition struct {
	note
	id      record.TopicPartition
	source  *fetch.Partition
	since   time.Time
	arrived int64 // after how many polls
	wake    broker.Signal

	informed     bool               // it has had the chance to learn its orders
	current      bool               // it has taken all that the board has for it
	stopDelivery context.CancelFunc // nil while the Engine does not run it
	waitAt       time.Time          // when Waiting last changed
}

// handle is the Consumer's handler. A pause ends the Engine's run as a handover does,
// and keeps the partition open, so that its lag stays current.
func (a *Agent) handle(stop, abort context.Context, source *fetch.Partition, progress record.Progress) record.Progress {
	p := &partition{Orders: decodeNote(progress.Note).Orders, id: source.TopicPartition, source: source, since: time.Now(), arrived: a.polls.Load(), wake: broker.NewSignal()}
	a.mu.Lock()
	a.partitions[p.id] = p
	p.informed, p.Refused = a.refused != "", a.refused
	a.publish(p)
	a.mu.Unlock()
	a.pollSoon.Raise()

	for stop.Err() == nil && source.Owned() {
		delivering, wait := a.admit(stop, p)
		if delivering == nil {
			p.wake.Wait(stop, wait)
			continue
		}
		progress = a.engine.Run(delivering, abort, p.id, source, progress)
		source.Drop()
		source.MarkAhead(slices.Clone(progress.Ahead))
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.partitions, p.id)
	if fetch.LogLost(context.Cause(abort)) {
		p.endReleases()
	}
	p.note = note{Orders: p.Orders} // the rest is about this owner
	a.publish(p)
	return progress
}

// endReleases keeps verdicts on records that are gone from those that take their offsets.
// The orders stay in the note, or they would be taken again.
func (p *partition) endReleases() {
	for i, o := range p.Orders {
		if o.overrides() {
			p.Orders[i].Result = Finished
		}
	}
}

// admit returns the context to deliver under, or nil and the longest that it is worth waiting for one.
func (a *Agent) admit(stop context.Context, p *partition) (delivering context.Context, wait time.Duration) {
	a.mu.Lock()
	defer a.mu.Unlock()
	pause := p.Orders.pause()
	if p.stopDelivery != nil {
		p.stopDelivery()
		p.stopDelivery = nil
		a.engine.CloseIdleBreaker() // nothing would probe it, and a pause is no outage
	}
	// Only now is no request in flight.
	a.answer(p, Done, func(o Order) bool { return o.Do == Pause })
	switch {
	case pause != nil && !pause.Until.IsZero():
		return nil, time.Until(pause.Until)
	case pause != nil || !p.informed:
		return nil, math.MaxInt64
	}
	delivering, p.stopDelivery = context.WithCancel(stop)
	return delivering, 0
}

// take starts on an order that is new to a partition.
func (a *Agent) take(p *partition, o Order) {
	log := a.cluster.Monitor.Log.With("topic", p.id.Topic, "partition", p.id.Partition)
	switch {
	case o.Do == Pause && p.stopDelivery != nil && (orders{o}).pause() != nil:
		p.stopDelivery()
	case o.standing() || o.Do == Seek:
		o.Result = Done
	case !o.Drop && !a.engine.Drop && a.engine.WriteLetter == nil:
		o.Result = NoDestination
	case o.Do == Lift:
		o.Result = Done
		log.Info("the dead-letter guard is lifted, as `kafkapush release` asks", "below_offset", o.Offset, "drop", o.Drop)
	}
	p.Orders = p.Orders.with(o)
	p.wake.Raise()
	if o.Do != Seek {
		a.publish(p)
		return
	}
	log.Info("moving, as `kafkapush seek` asks", "from", p.source.Progress().Offset, "to", o.Offset)
	p.Waiting = nil
	a.consumer.Seek(p.id, record.Progress{Offset: o.Offset, Note: p.encode()})
}

func (a *Agent) publish(p *partition) { a.consumer.SetNote(p.id, p.encode()) }

// answer gives a result to those of some orders that have none.
func (a *Agent) answer(p *partition, result string, matches func(Order) bool) {
	for i, o := range p.Orders {
		if o.Result == "" && matches(o) {
			p.Orders[i].Result = result
			a.publish(p)
		}
	}
}

// overrides tells the Engine of a partition's releases.
func (a *Agent) overrides(id record.TopicPartition) (all []delivery.Override) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, o := range a.partitions[id].Orders {
		if o.overrides() {
			all = append(all, delivery.Override{Offset: o.Offset, Below: o.Do == Lift, Drop: o.Drop})
		}
	}
	return all
}

func (a *Agent) released(id record.ID, outcome string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.answer(a.partitions[id.TopicPartition], outcome, func(o Order) bool { return o.Do == Release && o.Offset == id.Offset })
}
